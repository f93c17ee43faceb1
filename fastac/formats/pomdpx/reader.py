"""Flatten a POMDPX file into a finite model."""

from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path

import numpy as np
from scipy import sparse

from fastac.errors import InputError
from fastac.formats.pomdp.entries import EntryTable
from fastac.formats.pomdp.lexer import get_model_name, parse_discount, quote_token, resolve_discount
from fastac.formats.pomdpx.document import Element, parse_document
from fastac.formats.pomdpx.factors import Factor, build_open_grid, extract_values, multiply_factors
from fastac.formats.pomdpx.tables import tabulate_probabilities, tabulate_rewards
from fastac.formats.pomdpx.variables import Declarations, Variable, count_values, join_value_names
from fastac.formats.rounding import log_renormalization, renormalize_rounded_rows
from fastac.models.finite import Model
from fastac.utils.csr import normalize_rows
from fastac.utils.garbage_collection import pause_garbage_collection

_NO_READING = "(none)"  # stands for the observation variables before the first action


@pause_garbage_collection()
def read_pomdpx(path: Path, discount: float | None = None) -> Model:
    """Read a POMDPX file.

    States and actions are the joint values of their variables. An observation is the joint value
    of the `fullyObs` state variables and the observation variables. The first observation has the
    `fullyObs` variables alone, and is absent if there are none.

    Args:
        path: The file, which is compressed if its name ends in `.gz`.
        discount: Replaces the file's discount. It is required if that is 1 or missing.

    Returns:
        The flat model, with the file's factors as `state_variables`.

    Raises:
        InputError: If the file is invalid, uses decision diagrams or exceeds a size limit.
    """
    try:
        reader = _Reader(parse_document(path))
        file_discount = reader.read_discount()
        model = reader.build_model()
        discount = resolve_discount(file_discount, discount)
    except InputError as error:
        raise InputError(f"{path}: {error}") from None
    log_renormalization(path, reader.rounding_errors)
    return model.replace(discount=discount, name=get_model_name(path), source=str(path.absolute()))


