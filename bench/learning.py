"""The study of when a privileged critic helps: `fastac bench --suite learning`.

`python -m fastac_bench.learning docs/study.md` runs the study, rewrites that page's tables, and
saves the figures and study.json in docs/study/. Model files after the page also rewrite its tables
of public models. NumPy is imported only when the study runs.
"""

import argparse
import json
import logging
import re
import sys
import time
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import fastac
from fastac.errors import FastacError, InputError, format_option, suggest_name
from fastac.utils.files import write_atomically
from fastac_bench.output.markdown import format_table

EXPERIMENTS = ("overview", "floor", "memory", "gain", "distractor", "markov", "alternatives")
DEFAULT_SEED_COUNT = 20
_FIXED_MODEL_EXPERIMENTS = ("distractor",)  # these do not apply to a user's models
_DPI = 100
_TABLE_PATTERN = re.compile(r"(<!-- table: (.+?) -->\n).*?(<!-- end -->)", re.S)

log = logging.getLogger("fastac")


def run_study(
    models: Sequence[str], only: Sequence[str], seeds: int, scale: float, output_directory: Path
) -> dict[str, Any]:
    """Run the experiments, and save study.json and a PNG file for each in `output_directory`.

    Args:
        models: Files or built-in names. If empty, each experiment uses its own models.
        only: The experiments to run. If empty, all of them.
        seeds: The number of seeds of each configuration.
        scale: The multiplier of the TD steps, NPG steps and expert queries.
        output_directory: Created if it does not exist.

    Returns:
        The object that `--json` prints, which is also the content of study.json.

    Raises:
        InputError: An experiment or a model is invalid, or the directory cannot be created.
    """
    for name in only:
        if name not in EXPERIMENTS:
            raise InputError(
                f"{format_option('only')}: unknown experiment {name!r}; "
                f"{suggest_name(name, EXPERIMENTS)}"
            )
    from fastac import plots
    from fastac.problems.loading import load_finite_model
    from fastac.statistics import get_interval_kind
    from fastac_bench.study import experiments
    from fastac_bench.study.runner import SweepRunner

    names = [load_finite_model(model).name for model in models]
    if len(set(names)) < len(names):
        raise InputError(
            f"the models must have distinct names, but they are named {', '.join(names)}"
        )
    try:
        output_directory.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise InputError(
            f"cannot create the directory {output_directory}: {error.strerror}"
        ) from None
    tables: dict[str, Any] = {}
    start_time, skipped, failures = time.monotonic(), [], []
    for name in (name for name in EXPERIMENTS if name in (only or EXPERIMENTS)):
        if models and name in _FIXED_MODEL_EXPERIMENTS:
            skipped.append(f"The {name} experiment is skipped: it needs its own models.")
            continue
        log.info("Running the %s experiment", name)
        try:
            result = getattr(experiments, f"run_{name}_experiment")(
                SweepRunner(models, seeds, scale)
            )
        except FastacError as error:  # keeps the results of the other experiments
            failures.append(f"the {name} experiment failed: {error}")
            continue
        tables |= result.tables
        plots.save(result.figure, output_directory / f"{name}.png", _DPI)
    output = {
        "suite": "learning",
        "fastac_version": fastac.__version__,
        "seeds": seeds,
        "interval_kind": get_interval_kind(seeds),
        "scale": scale,
        "seconds": round(time.monotonic() - start_time),
        "tables": tables,
        "skipped": skipped,
        "failures": failures,
    }
    _write_json(output, output_directory)
    log.info("The figures and study.json are in %s", output_directory)
    return output


def _write_json(output: dict[str, Any], output_directory: Path) -> None:
    from fastac.results.output_files import write_derived_file

    with write_derived_file(output_directory / "study.json", ".json") as path:
        path.write_text(json.dumps(output, indent=1) + "\n")


def load_page_output(page: Path) -> dict[str, Any]:
    """Return the study that `page` quotes. Public models' tables are named "public NAME"."""
    own, public = (
        json.loads((directory / "study.json").read_text())
        for directory in (page.with_suffix(""), page.with_suffix("") / "public")
    )
    return own | {
        "tables": own["tables"]
        | {f"public {name}": rows for name, rows in public["tables"].items()}
    }


def format_study(output: dict[str, Any]) -> str:
    """Return the output of `run_study` as Markdown."""
    from fastac.statistics import describe_intervals

    seeds, intervals = output["seeds"], describe_intervals([output["interval_kind"]])
    caption = f"Means over {seeds} seeds, with their {intervals} in brackets. A gain is the "
    caption += "asymmetric critic's final return minus the symmetric one's."
    tables = [
        f"## {name}\n\n{_format_rows(rows)}" for name, rows in output["tables"].items() if rows
    ]
    return "\n\n".join(
        [caption if seeds > 1 else "One seed gives no intervals.", *tables, *output["skipped"]]
    )


def update_page_tables(page: str, output: dict[str, Any]) -> str:
    """Return `page` with the tables between its markers replaced by those of `output`."""
    tables = output["tables"]
    return _TABLE_PATTERN.sub(
        lambda match: f"{match[1]}{_format_rows(tables[match[2]])}\n{match[3]}", page
    )


def _format_rows(rows: list[dict[str, Any]]) -> str:
    return format_table({name: _format_cell(value) for name, value in row.items()} for row in rows)


def _format_cell(value: Any) -> str:
    if isinstance(value, dict):
        estimate, low, high = (_format_cell(value[key]) for key in ("value", "low", "high"))
        return estimate if low == "-" else f"{estimate} ({low} to {high})"
    if isinstance(value, float):
        return f"{round(value, 3) + 0.0:.3f}" if abs(value) < 100 else f"{value:.1f}"
    return "-" if value is None else str(value)


def main() -> None:
    parser = argparse.ArgumentParser(description="Run the study, and rewrite its page's tables.")
    parser.add_argument("page", type=Path)
    parser.add_argument("models", nargs="*", help="public model files, for their own tables")
    parser.add_argument("--only", default="", help="experiments to repeat, joined by commas")
    arguments = parser.parse_args()
    logging.basicConfig(format="%(message)s")
    log.setLevel(logging.INFO)
    page, directory = arguments.page, arguments.page.with_suffix("")
    text, only = page.read_text(encoding="utf-8"), list(filter(None, arguments.only.split(",")))
    earlier_tables = json.loads((directory / "study.json").read_text())["tables"] if only else {}
    outputs = [run_study((), only, DEFAULT_SEED_COUNT, 1.0, directory)]
    _write_json(outputs[0] | {"tables": earlier_tables | outputs[0]["tables"]}, directory)
    if arguments.models:
        outputs.append(
            run_study(
                arguments.models, ["alternatives"], DEFAULT_SEED_COUNT, 1.0, directory / "public"
            )
        )
    for output in outputs:
        print(format_study(output))
        if output["failures"]:
            sys.exit("\n".join(output["failures"]))
    with write_atomically(page) as path:
        path.write_text(update_page_tables(text, load_page_output(page)), encoding="utf-8")


if __name__ == "__main__":
    main()
