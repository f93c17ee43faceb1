"""Load exported policies."""

import json
import os
from collections.abc import Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, cast

import numpy as np

from fastac.errors import InputError
from fastac.policies.base import POLICY_FORMAT_VERSION, Policy
from fastac.policies.neural import NeuralPolicy
from fastac.policies.table import TablePolicy
from fastac.policies.vector import VectorPolicy
from fastac.utils.arrays import load_arrays

POLICY_KINDS: dict[str, type[Policy]] = {
    cls.kind: cls for cls in (TablePolicy, VectorPolicy, NeuralPolicy)
}

if TYPE_CHECKING:

    class AnyPolicy(VectorPolicy, TablePolicy):  # type: ignore[misc, override]
        """The kind of a policy depends on its file, so type checkers accept every kind's names."""

        agent_state: Any
else:
    AnyPolicy = Policy


@dataclass(frozen=True, eq=False)
class InitialPolicies:
    """The loaded value of the `initial_policy` setting: trained policies, by seed."""

    policies: Mapping[int, Policy]
    source: str | None  # the file, if they came from one


def load_policy(
    path: str | os.PathLike[str],
    seed: int | np.integer[Any] | np.random.Generator | None = None,
    names: bool = False,
    code: Any = (),
) -> AnyPolicy:
    """Load a policy that `fastac export` or `export_policy` wrote.

    Args:
        path: The `.npz` policy file.
        seed: The seed of the policy's random generator.
        names: Whether `act` returns action names instead of indices.
        code: For a policy trained with a custom memory or feature map: the `Memory` or
            `FeatureMap`, the simulator that declares them, or a list of these. Policy files
            contain no code.

    Returns:
        The policy, ready for `reset` and `act`.

    Raises:
        InputError: The file is not a valid policy, or `code` differs from the code of training.
    """
    policy = build_policy(load_arrays(path), os.fspath(path), seed, names)
    if isinstance(policy, VectorPolicy):
        policy.supply_code(*(code if isinstance(code, list | tuple) else [code]))
        policy.check_deployable()
    return cast(AnyPolicy, policy)


def build_policy(
    arrays: dict[str, Any], path: str, seed: Any = None, names: bool = False
) -> Policy:
    """Build a policy from the `arrays` of the file at `path`, which error messages name."""
    if "fastac_policy" not in arrays:
        raise InputError(f"{path} is not an exported policy: create one with `fastac export`")
    try:
        metadata = json.loads(arrays.pop("fastac_policy").item())
        if (
            metadata["format_version"] > POLICY_FORMAT_VERSION
            or metadata["kind"] not in POLICY_KINDS
        ):
            raise InputError(
                f"the file requires a newer fastac, such as {metadata['fastac_version']}"
            )
        return POLICY_KINDS[metadata["kind"]](arrays, metadata, seed, names)
    except InputError as error:
        raise InputError(f"{path}: {error}") from None
    except (KeyError, IndexError, TypeError, ValueError) as error:
        raise InputError(f"{path} is an incomplete or corrupt policy file: {error!r}") from None
