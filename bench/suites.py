"""The benchmark suites, as lists of groups. NumPy is imported only when a suite runs."""

import logging
from collections.abc import Sequence
from contextlib import nullcontext
from importlib import import_module
from typing import Any

from fastac.errors import FastacError, InputError, format_option, suggest_name
from fastac.settings.execution import Execution
from fastac_bench.harness.timing import pin_to_one_core
from fastac_bench.output.measurements import BenchmarkReport

DEFAULT_MODELS = ("tiger", "random:60,5,21", "rocksample:5,4")
# The throughput groups share runners, so they run together, one model at a time.
_DEFAULT_THROUGHPUT_GROUPS = ("td", "loop", "short", "radius", "variants", "limit")
_THROUGHPUT_GROUPS = (*_DEFAULT_THROUGHPUT_GROUPS, "seeds")
# The module of `fastac_bench.groups` that defines `run_NAME_group(models, budget, report)`.
_GROUP_MODULES = {
    "values": "exact_values",
    "simulators": "simulators",
    "neural": "neural",
    "solve": "solver",
    "settings": "settings",
    "features": "settings",
    "auto": "settings",
    "scaling": "scaling",
    "sizes": "scaling",
    "analyze": "scaling",
    "beliefs": "scaling",
    "reading": "storage",
    "storing": "storage",
    "export": "storage",
    "results": "storage",
    "start": "startup",
    "cores": "startup",
}
_MULTICORE_GROUPS = ("results", "start", "cores")
SUITE_GROUPS = {
    "default": (*_DEFAULT_THROUGHPUT_GROUPS, "values", "simulators"),
    "full": (*_THROUGHPUT_GROUPS, *_GROUP_MODULES),
}

log = logging.getLogger("fastac")


def run_suite(
    suite: str, models: Sequence[str], only: Sequence[str], repeats: int, scale: float
) -> dict[str, Any]:
    """Run the groups of a suite.

    Args:
        suite: A key of `SUITE_GROUPS`.
        models: Files or built-in names. If empty, `DEFAULT_MODELS`.
        only: Groups of any suite to run instead of those of `suite`.
        repeats: The number of timings to take the minimum of.
        scale: The multiplier of the amount of work.

    Returns:
        The object that `fastac bench --json` prints.

    Raises:
        InputError: A group or model is unknown or invalid.
    """
    all_groups = SUITE_GROUPS["full"]
    for group in only:
        if group not in all_groups:
            raise InputError(
                f"{format_option('only')}: unknown group {group!r}; "
                f"{suggest_name(group, all_groups)}"
            )
    groups = [group for group in all_groups if group in (only or SUITE_GROUPS[suite])]
    report, core_count = BenchmarkReport(), Execution().thread_count
    with pin_to_one_core():
        from fastac_bench.groups.throughput import run_throughput_groups
        from fastac_bench.hardware import describe_hardware
        from fastac_bench.harness.comparison import Budget

        hardware, budget = describe_hardware(core_count), Budget(repeats, scale)
        loaded_models = _load_models(models or DEFAULT_MODELS)
        if throughput_groups := [group for group in groups if group in _THROUGHPUT_GROUPS]:
            run_throughput_groups(loaded_models, throughput_groups, budget, report)
    for group in groups[len(throughput_groups) :]:
        log.info("Timing the %s group", group)
        with nullcontext() if group in _MULTICORE_GROUPS else pin_to_one_core():
            module = import_module(f"fastac_bench.groups.{_GROUP_MODULES[group]}")
            try:
                getattr(module, f"run_{group}_group")(loaded_models, budget, report)
            except FastacError as error:  # keeps the results of the other groups
                report.failures.append(f"the {group} group failed: {error}")
    return {
        "suite": suite,
        "repeats": repeats,
        "scale": scale,
        "hardware": hardware,
        "rows": [row.to_dict() for row in report.rows],
        "skipped": report.skipped,
        "failures": report.failures,
    }


def _load_models(sources: Sequence[str]) -> list[Any]:
    """Load each distinct source. Rows are keyed by model name, so duplicates get their paths."""
    from fastac.problems.loading import load_finite_model

    models = {model.source: model for model in map(load_finite_model, sources)}
    names = [model.name for model in models.values()]
    return [
        model.replace(name=source) if names.count(model.name) > 1 else model
        for source, model in models.items()
    ]
