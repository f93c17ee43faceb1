"""TD updates on precomputed samples: an upper limit on the speed of any sampler."""

import numpy as np
from scipy import sparse

from fastac.jit.decorators import kernel
from fastac.kernels.nac.features import OneHotRows
from fastac.kernels.nac.updates import SampleBatch, create_batch, run_td_updates
from fastac.kernels.nac.weights import ProjectedWeights, create_weights, reset_weights
from fastac_bench.baselines.model_tables import BaselineTables
from fastac_bench.groups.runners import RADIUS, TD_STEPS
from fastac_bench.harness.comparison import Measurement, Runner
from fastac_bench.harness.timing import measure_time

_BATCH_SIZE = 1 << 14


@kernel
def _repeat_td_updates(
    features: OneHotRows,
    critic: ProjectedWeights,
    batch: SampleBatch,
    pass_count: int,
    rate: float,
    discount: float,
) -> float:
    reset_weights(critic, False)
    squared_error_sum = 0.0
    for _ in range(pass_count):
        squared_error_sum += run_td_updates(features, critic, batch, 0, _BATCH_SIZE, rate, discount)
    return squared_error_sum


def create_update_only_runner(tables: BaselineTables) -> Runner:
    """Time repeated passes over one batch of the uniform policy's transitions."""
    mdp, rng, batch = tables.mdp, np.random.default_rng(0), create_batch(_BATCH_SIZE)
    visitation = tables.uniform_visitation
    pair = rng.choice(mdp.pair_count, _BATCH_SIZE, p=visitation / visitation.sum())
    action, next_action = rng.integers(mdp.action_count, size=(2, _BATCH_SIZE))
    arrival = _sample_columns(mdp.transition, mdp.afterstate[pair, action], rng)
    batch.row[:] = pair * mdp.action_count + action
    batch.next_row[:] = _sample_columns(mdp.emission, arrival, rng) * mdp.action_count + next_action
    batch.target[:] = tables.reward[mdp.state[pair], action]
    critic = create_weights(mdp.afterstate.size, 1, RADIUS, False)

    def run(steps: int, seed: int) -> Measurement:
        pass_count = max(steps // _BATCH_SIZE, 1)
        arguments = OneHotRows(), critic, batch, pass_count, steps**-0.5, mdp.discount
        return Measurement(
            measure_time(lambda: _repeat_td_updates(*arguments))[0], pass_count * _BATCH_SIZE, {}
        )

    return Runner("fastac", TD_STEPS, run)


def _sample_columns(
    distributions: sparse.csr_array, rows: np.ndarray, rng: np.random.Generator
) -> np.ndarray:
    """Sample a column of each of `rows`. Row r occupies [r, r + 1) of the cumulative sum."""
    entry = np.searchsorted(distributions.data.cumsum(), rows + rng.random(len(rows)))
    return distributions.indices[
        entry.clip(distributions.indptr[rows], distributions.indptr[rows + 1] - 1)
    ]
