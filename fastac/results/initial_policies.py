"""Reads the policies that a setting refers to, since algorithms do not read results."""

from typing import Any

from fastac.errors import InputError, format_option
from fastac.policies.base import Policy
from fastac.policies.loading import InitialPolicies, build_policy
from fastac.results.configuration import Configuration
from fastac.results.policies import load_stored_policies, select_one_configuration
from fastac.results.sweep import Results
from fastac.utils.arrays import load_arrays
from fastac.utils.sources import CUSTOM_PREFIX, is_results_path, split_config_suffix


def read_initial_policies(value: Any, setting: str = "initial_policy") -> Any:
    """Return `InitialPolicies` for results or an exported policy, and other values unchanged."""
    source = value if isinstance(value, str) else None
    try:
        if isinstance(value, Policy):
            return InitialPolicies({0: value}, None)
        if isinstance(value, Results | Configuration) or (
            source and is_results_path(split_config_suffix(source)[0])
        ):
            configuration = select_one_configuration(value, {})
            return InitialPolicies(
                load_stored_policies(configuration, configuration.seeds.tolist()), source
            )
        if source and not source.startswith(CUSTOM_PREFIX):
            arrays = load_arrays(source)
            if "fastac_policy" in arrays:
                return InitialPolicies({0: build_policy(arrays, source)}, source)
    except InputError as error:
        raise InputError(f"{format_option(setting)}: {error}") from None
    return value
