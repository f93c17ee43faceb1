"""An exported neural policy, with its input normalization and its hidden state."""

from functools import cached_property
from typing import Any

import numpy as np

from fastac.errors import InputError, suggest_name
from fastac.memory.vector import Memory
from fastac.policies.architecture import ActionHead, Architecture, NumpyNetwork, build_memory_vector
from fastac.policies.vector import VectorPolicy
from fastac.spaces.actions import ComponentActionEncoder
from fastac.spaces.variables import NO_ACTION
from fastac.utils.arrays import softmax


def load_network(arrays: dict[str, Any]) -> NumpyNetwork:
    """Return the policy's network from its stored arrays.

    Raises:
        InputError: The weights are not finite, or do not match the architecture.
    """
    architecture = Architecture.from_json(arrays["network/policy"].item())
    snapshot = arrays["policy_weights"]
    if snapshot.shape != (architecture.snapshot_size,) or not np.isfinite(snapshot).all():
        raise InputError(f"policy_weights must be {architecture.snapshot_size:,} finite numbers")
    weights, statistics = np.split(snapshot, [architecture.parameter_count])
    return NumpyNetwork(architecture, weights, statistics.reshape(-1, 3))


def tabulate_policy(arrays: dict[str, Any]) -> np.ndarray:
    """Return the probabilities [agent state, action] of a network on a tabulated memory."""
    network, no_hidden = load_network(arrays), np.zeros(0)
    frames = np.arange(len(arrays["memory/carry"]), dtype=float)[:, None]
    return softmax(np.array([network.apply(frame, False, no_hidden)[0] for frame in frames]))


class NeuralPolicy(VectorPolicy):
    """`agent_state` is the GRU's hidden state, or the memory vector of a feed-forward network."""

    kind = "neural"

    def __init__(
        self, arrays: dict[str, Any], about: dict[str, Any], seed: Any = None, names: bool = False
    ) -> None:
        super().__init__(arrays, about, seed, names)
        self.head = ActionHead.from_json(arrays["network/action_head"].item())
        self.observation_names: list[str] = arrays.get("observation_names", np.zeros(0)).tolist()
        self._has_components = isinstance(self._action_encoder, ComponentActionEncoder)
        if names and self._has_components:
            raise InputError("its actions are vectors, which have no names: omit names=True")
        self._components, self._outputs = np.zeros(len(self.head.counts)), np.zeros(0)

    def _check_weights(self) -> None:
        self.network = load_network(self.arrays)

    def is_named_part(self, setting: str) -> bool:
        return setting != "memory" or super().is_named_part(setting)

    @cached_property
    def _memory(self) -> tuple[Memory, int] | None:
        if self.network.architecture.is_recurrent:
            return None
        memory = self.about["settings"]["memory"]
        if not self.is_named_part("memory"):
            memory = self.get_custom_parts({})["memory"]
        return build_memory_vector(memory, self.observation, self.head)

    def check_deployable(self) -> None:
        """Raise `InputError` unless the memory can be built."""
        _ = self._memory

    @property
    def outputs(self) -> np.ndarray:
        """The network's outputs at the last observation, as `ActionHead` defines them."""
        return self._outputs

    @property
    def probabilities(self) -> np.ndarray:
        """Of each discrete action, or of each value of each component, at the last observation."""
        if self.head.is_continuous:
            raise InputError("continuous actions have no probabilities")
        return np.concatenate(self._list_distributions())

    def _list_distributions(self) -> list[np.ndarray]:
        logits = self._outputs
        if len(self._mask) == len(logits) and (self._has_components or len(self.head.counts) == 1):
            logits = np.where(self._mask, logits, -np.inf)
        elif not self._mask.all():
            raise InputError("this policy was trained without action masks: omit action_mask")
        return [softmax(part) for part in np.split(logits, np.cumsum(self.head.counts)[:-1])]

    def _select_action(self, observation: Any) -> Any:
        if self._action != NO_ACTION or self.agent_state is None or observation is not None:
            self._update_memory(observation)
        offset, scale, low, high = self.head.transform.T
        if self.head.is_continuous:
            means, log_deviations = self._outputs.reshape(2, -1)
            sample = self._rng.normal(means, np.exp(log_deviations))
        else:
            sample = np.array([self._sample_index(part) for part in self._list_distributions()])
        self._components = (offset + scale * sample).clip(low, high)
        self._action = int(self._components.astype(np.int64) @ self.head.joint_strides)
        if self._returns_names:
            return self._action
        return self._action_encoder.decode(
            self._components if self._has_components else self._action
        )

    def _update_memory(self, observation: Any) -> None:
        """Until the first action this restarts, so that a first observation counts once."""
        is_first = self._action == NO_ACTION
        is_observed = self.first_observation or not is_first
        values = (
            self._parse_observation(observation) if is_observed else np.zeros(len(self.observation))
        )
        frame = np.append(values, 0 * self._components if is_first else self._components)
        hidden = self.network.create_hidden_state()
        if self._memory is None:
            hidden = hidden if is_first or self.agent_state is None else self.agent_state
            self._outputs, self.agent_state = self.network.apply(frame, is_first, hidden)
            return
        memory, input_size = self._memory
        if is_first or self.agent_state is None:
            self.agent_state = np.zeros(memory.size)
        if is_observed:
            memory.update(self.agent_state, self._action, frame[:input_size])
        self._outputs = self.network.apply(np.append(frame, self.agent_state), is_first, hidden)[0]

    def _parse_observation(self, observation: Any) -> np.ndarray:
        if isinstance(observation, str) and self.observation_names:
            if observation not in self.observation_names:
                hint = suggest_name(observation, self.observation_names)
                raise InputError(f"unknown observation {observation!r}: {hint}")
            observation = self.observation_names.index(observation)
        return super()._parse_observation(observation)
