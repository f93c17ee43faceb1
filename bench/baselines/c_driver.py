"""Compile nac.c and call it through ctypes."""

import ctypes
import functools
import math
import os
import shlex
import subprocess
import tempfile
from ctypes import c_double, c_uint32, c_uint64, c_void_p
from pathlib import Path
from typing import Any

import numpy as np
from scipy import sparse

from fastac.utils.csr import expand_rows
from fastac_bench.baselines.model_tables import (
    MAX_TABLE_ENTRIES,
    BaselineTables,
    UnavailableError,
    check_limit,
)

_Z_BITS = 10
_FLAGS = ("-O3", "-march=native", "-shared", "-fPIC")


class _CModel(ctypes.Structure):
    _fields_ = [
        *((name, c_uint32) for name in ("states", "agent_states", "actions", "start_size")),
        ("discount", c_double),
        *((name, c_void_p) for name in ("start", "step", "indptr", "reward")),
        ("rollouts", c_uint32),
    ]


def _get_compiler() -> str:
    return os.environ.get("CC") or "cc"


def _run_compiler(compiler: str, *arguments: str) -> str:
    try:
        result = subprocess.run(
            [*shlex.split(compiler), *arguments], capture_output=True, text=True
        )
    except OSError:
        raise UnavailableError(
            f"there is no C compiler {compiler!r}; set CC to another one"
        ) from None
    if result.returncode:
        raise UnavailableError(f"{compiler} failed: {result.stderr.strip()[-300:]}")
    return result.stdout


def get_compiler_version() -> str:
    """Return the first line of the C compiler's `--version` output."""
    return _run_compiler(_get_compiler(), "--version").partition("\n")[0]


@functools.cache
def _load_library(compiler: str, *flags: str) -> ctypes.CDLL:
    with tempfile.TemporaryDirectory() as directory:
        source, target = str(Path(__file__).with_name("nac.c")), f"{directory}/nac.so"
        _run_compiler(compiler, *_FLAGS, *flags, source, "-o", target, "-lm")
        try:
            return ctypes.CDLL(target)
        except OSError as error:  # a temporary directory mounted noexec
            raise UnavailableError(str(error)) from None


def _get_address(array: np.ndarray) -> c_void_p:
    return c_void_p(array.ctypes.data)


class CBaseline:
    """The C program on one model.

    Without `rollouts`, it samples the uniform policy's visitation, which is valid only for TD.
    """

    def __init__(
        self, tables: BaselineTables, rollouts: bool, count_projections: bool = False
    ) -> None:
        model, self.shape = tables.model, tables.shape
        check_limit(model.observations, (1 << _Z_BITS) - 1, "observations")
        check_limit(model.states, 1 << (32 - _Z_BITS), "states")
        check_limit(math.prod(self.shape), MAX_TABLE_ENTRIES, "critic entries")
        flags = ["-DCOUNT_PROJECTIONS"] if count_projections else []
        self._library = _load_library(_get_compiler(), *flags)
        transition, observation = model.transition, model.observation
        action = np.arange(transition.shape[0]).repeat(np.diff(transition.indptr)) % model.actions
        arrivals = action * model.states + transition.indices
        check_limit(int(np.diff(observation.indptr)[arrivals].sum()), MAX_TABLE_ENTRIES, "outcomes")
        transition_entry, observation_entry = expand_rows(observation.indptr, arrivals)
        indptr = np.searchsorted(transition_entry, transition.indptr).astype(np.uint32)
        probability = transition.data[transition_entry] * observation.data[observation_entry]
        step = self._build_alias_tables(
            indptr,
            probability,
            transition.indices[transition_entry],
            observation.indices[observation_entry] + 1,
        )
        distribution: sparse.coo_array = tables.start if rollouts else tables.visitation
        start = self._build_alias_tables(
            np.array([0, distribution.nnz], np.uint32),
            distribution.data,
            distribution.row,
            distribution.col,
        )
        self._arrays = start, step, indptr, np.ascontiguousarray(tables.reward)
        addresses = map(_get_address, self._arrays)
        self._model = _CModel(*self.shape, len(start), model.discount, *addresses, rollouts)

    def run(
        self,
        iterations: int,
        td_steps: int,
        npg_steps: int,
        seed: int,
        radius: float,
        npg_rate: float = 0.0,
        policy_rate: float = 0.0,
    ) -> tuple[np.ndarray, np.ndarray]:
        """Return θ[z, a] and the last critic [s, z, a]. Without NPG steps, θ stays zero."""
        theta, q = np.zeros(self.shape[1:]), np.zeros(self.shape)
        counts = c_uint32(iterations), c_uint64(td_steps), c_uint64(npg_steps)
        rates = map(c_double, (radius, npg_rate, policy_rate))
        self._call_function(
            "nac", *counts, *rates, c_uint64(seed), _get_address(theta), _get_address(q)
        )
        return theta, q

    def run_dense_td(
        self, features: np.ndarray, steps: int, seed: int, radius: float
    ) -> np.ndarray:
        """Return the averaged weights of TD on `features` [s, z, a, feature]."""
        assert features.shape[:-1] == self.shape
        features, mean = np.ascontiguousarray(features, float), np.zeros(features.shape[-1])
        sizes = c_uint32(len(mean)), c_uint64(steps), c_double(radius), c_uint64(seed)
        self._call_function("dense_critic", _get_address(features), *sizes, _get_address(mean))
        return mean

    def pop_projection_count(self) -> int:
        """Return the number of projections since the last call. Needs `count_projections`."""
        counter = c_uint64.in_dll(self._library, "projections")
        count, counter.value = counter.value, 0
        return count

    def _call_function(self, name: str, *arguments: Any) -> None:
        self._library[name](ctypes.byref(self._model), *arguments)

    def _build_alias_tables(
        self,
        indptr: np.ndarray,
        probability: np.ndarray,
        state: np.ndarray,
        agent_state: np.ndarray,
    ) -> np.ndarray:
        pairs = state.astype(np.uint32) << _Z_BITS | agent_state.astype(np.uint32)
        probability, table = (
            np.ascontiguousarray(probability, float),
            np.empty((len(probability), 3), np.uint32),
        )
        arrays = map(_get_address, (probability, pairs, indptr))
        self._library.build_aliases(*arrays, c_uint32(len(indptr) - 1), _get_address(table))
        return table
