"""Functions that run jax_ppo.py. Call them in a worker process, since they set XLA's flags."""

import ctypes
import functools
import math
import os
import sys
from functools import partial
from typing import Any

import numpy as np

from fastac_bench.harness.timing import Timing, measure_time

# With one product for each gate, these let XLA emit inline GEMM loops.
_XLA_FLAGS = (
    "--xla_cpu_multi_thread_eigen=false --xla_cpu_experimental_ynn_fusion_type= "
    f"--xla_backend_extra_options=xla_cpu_small_while_loop_byte_threshold={1 << 40} "
    "--xla_cpu_prefer_vector_width=512"
)
# XLA frees scratch buffers inside the loop, and each reuse would cause page faults. These are
# glibc's M_TRIM_THRESHOLD, M_MMAP_MAX and M_ARENA_MAX.
_MALLOC_OPTIONS = {-1: 1 << 30, -4: 0, -8: 1}


@functools.cache
def _import_baseline() -> Any:
    os.environ |= {"JAX_PLATFORMS": "cpu", "XLA_FLAGS": _XLA_FLAGS}
    if sys.platform == "linux":
        for option, value in _MALLOC_OPTIONS.items():
            ctypes.CDLL(None).mallopt(option, value)
    from fastac_bench.baselines import jax_ppo

    return jax_ppo


def _create_arguments(hidden_size: int, update_count: int, seed: int) -> tuple[Any, Any, Any]:
    baseline = _import_baseline()
    env, config = baseline.make_cartpole(), baseline.Config(hidden_size=hidden_size)
    return env, config, baseline.create_training_arguments(env, config, update_count, seed)


@functools.cache
def _compile_training(hidden_size: int, update_count: int) -> tuple[Timing, Any]:
    arguments = _create_arguments(hidden_size, update_count, 0)
    return measure_time(partial(_import_baseline().compile_training, *arguments))


def time_compilation(hidden_size: int, update_count: int) -> Timing:
    """Return how long this process took to compile a run of these sizes."""
    return _compile_training(hidden_size, update_count)[0]


def time_training(hidden_size: int, update_count: int) -> Timing:
    """Return a run's time without compilation."""
    train = _compile_training(hidden_size, update_count)[1]
    arguments = _create_arguments(hidden_size, update_count, 0)[2]
    return measure_time(lambda: np.array(train(*arguments)[1]))[0]


@functools.cache
def _compile_evaluation(episode_count: int) -> Any:
    baseline = _import_baseline()
    evaluate = partial(baseline.evaluate_actor, baseline.make_cartpole(), episode_count)
    return baseline.jax.jit(evaluate)


def time_to_return(
    hidden_size: int, target: float, episode_count: int, max_updates: int, seed: int
) -> float:
    """Return the CPU seconds of the updates until a policy reaches `target`, or infinity."""
    update, evaluate = _compile_training(hidden_size, 1)[1], _compile_evaluation(episode_count)
    carry, keys = _create_arguments(hidden_size, max_updates, seed)[2]

    def run_update(*arguments: Any) -> Any:
        return _import_baseline().jax.block_until_ready(update(*arguments)[0])

    seconds = 0.0
    for key in keys:
        timing, carry = measure_time(partial(run_update, carry, key[None]))
        seconds += timing.cpu
        if evaluate(carry[0][0][0], key) >= target:
            return seconds
    return math.inf


def run_one_update(networks: Any, hidden: Any, rollout: Any, order: Any, **options: Any) -> Any:
    """Return the actor and the critic after all epochs on a given rollout, as NumPy arrays."""
    baseline = _import_baseline()
    learn = baseline.jax.jit(partial(baseline.learn_from_rollout, baseline.Config(**options)))
    optimizer = learn(baseline.create_optimizer(networks), hidden, rollout, order)[0]
    return baseline.jax.device_get(optimizer[0])
