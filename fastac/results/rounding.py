"""The rounding error of exact returns, which tables and figures show as zero."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

_RELATIVE_TOLERANCE = 1e-12


def get_rounding_tolerance(attributes: Mapping[str, Any]) -> float:
    """Return the size up to which a return or a difference of returns is a rounding error.

    `attributes` has the model's reference returns. Without them, the tolerance is zero.
    """
    scale = max(abs(attributes.get(name) or 0.0) for name in ("uniform_return", "mdp_return"))
    return _RELATIVE_TOLERANCE * scale


def zero_rounding_errors(returns: ArrayLike, attributes: Mapping[str, Any]) -> Any:
    """Return `returns`, a number or an array, with zero in place of each rounding error."""
    return np.where(np.abs(returns) <= get_rounding_tolerance(attributes), 0.0, returns)[()]


def get_reference_return(attributes: Mapping[str, Any], name: str) -> float | None:
    """Return the attribute `name`, such as "uniform_return", for display. None if it is missing."""
    value = attributes.get(name)
    return None if value is None else float(zero_rounding_errors(value, attributes))
