"""The result of `evaluate` and its HDF5 file, without importing numba."""

import os
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import cached_property, partial
from pathlib import Path
from typing import TYPE_CHECKING, Any, cast

import numpy as np

from fastac.analysis.result_types import convert_to_plain
from fastac.errors import InputError
from fastac.exact.result_types import CriticBound, Estimate
from fastac.settings.analysis import EVALUATE_SETTINGS
from fastac.storage import format_v1
from fastac.storage.config_record import DEFAULT_SETTINGS
from fastac.storage.format_v1 import decode_fields, encode_fields
from fastac.storage.locking import LockedOutput

_FILE_KIND = "evaluation"
_TERM_DESCRIPTIONS = {
    "eps_td": "Theorem 1: the sampling error of TD",
    "eps_app": "Theorem 1: the approximation error of the features within the radius",
    "eps_shift": "Theorem 1: the distribution shift over the bootstrap steps",
    "eps_alias": "Theorem 1: the aliasing error of a symmetric critic",
    "total": "Theorem 1's bound on the root mean square of errors over seeds",
}
_CURVE_DESCRIPTIONS = {
    "errors": "The averaged critic's d-weighted distance from its true Q-function",
    "fixed_point_errors": "The averaged critic's d-weighted distance from its own fixed point",
}


@dataclass(frozen=True, eq=False)
class Evaluation:
    """The errors of TD for one policy and one critic, in the model's reward units.

    Attributes:
        model: The model's name.
        model_hash: The model's content hash.
        settings: The resolved settings, for the last step count.
        policy_source: A description of the policy's origin.
        value_range: (highest reward - lowest reward) / (1 - discount).
        floor: The error of the TD fixed point. For a tabular symmetric critic, the aliasing gap.
        seeds: The seed of each run.
        steps: The step counts at which the errors were measured.
        errors: The distance [seed, step] of the averaged critic from its true Q-function.
        fixed_point_errors: Its distance [seed, step] from its fixed point.
        outside_assumptions: The assumptions of Theorem 1 that the settings violate.
        policy: The probabilities [agent state, action].
        values: The last averaged critic [seed, input, action].
    """

    model: str
    model_hash: str
    settings: dict[str, Any]
    policy_source: str
    value_range: float
    floor: float
    seeds: np.ndarray
    steps: np.ndarray
    errors: np.ndarray
    fixed_point_errors: np.ndarray
    outside_assumptions: list[str]
    policy: np.ndarray = field(repr=False)
    values: np.ndarray = field(repr=False)
    # Computing eps_alias can take longer than TD itself, so the bounds are computed lazily.
    compute_bounds: Callable[[], tuple[list[CriticBound], Estimate]] = field(repr=False)

    def __repr__(self) -> str:
        return (
            f"<Evaluation {self.model}, {self.settings['critic']} critic: mean error "
            f"{self.error.mean():.4g} after {self.steps[-1]:,} steps, floor {self.floor:.4g}, "
            f"{len(self.seeds)} seeds>"
        )

    @property
    def bounds(self) -> list[CriticBound]:
        """Theorem 1 at each step count, or an empty list if its assumptions are violated."""
        return self._bounds_and_alias[0]

    @property
    def alias(self) -> Estimate:
        """The method and numerical error of the bounds' `eps_alias`."""
        return self._bounds_and_alias[1]

    @cached_property
    def _bounds_and_alias(self) -> tuple[list[CriticBound], Estimate]:
        return self.compute_bounds()

    def __getstate__(self) -> dict[str, Any]:
        """Pickle the bounds themselves, since `compute_bounds` is a closure."""
        return vars(self) | {"compute_bounds": partial(tuple, self._bounds_and_alias)}

    def as_plain(self, tables: bool = False) -> dict[str, Any]:
        """Convert the attributes to nested dicts and lists.

        Args:
            tables: Whether to include `policy` and `values`.

        Returns:
            A dict with the attributes' names as keys.
        """
        plain = convert_to_plain(self, tables) | {"error": self.error}
        plain.pop("compute_bounds", None)
        return plain | convert_to_plain({"bounds": self.bounds, "alias": self.alias})

    @property
    def error(self) -> np.ndarray:
        """The error of each seed after the last step."""
        return self.errors[:, -1]

    @property
    def fixed_point_error(self) -> np.ndarray:
        """The distance of each seed's critic from the fixed point after the last step."""
        return self.fixed_point_errors[:, -1]


