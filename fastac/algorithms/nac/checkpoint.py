"""The keys of a run's checkpoint.

Stored keys and the order of a record's words are part of format version 1 and never change,
whatever the Python fields are called and however they are ordered.
"""

from collections.abc import Mapping
from functools import cache
from typing import Any

import numpy as np

from fastac.algorithms.base import check_checkpoint_shapes
from fastac.schema import Arrays

# In these tables, the stored key comes first and the Python field second.
_WEIGHT_KEYS = {"value": "unscaled", "lag": "sum_offset", "state": "state"}
_TOUCHED_GROUP_KEYS = {"groups": "touched_groups", "marks": "is_touched"}
_SIMULATOR_KEYS = {"stream": "stream", "counts": "counts", "slots": "frames"}
_CHAIN_CURSOR_KEYS = {
    "head": "head",
    "tail": "tail",
    "left": "remaining_samples",
    "mixed": "is_burned_in",
}
_FRAME_KEYS = {
    "ending": "episode_status",
    "action": "action",
    "input": "critic_input",
    "bonus": "entropy_bonus",
}

# A record is stored as 64-bit words. These list its fields in the stored order.
_SCALE_STATE_FIELDS = (
    *("scale", "inverse_scale", "scale_sum", "squared_norm", "max_squared_norm"),
    *("touched_count", "was_rescaled"),
)
_RECORD_FIELDS = {
    "clock": (
        *("iteration", "pilot_steps_done", "td_steps_done", "npg_steps_done", "advantage_epoch"),
        *("reward_sum", "regularized_reward_sum", "squared_error_sum"),
        *("fisher_ema", "fisher_ema_weight", "reward_baseline", "next_reward_baseline"),
    ),
    "sampler": (
        *("started_iterations", "pooled_count", "evaluation_count", "solver_failed", "chain_pair"),
    ),
    "counts": ("started_iterations", "step_count"),
    "stream": ("counter",),
    "critic_state": _SCALE_STATE_FIELDS,
    "gradient_state": _SCALE_STATE_FIELDS,
}
# The `expected` sampler stores these fields of the loop state under the key "clock", as floats.
EXPECTED_STATE_FIELDS = (
    *("iteration", "fisher_ema", "fisher_ema_weight", "reward_baseline", "next_reward_baseline"),
)


def collect_learner_state(learner: Any) -> dict[str, Any]:
    """Return the arrays and records of a `Learner` that a checkpoint holds, by stored key."""
    live_state = {"clock": learner.loop_state, "theta": learner.score.policy.theta}
    for prefix, weights in (("critic", learner.critic), ("gradient", learner.gradient)):
        keys = _WEIGHT_KEYS | (_TOUCHED_GROUP_KEYS if len(weights.is_touched) else {})
        live_state |= _collect_fields(weights, keys, f"{prefix}_")
    return live_state


def collect_finite_sampler_state(sampler: Any, uses_pool: bool) -> dict[str, Any]:
    """Return the arrays and records of a `FiniteSampler` that a checkpoint holds."""
    pool = sampler.visitation_source.pool
    return {
        "dice": sampler.rng.state,
        "sampler": sampler.state,
        "solution": sampler.solver.solution,
        "pool": pool if uses_pool else pool[:0],
    }


def collect_simulator_state(simulator: Any) -> dict[str, Any]:
    """Return the arrays and records of a running simulator that a checkpoint holds."""
    return (
        _collect_fields(simulator, _SIMULATOR_KEYS)
        | _collect_fields(simulator.cursors, _CHAIN_CURSOR_KEYS)
        | _collect_fields(simulator.metadata, _FRAME_KEYS)
    )


def encode_state(live_state: Mapping[str, Any]) -> Arrays:
    """Return a copy of a run's arrays and records, by stored key."""
    return {
        key: _encode_record(key, value) if isinstance(value, np.void) else value.copy()
        for key, value in live_state.items()
    }


def restore_state(live_state: Mapping[str, Any], stored: Arrays) -> None:
    """Overwrite a run's arrays and records with what `encode_state` returned.

    Raises:
        InputError: `stored` lacks a key, or has it in another shape.
    """
    check_checkpoint_shapes(encode_state(live_state), stored)
    for key, value in live_state.items():
        if isinstance(value, np.void):
            for field, word in zip(_RECORD_FIELDS[key], stored[key].astype(np.int64), strict=True):
                value[field] = word.view(value.dtype[field])
        else:
            value[:] = stored[key]


def _collect_fields(instance: Any, keys: Mapping[str, str], prefix: str = "") -> dict[str, Any]:
    return {prefix + key: getattr(instance, field) for key, field in keys.items()}


def _encode_record(key: str, record: np.void) -> np.ndarray:
    return np.frombuffer(record, np.int64)[_find_word_indices(key, record.dtype)]


@cache
def _find_word_indices(key: str, dtype: np.dtype) -> np.ndarray:
    """Return the indices of a record's 64-bit words, in the stored order."""
    fields: Mapping[str, Any] = dtype.fields or {}
    if unlisted := set(fields).difference(_RECORD_FIELDS[key]):
        raise TypeError(f"the checkpoint table of {key!r} lacks the fields {sorted(unlisted)}")
    return np.array([fields[field][1] // 8 for field in _RECORD_FIELDS[key]])
