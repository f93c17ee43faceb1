"""The policy of a simulator or an environment: weights on the features of a memory vector."""

import json
import math
from collections.abc import Mapping
from functools import cached_property
from typing import Any

import numpy as np

from fastac.errors import InputError
from fastac.features.vector import FeatureInputs, FeatureMap, build_named_features
from fastac.memory.vector import Memory, build_named_memory
from fastac.policies.base import Policy
from fastac.policies.matching import is_same_builtin, match_parts
from fastac.spaces.actions import parse_action_encoder
from fastac.spaces.encoders import ActionEncoder, Field, parse_fields, select_policy_input
from fastac.spaces.variables import NO_ACTION, Variables
from fastac.user_code.hashing import is_legacy_fingerprint, strip_nonce
from fastac.utils.sources import CUSTOM_PREFIX, is_file_reference

_HASH_KEYS = {"memory": "memory/hash", "policy_features": "features/policy_hash"}


class VectorPolicy(Policy):
    """A linear softmax policy. A custom memory or feature map must be passed to `supply_code`.

    Attributes:
        weights: The policy parameters, [feature, action].
        state: The declared state variables.
        observation: The declared observation variables.
        first_observation: Whether an episode starts with an observation.
        agent_state: The current memory vector; None before an episode's first update.
    """

    kind = "vector"

    def __init__(
        self, arrays: dict[str, Any], about: dict[str, Any], seed: Any = None, names: bool = False
    ) -> None:
        super().__init__(arrays, about, seed, names)
        self.weights: np.ndarray = arrays["policy_weights"]
        self.state, self.observation = (
            Variables.from_declaration(json.loads(arrays[f"declared_{part}"].item()), part)
            for part in ("state", "observation")
        )
        self.first_observation = bool(arrays["has_first_observation"].item())
        first_action = int(arrays["first_action"].item()) if "first_action" in arrays else 0
        self._action_encoder = ActionEncoder((len(self.action_names),), (first_action,))
        if "action_space" in arrays:
            self._action_encoder = parse_action_encoder(arrays["action_space"].item())
        self._fields: tuple[Field, ...] = (Field(()),)
        if "observation_fields" in arrays:
            self._fields = parse_fields(arrays["observation_fields"].item())
        self._mask = np.ones(len(self.action_names), bool)
        self._offset = arrays.get("observation_offset", 0)
        self._supplied: dict[str, Any] = {}
        self.agent_state: np.ndarray | None = None  # None until the episode's first update
        self._action = NO_ACTION
        self._check_weights()

    def _check_weights(self) -> None:
        if (
            self.weights.shape[1:] != (len(self.action_names),)
            or not np.isfinite(self.weights).all()
        ):
            raise InputError("policy_weights must be finite, with one column for each action")

    def is_named_part(self, setting: str) -> bool:
        """Whether `setting`, "memory" or "policy_features", names a built-in kind."""
        name = self.about["settings"][setting]
        return not (name == "own" or name.startswith(CUSTOM_PREFIX) or is_file_reference(name))

    def get_stored_hash(self, setting: str) -> str:
        """Return the hash that training recorded for "memory" or "policy_features"."""
        return self.arrays[_HASH_KEYS[setting]].item()

    def supply_code(self, *code: Any) -> None:
        """Take the memory and the feature map from `code`, or from a simulator's defaults in it.

        Only code with the hash that training recorded is used.
        """
        settings = [setting for setting in _HASH_KEYS if not self.is_named_part(setting)]
        known = self._builtin_parts | self._supplied
        missing = [setting for setting in settings if setting not in known]
        self._supplied = known | match_parts(self, missing, list(code))

    def was_trained_with(self, setting: str, part: Memory | FeatureMap) -> bool:
        """Whether `part` was the value of `setting` in training. Call `supply_code` first."""
        expected = self.get_stored_hash(setting)
        if is_legacy_fingerprint(expected) and setting in self._supplied:
            expected = self._supplied[setting].content_hash
        return strip_nonce(part.content_hash) == strip_nonce(expected)

    @cached_property
    def parts(self) -> tuple[Memory, FeatureMap]:
        """The memory and the feature map."""
        return self.build_parts({})

    def get_custom_parts(self, supplied: dict[str, Any]) -> dict[str, Any]:
        """Return the parts that are not built in, by setting, or raise `InputError`."""
        settings = self.about["settings"]
        supplied = self._builtin_parts | self._supplied | supplied
        for setting in _HASH_KEYS:
            if not self.is_named_part(setting) and setting not in supplied:
                origin = self.about["model"] if settings[setting] == "own" else settings[setting]
                raise InputError(
                    f"this policy uses the {setting.replace('_', ' ')} of {origin}, and a policy "
                    "file contains no code. Pass the simulator, fastac.Memory or "
                    "fastac.FeatureMap as load_policy(path, code=...), unchanged since training"
                )
        return supplied

    def build_parts(self, supplied: dict[str, Any]) -> tuple[Memory, FeatureMap]:
        """Build the memory and the feature map. Entries of `supplied` take priority."""
        settings, action_count = self.about["settings"], len(self.action_names)
        supplied = self.get_custom_parts(supplied)
        memory = supplied.get("memory") or build_named_memory(
            settings["memory"], self.observation, action_count
        )
        features = supplied.get("policy_features") or build_named_features(
            settings["policy_features"],
            FeatureInputs.from_variables(self.state, [], memory.variables),
            action_count,
        )
        if features.count != len(self.weights):
            raise InputError(
                f"the policy has weights for {len(self.weights)} features, but its feature map "
                f"has {features.count}"
            )
        return memory, features

    def check_deployable(self) -> None:
        """Raise `InputError` unless the memory and the features can be built."""
        _ = self.parts

    def act(self, observation: Any = None, action_mask: Any = None) -> Any:
        """Update the memory with an observation, and sample the next action.

        Args:
            observation: The environment's observation, or only the policy's part of it.
            action_mask: The valid actions, as in `info["action_mask"]` or `action_masks()`.
                Required if the masks varied in training.

        Returns:
            An action of the environment's space, or with `names=True` its name.

        Raises:
            InputError: The observation or the mask is missing or invalid.
        """
        if action_mask is not None:
            mask = self._action_encoder.encode_mask(action_mask)
        elif "default_action_mask" in self.arrays:
            mask = self.arrays["default_action_mask"] > 0
        else:
            mask = np.ones(len(self.action_names), bool)
        if not mask.any():
            cause = "is missing" if action_mask is None else "excludes every action"
            raise InputError(
                f"action_mask {cause}: pass the valid actions, as in "
                'act(observation, action_mask=info["action_mask"])'
            )
        self._mask = mask
        return super().act(observation)

    @property
    def probabilities(self) -> np.ndarray:
        """The probability of each action in the current agent state."""
        features = self.parts[1]
        out = features.allocate_output()
        features.encode(np.zeros(len(self.state)), np.array(self.agent_state), out)
        if violation := features.find_violation(out):
            raise InputError(f"after the policy's encode, {violation}")
        if features.active:
            logits = self.weights[out].sum(axis=0) / math.sqrt(features.active)
        else:
            logits = out @ self.weights
        logits = np.where(self._mask, logits, -np.inf)
        exponentials = np.exp(logits - logits.max())
        return exponentials / exponentials.sum()

    @cached_property
    def _builtin_parts(self) -> dict[str, Any]:
        """The default memory and feature map of a built-in simulator, by setting."""
        settings = [setting for setting in _HASH_KEYS if self.about["settings"][setting] == "own"]
        if not settings:
            return {}
        from fastac.problems.registry import BUILTINS

        name, _, parameters = self.arrays["source"].item().partition(":")
        if name not in BUILTINS:
            return {}
        defaults = getattr(BUILTINS[name].load(parameters), "defaults", {})
        parts = {"memory": defaults.get("memory"), "policy_features": defaults.get("features")}
        return {
            setting: part
            for setting in settings
            if isinstance(part := parts[setting], Memory | FeatureMap)
            and is_same_builtin(part, self.get_stored_hash(setting))
        }

    def _start_episode(self, observation: Any) -> None:
        self.agent_state, self._action = None, NO_ACTION
        if observation is not None or not self.first_observation:
            self._update_memory(observation)

    def _select_action(self, observation: Any) -> Any:
        if self._action != NO_ACTION or self.agent_state is None or observation is not None:
            self._update_memory(observation)
        self._action = self._sample_index(self.probabilities)
        return self._action if self._returns_names else self._action_encoder.decode(self._action)

    def _update_memory(self, observation: Any) -> None:
        """Before the first action this resets the memory, so a first observation applies once."""
        memory, is_first_step = self.parts[0], self._action == NO_ACTION
        values = (
            self._parse_observation(observation)
            if self.first_observation or not is_first_step
            else None
        )
        if is_first_step:
            self.agent_state = np.zeros(memory.size)
        if values is not None:
            memory.update(self.agent_state, self._action, values)

    def _parse_observation(self, observation: Any) -> np.ndarray:
        if observation is None:
            raise InputError("observation is missing: pass the latest one to act or reset")
        has_text = any(len(field.texts) > 1 for field in self._fields)
        may_name_variables = isinstance(observation, Mapping) and not has_text
        if may_name_variables and observation.keys() == set(self.observation.names):
            observation = [observation[name] for name in self.observation.names]
        values = select_policy_input(observation, self._fields)
        if len(values) != len(self.observation):
            raise InputError(
                f"observation must have the {len(self.observation)} values "
                f"{self.observation.describe()}, got {len(values)}"
            )
        values = values - self._offset
        if violation := self.observation.find_violation(values, "observation"):
            raise InputError(violation)
        return values