class _Reader:
    def __init__(self, root: Element) -> None:
        self.root = root
        self.declared = Declarations(root.find_one("Variable"))
        self.rounding_errors: list[float] = []

    def read_discount(self) -> float | None:
        if not self.root.find_all("Discount"):
            return None
        element = self.root.find_one("Discount")
        with element.locate_errors():
            return parse_discount(element.text)

    def build_model(self) -> Model:
        """The model with a discount of 0, so that errors in the tables are reported first."""
        declared = self.declared
        previous, current, action = declared.previous_state, declared.current_state, declared.action
        start = self._read_distribution("InitialStateBelief", [], previous)
        transition = self._read_distribution("StateTransitionFunction", previous + action, current)
        readings = self._read_distribution("ObsFunction", action + current, declared.observation)
        reward = self._read_reward()
        observation, first_observation, observation_names = self._add_observed_state(readings)
        states = np.arange(count_values(current))
        return Model(
            start=start.toarray()[0],
            transition=transition,
            observation=observation,
            first_observation=first_observation,
            reward=reward,
            discount=0,
            state_names=join_value_names(current),
            action_names=join_value_names(action),
            observation_names=observation_names,
            state_variables={
                name: extract_values(states, current, variable)
                for name, variable in zip(declared.get_state_variable_names(), current, strict=True)
            },
        )

    def _add_observed_state(
        self, readings: sparse.csr_array
    ) -> tuple[sparse.csr_array, sparse.csr_array | None, list[str]]:
        """The observation matrix, the first observation matrix and the observations' names."""
        declared = self.declared
        observed, current = declared.observed_state, declared.current_state
        names = join_value_names(observed + declared.observation)
        if not observed:
            return readings, None, names if declared.observation else [_NO_READING]
        states, reading_count = np.arange(count_values(current)), readings.shape[1]
        observed_index = np.zeros_like(states)
        for variable in observed:
            observed_index *= variable.size
            observed_index += extract_values(states, current, variable)
        offsets = np.tile(observed_index * reading_count, count_values(declared.action))
        columns = readings.indices + offsets.repeat(np.diff(readings.indptr))
        # Reusing a reading for the first observation would report a measurement never taken.
        first_columns = observed_index
        if reading_count > 1:
            first_columns = observed_index + len(names)
            names += [f"{name},{_NO_READING}" for name in join_value_names(observed)]
        shape = (readings.shape[0], len(names))
        observation = sparse.csr_array((readings.data, columns, readings.indptr), shape)
        first_parts = np.ones(len(states)), (states, first_columns)
        return observation, sparse.csr_array(first_parts, (len(states), len(names))), names

    def _read_variables(self, element: Element, allowed: Sequence[Variable]) -> list[Variable]:
        names = element.text.split()
        if len(names) == 1 and names[0].lower() == "null" and names[0] not in self.declared.by_name:
            return []
        for name in names:
            if name not in self.declared.by_name:
                raise element.create_error(f"the variable {quote_token(name)} is not declared")
            if self.declared.by_name[name] not in allowed:
                expected = ", ".join(variable.name for variable in allowed)
                raise element.create_error(f"expected one of {expected}, found {quote_token(name)}")
            if names.count(name) > 1:
                raise element.create_error(f"{quote_token(name)} is listed more than once")
        return [self.declared.by_name[name] for name in names]

    def _read_distribution(
        self, tag: str, inputs: list[Variable], outputs: list[Variable]
    ) -> sparse.csr_array:
        """P(outputs | inputs), from the section `tag`."""
        if not outputs and not self.root.find_all(tag):
            return multiply_factors([], inputs, outputs)
        section, factors, undefined = self.root.find_one(tag), [], list(outputs)
        for function in section.children:
            factor = self._read_factor(function, inputs, outputs)
            for variable in factor.outputs:
                if variable not in undefined:
                    raise function.create_error(f"{variable.name} already has a <CondProb>")
                undefined.remove(variable)
            factors.append(factor)
        if undefined:
            raise section.create_error(f"{undefined[0].name} has no <CondProb>")
        with section.locate_errors():
            return multiply_factors(factors, inputs, outputs)

    def _read_factor(
        self, function: Element, inputs: list[Variable], allowed_outputs: list[Variable]
    ) -> Factor:
        outputs = self._read_variables(function.find_one("Var"), allowed_outputs)
        if not outputs:
            raise function.create_error("<Var> names no variable")
        allowed = [variable for variable in inputs + allowed_outputs if variable not in outputs]
        parents = self._read_variables(function.find_one("Parent"), allowed)
        tabulate = partial(tabulate_probabilities, function, parents, outputs)
        matrix = tabulate()
        self.rounding_errors += renormalize_rounded_rows(
            matrix, partial(tabulate, reads_decimals=True)
        )

        def describe_row(row: int) -> str:
            indices = np.unravel_index(row, [parent.size for parent in parents])
            condition = ", ".join(
                f"{parent.name}={parent.value_names[int(index)]}"
                for parent, index in zip(parents, indices, strict=True)
            )
            subject = f"the distribution of {' '.join(variable.name for variable in outputs)}"
            return f"{subject} given {condition}" if parents else subject

        with function.locate_errors():
            return Factor(parents, outputs, normalize_rows(matrix, describe_row))

    def _read_reward(self) -> np.ndarray | Callable[..., np.ndarray]:
        """The sum of all reward functions: R[s, a], or a function of (s, a, s', o)."""
        declared, section = self.declared, self.root.find_one("RewardFunction")
        terms: list[tuple[list[Variable], EntryTable]] = []
        defined_names = set()
        for function in section.children:
            element = function.find_one("Var")
            if (name := " ".join(element.text.split())) not in declared.reward_names:
                raise element.create_error(
                    f"the reward variable {quote_token(name)} is not declared"
                )
            defined_names.add(name)
            element = function.find_one("Parent")
            if not (parents := self._read_variables(element, list(declared.by_name.values()))):
                raise element.create_error("a reward needs a parent, such as the action")
            terms.append((parents, tabulate_rewards(function, parents)))
        if undefined := [name for name in declared.reward_names if name not in defined_names]:
            raise section.create_error(f"{undefined[0]} has no <Func>")

        inputs = declared.previous_state + declared.action
        if any(parent not in inputs for parents, _ in terms for parent in parents):
            return partial(self._compute_outcome_rewards, terms)
        grid, reward = build_open_grid(inputs), np.zeros([variable.size for variable in inputs])
        for parents, table in terms:
            cells = np.broadcast_arrays(*(grid[parent].astype(np.int32) for parent in parents))
            reward += table.get_values(*(axis.ravel() for axis in cells)).reshape(cells[0].shape)
        return reward.reshape(count_values(declared.previous_state), -1)

    def _compute_outcome_rewards(
        self, terms: list[tuple[list[Variable], EntryTable]], *outcome: np.ndarray
    ) -> np.ndarray:
        declared = self.declared
        # The observation variables vary fastest in an observation's index.
        groups = [
            *(declared.previous_state, declared.action),
            *(declared.current_state, declared.observation),
        ]
        sources = {
            variable: (joint_index, group)
            for joint_index, group in zip(outcome, groups, strict=True)
            for variable in group
        }
        reward = np.zeros(len(outcome[0]))
        for parents, table in terms:
            reward += table.get_values(
                *(extract_values(*sources[parent], parent) for parent in parents)
            )
        return reward
