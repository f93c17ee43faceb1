"""Run jax_td.py in a worker process, which isolates JAX's threads and flags."""

import math
import os
from collections.abc import Callable
from importlib.util import find_spec
from typing import Any

import numpy as np
from scipy import sparse

from fastac_bench.baselines.model_tables import (
    MAX_TABLE_ENTRIES,
    BaselineTables,
    UnavailableError,
    check_limit,
)
from fastac_bench.harness.timing import Timing, measure_time
from fastac_bench.harness.worker import Worker, WorkerError

_Variant = tuple[bool, int]  # `rollouts` and `seed_count`
_critics: dict[_Variant, Callable[[int, int], Any]] = {}  # in the worker process


class JaxBaseline:
    """The JAX program on one model. A worker holds one model at a time."""

    def __init__(
        self,
        worker: Worker,
        tables: BaselineTables,
        rollouts: bool,
        radius: float,
        seed_count: int = 1,
    ) -> None:
        if not find_spec("jax"):
            raise UnavailableError("jax is not installed")
        check_limit(math.prod(tables.shape), MAX_TABLE_ENTRIES, "critic entries")
        distributions = _build_distributions(tables, rollouts)
        for name, distribution in distributions.items():
            check_limit(distribution.shape[1], 1 << 16, f"outcomes in the {name} table")
            slot_count = distribution.shape[0] * int(np.diff(distribution.indptr).max())
            check_limit(slot_count, MAX_TABLE_ENTRIES // 10, f"slots in the {name} table")
        self._worker, self._variant = worker, (rollouts, seed_count)
        arguments = distributions, tables.reward, tables.model.discount, radius, seed_count
        try:
            worker.call(_compile_critic, self._variant, *arguments)
        except WorkerError as error:
            raise UnavailableError(str(error)) from None

    def run(self, steps: int, seed: int) -> tuple[Timing, np.ndarray]:
        """Return the timing in the worker, and the first seed's averaged critic [s, z, a]."""
        return self._worker.call(_time_critic, self._variant, steps, seed)


def _build_distributions(tables: BaselineTables, rollouts: bool) -> dict[str, sparse.csr_array]:
    model = tables.model
    distributions = {"transition": model.transition, "observation": model.observation}
    if not rollouts:
        return distributions | {"start": sparse.csr_array(tables.visitation.reshape(1, -1))}
    # The longest rollout that the 32-bit draw in nac.c can produce.
    horizon = int(math.log(2.0**-33) / math.log(model.discount)) + 1 if model.discount else 1
    check_limit(horizon, 1 << 16, "rollout lengths")
    distributions["lengths"] = sparse.csr_array(model.discount ** np.arange(horizon + 1.0)[None])
    if model.first_observation is not None:
        distributions["first_observation"] = model.first_observation
    return distributions | {"start": sparse.csr_array(model.start[None])}


def _compile_critic(variant: _Variant, *arguments: Any) -> None:
    os.environ["JAX_PLATFORMS"] = "cpu"
    os.environ["XLA_FLAGS"] = (  # XLA compiles only small loops into one native function
        f"--xla_backend_extra_options=xla_cpu_small_while_loop_byte_threshold={1 << 40} "
        "--xla_cpu_prefer_vector_width=512"
    )
    from fastac_bench.baselines.jax_td import compile_critic

    _critics[variant] = compile_critic(*arguments)


def _time_critic(variant: _Variant, steps: int, seed: int) -> tuple[Timing, np.ndarray]:
    timing, critic = measure_time(lambda: _critics[variant](steps, seed).block_until_ready())
    return timing, np.asarray(critic if variant[1] == 1 else critic[0])
