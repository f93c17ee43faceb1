"""Recurrent PPO against tuned JAX on a compiled simulator, and against sb3-contrib on Gymnasium."""

import math
import os
import statistics
import tempfile
from collections.abc import Callable, Sequence
from functools import partial
from importlib.util import find_spec
from typing import Any
from unittest.mock import patch

import fastac
from fastac_bench.baselines import jax_ppo_driver
from fastac_bench.harness.comparison import Budget
from fastac_bench.harness.timing import Timing, measure_time
from fastac_bench.harness.worker import Worker
from fastac_bench.output.measurements import BenchmarkReport, BenchmarkRow

_GROUP, _MODEL, _ENV_ID = "neural", "hidden-cartpole", "CartPole-v1"
_SIZES = {"num_envs": 32, "rollout_steps": 128, "epochs": 4, "minibatches": 4}
_ROLLOUT_SIZE = _SIZES["num_envs"] * _SIZES["rollout_steps"]
# By hidden size: the iterations to time, and the target ratio to JAX.
_THROUGHPUT_CASES = {32: (50, 2.0), 64: (20, 2.0), 128: (8, 1.5)}
_DEFAULT_HIDDEN_SIZE = 64  # of the JAX baseline
_TARGET_RETURN, _TARGET_EPISODES, _TARGET_SEEDS, _MAX_TARGET_UPDATES = 475, 100, 5, 30
_ENVIRONMENT_ITERATIONS, _SB3_ITERATIONS = 20, 2


def run_neural_group(models: Sequence[Any], budget: Budget, report: BenchmarkReport) -> None:
    """Time training, compilation, and learning up to a fixed return."""
    has_jax = find_spec("jax") is not None
    if not has_jax:
        report.record_skip("No JAX baseline for recurrent PPO: pip install jax")
    with Worker() as worker:
        jax_worker = worker if has_jax else None
        for size in _THROUGHPUT_CASES:
            report.rows.append(_compare_throughput(size, budget, jax_worker))
        report.rows.append(_compare_compilation(budget, jax_worker))
        report.rows += _compare_time_to_target(budget, jax_worker, report)
    if find_spec("gymnasium"):
        report.rows.append(_compare_on_environment(budget, report))
    else:
        report.record_skip(f"No recurrent PPO on {_ENV_ID}: pip install gymnasium")


def _time_training(model: str, hidden_size: int, iterations: int, critic: str) -> Timing:
    """Time `fastac.train`, with the two evaluations that every run has."""
    options: dict[str, Any] = {"iterations": iterations, "seeds": 1, "jobs": 1, **_SIZES}
    options |= {"eval_every": iterations, "eval_episodes": 2, "final_episodes": 0}
    train = partial(fastac.train, model, memory=f"gru:{hidden_size}", critic=critic)
    return measure_time(lambda: train(**options))[0]


def _interleave(repeats: int, *workloads: Callable[[], Timing]) -> list[Timing]:
    """Return each workload's shortest time. Changes in machine load affect them all."""
    timings = [[workload() for workload in workloads] for _ in range(repeats)]
    return [min(column) for column in zip(*timings, strict=True)]


def _build_row(
    subject: str, work: str, timings: Sequence[Timing], count: int = 1, **fields: Any
) -> BenchmarkRow:
    """`timings` are fastac's and, if there is one, the baseline's for the same `count`."""
    if len(timings) > 1:
        fields = {"baseline": "JAX", "baseline_rate": count / timings[1].cpu} | fields
    return BenchmarkRow(_GROUP, subject, work, *timings[0], count, **fields)


def _compare_throughput(size: int, budget: Budget, worker: Worker | None) -> BenchmarkRow:
    iterations, min_ratio = _THROUGHPUT_CASES[size]
    iterations = budget.scale_count(iterations)
    _time_training(_MODEL, size, 1, "asymmetric")  # compiles
    workloads: list[Callable[[], Timing]] = [
        partial(_time_training, _MODEL, size, iterations, "asymmetric")
    ]
    if worker:
        workloads.append(partial(worker.call, jax_ppo_driver.time_training, size, iterations))
    timings, steps = _interleave(budget.repeats, *workloads), iterations * _ROLLOUT_SIZE
    return _build_row(_MODEL, f"PPO, gru:{size}", timings, steps, unit="steps", min_ratio=min_ratio)


def _time_compilation() -> Timing:
    """Return how much longer a first run takes than the next."""
    first, second = (_time_training(_MODEL, 32, 1, "asymmetric") for _ in range(2))
    return Timing(first.cpu - second.cpu, first.wall - second.wall)


