"""The built-in memories, as arithmetic on integer codes, so that only reachable ones are listed.

An update has two stages. The agent state and the action determine a *carry*, which is all that the
next agent state depends on from the past. The carry and the observation then determine that state.
Pairs with the same carry share their successors, which keeps the product MDP small.
"""

from typing import Protocol

import numpy as np

from fastac.errors import InputError
from fastac.models.finite import Model

NO_OBSERVATION_LABEL = "(nothing seen)"
_MAX_CODE = 2**62

# For each outcome: the index of its carry, its agent state, and its probability.
MemoryOutcomes = tuple[np.ndarray, np.ndarray, np.ndarray]


class MemoryRule(Protocol):
    """A memory update on arrays of codes. The first agent state follows `first_carry`."""

    @property
    def node_count(self) -> int:
        """The number of nodes that the policy selects from: choice = action * nodes + node."""

    @property
    def first_carry(self) -> int: ...

    @property
    def reads_state(self) -> bool:
        """Whether `update` receives the next state instead of the observation."""

    def compute_carry(self, agent_state: np.ndarray, choice: np.ndarray) -> np.ndarray: ...

    def update(self, carry: np.ndarray, observation: np.ndarray) -> MemoryOutcomes:
        """Return the next agent states. Observation `model.observations` means none."""

    def list_agent_states(self, reachable: np.ndarray) -> np.ndarray:
        """Return the sorted codes of the agent states for which a policy has a row."""

    def get_slots(self, agent_state: np.ndarray) -> np.ndarray:
        """Return the components [agent state, slot] that additive features treat separately."""

    def get_labels(self, agent_state: np.ndarray) -> np.ndarray: ...


def _create_deterministic_outcomes(agent_state: np.ndarray) -> MemoryOutcomes:
    return np.arange(len(agent_state)), agent_state, np.ones(len(agent_state))


class Window:
    """The last `length` observations, optionally with actions, as digits. 0 is an empty slot."""

    node_count, reads_state = 1, False

    def __init__(self, model: Model, length: int, with_actions: bool) -> None:
        self.model, self.length = model, length
        self.action_code_count = (
            model.actions + 1 if with_actions else 1
        )  # the last means no action
        self.base = 1 + self.action_code_count * model.observations
        self.first_carry = self.action_code_count - 1
        max_length = np.log(_MAX_CODE / (model.states * (model.actions + 1))) / np.log(self.base)
        if length > max_length:
            raise InputError(
                f"a memory of {length} steps exceeds the limit of {int(max_length)} for "
                f"{model.name}: its reachable pairs cannot be indexed; try belief:n or controller:n"
            )

    def compute_carry(self, agent_state: np.ndarray, choice: np.ndarray) -> np.ndarray:
        retained = agent_state % self.base ** max(self.length - 1, 0)
        return retained * self.action_code_count + choice % self.action_code_count

    def update(self, carry: np.ndarray, observation: np.ndarray) -> MemoryOutcomes:
        retained, action_code = np.divmod(carry, self.action_code_count)
        code = retained * self.base + 1 + action_code * self.model.observations + observation
        return _create_deterministic_outcomes(
            code * ((observation < self.model.observations) & (self.length > 0))
        )

    def list_agent_states(self, reachable: np.ndarray) -> np.ndarray:
        return reachable

    def get_slots(self, agent_state: np.ndarray) -> np.ndarray:
        oldest_first = self.base ** np.arange(max(self.length, 1))[::-1]
        return agent_state[:, None] // oldest_first % self.base

    def get_labels(self, agent_state: np.ndarray) -> np.ndarray:
        prefixes = [
            *(f"{name}>" for name in self.model.action_names[: self.action_code_count - 1]),
            "",
        ]
        names = self.model.observation_names

        def format_slot(digit: int) -> str:
            return prefixes[(digit - 1) // len(names)] + names[(digit - 1) % len(names)]

        slots = self.get_slots(agent_state).tolist()
        return np.array(
            [
                " ".join(format_slot(digit) for digit in row if digit) or NO_OBSERVATION_LABEL
                for row in slots
            ],
            object,
        )


class FullState:
    """The state itself as the agent state, which gives the fully observed problem."""

    node_count, first_carry, reads_state = 1, 0, True

    def __init__(self, model: Model) -> None:
        self.model = model

    def compute_carry(self, agent_state: np.ndarray, choice: np.ndarray) -> np.ndarray:
        return 0 * (agent_state + choice)

    def update(self, carry: np.ndarray, observation: np.ndarray) -> MemoryOutcomes:
        return _create_deterministic_outcomes(observation)

    def list_agent_states(self, reachable: np.ndarray) -> np.ndarray:
        return np.arange(self.model.states)

    def get_slots(self, agent_state: np.ndarray) -> np.ndarray:
        return agent_state[:, None]

    def get_labels(self, agent_state: np.ndarray) -> np.ndarray:
        return np.array(self.model.state_names, object)[agent_state]


class Controller:
    """A node and the last observation. The policy selects the next node with its action."""

    first_carry, reads_state = 0, False

    def __init__(self, model: Model, node_count: int) -> None:
        self.node_count = node_count
        self.window = Window(model, 1, with_actions=False)

    def compute_carry(self, agent_state: np.ndarray, choice: np.ndarray) -> np.ndarray:
        return 0 * agent_state + choice % self.node_count

    def update(self, carry: np.ndarray, observation: np.ndarray) -> MemoryOutcomes:
        return _create_deterministic_outcomes(
            carry * self.window.base + self.window.update(0 * carry, observation)[1]
        )

    def list_agent_states(self, reachable: np.ndarray) -> np.ndarray:
        return reachable

    def get_slots(self, agent_state: np.ndarray) -> np.ndarray:
        return np.stack(np.divmod(agent_state, self.window.base), axis=1)

    def get_labels(self, agent_state: np.ndarray) -> np.ndarray:
        node, window_code = self.get_slots(agent_state).T
        pairs = zip(node, self.window.get_labels(window_code), strict=True)
        return np.array([f"node{n} {label}" for n, label in pairs], object)
