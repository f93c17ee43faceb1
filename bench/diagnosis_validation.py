"""Checks `diagnose` against independent sweeps: its predicted gains, and its settled verdicts."""

import json
import math
from collections.abc import Iterator, Sequence
from dataclasses import asdict, dataclass
from typing import Any, TextIO

import click
import numpy as np
from scipy import stats
from tabulate import tabulate

import fastac

_FIRST_SWEEP_SEED = 10_000  # beyond any seed of a diagnosis
_TIMEOUT = 50.0
_RANDOM_SIZES = ((8, 2, 2), (12, 3, 3), (20, 4, 5), (30, 3, 4))  # states, actions, observations
_VERDICT_REGIONS = {"helps": (1, math.inf), "hurts": (-math.inf, -1), "no_effect": (-1, 1)}


@dataclass(frozen=True)
class Case:
    """One model with one memory. Gains are in units of the diagnosis's gain threshold."""

    model: str
    memory: str
    verdict: str
    seed_count: int
    predicted_gain: float
    sweep_gains: list[float]

    @property
    def measured_gain(self) -> float:
        return float(np.mean(self.sweep_gains))

    @property
    def is_settled(self) -> bool:
        return self.verdict in _VERDICT_REGIONS

    @property
    def is_contradicted(self) -> bool:
        """Whether the sweep's mean gain lies outside the range that the verdict asserts."""
        low, high = _VERDICT_REGIONS.get(self.verdict, (-math.inf, math.inf))
        return not low <= self.measured_gain <= high


def list_random_models(count: int, first_seed: int) -> list[str]:
    """Return the names of `count` random models of several sizes."""
    sizes = (_RANDOM_SIZES[index % len(_RANDOM_SIZES)] for index in range(count))
    return [
        f"random:{','.join(map(str, size))},{seed}" for seed, size in enumerate(sizes, first_seed)
    ]


def validate_model(
    source: str, memories: str, sweep_seed_count: int, **options: Any
) -> Iterator[Case]:
    """Diagnose a model, then repeat each comparison on other seeds with `fastac.train`."""
    diagnosis = fastac.diagnose_model(source, memories, _TIMEOUT, **options)
    for memory in diagnosis.memories:
        if memory.predicted_gain is None or diagnosis.results is None:
            raise fastac.FastacError(f"the limits with {memory.memory} did not finish")
        settings = diagnosis.results.select(config=memory.critics["symmetric"].config).settings
        asymmetric, symmetric = fastac.train(
            source,
            critic=["asymmetric", "symmetric"],
            seeds=sweep_seed_count,
            first_seed=_FIRST_SWEEP_SEED,
            jobs=options.get("jobs"),
            **{name: settings[name] for name in ("memory", "iterations", "policy_rate")},
        )
        gains = (asymmetric.final_return - symmetric.final_return) / diagnosis.gain_threshold
        predicted_gain = memory.predicted_gain / diagnosis.gain_threshold
        yield Case(
            *(diagnosis.model, memory.memory, memory.verdict, memory.seed_count),
            *(predicted_gain, gains.tolist()),
        )


def summarize_cases(cases: Sequence[Case]) -> dict[str, Any]:
    """Return the rank correlation of predicted and measured gains, and the verdicts' counts."""
    gains = [case.predicted_gain for case in cases], [case.measured_gain for case in cases]
    return {
        "cases": len(cases),
        "rank correlation": float(stats.spearmanr(*gains).statistic) if len(cases) > 2 else None,
        "settled": sum(case.is_settled for case in cases),
        "contradicted": sum(case.is_contradicted for case in cases),
    }


@click.command()
@click.argument("files", nargs=-1)
@click.option("--random", "random_count", default=0, help="The number of random models to add.")
@click.option("--first-random-seed", default=1000, help="The first random model's seed.")
@click.option("--memory", default="window:1", help="The memories, separated by commas.")
@click.option("--sweep-seeds", default=32, help="The seeds of each independent sweep.")
@click.option("--max-seeds", default=32, help="The limit on the diagnosis's own seeds.")
@click.option("--iterations", type=int, help="The length of every run.")
@click.option("--policy-rate", type=float, help="The policy's step size in every run.")
@click.option("--jobs", type=int, help="Runs at a time.")
@click.option("--cases", "case_file", type=click.File("w"), help="Write each case as a JSON line.")
def main(
    files: tuple[str, ...],
    random_count: int,
    first_random_seed: int,
    memory: str,
    sweep_seeds: int,
    case_file: TextIO | None,
    **options: Any,
) -> None:
    """Validate the diagnosis on model FILES and on random models."""
    groups = {"given": files, "random": list_random_models(random_count, first_random_seed)}
    cases: dict[str, list[Case]] = {}
    for group, sources in groups.items():
        for source in sources:
            try:
                model_cases = list(validate_model(source, memory, sweep_seeds, **options))
            except fastac.FastacError as error:
                click.echo(f"Skipped {source}: {error}", err=True)
                continue
            cases.setdefault(group, []).extend(model_cases)
            for case in model_cases if case_file else ():
                print(json.dumps(asdict(case)), file=case_file, flush=True)
    cases["all"] = [case for group_cases in cases.values() for case in group_cases]
    rows = [{"models": group} | summarize_cases(members) for group, members in cases.items()]
    click.echo(tabulate(rows, "keys", tablefmt="github", floatfmt=".3f"))
    for case in cases["all"]:
        if case.is_contradicted:
            click.echo(
                f"{case.model} with {case.memory}: {case.verdict} after {case.seed_count} seeds, "
                f"but the sweep's gain is {case.measured_gain:.2f} thresholds"
            )


if __name__ == "__main__":
    main()
