"""The summary and the curves as CSV."""

import csv
import io
import operator
import os
import re
from collections.abc import Iterator
from functools import reduce
from itertools import compress
from typing import Any, TextIO

import numpy as np
import orjson

from fastac.results.collection import ConfigurationList
from fastac.results.configuration import Configuration
from fastac.results.dataframes import build_run_columns, select_rows
from fastac.results.output_files import write_derived_file
from fastac.schema import Schedule
from fastac.settings.parsers import create_integer_parser, parse_value

# What a spreadsheet would run as a formula, or turn into a number, a date or a boolean.
_CONVERTED_TEXT = re.compile(
    r"\s*[=+\-@＝＋－＠].*|[\t\r].*|\s*[$.]?\d[\d\s.,:/%e+-]*|true|false", re.I | re.S
)
_CHUNK_ITERATIONS = 2**16


def escape_cell(value: Any) -> Any:
    """Return None for NaN, and prefix an apostrophe to text that a spreadsheet would convert."""
    if isinstance(value, str):
        return "'" + value if _CONVERTED_TEXT.fullmatch(value) else value
    return None if value != value else value


def write_csv(
    results: ConfigurationList,
    out: str | os.PathLike[str],
    curves: bool,
    every: int | str,
    overwrite: bool,
) -> None:
    """Implement `Results.to_csv`."""
    step = parse_value("every", every, create_integer_parser(1, 10**10))
    with (
        write_derived_file(out, ".csv", overwrite=overwrite) as path,
        path.open("w", encoding="utf-8", errors="replace", newline="") as file,
    ):
        if curves:
            _write_curves(file, results, step)
        else:
            csv.writer(file).writerows(_iterate_summary_rows(results))


def _iterate_summary_rows(results: ConfigurationList) -> Iterator[list[Any]]:
    columns = {name: column.tolist() for name, column in build_run_columns(results).items()}
    yield list(columns)
    for row in zip(*columns.values(), strict=True):
        yield [escape_cell(value) for value in row]


def _write_curves(file: TextIO, results: ConfigurationList, every: int) -> None:
    settings = [name for name in results.distinguishing if name != "model"]
    names = list(
        dict.fromkeys(
            name for config in results for name in config.curves if config[name].ndim == 2
        )
    )
    header = ["config", "model", *settings, "returns", "seed", "iteration", "samples", *names]
    csv.writer(file).writerow(header)
    for config in results:
        labels = [
            config.model,
            *(config.settings[name] for name in settings),
            config.attributes["returns"],
        ]
        config_cells = io.StringIO()
        csv.writer(config_cells).writerow([config.number, *map(escape_cell, labels)])
        prefix = config_cells.getvalue().removesuffix("\r\n")
        for seeds, iterations, tables in _read_curve_blocks(config, names, every):
            samples = config.step_samples
            counts = [f"{n},{'' if samples is None else samples * n}," for n in iterations.tolist()]
            for seed, table in zip(seeds.tolist(), tables, strict=True):
                lines = map(operator.add, counts, _format_rows(table), strict=True)
                has_value = ~np.isnan(table).all(axis=1)
                if selected_lines := list(compress(lines, has_value.tolist())):
                    run_prefix = f"{prefix},{seed},"
                    file.write(run_prefix + f"\r\n{run_prefix}".join(selected_lines) + "\r\n")


def _read_curve_blocks(
    config: Configuration, names: list[str], every: int
) -> Iterator[tuple[np.ndarray, np.ndarray, np.ndarray]]:
    """Yield seeds, iterations and values[seed, iteration, name], with NaN for missing values.

    A block holds several short runs or a part of one long run.
    """
    schedules = {name: schedule for name, schedule in config.curves.items() if name in names}
    iterations_done = config.iterations_done
    seeds_per_block = max(1, _CHUNK_ITERATIONS // (int(iterations_done.max()) + 1))
    for first_seed in range(0, len(config.seeds), seeds_per_block):
        seed_slice = slice(first_seed, first_seed + seeds_per_block)
        seeds = config.seeds[seed_slice]
        for first in range(0, int(iterations_done[seed_slice].max()) + 1, _CHUNK_ITERATIONS):
            curves = {}
            for name, schedule in schedules.items():
                start, stop = (
                    _count_rows_before(schedule, end) for end in (first, first + _CHUNK_ITERATIONS)
                )
                rows = select_rows(schedule, every, start, stop)
                curves[name] = schedule[start:stop][rows - start], config[name][seed_slice, rows]
            iterations = reduce(np.union1d, (recorded for recorded, _ in curves.values()))
            tables = np.full((len(seeds), len(iterations), len(names)), np.nan)
            for name, (recorded, columns) in curves.items():
                tables[:, np.searchsorted(iterations, recorded), names.index(name)] = columns
            if len(iterations):
                yield seeds, iterations, tables


def _format_rows(table: np.ndarray) -> list[str]:
    """Format each row as comma-separated floats that read back exactly. NaN is an empty cell."""
    if np.isinf(table).any():  # JSON has no infinity
        text = str(table.tolist()).replace(" ", "").replace("nan", "")
    else:  # much faster than `repr`
        text = orjson.dumps(table, option=orjson.OPT_SERIALIZE_NUMPY).decode().replace("null", "")
    return text[2:-2].split("],[")


def _count_rows_before(schedule: Schedule, iteration: int) -> int:
    return len(schedule) if iteration > schedule.iterations else -(-iteration // schedule.every)
