"""A value network, fitted to λ-returns on a normalized scale."""

import math

import numpy as np

from fastac.algorithms.neural.networks import Network
from fastac.algorithms.neural.optimizers import Adam
from fastac.algorithms.neural.rollout_buffer import Minibatch, RolloutBuffer
from fastac.kernels.neural.advantages import accumulate_advantages
from fastac.kernels.simulator.frames import TERMINATED, TRUNCATED
from fastac.policies.architecture import Architecture

LOSS_COEFFICIENT = 0.25
_MIN_STATISTICS_RATE = 0.05  # of the moving averages of the targets' mean and variance
_MIN_RELATIVE_SCALE = 1e-3  # of the mean, so that constant targets do not amplify rounding errors


class Critic:
    """V = offset + scale * output. Both track the targets, as in PopArt (van Hasselt et al., 2016).

    The network reads the buffer's `privileged_encoder`.
    """

    def __init__(self, architecture: Architecture, weights: np.ndarray, buffer: RolloutBuffer):
        self._buffer, self._inputs = buffer, buffer.privileged_encoder.inputs
        max_rows = buffer.row_count + buffer.env_count
        self.network = Network(architecture, weights, max_rows, buffer.env_count)
        self._optimizer = Adam(self.network.parameters)
        self._hidden = self.network.create_hidden_states(buffer.env_count)
        self._initial_hidden = self._hidden.copy()
        self._target_statistics = np.zeros(3)  # update count, mean, variance
        self._targets = np.zeros(buffer.row_count, np.float32)
        self.checkpoint_arrays = self._optimizer.checkpoint_arrays | {
            "hidden": self._hidden,
            "input_statistics": buffer.privileged_encoder.statistics,
            "target_statistics": self._target_statistics,
        }

    @property
    def offset(self) -> float:
        return float(self._target_statistics[1])

    @property
    def scale(self) -> float:
        deviation = math.sqrt(self._target_statistics[2])
        return max(deviation, _MIN_RELATIVE_SCALE * abs(self.offset)) or 1.0

    def _predict_values(self, rows: np.ndarray, hidden: np.ndarray) -> np.ndarray:
        outputs = self.network.forward(self._inputs, rows, hidden)[:, 0]
        return self.offset + self.scale * outputs.astype(float)

    def estimate_advantages(
        self, gae_lambda: float, target_lambda: float
    ) -> tuple[np.ndarray, np.ndarray]:
        """Return the advantages and TD errors of a new rollout, and make its λ-returns the targets.

        A truncated episode bootstraps on the value of its last frame, given its own history.
        """
        buffer, rollout = self._buffer, self._buffer.arrays
        self._initial_hidden[:] = self._hidden
        values = self._predict_values(rollout.rows, self._hidden)
        truncated_rows = np.flatnonzero(rollout.endings == TRUNCATED)
        hidden = np.vstack([self._hidden, self.network.get_hidden_states(truncated_rows)])
        following_rows = buffer.row_count + np.arange(buffer.env_count)
        final_rows = buffer.privileged_encoder.arrays.final_row + truncated_rows
        last_values = self._predict_values(np.append(following_rows, final_rows), hidden)
        next_values = np.append(values[buffer.env_count :], last_values[: buffer.env_count])
        next_values[truncated_rows] = last_values[buffer.env_count :]
        next_values[rollout.endings == TERMINATED] = 0
        td_errors = rollout.rewards + rollout.discount * next_values - values
        self._set_targets(values + self._accumulate_errors(td_errors, target_lambda))
        return self._accumulate_errors(td_errors, gae_lambda), td_errors

    def _accumulate_errors(self, td_errors: np.ndarray, trace_decay: float) -> np.ndarray:
        buffer, sums = self._buffer, np.empty_like(td_errors)
        decay = buffer.arrays.discount * trace_decay
        accumulate_advantages(td_errors, self._inputs.is_first, buffer.env_count, decay, sums)
        return sums

    def _set_targets(self, targets: np.ndarray) -> None:
        """Update the normalization, and change the head so that the values stay the same."""
        old_offset, old_scale = self.offset, self.scale
        count, mean, variance = self._target_statistics
        rate, shift = max(1 / (count + 1), _MIN_STATISTICS_RATE), targets.mean() - mean
        variance = (1 - rate) * (variance + rate * shift * shift) + rate * targets.var()
        self._target_statistics[:] = count + 1, mean + rate * shift, variance
        if old_offset or old_scale != 1.0:  # until then the head is zero, and the mean is better
            shift = (old_offset - self.offset) / self.scale
            self.network.rescale_outputs(old_scale / self.scale, shift)
        self._targets[:] = (targets - self.offset) / self.scale

    def fit_minibatch(self, minibatch: Minibatch, learning_rate: float) -> float:
        """Take one step on the squared error of the targets, and return the gradient's norm."""
        rows, hidden = minibatch.rows, self._initial_hidden[minibatch.sequences]
        errors = self.network.forward(self._inputs, rows, hidden)[:, 0] - self._targets[rows]
        self.network.output_gradients[: len(rows), 0] = (2 * LOSS_COEFFICIENT / len(rows)) * errors
        return self._optimizer.apply_gradient(self.network.backward(), learning_rate)
