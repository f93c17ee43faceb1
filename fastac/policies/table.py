"""The policy of a finite model: probabilities by agent state, and the memory's tables."""

from functools import cached_property
from numbers import Integral
from typing import Any

import numpy as np

from fastac.errors import InputError, format_option, suggest_name
from fastac.policies.base import Policy

SOLVER_MEMORY = "solver"  # the memory setting in the metadata of a policy from `solve_pomdp`


class TablePolicy(Policy):
    """The policy of a finite model.

    Attributes:
        probabilities: [agent state, choice], where choice = action * node count + next node.
        observation_names: The name of each observation, by index.
        first_observation: Whether an episode starts with an observation.
        agent_state: The current row of `probabilities`; None before an episode's first update.
    """

    kind = "table"

    def __init__(
        self, arrays: dict[str, Any], about: dict[str, Any], seed: Any = None, names: bool = False
    ) -> None:
        super().__init__(arrays, about, seed, names)
        self.probabilities: np.ndarray = arrays["policy"]
        self.observation_names: list[str] = arrays["observation_names"].tolist()
        self.first_observation = bool(arrays["first_observation"])
        self._carries, self._updates = arrays["memory/carry"], arrays["memory/update"]
        self._update_probabilities, self._node_count = (
            arrays["memory/probability"],
            arrays["memory/nodes"].item(),
        )
        self._first_carry = arrays["memory/first_carry"].item()
        self._reads_state = bool(arrays["memory/reads_state"].item())
        self.agent_state: int | None = None  # None until the episode's first update
        self._choice: int | None = None
        self._first_observation_index: int | None = None
        shape = (len(arrays["agent_state_names"]), len(self.action_names) * self._node_count)
        if not (
            self.probabilities.shape == self._carries.shape == shape
            and self._updates.shape == (len(self._update_probabilities), 3)
            and 0 <= self._updates[:, 2].min() <= self._updates[:, 2].max() < shape[0]
        ):
            raise InputError(
                f"the policy's shape {self.probabilities.shape} does not match its memory tables"
            )
        is_normalized = abs(self.probabilities.sum(axis=1) - 1) < 1e-6
        invalid_rows = np.flatnonzero(~is_normalized | (self.probabilities < 0).any(axis=1))
        if len(invalid_rows):
            raise InputError(f"policy[{invalid_rows[0]}] is not a probability distribution")

    @cached_property
    def agent_state_names(self) -> list[str]:
        """The name of each row of `probabilities`."""
        return self.arrays["agent_state_names"].tolist()

    def check_deployable(self) -> None:
        """Raise `InputError` if the policy reads the hidden state."""
        if self._reads_state:
            raise InputError(
                f"this policy was trained with {format_option('memory', 'state')}, so it acts on "
                "the hidden state, which is not available outside training"
            )

    def _start_episode(self, observation: Any) -> None:
        self.check_deployable()
        self.agent_state = self._choice = self._first_observation_index = None
        if observation is not None or not self.first_observation:
            self._observe_first(observation)

    def _select_action(self, observation: Any) -> int:
        if self._choice is None or self.agent_state is None:
            self._observe_first(observation)
        elif observation is None:
            raise InputError("observation is missing: pass the latest one to act, or call reset")
        else:
            self._update_agent_state(
                self._carries[self.agent_state, self._choice], self._parse_observation(observation)
            )
        self._choice = self._sample_index(self.probabilities[self.agent_state])
        return self._choice // self._node_count

    def _observe_first(self, observation: Any) -> None:
        """Apply the first observation once, even if `reset` and the first `act` both receive it."""
        self.check_deployable()
        if not self.first_observation and np.array_equal(observation, len(self.observation_names)):
            observation = None  # `to_gymnasium` encodes "no observation" as this index
        if observation is not None and not self.first_observation:
            raise InputError(
                "this policy was trained without a first observation: begin with reset() and act()"
            )
        if self.agent_state is not None:
            if (
                observation is not None
                and self._parse_observation(observation) != self._first_observation_index
            ):
                raise InputError("the first observation differs from the one passed to reset")
        elif observation is None and self.first_observation:
            raise InputError("this policy requires a first observation: pass it to reset or act")
        else:
            index = len(self.observation_names)
            if observation is not None:
                index = self._parse_observation(observation)
            self._update_agent_state(self._first_carry, index)
            self._first_observation_index = index

    def _update_agent_state(self, carry: int, observation: int) -> None:
        key = carry * (len(self.observation_names) + 1) + observation
        row, stop = self._update_keys.searchsorted((key, key + 1)).tolist()
        if row == stop:
            z = self.agent_state
            when = "first" if z is None else f"after agent state {self.agent_state_names[z]!r}"
            raise InputError(
                f"the model never emits {[*self.observation_names, None][observation]!r} {when}, "
                "so the policy has no agent state for that observation"
            )
        if stop > row + 1:
            row += self._sample_index(self._update_probabilities[row:stop])
        self.agent_state = int(self._updates[row, 2])

    @cached_property
    def _update_keys(self) -> np.ndarray:
        return self._updates[:, 0] * (len(self.observation_names) + 1) + self._updates[:, 1]

    @cached_property
    def _observation_indices(self) -> dict[str, int]:
        return {name: index for index, name in enumerate(self.observation_names)}

    def _parse_observation(self, observation: Any) -> int:
        if isinstance(observation, str):
            if observation not in self._observation_indices:
                suggestion = suggest_name(observation, self._observation_indices)
                raise InputError(f"unknown observation {observation!r}: {suggestion}")
            return self._observation_indices[observation]
        count = len(self.observation_names)
        if not (isinstance(observation, Integral) and 0 <= int(observation) < count):
            raise InputError(
                f"observation must be a name or an index from 0 to {count - 1}, got {observation!r}"
            )
        return int(observation)
