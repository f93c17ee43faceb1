"""The returns that a run on a simulator reports at its end.

The highest of several noisy estimates is biased upwards. So the episodes that select a policy are
never those from which its return is reported.
"""

import math
from collections.abc import Callable

import numpy as np

from fastac.environments.evaluation import get_evaluation_horizon
from fastac.models.gym.model import GymnasiumModel
from fastac.models.simulator import GenerativeModel
from fastac.schema import Arrays, Quantity
from fastac.settings.training import Settings

# (weights, episode count, stream index, is_final) -> one row of each evaluation curve
type EvaluateFunction = Callable[[np.ndarray, int, int, bool], dict[str, float]]

QUANTITIES = {
    "selection_return": Quantity(
        (), "reward", "Estimate: the final policy's return on the episodes that select a seed"
    ),
    "best_iteration": Quantity((), "iterations", "When the policy of best_return was evaluated"),
    "held_out_return": Quantity(
        (), "reward", "Estimate: that policy's return on episodes that did not select it"
    ),
    "held_out_return_error": Quantity((), "reward", "Standard error of held_out_return"),
}
_SIMULATOR_EPISODES = 10_000
_MIN_ENVIRONMENT_EPISODES, _MAX_ENVIRONMENT_EPISODES = 100, 1000
_ENVIRONMENT_STEPS = 200_000  # if every episode lasts until the horizon
_SELECTION_DIVISOR = 4  # final episodes for each selection episode
# Random streams; the evaluation at iteration t uses stream 1 + t, and t is at most 10¹⁰.
_SELECTION_STREAM, _CANDIDATE_STREAM, _HELD_OUT_STREAM = range(1 << 40, (1 << 40) + 3)


def resolve_final_episodes(settings: Settings, model: GenerativeModel) -> int:
    """Return `settings.final_episodes`, or its default for `model`."""
    if settings.final_episodes is not None:
        return settings.final_episodes
    if settings.eval_episodes:
        return settings.eval_episodes
    if not isinstance(model, GymnasiumModel):
        return _SIMULATOR_EPISODES
    episode_count = _ENVIRONMENT_STEPS // get_evaluation_horizon(model)
    return min(max(episode_count, _MIN_ENVIRONMENT_EPISODES), _MAX_ENVIRONMENT_EPISODES)


class FinalEvaluator:
    """Keeps the weights with the highest estimate so far, and evaluates a run at its end."""

    def __init__(
        self, settings: Settings, theta: np.ndarray, run_episodes: EvaluateFunction
    ) -> None:
        """`theta` is the run's array, which training updates in place."""
        self._theta, self._run_episodes = theta, run_episodes
        self._selects_policy, episode_count = (
            bool(settings.final_episodes),
            settings.eval_episodes or 0,
        )
        self._final_count = max(settings.final_episodes or 0, episode_count)
        self._selection_count = max(self._final_count // _SELECTION_DIVISOR, episode_count)
        self._candidate_theta = theta.copy()
        self._candidate = np.array([-math.inf, 0.0])  # its estimate and its iteration

    @property
    def checkpoint_arrays(self) -> Arrays:
        if not self._selects_policy:
            return {}
        return {"candidate": self._candidate, "candidate_theta": self._candidate_theta}

    @property
    def expected_episode_count(self) -> float:
        """The episodes that `evaluate` runs, if the candidate wins half of the time."""
        if not self._selects_policy:
            return self._final_count
        return 1.5 * self._final_count + 2 * self._selection_count

    def record(self, iteration: int, estimate: float) -> None:
        """Keep the current weights if `estimate` is the highest so far."""
        if estimate >= self._candidate[0]:
            self._candidate[:] = estimate, iteration
            self._candidate_theta[:] = self._theta

    def evaluate(self, iteration: int) -> Arrays:
        """Return the last row of each evaluation curve, and the `QUANTITIES` if they are stored."""
        final = self._evaluate_weights(self._theta, self._final_count, 1 + iteration)
        outcome = {name: np.array([value]) for name, value in final.items()}
        if not self._selects_policy:
            return outcome
        selection, candidate = (
            self._evaluate_weights(theta, self._selection_count, stream)["expected_return"]
            for theta, stream in [
                (self._theta, _SELECTION_STREAM),
                (self._candidate_theta, _CANDIDATE_STREAM),
            ]
        )
        best, best_iteration = final, float(iteration)
        if candidate > selection:
            best = self._evaluate_weights(
                self._candidate_theta, self._final_count, _HELD_OUT_STREAM
            )
            best_iteration = self._candidate[1]
        return outcome | {
            "selection_return": np.array(selection),
            "best_iteration": np.array(best_iteration),
            "held_out_return": np.array(best["expected_return"]),
            "held_out_return_error": np.array(best["expected_return_error"]),
        }

    def _evaluate_weights(
        self, theta: np.ndarray, episode_count: int, stream_index: int
    ) -> dict[str, float]:
        is_final = stream_index < _SELECTION_STREAM  # the others need only the discounted return
        return self._run_episodes(theta, episode_count, stream_index, is_final)
