"""A Gymnasium vector environment whose observations are the flat vectors that kernels read.

Run as a module, this is a worker process that serves requests on its standard streams.
"""

import os
import pickle
import signal
import sys
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from fastac.errors import InputError
from fastac.models.gym.spaces import import_gymnasium
from fastac.user_code.introspection import describe_exception

gymnasium = import_gymnasium()

_PROBE_STEPS = 200
_SEED_COUNT = 2**32 - 1


class StepResult(NamedTuple):
    """Rows of `values` hold the observation, the state and the action mask."""

    values: np.ndarray  # of the next episode, where one has ended
    final_values: np.ndarray  # of the episodes that were truncated
    rewards: np.ndarray
    terminated: np.ndarray
    truncated: np.ndarray


class _FlatEnv(gymnasium.Env):  # type: ignore[name-defined]
    """One copy of a model. An action is an index or a vector of components.

    An episode is truncated after `max_steps` steps, and with `restart_probability` at each step.
    """

    def __init__(
        self, model: Any, mask_size: int, reads_state: bool, restart_probability: float
    ) -> None:
        self._restart_probability = restart_probability
        self._stepper, self._is_joint = (
            model.create_stepper(reads_state),
            not model.component_actions,
        )
        state_start, mask_start = len(model.observation), len(model.observation) + len(model.state)
        self._values = np.zeros(mask_start + mask_size)
        observation, state, mask = np.split(self._values, [state_start, mask_start])
        self._outputs = state, observation, mask
        action_shape = () if self._is_joint else (len(model.action_encoder.counts),)
        self.observation_space = gymnasium.spaces.Box(-np.inf, np.inf, self._values.shape, float)
        self.action_space = gymnasium.spaces.Box(-np.inf, np.inf, action_shape, float)
        self.max_steps = self._step_count = 0

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[np.ndarray, Any]:
        super().reset(seed=seed)
        self._step_count = 0
        self._stepper(-1, int(self.np_random.integers(_SEED_COUNT)), *self._outputs)
        return self._values, {}

    def step(self, action: np.ndarray) -> tuple[np.ndarray, float, bool, bool, Any]:
        reward, terminated, truncated = self._stepper(
            int(action) if self._is_joint else action, 0, *self._outputs
        )
        self._step_count += 1
        if self._restart_probability and self.np_random.random() < self._restart_probability:
            truncated = True
        truncated = not terminated and (truncated or self._step_count >= self.max_steps)
        values = self._values.copy() if truncated else self._values  # a reset overwrites it
        return values, reward, terminated, truncated, {}


class EnvironmentHost:
    """The vector environments of one process, by group."""

    def __init__(self, model: Any) -> None:
        self._model = model
        self._groups: dict[int, Any] = {}

    def handle_request(self, method: str, *arguments: Any) -> Any:
        """Call one of the methods below. An environment's exception becomes an `InputError`."""
        try:
            return getattr(self, method)(*arguments)
        except Exception as error:
            cause = str(error) if isinstance(error, InputError) else describe_exception(error)
            raise InputError(f"{method} failed: {cause}") from error

    def create(self, group: int, env_count: int, *options: Any) -> None:
        # Same-step autoreset wastes no step, and keeps the last observation for bootstrapping.
        self._groups[group] = gymnasium.vector.SyncVectorEnv(
            [partial(_FlatEnv, self._model, *options)] * env_count,
            copy=False,
            autoreset_mode=gymnasium.vector.AutoresetMode.SAME_STEP,
        )

    def reset(self, group: int, seeds: np.ndarray, max_steps: int) -> StepResult:
        envs, flags = self._groups[group], np.ones(len(seeds), bool)
        envs.set_attr("max_steps", max_steps)
        values = envs.reset(seed=seeds.tolist())[0]
        return StepResult(values, values, np.zeros(len(seeds)), flags, ~flags)

    def step(self, group: int, actions: np.ndarray) -> StepResult:
        values, rewards, terminated, truncated, info = self._groups[group].step(actions)
        final_values = values
        if truncated.any():
            final_values = values.copy()
            final_values[truncated] = np.stack(info["final_obs"][truncated])
        return StepResult(values, final_values, rewards, terminated, truncated)

    def probe(self) -> np.ndarray:
        """Return a seeded trajectory, which shows whether two processes have the same model."""
        return self._model.sample_trajectory(_PROBE_STEPS)


def serve_requests() -> None:
    """Answer pickled requests from the parent process until it closes the pipe."""
    for number in (signal.SIGINT, signal.SIGTERM, signal.SIGUSR1):
        signal.signal(number, signal.SIG_IGN)  # the parent needs its workers while it checkpoints
    requests = os.fdopen(os.dup(sys.stdin.fileno()), "rb")
    replies = os.fdopen(os.dup(sys.stdout.fileno()), "wb")
    os.dup2(sys.stderr.fileno(), sys.stdout.fileno())  # environments may print
    host = None
    while requests.peek(1):
        method, *arguments = pickle.load(requests)
        try:
            if host is None:
                sys.path[:] = arguments[0]
                specs, model = pickle.loads(arguments[1])
                gymnasium.registry.update(specs)
                host, arguments = EnvironmentHost(model), []
            reply = host.handle_request(method, *arguments)
        except Exception as error:
            reply = InputError(str(error))
        try:
            pickle.dump(reply, replies)
            replies.flush()
        except BrokenPipeError:
            os._exit(0)
