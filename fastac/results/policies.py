"""Builds standalone policies from stored runs."""

import json
import os
from collections.abc import Callable, Iterable, Mapping
from typing import Any, Unpack, cast

import numpy as np

from fastac.errors import InputError
from fastac.policies.base import Policy
from fastac.policies.loading import AnyPolicy
from fastac.policies.neural import NeuralPolicy, tabulate_policy
from fastac.policies.table import TablePolicy
from fastac.policies.vector import VectorPolicy
from fastac.results.configuration import Configuration
from fastac.results.output_files import write_derived_file
from fastac.results.selection import ResultsSource, as_results, find_best_seed, is_estimated
from fastac.settings.option_types import Filters


def export_policy(
    results: ResultsSource,
    out: str | os.PathLike[str] | None = None,
    *,
    seed: int | None = None,
    overwrite: bool = False,
    **filters: Unpack[Filters],
) -> AnyPolicy:
    """Return the final policy of one run, and optionally write it to a file.

    Where returns are estimates, the episodes that select the best seed are independent of those
    that give `about["final_return"]` and its standard error, `about["final_return_error"]`.

    Args:
        results: Results, a configuration, or a path that may end in `:CONFIG`.
        out: The path of a .npz file for `load_policy`. If None, nothing is written.
        seed: The run's seed. Default: the finished run with the best final policy.
        overwrite: Whether to replace an existing file.
        **filters: Select one configuration, as in `Results.select`.

    Returns:
        The policy, which needs only NumPy.

    Raises:
        InputError: The filters do not match exactly one configuration, the run has not finished,
            the policy reads the hidden state, or `out` cannot be written.
    """
    if out is not None and not os.fspath(out).lower().endswith(".npz"):
        raise InputError(f"a policy is written to a file whose name ends in .npz, not to {out}")
    configuration = select_one_configuration(results, filters)
    seed = find_best_seed(configuration) if seed is None else seed
    policy = load_stored_policies(configuration, [seed])[seed]
    if isinstance(policy, TablePolicy):
        policy.check_deployable()
    if out is not None:
        with write_derived_file(out, ".npz", overwrite=overwrite) as path, path.open("wb") as file:
            policy.write(file)
    return cast(AnyPolicy, policy)


def select_one_configuration(source: ResultsSource, filters: Mapping[str, Any]) -> Configuration:
    """Return the only configuration that matches `filters`. A path may end in `:CONFIG`."""
    source = as_results(source)
    matches = source.select(**filters)
    if len(matches) != 1:
        listing = repr(matches).partition("\n")[2]
        raise InputError(
            f"{len(matches)} configurations match. Choose one by its number, as in "
            f"{source.path.name if source.path else 'FILE'}:{matches[0].number}\n{listing}"
        )
    return matches[0]


def load_stored_policies(configuration: Configuration, seeds: Iterable[int]) -> dict[int, Policy]:
    """Return the final policy of each seed, or raise `InputError` if one has not finished."""
    stored_seeds, finished = configuration.seeds.tolist(), configuration.finished
    label = f"configuration {configuration.number} ({configuration.model})"
    rows = []
    for seed in seeds:
        if seed not in stored_seeds:
            raise InputError(f"{label} has no seed {seed!r}, only {_format_seeds(stored_seeds)}")
        rows.append(stored_seeds.index(seed))
        if not finished[rows[-1]]:
            raise InputError(f"seed {seed} of {label} has not finished, so it has no policy yet")
    about = {
        "model": configuration.model,
        "model_hash": configuration.fingerprints["model"],
        "config": configuration.number,
        "settings": configuration.settings,
    }
    is_neural = configuration.attributes.get("policy_kind") == "neural"
    has_table, returns = "policy" in configuration, configuration.final_return
    errors = np.zeros(len(returns))
    if is_estimated(configuration):
        errors = configuration["expected_return_error"][:, -1]
    create_policy: Callable[..., Policy]
    if is_neural:
        shared_arrays, create_policy = _collect_network_arrays(configuration), _build_neural_policy
    elif has_table:
        shared_arrays, create_policy = _collect_table_arrays(configuration), TablePolicy
    else:
        shared_arrays, create_policy = _collect_vector_arrays(configuration), VectorPolicy
    keys = ["policy_weights", "policy"] if has_table else ["policy_weights"]
    run_arrays = {key: configuration[key][rows] for key in keys}
    return {
        stored_seeds[row]: create_policy(
            shared_arrays | {key: values[index] for key, values in run_arrays.items()},
            about
            | {
                "seed": stored_seeds[row],
                "final_return": float(returns[row]),
                "final_return_error": float(errors[row]),
            },
        )
        for index, row in enumerate(rows)
    }


def _build_neural_policy(arrays: dict[str, Any], about: dict[str, Any]) -> Policy:
    """A network on a tabulated memory is a table, which `analyze` can read too."""
    if "memory/carry" in arrays:
        return TablePolicy(arrays | {"policy": tabulate_policy(arrays)}, about)
    return NeuralPolicy(arrays, about)


def _collect_network_arrays(configuration: Configuration) -> dict[str, np.ndarray]:
    """Return what the seeds share. Of a finite model, that is only its names."""
    model, constants = configuration.model_arrays, configuration.constants
    if "declared_observation" in model:
        return _collect_vector_arrays(configuration)
    texts = {
        path: _to_fixed_width(value)
        for path, value in constants.items()
        if value.dtype.kind not in "if"
    }
    if "memory/carry" in constants:
        return _collect_table_arrays(configuration) | texts
    return texts | {
        **{name: _to_fixed_width(model[name]) for name in ("action_names", "observation_names")},
        "declared_state": np.array("{}"),
        "declared_observation": np.array(
            json.dumps({"observation": len(model["observation_names"])})
        ),
        "has_first_observation": np.array("first_observation_data" in model),
    }


def _collect_vector_arrays(configuration: Configuration) -> dict[str, np.ndarray]:
    """Return a simulator's declarations, and the hashes of its memory and features."""
    arrays = configuration.model_arrays | configuration.constants
    return {
        key: values if values.dtype.kind in "if" else _to_fixed_width(values)
        for key, values in arrays.items()
    }


def _collect_table_arrays(configuration: Configuration) -> dict[str, np.ndarray]:
    """Return the arrays that the seeds share, with state names only if the memory reads them."""
    model, constants = configuration.model_arrays, configuration.constants
    kinds = ["action", "observation"]
    if constants["memory/reads_state"].item():
        kinds.append("state")
    return {
        **{path: values for path, values in constants.items() if path.startswith("memory/")},
        **{f"{kind}_names": _to_fixed_width(model[f"{kind}_names"]) for kind in kinds},
        "agent_state_names": _to_fixed_width(configuration.axis("agent_state")),
        "first_observation": np.array("first_observation_data" in model),
    }


def _to_fixed_width(names: np.ndarray) -> np.ndarray:
    """Convert to fixed-width strings, which NumPy reads without pickle."""
    return np.array(names.tolist(), str)


def _format_seeds(seeds: list[int]) -> str:
    is_range = len(seeds) > 2 and seeds[-1] - seeds[0] + 1 == len(seeds)
    return f"{seeds[0]} to {seeds[-1]}" if is_range else ", ".join(map(str, seeds))
