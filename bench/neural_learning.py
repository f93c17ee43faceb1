"""What recurrent agents learn with the default settings, and how their critics compare.

`python -m fastac_bench.neural_learning DIRECTORY [NAME ...]` prints the tables of docs/neural.md
and of the study's recurrent section. Each experiment is stored in DIRECTORY, so a second call
resumes it. The POPGym and MiniGrid tasks need the packages `popgym` and `minigrid`.
"""

import sys
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import fastac
from fastac.errors import FastacError, InputError, require_extra, suggest_name
from fastac.models.simulator import GenerativeModel
from fastac.results.configuration import Configuration
from fastac_bench.output.markdown import format_table

_TASK_SEEDS, _COMPARISON_SEEDS = 3, 5


def _load_popgym(name: str) -> Any:
    """A name that ends in `+state` gives the critic the environment's state."""
    require_extra(name, "popgym")
    task, has_state, _ = name.partition("+state")
    get_state = (lambda env: env.unwrapped.get_state()) if has_state else None
    return fastac.from_gymnasium(f"popgym:popgym-{task}Easy-v0", name=task, state=get_state)


def _load_minigrid(name: str) -> Any:
    require_extra(name, "minigrid")
    return fastac.from_gymnasium(f"minigrid:{name}-v0", name=name)


class Task(NamedTuple):
    load: Callable[[str], Any]
    hidden_size: int
    total_steps: int
    target: float
    curve: str = "episode_return"
    final_episodes: int = 200


_define_popgym_task = partial(Task, _load_popgym)
_define_builtin_task = partial(Task, fastac.load_model, curve="expected_return")
TASKS = {
    "tiger": _define_builtin_task(32, 2_000_000, 18, final_episodes=10_000),
    "heaven-hell:3": _define_builtin_task(32, 2_000_000, 5.9),
    "rocksample-sim:11,11": _define_builtin_task(32, 15_000_000, 17, final_episodes=10_000),
    "RepeatPrevious": _define_popgym_task(32, 600_000, 0.99),
    "RepeatFirst": _define_popgym_task(32, 400_000, 0.99),
    "PositionOnlyCartPole": _define_popgym_task(32, 400_000, 0.99),
    "NoisyPositionOnlyCartPole+state": _define_popgym_task(
        32, 3_000_000, 0.99, final_episodes=1000
    ),
    "HigherLower": _define_popgym_task(16, 5_000_000, 0.52, final_episodes=5000),
    "CountRecall": _define_popgym_task(64, 4_000_000, 0.51),
    "PositionOnlyPendulum": _define_popgym_task(64, 5_000_000, 0.91, final_episodes=2000),
    "MiniGrid-MemoryS7": Task(_load_minigrid, 32, 1_000_000, 0.9),
}


class Comparison(NamedTuple):
    """The values of one setting with `gru:32`, and each model's other options."""

    setting: str
    values: tuple[str, ...]
    options_by_model: dict[str, dict[str, Any]]


_CRITIC_MODELS: dict[str, dict[str, Any]] = {
    "heaven-hell:3": {"total_steps": 1_000_000, "max_episode_steps": 100},
    "shopping:4": {"total_steps": 2_000_000, "max_episode_steps": 100, "barrier_coefficient": 0.5},
    "car-flag": {"total_steps": 500_000},
}
_CRITICS = ("symmetric", "state", "asymmetric")
COMPARISONS = {
    "critics": Comparison("critic", _CRITICS, _CRITIC_MODELS),
    "one-step-critics": Comparison(
        "critic",
        _CRITICS,
        {model: {**options, "gae_lambda": 0} for model, options in _CRITIC_MODELS.items()},
    ),
    "algorithms": Comparison(
        "algorithm",
        ("ppo", "nac"),
        {
            "hidden-cartpole": {"total_steps": 100_000},
            "tiger": {"total_steps": 500_000},
            "heaven-hell:3": {"total_steps": 1_000_000},
        },
    ),
}


def _train(model: Any, path: Path, seed_count: int, final_episodes: int, **options: Any) -> Any:
    """Evaluate only the first and the final policy."""
    options |= {"eval_every": 10**9, "eval_episodes": 2, "final_episodes": final_episodes}
    path = path.with_name(path.name.replace(":", "-").replace(",", "-") + ".h5")
    return fastac.train(model, path, seeds=seed_count, **options)


def _format_returns(configuration: Configuration, curve: str) -> str:
    values = configuration[curve][:, -1]
    return f"{values.mean():.4g} ({values.min():.4g} to {values.max():.4g})"


def measure_task(name: str, directory: Path) -> dict[str, str]:
    """Return the row of one task: the mean and the range of its seeds' final returns."""
    task = TASKS[name]
    model = task.load(name)
    has_state = not isinstance(model, GenerativeModel) or len(model.state) > 0
    options = {"memory": f"gru:{task.hidden_size}", "total_steps": task.total_steps}
    critic = "asymmetric" if has_state else "symmetric"
    [run] = _train(
        model, directory / name, _TASK_SEEDS, task.final_episodes, critic=critic, **options
    )
    return {
        "task": name,
        "critic": critic,
        "hidden size": str(task.hidden_size),
        "steps": f"{task.total_steps:,}",
        "final return": _format_returns(run, task.curve),
        "target": f"{task.target:g}",
    }


def run_comparison(name: str, directory: Path) -> list[dict[str, str]]:
    """Return a row for each model, with the discounted return for each value of the setting."""
    setting, values, options_by_model = COMPARISONS[name]
    rows = []
    for model, options in options_by_model.items():
        path, grid = directory / f"{name}-{model}", {setting: list(values), **options}
        cells = {
            run.settings[setting]: _format_returns(run, "expected_return")
            for run in _train(model, path, _COMPARISON_SEEDS, 1000, memory="gru:32", **grid)
        }
        rows.append({"model": model, "steps": f"{options['total_steps']:,}"} | cells)
    return rows


def main(directory: Path, names: list[str]) -> None:
    experiments = [*TASKS, *COMPARISONS]
    for name in names:
        if name not in experiments:
            raise InputError(f"unknown experiment {name!r}: {suggest_name(name, experiments)}")
    directory.mkdir(parents=True, exist_ok=True)
    names = names or experiments
    if rows := [measure_task(name, directory) for name in names if name in TASKS]:
        print(format_table(rows), flush=True)
    for name in names:
        if name in COMPARISONS:
            print(f"\n{format_table(run_comparison(name, directory))}", flush=True)


if __name__ == "__main__":
    if len(sys.argv) < 2:
        sys.exit(__doc__)
    try:
        main(Path(sys.argv[1]), sys.argv[2:])
    except FastacError as error:
        sys.exit(str(error))
