"""A finite POMDP as sparse arrays."""

import hashlib
from collections.abc import Iterable, Mapping, Sequence
from copy import copy
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from scipy import sparse

from fastac.errors import InputError
from fastac.models.rewards import tabulate_reward
from fastac.models.validation import stack_matrices, validate_state_variable
from fastac.utils.arrays import make_read_only
from fastac.utils.csr import convert_to_floats, normalize_rows
from fastac.utils.validation import validate_discount, validate_names

_MATRICES = ("transition", "observation", "first_observation")
_CSR_PARTS = ("data", "indices", "indptr")
_KINDS = ("state", "action", "observation")
_VARIABLE_PREFIX = "state_variable_"


@dataclass(frozen=True, init=False, eq=False, repr=False)
class Model:
    """A finite POMDP. The arguments are validated and copied, and the model is immutable.

    Distributions that sum to within 0.001 of 1 are renormalized.

    Args:
        start: The initial distribution p[s].
        transition: T[s, a, s'], one SciPy matrix per action, or a matrix like the attribute.
        observation: O[a, s', o], O[s', o], one matrix per action, or a matrix like the attribute.
        reward: R[s, a], R[s, a, s'], R[s, a, s', o], or a function of four index arrays.
        discount: The discount factor, with 0 <= discount < 1.
        first_observation: O0[s, o], if an observation precedes the first action. True uses
            `observation`, which must then be the same for all actions.
        name: The name in results and messages.
        source: The argument with which `load_model` loads this model, if any.
        state_names: A distinct name for each state. Default: its index.
        action_names: A distinct name for each action. Default: its index.
        observation_names: A distinct name for each observation. Default: its index.
        state_variables: Named components of the state, each with one integer per state.

    Attributes:
        states: The number of states.
        actions: The number of actions.
        observations: The number of observations.
        start: The initial distribution [s].
        transition: A sparse matrix [s * actions + a, s'].
        observation: A sparse matrix [a * states + s', o].
        first_observation: A sparse matrix [s, o], or None.
        reward: The expected reward [s, a].
        outcome_reward: None if (s, a) determines the reward. Otherwise, one value for each stored
            entry of `transition` and each stored entry of its `observation` row (a, s').

    Raises:
        InputError: An argument has the wrong shape, or a distribution, reward or name is invalid.
    """

    name: str
    source: str
    states: int
    actions: int
    observations: int
    discount: float
    start: np.ndarray  # [s]
    transition: sparse.csr_array  # [s * actions + a, s']
    observation: sparse.csr_array  # [a * states + s', o]
    first_observation: sparse.csr_array | None  # [s, o]
    reward: np.ndarray  # [s, a], expected
    outcome_reward: np.ndarray | None
    _names: dict[str, tuple[str, ...] | None]
    _variables: dict[str, np.ndarray]

    def __init__(
        self,
        *,
        start: Any,
        transition: Any,
        observation: Any,
        reward: Any,
        discount: float,
        first_observation: Any = None,
        name: str = "model",
        source: str = "",
        state_names: Iterable[str] | None = None,
        action_names: Iterable[str] | None = None,
        observation_names: Iterable[str] | None = None,
        state_variables: Mapping[str, Any] | None = None,
    ) -> None:
        start = convert_to_floats(start, "start")
        if start.ndim != 1 or not start.size:
            raise InputError(f"start must hold one probability per state, not shape {start.shape}")
        states = len(start)
        transition_matrix = stack_matrices(
            transition, "transition", states, ("s", "a", "s'"), action_axis=1
        )
        if transition_matrix.shape[1] != states:
            raise InputError(
                f"transition has {transition_matrix.shape[1]} next states, but start has {states}"
            )
        actions = transition_matrix.shape[0] // states
        observation_matrix = stack_matrices(
            observation, "observation", states, ("a", "s'", "o"), action_axis=0
        )
        if observation_matrix.shape[0] == states:
            observation_matrix = sparse.vstack([observation_matrix] * actions, format="csr")
        if (observation_actions := observation_matrix.shape[0] // states) != actions:
            raise InputError(
                f"observation has {observation_actions} actions, but transition has {actions}"
            )
        self._set(
            name=str(name),
            source=str(source),
            states=states,
            actions=actions,
            observations=int(observation_matrix.shape[1]),
            discount=validate_discount(discount),
            _names={
                "state": validate_names(state_names, states, "state_names"),
                "action": validate_names(action_names, actions, "action_names"),
                "observation": validate_names(
                    observation_names, observation_matrix.shape[1], "observation_names"
                ),
            },
            _variables={
                variable: validate_state_variable(variable, values, states)
                for variable, values in (state_variables or {}).items()
            },
        )
        start = normalize_rows(sparse.csr_array(start[None]), lambda _: "the start distribution")
        transition_matrix = normalize_rows(
            transition_matrix,
            lambda row: self._describe_row("transition", row % actions, row // actions),
            rank=np.arange(states * actions) % actions,
        )
        observation_matrix = normalize_rows(
            observation_matrix, lambda row: self._describe_row("observation", *divmod(row, states))
        )
        expected, by_outcome = tabulate_reward(reward, transition_matrix, observation_matrix)
        self._set(
            start=make_read_only(start.toarray()[0]),
            transition=transition_matrix,
            observation=observation_matrix,
            reward=expected,
            outcome_reward=by_outcome,
        )
        self._set(first_observation=self._validate_first_observation(first_observation))

    @cached_property
    def state_names(self) -> Sequence[str]:
        """The name of each state."""
        return self._names["state"] or tuple(map(str, range(self.states)))

    @cached_property
    def action_names(self) -> Sequence[str]:
        """The name of each action."""
        return self._names["action"] or tuple(map(str, range(self.actions)))

    @cached_property
    def observation_names(self) -> Sequence[str]:
        """The name of each observation."""
        return self._names["observation"] or tuple(map(str, range(self.observations)))

    @property
    def state_variables(self) -> dict[str, np.ndarray]:
        """The value of each named variable in each state."""
        return dict(self._variables)

    @cached_property
    def content_hash(self) -> str:
        """The SHA-256 of the numbers that define the problem, excluding names."""
        digest = hashlib.sha256()
        for key, array in sorted(self._get_numeric_arrays().items()):
            digest.update(f"{key} {array.size} ".encode())
            digest.update(np.ascontiguousarray(array, array.dtype.newbyteorder("<")).data)
        return digest.hexdigest()

    def replace(
        self,
        *,
        discount: float | None = None,
        first_observation: Any = None,
        name: str | None = None,
        source: str | None = None,
    ) -> Model:
        """Return a model that shares this one's arrays, with the arguments that are not None.

        Args:
            discount: The new discount factor.
            first_observation: O0[s, o], False for none, or True for this model's or else
                `observation`.
            name: The new name.
            source: The new source.

        Returns:
            The modified copy, or this model if nothing changes.

        Raises:
            InputError: `discount` or `first_observation` is invalid.
        """
        changes: dict[str, Any] = {"name": name, "source": source}
        changes = {key: str(value) for key, value in changes.items() if value is not None}
        if discount is not None:
            changes["discount"] = validate_discount(discount)
        keeps_existing = first_observation is True and self.first_observation is not None
        if first_observation is not None and not keeps_existing:
            changes["first_observation"] = self._validate_first_observation(first_observation)
        if not changes:
            return self
        other = copy(self)
        vars(other).pop("content_hash", None)
        other._set(**changes)
        return other

    def to_arrays(self) -> dict[str, np.ndarray]:
        """Serialize the model.

        Returns:
            One-dimensional arrays of numbers or strings, by name.
        """
        return {
            **self._get_numeric_arrays(),
            "name": np.array([self.name]),
            "source": np.array([self.source]),
            **{f"{kind}_names": np.array(getattr(self, f"{kind}_names")) for kind in _KINDS},
            **{_VARIABLE_PREFIX + variable: values for variable, values in self._variables.items()},
        }

    @classmethod
    def from_arrays(cls, arrays: Mapping[str, Any]) -> Model:
        """Restore a model from the result of `to_arrays`.

        Args:
            arrays: The arrays by name, for example an open HDF5 group.

        Returns:
            The model.

        Raises:
            InputError: An array is missing or invalid.
        """
        try:
            states, actions, observations = map(int, arrays["sizes"])
            shapes = [(states * actions, states), (actions * states, observations)]
            matrices = {
                key: _restore_matrix(arrays, key, shape)
                for key, shape in zip(_MATRICES, [*shapes, (states, observations)], strict=True)
                if key != "first_observation" or f"{key}_data" in arrays
            }
            model = cls(
                start=arrays["start"],
                reward=np.asarray(arrays["reward"]).reshape(states, actions),
                discount=np.asarray(arrays["discount"]).item(),
                name=_decode_strings(arrays["name"])[0],
                source=_decode_strings(arrays["source"])[0],
                state_names=_decode_strings(arrays["state_names"]),
                action_names=_decode_strings(arrays["action_names"]),
                observation_names=_decode_strings(arrays["observation_names"]),
                state_variables={
                    key.removeprefix(_VARIABLE_PREFIX): arrays[key]
                    for key in arrays
                    if key.startswith(_VARIABLE_PREFIX)
                },
                **matrices,
            )
            if "outcome_reward" in arrays:
                model._set(outcome_reward=model._validate_outcome_reward(arrays["outcome_reward"]))
        except (KeyError, IndexError, ValueError) as error:
            raise InputError(f"the stored model is incomplete or damaged: {error}") from error
        return model

    def __repr__(self) -> str:
        return (
            f"<Model {self.name}: {self.states} states, {self.actions} actions, "
            f"{self.observations} observations, discount {self.discount}, "
            f"{'no' if self.first_observation is None else 'a'} first observation>"
        )

    def _set(self, **attributes: Any) -> None:
        vars(self).update(attributes)

    def _describe_row(self, matrix: str, action: int, state: int) -> str:
        action_name, state_name = self.action_names[action], self.state_names[state]
        return f"the {matrix} row of action {action_name}, state {state_name}"

    def _get_numeric_arrays(self) -> dict[str, np.ndarray]:
        arrays = {
            "sizes": np.array([self.states, self.actions, self.observations], dtype=np.int64),
            "discount": np.array([self.discount]),
            "start": self.start,
            "reward": self.reward.ravel(),
        }
        if self.outcome_reward is not None:
            arrays["outcome_reward"] = self.outcome_reward
        for key in _MATRICES:
            if (matrix := getattr(self, key)) is not None:
                arrays |= {f"{key}_{part}": getattr(matrix, part) for part in _CSR_PARTS}
        return arrays

    def _validate_outcome_reward(self, values: Any) -> np.ndarray:
        values = convert_to_floats(values, "outcome_reward")
        action = np.arange(self.states * self.actions).repeat(np.diff(self.transition.indptr))
        observation_rows = action % self.actions * self.states + self.transition.indices
        count = np.diff(self.observation.indptr)[observation_rows].sum()
        if values.shape != (count,) or not np.isfinite(values).all():
            raise InputError(f"outcome_reward must hold {count} finite numbers")
        return make_read_only(values)

    def _validate_first_observation(self, distribution: Any) -> sparse.csr_array | None:
        if distribution is None or isinstance(distribution, bool | np.bool_):
            if not distribution:
                return None
            distribution = self.observation[: self.states]
            difference = abs(
                self.observation - sparse.vstack([distribution] * self.actions, format="csr")
            )
            if differing_rows := np.flatnonzero(difference.sum(axis=1) > 1e-12).tolist():
                row = differing_rows[0]
                raise InputError(
                    "a first observation is undefined where observations depend on the action: "
                    f"{self._describe_row('observation', *divmod(row, self.states))} differs "
                    f"from that of action {self.action_names[0]}"
                )
        distribution = stack_matrices(distribution, "first_observation", self.states, ("s", "o"))
        if distribution.shape != (expected := (self.states, self.observations)):
            raise InputError(f"first_observation has shape {distribution.shape}, not {expected}")
        return normalize_rows(
            distribution, lambda s: f"the first_observation row of state {self.state_names[s]}"
        )


def _restore_matrix(
    arrays: Mapping[str, Any], key: str, shape: tuple[int, int]
) -> sparse.csr_array:
    parts = tuple(np.array(arrays[f"{key}_{part}"]) for part in _CSR_PARTS)
    return sparse.csr_array(parts, shape=shape)


def _decode_strings(array: Any) -> list[str]:
    """Return the strings in `array`, decoding the bytes that h5py returns."""
    texts = np.asarray(array).ravel().tolist()
    return [text.decode() if isinstance(text, bytes) else text for text in texts]
