"""Reads the `.pomdp` format, in time and memory proportional to the file and its nonzeros."""

import logging
import re
from functools import cached_property, partial
from math import prod
from pathlib import Path

import numpy as np
from scipy import sparse

from fastac.errors import InputError
from fastac.formats.pomdp.entries import ANY, IDENTITY, RESET, EntryTable
from fastac.formats.pomdp.lexer import (
    find_name_error,
    get_line_number,
    get_model_name,
    is_number,
    iterate_statements,
    parse_discount,
    parse_number,
    parse_numbers,
    quote_token,
    read_text,
    resolve_discount,
    split_words,
)
from fastac.formats.rounding import count_decimals, log_renormalization, renormalize_rounded_rows
from fastac.models.finite import Model
from fastac.models.validation import MAX_STATE_ACTION_PAIRS, MAX_STATES
from fastac.utils.validation import check_size, validate_names

_SPACE_KEYWORDS = ("states", "actions", "observations")
_START_KEYWORDS = ("start", "start include", "start exclude")
_AXES = {
    "T": ("actions", "states", "states"),
    "O": ("actions", "states", "observations"),
    "R": ("actions", "states", "states", "observations"),
}
_INDEX = re.compile(r"\+?[0-9]{1,30}")

_log = logging.getLogger("fastac")


def read_pomdp(path: Path, discount: float | None = None) -> Model:
    """Read a model. `discount` overrides the file's, and is required if that is 1 or missing."""
    try:
        reader = _Reader(read_text(path))
        model = reader.build_model()
        discount = resolve_discount(reader.discount, discount)
    except InputError as error:
        raise InputError(f"{path}: {error}") from None
    if reader.skipped_policies:
        _log.warning("%s: skipped the Pi_phi: policy tables, which are not part of the model", path)
    log_renormalization(path, reader.rounding_errors)
    return model.replace(discount=discount, name=get_model_name(path), source=str(path.absolute()))


class _Space(dict[str, int]):
    """The states, actions or observations, as a map from a name, a number or `*` to an index."""

    def __init__(self, plural: str, tokens: list[str]) -> None:
        self.noun = plural.removesuffix("s")
        is_count = len(tokens) == 1 and _INDEX.fullmatch(tokens[0])
        self.size = int(tokens[0]) if is_count else len(tokens)
        check_size(self.size, MAX_STATES, plural)
        if not self.size:
            raise InputError(f"{plural}: needs a count of at least 1 or a list of names")
        self.names = None if is_count else validate_names(tokens, self.size, f"{plural}:")
        if self.names and (error := find_name_error(self.names)):
            raise InputError(error)
        self.update((name, index) for index, name in enumerate(self.names or ()))
        # In `states: 1 2 3`, an integer must be a name: as an index it would be another state.
        self.accepts_indices = not any(
            _INDEX.fullmatch(name) and index != int(name) < self.size
            for name, index in self.items()
        )
        self["*"] = ANY

    def __missing__(self, token: str) -> int:
        if not _INDEX.fullmatch(token):
            case_matches = [name for name in self.names or () if name.lower() == token.lower()]
            hint = f" (letter case matters: {case_matches[0]!r} is)" if case_matches else ""
            raise InputError(f"{self.noun} {quote_token(token)} is not declared{hint}")
        if not self.accepts_indices:
            raise InputError(
                f"{self.noun} {token} is not declared (the {self.noun}s have integer names, "
                "so an integer is a name and not an index)"
            )
        if int(token) >= self.size:
            raise InputError(f"{self.noun} {token} is out of the range 0 to {self.size - 1}")
        self[token] = int(token)
        return self[token]


