"""Estimating a neural policy's return from episodes played in a batch."""

import math
from collections.abc import Generator
from typing import Any

import numpy as np

from fastac.algorithms.neural.configuration import NeuralConfiguration
from fastac.algorithms.neural.policy_network import PolicyNetwork
from fastac.algorithms.neural.rollout_buffer import RolloutBuffer
from fastac.environments.batched import EnvironmentBatch
from fastac.environments.evaluation import get_episode_cap

_ENV_COUNT, _STEP_COUNT = 32, 128
_EXTERNAL_ENV_COUNT, _EXTERNAL_STEP_COUNT = 10, 16


class PolicyEvaluator:
    """Plays episodes with its own environments and its own copy of the policy.

    `workers` are the `EnvironmentWorkers` of a Gymnasium environment, or None.
    """

    def __init__(self, config: NeuralConfiguration, workers: Any) -> None:
        self._config, batched_model = config, config.batched_model
        env_count, step_count = _ENV_COUNT, _STEP_COUNT
        if batched_model.is_external:
            env_count, step_count = _EXTERNAL_ENV_COUNT, _EXTERNAL_STEP_COUNT
        actor, head = batched_model.agent.actor, batched_model.agent.head
        weights, statistics = (
            np.zeros(actor.parameter_count),
            np.zeros((len(actor.real_columns), 3)),
        )
        self._policy = PolicyNetwork(
            actor, head, weights, statistics, batched_model.mask_size, env_count, env_count
        )
        reads_state = batched_model.agent.frame.is_state_read_by(actor)  # only an expert does
        batch = EnvironmentBatch(batched_model, env_count, workers=workers, reads_state=reads_state)
        self._buffer = RolloutBuffer(batch, self._policy, step_count)

    def evaluate(
        self, snapshot: np.ndarray, episode_count: int, stream: Any, is_final: bool
    ) -> Generator[None, None, dict[str, float]]:
        """Play the policy in `snapshot`, and return one row of each evaluation curve.

        If an episode is endless, all are played again up to the horizon, which gives only the
        discounted return. A final evaluation waits longer for episodes to end.
        """
        self._policy.import_snapshot(snapshot)
        config, max_steps = self._config, self._config.eval_max_steps
        limit = max_steps or max(
            get_episode_cap(config.model, is_final) // self._buffer.env_count, config.horizon + 1
        )
        episodes = yield from self._play_episodes(limit, max_steps is None, episode_count, stream)
        if episodes is None:
            episodes = yield from self._play_episodes(config.horizon, False, episode_count, stream)
            assert episodes is not None
            episodes[:, 1:] = math.nan
        discounted, undiscounted, lengths = episodes.T
        return {
            "expected_return": float(discounted.mean()),
            "expected_return_error": float(discounted.std(ddof=1) / math.sqrt(episode_count)),
            "episode_return": float(undiscounted.mean()),
            "episode_length": float(lengths.mean()),
        }

    def _play_episodes(
        self, max_steps: int, is_limit_endless: bool, episode_count: int, stream: Any
    ) -> Generator[None, None, np.ndarray | None]:
        """Return [episode, (discounted return, return, length)], or None if one is endless.

        With `is_limit_endless`, an episode that reaches `max_steps` counts as endless.

        Each environment contributes a fixed number of episodes. Taking the first ones to finish
        would favor short episodes.
        """
        buffer, env_count = self._buffer, self._buffer.env_count
        buffer.request_reset(max_steps, stream)
        remaining_counts = np.bincount(np.arange(episode_count) % env_count, minlength=env_count)
        results = []
        while remaining_counts.any():
            yield from buffer.collect(self._config.steps_per_call)
            rows, episodes = buffer.list_episodes()
            has_ended = buffer.arrays.endings.reshape(-1, env_count) > 0
            is_counted = (has_ended.cumsum(axis=0) <= remaining_counts).ravel()[rows]
            results.append(episodes[is_counted])
            remaining_counts = np.maximum(remaining_counts - has_ended.sum(axis=0), 0)
            if is_limit_endless and (results[-1][:, 2] >= max_steps).any():
                return None
        return np.concatenate(results)