def write_evaluations(output: LockedOutput, evaluations: list[Evaluation]) -> None:
    """Write one group for each evaluation to a new HDF5 file."""
    from fastac.storage.hdf5 import estimate_stored_size, set_attributes, write_dataset

    arrays = (
        value
        for evaluation in evaluations
        for value in vars(evaluation).values()
        if isinstance(value, np.ndarray)
    )
    size = 2**17 * len(evaluations) + 7 * sum(map(estimate_stored_size, arrays))
    with output.hdf5(_FILE_KIND, size) as file:
        for index, evaluation in enumerate(evaluations):
            group = file.create_group(f"configs/{index:04d}")
            set_attributes(
                group,
                encode_fields(evaluation, format_v1.EVALUATION_ATTRIBUTE_KEYS)
                | evaluation.settings
                | encode_fields(evaluation.alias, format_v1.ALIAS_ESTIMATE_KEYS)
                | {"outside_assumptions": "\n".join(evaluation.outside_assumptions)},
            )
            seed = write_dataset(group, "seed", evaluation.seeds, "1", "The run's seed")
            steps = write_dataset(group, "steps", evaluation.steps, "1", "TD updates made")
            datasets = encode_fields(evaluation, format_v1.EVALUATION_DATASET_KEYS)
            for name, description in _CURVE_DESCRIPTIONS.items():
                write_dataset(group, name, datasets[name], "reward", description, [seed, steps])
            for name, description in _TERM_DESCRIPTIONS.items() if evaluation.bounds else ():
                terms = [
                    getattr(bound, format_v1.CRITIC_BOUND_KEYS[name]) for bound in evaluation.bounds
                ]
                write_dataset(group, name, terms, "reward", description, [steps])
            write_dataset(
                group,
                "policy",
                evaluation.policy,
                "probability",
                "The policy [agent state, action]",
            )
            write_dataset(
                group,
                "values",
                evaluation.values,
                "reward",
                "The last critic [seed, input, action]",
            )


if TYPE_CHECKING:

    class EvaluationOrList(Evaluation, Sequence[Evaluation]):
        """The arguments' values decide between the two, so type checkers accept both uses."""
else:
    EvaluationOrList = Evaluation | list[Evaluation]


def open_evaluation(path: str | os.PathLike[str]) -> EvaluationOrList:
    """Read a file that `evaluate` wrote.

    Args:
        path: The HDF5 file.

    Returns:
        What that call returned: an `Evaluation`, or a list of them for a grid.

    Raises:
        InputError: The file is missing or damaged, or is not an evaluation.
    """
    evaluations = read_evaluations(path)
    return cast(EvaluationOrList, evaluations[0] if len(evaluations) == 1 else evaluations)


def read_evaluations(path: str | os.PathLike[str]) -> list[Evaluation]:
    """Read all evaluations in a file, as a list even if there is only one."""
    from fastac.storage.hdf5 import open_file

    try:
        with open_file(Path(path).expanduser(), _FILE_KIND) as file:
            return [
                _read_evaluation(file["configs"][name]) for name in sorted(file["configs"], key=int)
            ]
    except FileNotFoundError:
        raise InputError(f"there is no evaluation at {path}") from None
    except (KeyError, OSError) as error:
        raise InputError(f"{path} is incomplete or damaged: {error}") from None


def _read_evaluation(group: Any) -> Evaluation:
    stored = DEFAULT_SETTINGS | {
        name: np.asarray(value).item() for name, value in group.attrs.items() if not np.ndim(value)
    }
    settings = {name: None if stored[name] == "" else stored[name] for name in EVALUATE_SETTINGS}
    columns = {key: group[key][:].tolist() for key in format_v1.CRITIC_BOUND_KEYS if key in group}
    rows = (dict(zip(columns, row, strict=True)) for row in zip(*columns.values(), strict=True))
    bounds = [
        CriticBound(
            **decode_fields(row, format_v1.CRITIC_BOUND_KEYS),
            vacuous=row["total"] > stored["value_range"],
            radius=stored["radius"],
        )
        for row in rows
    ]
    alias = Estimate(**decode_fields(stored, format_v1.ALIAS_ESTIMATE_KEYS))
    datasets = decode_fields(group, format_v1.EVALUATION_DATASET_KEYS)
    return Evaluation(
        **decode_fields(stored, format_v1.EVALUATION_ATTRIBUTE_KEYS),
        **{name: dataset[:] for name, dataset in datasets.items()},
        settings=settings | {"first_observation": bool(stored["first_observation"])},
        compute_bounds=lambda: (bounds, alias),
        outside_assumptions=stored["outside_assumptions"].splitlines(),
    )
