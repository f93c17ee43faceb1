"""Collecting rollouts of a policy, and encoding their frames as network inputs."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from fastac.agents.neural import FrameLayout
from fastac.algorithms.neural.policy_network import PolicyNetwork
from fastac.environments.batched import EnvironmentBatch
from fastac.kernels.neural.layers import Inputs
from fastac.kernels.neural.rollouts import ActorArrays, EncoderArrays, RolloutArrays, collect_steps
from fastac.kernels.simulator.frames import ALIVE
from fastac.policies.architecture import (
    MAX_INPUT_MAGNITUDE,
    Architecture,
    compute_inverse_deviations,
)

_NO_INPUTS = Architecture((), (), (), (0, 0), (1,), False, 1)
_MIN_RELATIVE_VARIANCE = 1e-10  # of the mean square, below which it is rounding error
_NEW_EPISODE = (0.0, 0.0, 0.0, 1.0)


def create_input_statistics(architecture: Architecture, frame: FrameLayout) -> np.ndarray:
    """Return [real input, (count, mean, variance)], uniform on each range and with no count."""
    low, high = frame.variables.ranges[:, list(architecture.real_columns)]
    return np.column_stack([np.zeros(len(low)), (low + high) / 2, (high - low) ** 2 / 12])


class InputEncoder:
    """One network's inputs for `row_count` rows, normalized by running `statistics`.

    With `final_row`, the last frame of an episode truncated at row i is row `final_row + i`.
    """

    def __init__(
        self, architecture: Architecture, statistics: np.ndarray, row_count: int, final_row: int = 0
    ) -> None:
        self.statistics = statistics
        self.moments = np.zeros_like(statistics)
        real_count, category_count = len(statistics), len(architecture.category_columns)
        self.inputs = Inputs(
            np.zeros(row_count * real_count, np.float32),
            np.zeros(row_count * category_count, np.int32),
            np.zeros(row_count, np.uint8),
        )
        categories = [architecture.category_columns, architecture.category_counts]
        embeddings = [architecture.first_embeddings, architecture.embedding_counts]
        self.arrays = EncoderArrays(
            np.array(architecture.real_columns, np.int64),
            np.zeros(real_count),
            np.zeros(real_count),
            MAX_INPUT_MAGNITUDE,
            self.moments.ravel(),
            np.array([*categories, *embeddings], np.int64).T.ravel(),
            architecture.undefined_columns[0],
            architecture.undefined_columns[1],
            self.inputs,
            final_row,
        )

    def load_statistics(self) -> None:
        """Normalize the following frames by the current `statistics`."""
        self.arrays.means[:] = self.statistics[:, 1]
        self.arrays.inverse_deviations[:] = compute_inverse_deviations(self.statistics)

    def update_statistics(self) -> None:
        """Merge the frames since the last call into `statistics`.

        An input keeps the variance of its declared range, and no count, until it has varied.
        """
        (count, mean, variance), (new_count, total, squares) = self.statistics.T, self.moments.T
        merged_count = np.maximum(count + new_count, 1)
        shift, mean_square = total / merged_count, (count * variance + squares) / merged_count
        merged_variance = mean_square - shift * shift
        has_varied = merged_variance > _MIN_RELATIVE_VARIANCE * mean_square
        mean += shift
        count[has_varied], variance[has_varied] = (
            merged_count[has_varied],
            merged_variance[has_varied],
        )
        self.moments[:] = 0


class Minibatch(NamedTuple):
    rows: np.ndarray  # in time-major order
    sequences: np.ndarray  # the environments that they belong to; unused without recurrence


class RolloutBuffer:
    """`step_count` steps of each environment in `batch`, overwritten by each `collect`.

    Row `t * env_count + n` is step t of environment n. The encoders also hold the frames that
    follow the last step.

    Args:
        batch: The environments.
        policy: The policy that acts.
        step_count: The length of a rollout.
        privileged: The architecture and the input statistics of a second network, such as a
            critic, whose inputs are recorded in `privileged_encoder`.
    """

    def __init__(
        self,
        batch: EnvironmentBatch,
        policy: PolicyNetwork,
        step_count: int,
        privileged: tuple[Architecture, np.ndarray] | None = None,
    ) -> None:
        self.batch, self.step_count, self.env_count = batch, step_count, batch.env_count
        self.row_count = row_count = step_count * batch.env_count
        input_count, head = row_count + batch.env_count, policy.head
        self.policy_encoder = InputEncoder(policy.architecture, policy.statistics, input_count)
        if privileged is None:
            self.privileged_encoder = InputEncoder(_NO_INPUTS, np.zeros((0, 3)), input_count)
        else:
            self.privileged_encoder = InputEncoder(
                *privileged, input_count + row_count, input_count
            )
        self.hidden = policy.network.create_hidden_states(batch.env_count)
        self.initial_hidden = self.hidden.copy()
        self.running_episodes = np.tile(_NEW_EPISODE, (batch.env_count, 1))
        self.arrays = RolloutArrays(
            rows=np.arange(row_count),
            actions=np.zeros(row_count * len(head.counts), np.float32),
            log_probabilities=np.zeros(row_count),
            masks=np.zeros(row_count * batch.batched_model.mask_size, np.uint8),
            rewards=np.zeros(row_count),
            endings=np.zeros(row_count, np.uint8),
            episodes=np.zeros(4 * row_count),
            running_episodes=self.running_episodes.ravel(),
            discount=float(batch.batched_model.model.discount),
        )
        self._actor = ActorArrays(
            policy.network.arrays,
            policy.distribution,
            self.hidden.ravel(),
            np.column_stack([head.transform, head.joint_strides]).ravel(),
            np.zeros(batch.env_count, np.int64),
            batch.memory,
        )
        self._is_recurrent = policy.architecture.is_recurrent
        self.checkpoint_arrays = batch.checkpoint_arrays | {
            "hidden": self.hidden,
            "running_episodes": self.running_episodes,
            "policy_moments": self.policy_encoder.moments,
            "privileged_moments": self.privileged_encoder.moments,
        }

    def request_reset(self, max_steps: int | None, stream: np.void | None = None) -> None:
        """Discard the running episodes. The arguments are those of the batch's method."""
        self.batch.request_reset(max_steps, stream)
        self.running_episodes[:] = _NEW_EPISODE

    def collect(self, steps_per_call: int) -> Iterator[None]:
        """Fill the buffer, yielding after every `steps_per_call` steps."""
        encoders = self.policy_encoder, self.privileged_encoder
        for encoder in encoders:
            encoder.load_statistics()
        self.initial_hidden[:] = self.hidden
        for first_step in range(0, self.step_count, steps_per_call):
            stop_step = min(first_step + steps_per_call, self.step_count)
            with self.batch.prepare_dynamics() as dynamics:
                collect_steps(
                    self.batch.arrays, dynamics, self._actor, encoders[0].arrays,
                    encoders[1].arrays, self.arrays, first_step, stop_step,
                )  # fmt: skip
            yield

    def list_episodes(self) -> tuple[np.ndarray, np.ndarray]:
        """Return the rows where episodes ended, and their (discounted return, return, length)."""
        rows = np.flatnonzero(self.arrays.endings != ALIVE)
        return rows, self.arrays.episodes.reshape(-1, 4)[rows, :3]

    def draw_minibatches(
        self, rng: np.random.Generator, epoch_count: int, minibatch_count: int
    ) -> Iterator[Minibatch]:
        """Partition the rows in each epoch: by environment if the policy is recurrent."""
        grid = self.arrays.rows.reshape(self.step_count, self.env_count)
        for _ in range(epoch_count):
            order = rng.permutation(self.env_count if self._is_recurrent else self.row_count)
            for indices in np.array_split(order, minibatch_count):
                if self._is_recurrent:
                    yield Minibatch(grid.take(indices, axis=1).ravel(), indices)
                else:
                    yield Minibatch(indices, indices[:0])
