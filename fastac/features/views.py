"""The input that a critic or the policy receives from a pair (s, z), in addition to the action."""

from collections.abc import Callable
from dataclasses import dataclass
from numbers import Integral
from typing import Any

import numpy as np
from scipy import sparse

from fastac.errors import InputError, format_option
from fastac.models.finite import Model
from fastac.product_mdp import MAX_FACTOR_ENTRIES, ProductMdp
from fastac.settings.parsers import resolve_variable_names
from fastac.utils.arrays import call_user_function, load_array
from fastac.utils.csr import build_one_hot_rows, convert_to_floats, expand_rows, normalize_rows
from fastac.utils.keys import factorize_keys
from fastac.utils.sources import is_file_reference
from fastac.utils.validation import check_size


@dataclass(frozen=True, eq=False)
class InputView:
    """Maps pairs to *inputs*: a hidden part (state or information), an agent state, or both."""

    owner: str  # "the policy" or "the ... critic", for messages
    input_distribution: sparse.csr_array  # [pair, input]; one-hot unless the information is noisy
    hidden: np.ndarray | None  # [input]
    agent_state: np.ndarray | None  # [input]
    shape: tuple[int, ...]  # the number of values of each part, reachable or not
    channel: sparse.csr_array | None = None  # the informed critic's [state, information]

    @property
    def input_count(self) -> int:
        return self.input_distribution.shape[1]

    @property
    def is_noisy(self) -> bool:
        return self.input_distribution.nnz > self.input_distribution.shape[0]

    @property
    def parts(self) -> list[np.ndarray]:
        return [part for part in (self.hidden, self.agent_state) if part is not None]


def build_policy_view(mdp: ProductMdp) -> InputView:
    """Return the policy's view, in which input z is agent state z, reachable or not."""
    count = mdp.agent_state_count
    return InputView(
        "the policy",
        build_one_hot_rows(mdp.agent_state, count),
        None,
        np.arange(count),
        (count,),
    )


def build_critic_view(mdp: ProductMdp, critic: str, information: Any = None) -> InputView:
    """Return a critic's view. Reachable inputs are sorted by agent state, then hidden part."""
    owner = f"the {critic} critic"
    state_count, agent_state_count = mdp.model.states, mdp.agent_state_count
    if critic in ("asymmetric", "belief-weighted"):
        distribution = build_one_hot_rows(np.arange(mdp.pair_count), mdp.pair_count)
        return InputView(
            owner, distribution, mdp.state, mdp.agent_state, (state_count, agent_state_count)
        )
    if critic == "symmetric":
        keys, input_index = factorize_keys(mdp.agent_state)
        return InputView(
            owner, build_one_hot_rows(input_index, len(keys)), None, keys, (agent_state_count,)
        )
    if critic == "state":
        keys, input_index = factorize_keys(mdp.state)
        return InputView(
            owner, build_one_hot_rows(input_index, len(keys)), keys, None, (state_count,)
        )
    if critic != "informed":
        raise InputError(
            f"{format_option('critic', critic)} has no values to compute: choose another"
        )
    channel = build_information_channel(mdp.model, information)
    counts, width = np.diff(channel.indptr)[mdp.state], channel.shape[1]
    check_size(
        counts.sum() * mdp.action_count,
        MAX_FACTOR_ENTRIES,
        "(pair, information, action) combinations",
    )
    pair, entry = expand_rows(channel.indptr, mdp.state)
    keys, input_index = factorize_keys(mdp.agent_state[pair] * width + channel.indices[entry])
    distribution = sparse.csr_array(
        (channel.data[entry], input_index, np.append(0, counts.cumsum()))
    )
    return InputView(
        owner, distribution, keys % width, keys // width, (width, agent_state_count), channel
    )


def build_information_channel(model: Model, information: Any) -> sparse.csr_array:
    """Build I[s, i] from state variables, a function of s, a label for each s, or a matrix."""
    if information is None:
        variables = ", ".join(model.state_variables) or "none"
        raise InputError(
            f"the informed critic needs {format_option('information')}: a file, or state "
            f"variables joined by + ({model.name} has {variables})"
        )
    if is_file_reference(information):
        information = load_array(information, "information")
    elif isinstance(information, str):
        information = _join_variables(model, information)
    elif callable(information):
        information = _tabulate_information(model, information)
    array = information if sparse.issparse(information) else np.asarray(information)
    if array.ndim not in (1, 2) or array.shape[0] != model.states:
        raise InputError(
            f"information has shape {array.shape}, not ({model.states},) with a label for each "
            f"state, or ({model.states}, I) with a distribution for each state"
        )
    if array.ndim == 2:
        channel = array if sparse.issparse(array) else convert_to_floats(array, "information")
        return normalize_rows(
            sparse.csr_array(channel, dtype=np.float64, copy=True),
            lambda s: f"the information row of state {model.state_names[s]}",
        )
    is_missing = [label is None or label != label for label in array.tolist()]
    if any(is_missing):
        s = is_missing.index(True)
        raise InputError(f"information[{s}] is {array[s]}, which is not a label")
    array = array.astype(str) if array.dtype == object else array
    labels, input_index = np.unique(array, return_inverse=True)
    return build_one_hot_rows(input_index, len(labels))


def _tabulate_information(model: Model, function: Callable[[int], Any]) -> np.ndarray:
    """Call `function` on each state.

    A tuple of integers or strings is one label. Any other sequence is a distribution.
    """
    results = [call_user_function(function, [s], "information") for s in range(model.states)]
    if all(
        isinstance(result, tuple) and all(isinstance(part, Integral | str) for part in result)
        for result in results
    ):
        label = {result: index for index, result in enumerate(dict.fromkeys(results))}
        return np.array([label[result] for result in results])
    try:
        return np.array(results)
    except ValueError:
        raise InputError("information returns distributions of different lengths") from None


def _join_variables(model: Model, names: str) -> np.ndarray:
    variables = model.state_variables
    labels = np.zeros(model.states, np.int64)
    for name in resolve_variable_names(names, variables):
        labels = factorize_keys(labels * (variables[name].max() + 1) + variables[name])[1]
    return labels