def _compare_compilation(budget: Budget, worker: Worker | None) -> BenchmarkRow:
    with (
        tempfile.TemporaryDirectory() as cache_directory,
        patch.dict(os.environ, NUMBA_CACHE_DIR=cache_directory),
        Worker() as fresh_worker,
    ):
        timings = [fresh_worker.call(_time_compilation)]
    if worker:
        iterations = budget.scale_count(_THROUGHPUT_CASES[32][0])
        timings.append(worker.call(jax_ppo_driver.time_compilation, 32, iterations))
    notes = ("once for all sizes, then cached; JAX compiles for each size and process",)
    return _build_row(_MODEL, "compilation", timings, min_ratio=1.0, notes=notes)


def _time_to_target(seed: int, max_iterations: int) -> float:
    """Return the CPU seconds of the shortest run whose policy reaches the target, or infinity.

    The default schedules depend on a run's length, so each length is a new run.
    """
    train = partial(fastac.train, _MODEL, memory=f"gru:{_DEFAULT_HIDDEN_SIZE}", jobs=1)
    options: dict[str, Any] = {"seeds": 1, "first_seed": seed}
    options |= {"eval_every": max_iterations, "eval_episodes": 2}
    for iterations in range(1, max_iterations + 1):
        run = train(iterations=iterations, final_episodes=_TARGET_EPISODES, **options)
        if run["episode_return"][0, -1] >= _TARGET_RETURN:
            run_again = partial(train, iterations=iterations, final_episodes=0, **options)
            return measure_time(run_again)[0].cpu
    return math.inf


def _time_jax_to_target(worker: Worker, seed: int, max_updates: int) -> float:
    arguments = _DEFAULT_HIDDEN_SIZE, _TARGET_RETURN, _TARGET_EPISODES, max_updates, seed
    return worker.call(jax_ppo_driver.time_to_return, *arguments)


def _compare_time_to_target(
    budget: Budget, worker: Worker | None, report: BenchmarkReport
) -> list[BenchmarkRow]:
    """Compare the medians over seeds, with each side's defaults and without compilation."""
    update_count = min(budget.scale_count(_MAX_TARGET_UPDATES), 250)
    functions = {"fastac": _time_to_target}
    if worker:
        functions["JAX"] = partial(_time_jax_to_target, worker)
    timings = []
    for name, function in functions.items():
        seconds = statistics.median(function(seed, update_count) for seed in range(_TARGET_SEEDS))
        if math.isinf(seconds):
            report.record_skip(f"{name} did not reach {_TARGET_RETURN} in {update_count} updates")
            break
        timings.append(Timing(seconds, seconds))
    work = f"PPO defaults, gru:{_DEFAULT_HIDDEN_SIZE}, until a return of {_TARGET_RETURN}"
    return [_build_row(_MODEL, work, timings, min_ratio=3.0)] if timings else []


def _time_sb3(hidden_size: int, iterations: int) -> Timing:
    """RecurrentPPO has an LSTM and here no dense layer. Its construction is not timed."""
    import torch
    from sb3_contrib import RecurrentPPO
    from stable_baselines3.common.env_util import make_vec_env

    torch.set_num_threads(1)
    agent = RecurrentPPO(
        "MlpLstmPolicy",
        make_vec_env(_ENV_ID, _SIZES["num_envs"]),
        n_steps=_SIZES["rollout_steps"],
        batch_size=_ROLLOUT_SIZE // _SIZES["minibatches"],
        n_epochs=_SIZES["epochs"],
        policy_kwargs={"lstm_hidden_size": hidden_size, "net_arch": []},
        seed=0,
        device="cpu",
    )
    return measure_time(lambda: agent.learn(iterations * _ROLLOUT_SIZE))[0]


def _compare_on_environment(budget: Budget, report: BenchmarkReport) -> BenchmarkRow:
    size, iterations = 32, budget.scale_count(_ENVIRONMENT_ITERATIONS)
    workloads = [partial(_time_training, f"gym:{_ENV_ID}", size, iterations, "symmetric")]
    _time_training(f"gym:{_ENV_ID}", size, 1, "symmetric")  # imports Gymnasium
    fields: dict[str, Any] = {"unit": "steps", "min_ratio": 10.0}
    with Worker() as worker:
        if find_spec("sb3_contrib"):
            workloads.append(partial(worker.call, _time_sb3, size, _SB3_ITERATIONS))
        else:
            report.record_skip("No RecurrentPPO baseline: pip install sb3-contrib")
        timings = _interleave(budget.repeats, *workloads)
    if len(timings) > 1:
        rate = _SB3_ITERATIONS * _ROLLOUT_SIZE / timings[1].cpu
        fields |= {"baseline": "sb3-contrib", "baseline_rate": rate}
    return _build_row(_ENV_ID, f"PPO, gru:{size}", timings, iterations * _ROLLOUT_SIZE, **fields)
