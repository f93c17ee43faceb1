"""The variables that a POMDPX file declares."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import product
from math import prod

from fastac.errors import InputError, join_truncated
from fastac.formats.pomdp.lexer import quote_token, split_words
from fastac.formats.pomdpx.document import Element
from fastac.models.validation import MAX_STATE_ACTION_PAIRS, MAX_STATES, VARIABLE_NAME_SEPARATORS
from fastac.utils.validation import check_size, validate_names

MAX_VARIABLES = 60  # a table has one array axis for each, and NumPy allows 64

_VALUE_PREFIXES = {"StateVar": "s", "ObsVar": "o", "ActionVar": "a"}
_BOOLEANS = {"true": True, "1": True, "false": False, "0": False}
_STATE_ATTRIBUTES = ("vnamePrev", "vnameCurr", "fullyObs")
_COUNT = re.compile(r"\+?0*[1-9][0-9]{0,29}")
_TIME_SUFFIX = re.compile(r"[_.-]?0$")


@dataclass(frozen=True, eq=False)
class Variable:
    """A discrete variable. Without `enumeration`, its values are `prefix` followed by an index."""

    name: str
    size: int
    prefix: str
    enumeration: tuple[str, ...] | None

    @cached_property
    def value_names(self) -> Sequence[str]:
        return self.enumeration or [f"{self.prefix}{index}" for index in range(self.size)]

    @cached_property
    def _indices(self) -> dict[str, int]:
        return {name: index for index, name in enumerate(self.value_names)}

    def get_index(self, value_name: str) -> int:
        """Return the index of a value, and raise `InputError` if it is not declared."""
        if value_name not in self._indices:
            raise InputError(
                f"{quote_token(value_name)} is not a value of {self.name}, which has "
                f"{join_truncated(list(self.value_names), ', ')}"
            )
        return self._indices[value_name]


class Declarations:
    """The contents of `<Variable>`. A state variable has one `Variable` for each time step.

    Raises:
        InputError: If a declaration is invalid, or the flat model would exceed a size limit.
    """

    def __init__(self, section: Element) -> None:
        self.previous_state: list[Variable] = []
        self.current_state: list[Variable] = []
        self.observed_state: list[Variable] = []  # those of `current_state` that are fullyObs
        self.action: list[Variable] = []
        self.observation: list[Variable] = []
        self.reward_names: list[str] = []
        self.by_name: dict[str, Variable] = {}
        for element in section.children:
            self._declare(element)
        for tag in "StateVar", "ActionVar", "RewardVar":
            if not section.find_all(tag):
                raise section.create_error(f"no <{tag}> is declared, and POMDPX requires one")
        with section.locate_errors():
            state_count, action_count = count_values(self.current_state), count_values(self.action)
            check_size(state_count, MAX_STATES, "states")
            check_size(action_count, MAX_STATES, "actions")
            check_size(
                state_count * action_count, MAX_STATE_ACTION_PAIRS, "pairs of a state and an action"
            )
            observation_count = count_values(self.observed_state + self.observation)
            check_size(observation_count, MAX_STATES, "observations")
            check_size(len(self.by_name), MAX_VARIABLES, "variable names")

    def get_state_variable_names(self) -> list[str]:
        """Return a name without a time step for each state variable: `rock` for `rock_0`."""
        full_names = [variable.name for variable in self.previous_state]
        stems = [
            stem if (stem := _TIME_SUFFIX.sub("", name)) and current.name.startswith(stem) else name
            for name, current in zip(full_names, self.current_state, strict=True)
        ]
        for candidates in stems, full_names:
            names = [VARIABLE_NAME_SEPARATORS.sub("_", name) for name in candidates]
            if len(set(names)) == len(names):
                return names
        raise InputError(f"the state variables {', '.join(full_names)} differ only in , + or /")

    def _declare(self, element: Element) -> None:
        if element.tag == "RewardVar":
            self.reward_names.append(self._parse_name(element, "vname"))
        elif element.tag == "ActionVar":
            self.action.append(self._add_variable(element, "vname"))
        elif element.tag == "ObsVar":
            self.observation.append(self._add_variable(element, "vname"))
        else:
            # Ignoring a misspelled fullyObs would hide a variable from the agent.
            if unknown := sorted(element.attributes.keys() - _STATE_ATTRIBUTES):
                raise element.create_error(
                    f"unknown attribute {quote_token(unknown[0])}: "
                    f"use {', '.join(_STATE_ATTRIBUTES)}"
                )
            flag = element.attributes.get("fullyObs", "false").strip().lower()
            if flag not in _BOOLEANS:
                raise element.create_error(
                    f"fullyObs must be true or false, not {quote_token(flag)}"
                )
            self.previous_state.append(self._add_variable(element, "vnamePrev"))
            self.current_state.append(self._add_variable(element, "vnameCurr"))
            if _BOOLEANS[flag]:
                self.observed_state.append(self.current_state[-1])

    def _parse_name(self, element: Element, attribute: str) -> str:
        name = " ".join(element.attributes.get(attribute, "").split())
        if not name:
            raise element.create_error(f"the attribute {attribute} is missing")
        if name in self.by_name or name in self.reward_names:
            raise element.create_error(f"the variable {quote_token(name)} is already declared")
        return name

    def _add_variable(self, element: Element, attribute: str) -> Variable:
        name = self._parse_name(element, attribute)
        domain = element.find_one("ValueEnum", "NumValues")
        with domain.locate_errors():
            if domain.tag == "NumValues":
                if not _COUNT.fullmatch(domain.text):
                    raise InputError(
                        f"expected a positive integer, found {quote_token(domain.text)}"
                    )
                size, enumeration = int(domain.text), None
            else:
                words = split_words(domain.text)
                if not words or "*" in words or "-" in words:
                    raise InputError("expected one or more names, other than * and -")
                size, enumeration = len(words), validate_names(words, len(words), name)
        self.by_name[name] = Variable(name, size, _VALUE_PREFIXES[element.tag], enumeration)
        return self.by_name[name]


def count_values(variables: Sequence[Variable]) -> int:
    """Return the number of joint values of `variables`."""
    return prod(variable.size for variable in variables)


def join_value_names(variables: Sequence[Variable]) -> list[str]:
    """Return the name of each joint value of `variables`, with the last one varying fastest."""
    return list(map(",".join, product(*(variable.value_names for variable in variables))))
