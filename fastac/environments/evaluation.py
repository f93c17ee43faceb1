"""Evaluation episodes: Monte Carlo estimates of a linear policy's return on a generative model."""

import logging
import math
from time import perf_counter
from typing import Any

import numpy as np

from fastac.agents.vector import build_vector_agent
from fastac.environments.compiled import CompiledSimulator, SimulatorRunner, count_weights
from fastac.kernels.rng.splitmix64 import create_stream
from fastac.kernels.simulator.sampler import run_episodes
from fastac.models.gym.model import GymnasiumModel, Stepper
from fastac.models.simulator import MAX_EPISODE_STEPS, GenerativeModel
from fastac.settings.training import Settings

_NEGLIGIBLE_DISCOUNT = 1e-6  # the value of discount**t at which an endless episode is truncated
_ENVIRONMENT_EPISODE_CAP = 200_000
_SIMULATOR_EPISODE_CAP = 2_000_000
_REDUCED_CAP_HORIZONS = 10
_FULL_CAP_INTERVAL = 50  # evaluations that exceed their cap


def get_episode_cap(model: GenerativeModel, is_final: bool, endless_count: int = 0) -> int:
    """Return the length beyond which an episode with no step limit counts as endless.

    Intermediate evaluations stop sooner, unless the pilot run showed that episodes end. Reaching
    even that cap can take longer than the training between two evaluations. So it is reduced after
    an endless episode, and restored periodically in case the episodes have become finite.

    Args:
        model: The simulator or environment.
        is_final: Whether this is a run's last evaluation.
        endless_count: The number of the run's earlier evaluations that had an endless episode.
    """
    if isinstance(model, GymnasiumModel):
        cap, is_final = _ENVIRONMENT_EPISODE_CAP, is_final or model.has_episode_end
    else:
        cap = _SIMULATOR_EPISODE_CAP
    horizon = get_evaluation_horizon(model)
    cap = max(cap if is_final else cap // 10, horizon)
    return min(cap, _REDUCED_CAP_HORIZONS * horizon) if endless_count % _FULL_CAP_INTERVAL else cap


def get_evaluation_horizon(model: GenerativeModel) -> int:
    """Return the step limit, or else the step after which rewards no longer affect the return."""
    horizon = math.log(_NEGLIGIBLE_DISCOUNT) / math.log(model.discount) if model.discount else 1
    return model.max_steps or min(math.ceil(horizon), MAX_EPISODE_STEPS)


class EvaluationEpisodes:
    """Runs a policy for `episode_count` episodes, in short calls that can be interrupted.

    Episodes run to their end. If one exceeds `get_episode_cap`, all are repeated up to
    `get_evaluation_horizon`, which gives the discounted return only.
    """

    def __init__(
        self,
        simulator: CompiledSimulator,
        theta: np.ndarray,
        episode_count: int,
        stream: Any,
        stepper: Stepper | None,
        is_final: bool = True,
        endless_count: int = 0,
    ) -> None:
        model, (self._actor, score) = simulator.model, simulator.create_actor(theta, 0)
        self._simulator, self._stream, self._stepper = simulator, stream, stepper
        self._policy = score.policy
        self._totals = np.zeros((episode_count, 3))  # discounted return, return and length
        self.is_endless, self._cap = False, get_episode_cap(model, is_final, endless_count)
        self._steps_per_call = 1000 if isinstance(model, GymnasiumModel) else 100_000
        if model.truncates_evaluation:
            self._restart(get_evaluation_horizon(model))
        else:
            self._restart(model.max_steps or self._cap + 1)

    def _restart(self, max_steps: int) -> None:
        stream = np.array([self._stream])[0]  # a copy, so that a restart draws the same numbers
        self._runner = SimulatorRunner(
            self._simulator, self._actor, stream, self._stepper, max_steps=max_steps
        )
        self._totals[:], self._finished_count = 0.0, 0

    def advance(self) -> bool:
        """Run a bounded number of steps, and return whether all episodes have finished."""
        model, first_episode = self._simulator.model, self._finished_count
        with self._runner.translate_errors():
            self._finished_count = run_episodes(
                self._runner.simulator_state, self._policy, model.discount,
                self._totals.ravel(), first_episode, self._steps_per_call,
            )  # fmt: skip
        if (self._totals[first_episode : self._finished_count, 2] > self._cap).any():
            self.is_endless = True
            self._restart(get_evaluation_horizon(model))
        return self._finished_count == len(self._totals)

    def measure_episode(self) -> tuple[float, float]:
        """Time the first `advance`, and return the mean seconds and length of an episode."""
        counts, start_time = self._runner.simulator_state.counts, perf_counter()
        self.advance()
        step_count = int(counts["step_count"])
        step_seconds = (perf_counter() - start_time) / step_count
        length: float = max(get_evaluation_horizon(self._simulator.model), step_count)
        if self._finished_count:
            length = step_count / self._finished_count
        return step_seconds * length, length

    def compute_estimates(self) -> dict[str, float]:
        """Finish the episodes, and return one value of each evaluation curve."""
        while not self.advance():
            pass
        discounted, undiscounted, lengths = self._totals.T
        self._warn_if_truncated(lengths)
        return {
            "expected_return": float(discounted.mean()),
            "expected_return_error": float(discounted.std(ddof=1) / math.sqrt(len(discounted))),
            "episode_return": math.nan if self.is_endless else float(undiscounted.mean()),
            "episode_length": math.nan if self.is_endless else float(lengths.mean()),
        }

    def _warn_if_truncated(self, lengths: np.ndarray) -> None:
        model = self._simulator.model
        horizon = get_evaluation_horizon(model)
        if (
            model.truncates_evaluation
            and lengths.max() >= horizon
            and not self._simulator.has_warned
        ):
            self._simulator.has_warned = True
            logging.getLogger("fastac").warning(
                "The stored runs of %s are from fastac 0.1.0, so episode_return and episode_length "
                "keep covering only the first %d steps of an episode. A new results file gives "
                "them for entire episodes.",
                *(model.name, horizon),
            )


def evaluate_uniform_policy(model: GenerativeModel) -> dict[str, float]:
    """Estimate the uniform policy's returns, which also tests the model's code and defaults."""
    settings = Settings(critic="asymmetric" if model.state else "symmetric")
    agent = build_vector_agent(model, settings)[0]
    simulator = CompiledSimulator(model, agent.memory, agent.actor, agent.critic)
    theta = np.zeros(count_weights(agent.actor.features, model.actions))
    stepper = model.create_stepper() if isinstance(model, GymnasiumModel) else None
    # Two episodes show whether episodes last much longer than the discount's horizon.
    probe = EvaluationEpisodes(simulator, theta, 2, create_stream(1), stepper).compute_estimates()
    length = int(np.fmax(probe["episode_length"], get_evaluation_horizon(model)))
    episode_count = max((50_000 if stepper else 5_000_000) // length, 2)
    episodes = EvaluationEpisodes(simulator, theta, episode_count, create_stream(0), stepper)
    return episodes.compute_estimates() | {"episodes": episode_count}