class _Reader:
    """With `reads_decimals`, the tables hold each number's printed decimals, not its value."""

    def __init__(self, text: str, reads_decimals: bool = False) -> None:
        self.text = text
        self.reads_decimals = reads_decimals
        self.rounding_errors: list[float] = []
        self.discount: float | None = None
        self.reward_sign = 1.0
        self.skipped_policies = False
        self.declared: dict[str, int] = {}  # the position of each preamble statement
        self.spaces: dict[str, _Space] = {}
        self.start_statement = ("start", ["uniform"])
        self.tables: dict[str, tuple[EntryTable, list[_Space]]] = {}
        for position, keyword, fields, body in iterate_statements(text):
            try:
                if fields:
                    self._parse_entry(keyword.upper(), fields, body)
                else:
                    self._parse_declaration(position, keyword, body)
            except InputError as error:
                raise self._add_location(position, keyword, error) from None

    def build_model(self) -> Model:
        """Build the model with discount 0, so that a missing discount is reported last."""
        if not self.text or self.text.isspace():
            raise InputError("the file is empty, or holds only comments")
        if not self.tables:
            self._finish_preamble()
            raise InputError("the file has no T: or O: entries")
        try:
            start = self._parse_start()
        except InputError as error:
            raise self._add_location(self.declared["start"], "start", error) from None
        states, actions, observations = (self.spaces[plural] for plural in _SPACE_KEYWORDS)
        transition_entries, observation_entries, reward_entries = (
            self.tables[key][0] for key in _AXES
        )
        total = start.sum() or 1
        transition = transition_entries.to_matrix(start / total, "transition")
        observation = observation_entries.to_matrix(start, "observation")
        start_row = sparse.csr_array(start[None])
        for key, matrix in ("start", start_row), ("T", transition), ("O", observation):
            self.rounding_errors += renormalize_rounded_rows(
                matrix, partial(self._tabulate_decimals, key)
            )
        state, action = np.divmod(np.arange(states.size * actions.size), actions.size)

        def reward(s: np.ndarray, a: np.ndarray, *outcome: np.ndarray) -> np.ndarray:
            return self.reward_sign * reward_entries.get_values(a, s, *outcome)

        depends_on_outcome = (reward_entries.indices[:, 2:] != ANY).any()
        return Model(
            start=start_row.toarray()[0],
            transition=transition[action * states.size + state],
            observation=observation,
            reward=reward if depends_on_outcome else reward(state, action).reshape(states.size, -1),
            discount=0,
            state_names=states.names,
            action_names=actions.names,
            observation_names=observations.names,
        )

    @cached_property
    def _decimals_reader(self) -> _Reader:
        """A second pass, so that digits are counted only in files with inexact sums."""
        return _Reader(self.text, reads_decimals=True)

    def _tabulate_decimals(self, key: str) -> sparse.csr_array:
        if key == "start":
            return sparse.csr_array(count_decimals(self.start_statement[1])[None])
        entries = self._decimals_reader.tables[key][0]
        return entries.to_matrix(np.zeros(self.spaces["states"].size), key)

    def _add_location(self, position: int, keyword: str, error: InputError) -> InputError:
        return InputError(
            f"line {get_line_number(self.text, position)}, in {quote_token(keyword + ':')}: {error}"
        )

    def _parse_declaration(self, position: int, keyword: str, body: str) -> None:
        keyword, tokens = keyword.lower(), split_words(body)
        if keyword == "pi_phi":
            parse_numbers(body)
            self.skipped_policies = True
            return
        if keyword.upper() in _AXES:
            raise InputError("expected an action")
        if keyword not in ("discount", "values", *_SPACE_KEYWORDS, *_START_KEYWORDS):
            raise InputError("unknown statement; skipping it could give a different problem")
        if self.tables:
            raise InputError("this must come before the first T:, O: or R:")
        if (first := self.declared.setdefault(keyword.split()[0], position)) != position:
            raise InputError(f"this was already given on line {get_line_number(self.text, first)}")
        if keyword in _SPACE_KEYWORDS:
            self.spaces[keyword] = _Space(keyword, tokens)
        elif keyword in _START_KEYWORDS:
            self.start_statement = (keyword, tokens)  # the states may be declared later
        elif keyword == "discount":
            self.discount = parse_discount(" ".join(tokens))
        elif (kind := " ".join(tokens).lower()) in ("cost", "costs"):
            self.reward_sign = -1.0
        elif kind not in ("reward", "rewards"):
            raise InputError(f"expected reward or cost, found {quote_token(kind)}")

    def _finish_preamble(self) -> None:
        for plural in _SPACE_KEYWORDS:
            if plural not in self.spaces:
                raise InputError(f"'{plural}:' must be declared before the first T:, O: or R:")
        pair_count = self.spaces["states"].size * self.spaces["actions"].size
        check_size(pair_count, MAX_STATE_ACTION_PAIRS, "pairs of a state and an action")
        for key, plurals in _AXES.items():
            axes = [self.spaces[plural] for plural in plurals]
            self.tables[key] = EntryTable(tuple(axis.size for axis in axes)), axes

    def _parse_entry(self, key: str, fields: list[str], body: str) -> None:
        if not self.tables:
            self._finish_preamble()
        table, axes = self.tables[key]
        tokens = body.split(maxsplit=1)
        if len(fields) == len(axes) + 1 and not tokens:  # an extra colon before the value
            tokens = [fields.pop()]
        free_axis_count = len(axes) - len(fields)
        if not 0 <= free_axis_count <= 2:
            raise InputError(f"expected {len(axes) - 2} to {len(axes)} fields, found {len(fields)}")
        index = list(map(_Space.__getitem__, axes, fields, strict=False))
        if len(tokens) == 1 and not free_axis_count:
            min_value = parse_number(tokens[0])
            if not self.reads_decimals:
                table.add(index, min_value)
            else:  # a zero for a complete row clears the row, and is exact
                table.add(index, count_decimals(tokens)[0] if min_value or index[-1] != ANY else 0)
        elif len(tokens) == 1 and (
            fill := _parse_fill_keyword(key, free_axis_count, tokens[0].lower(), axes[-1].size)
        ):
            column, min_value = fill
            table.add(
                [*index, *[ANY] * (free_axis_count - 1), column],
                0 if self.reads_decimals else min_value,
            )
        else:
            values, shape = parse_numbers(body), table.shape[len(fields) :]
            if len(values) != prod(shape):
                form = ("one value", "a row", f"a {' by '.join(map(str, shape))} matrix")[
                    free_axis_count
                ]
                raise InputError(f"{form}: expected {prod(shape)} numbers, found {len(values)}")
            min_value = values.min()
            if self.reads_decimals:
                values = count_decimals(body.split())
            table.add_block(index, values.reshape(shape))
        if min_value < 0 and key != "R":
            raise InputError(f"the probability {min_value:g} is negative")

    def _parse_start(self) -> np.ndarray:
        keyword, tokens = self.start_statement
        states = self.spaces["states"]
        if keyword == "start":
            if len(tokens) == 1 and tokens[0].lower() == "uniform":
                return np.full(states.size, 1 / states.size)
            is_one_state = len(tokens) == 1 < states.size and (
                tokens[0] in states or _INDEX.fullmatch(tokens[0])
            )
            if all(map(is_number, tokens)) and not is_one_state:
                start = parse_numbers(" ".join(tokens))
                if len(start) != states.size:
                    raise InputError(
                        f"expected {states.size} probabilities, found {len(start)} "
                        "(a list of state indices follows 'start include:')"
                    )
                if start.min() < 0:
                    raise InputError(f"the probability {start.min():g} is negative")
                return start
        is_listed = np.zeros(states.size, dtype=bool)
        for token in tokens:
            is_listed[slice(None) if token == "*" else states[token]] = True
        is_start = ~is_listed if keyword == "start exclude" else is_listed
        if not is_start.any():
            raise InputError("this leaves no state to start in")
        return is_start / is_start.sum()


def _parse_fill_keyword(
    key: str, free_axis_count: int, token: str, width: int
) -> tuple[int, float] | None:
    """Return the last index and value of a keyword that fills a row (1 free axis) or matrix (2)."""
    match key, free_axis_count, token:
        case "T" | "O", 1 | 2, "uniform":
            return ANY, 1 / width
        case "T", 2, "identity":
            return IDENTITY, 1.0
        case "T", 1, "reset":
            return RESET, 1.0
    return None
