"""A policy: a network, its input statistics and the distribution on its outputs."""

from functools import cached_property

import numpy as np

from fastac.algorithms.neural.networks import Network, allocate_aligned
from fastac.kernels.neural.distributions import ActionScores, Distribution, compute_scores
from fastac.kernels.neural.layers import Inputs
from fastac.kernels.neural.rollouts import RolloutArrays
from fastac.policies.architecture import ActionHead, Architecture


class PolicyNetwork:
    """The log standard deviations of continuous actions are parameters that ignore the input.

    Args:
        architecture: The network.
        head: The distribution on its outputs.
        weights: The parameters in the stored format.
        statistics: [real input, (count, mean, variance)].
        mask_size: The length of an action mask, or 0.
        max_rows: The most rows in one pass.
        max_batch_size: The most sequences in one backward pass.
    """

    def __init__(
        self,
        architecture: Architecture,
        head: ActionHead,
        weights: np.ndarray,
        statistics: np.ndarray,
        mask_size: int,
        max_rows: int,
        max_batch_size: int,
    ) -> None:
        self.architecture, self.head, self.statistics = architecture, head, statistics
        self.network = Network(architecture, weights, max_rows, max_batch_size, len(head.lows))
        counts, scratch = np.array(head.counts, np.int64), np.zeros(max(head.counts))
        self.distribution = Distribution(counts, self.network.output_width, mask_size, scratch)

    @cached_property
    def _scores(self) -> ActionScores:
        row_count, width = self.network.output_gradients.shape
        gradients = [allocate_aligned(row_count * width) for _ in range(3)]
        return ActionScores(np.zeros(row_count), np.zeros(row_count), *gradients)

    def evaluate_actions(
        self, inputs: Inputs, rollout: RolloutArrays, rows: np.ndarray, hidden: np.ndarray
    ) -> ActionScores:
        """Run the forward pass on `rows`, and score the rollout's actions under its masks.

        Entry i of the result belongs to `rows[i]`. The next call overwrites it.
        """
        outputs = self.network.forward(inputs, rows, hidden).ravel()
        compute_scores(
            self.distribution, outputs, rollout.actions, rollout.masks, rows, self._scores
        )
        return self._scores

    def export_snapshot(self) -> np.ndarray:
        """Return the stored-format weights, followed by the flattened input statistics."""
        return np.append(self.network.export_vector(self.network.parameters), self.statistics)

    def import_snapshot(self, snapshot: np.ndarray) -> None:
        """Invert `export_snapshot`."""
        weights, statistics = np.split(snapshot, [self.architecture.parameter_count])
        self.network.parameters[:] = self.network.import_vector(weights)
        self.statistics[:] = statistics.reshape(-1, 3)
