"""Figures. `plot_*` functions draw on one Axes, and `*_figure` functions lay out panels."""

# ruff: noqa: E402
from fastac.errors import require_extra

require_extra("Plotting", "matplotlib")

from fastac.plots.aggregates import (
    aggregate_figure,
    improvement_figure,
    plot_aggregate,
    plot_improvement,
    plot_profile,
    profile_figure,
)
from fastac.plots.bounds import bound_figure, plot_bound
from fastac.plots.curves import curves_figure, plot_curves
from fastac.plots.customization import customize_figure
from fastac.plots.diagnosis import diagnosis_figure, plot_diagnosis
from fastac.plots.policies import controller_figure, plot_controller, plot_policy, policy_figure
from fastac.plots.returns import plot_returns, returns_figure
from fastac.plots.sensitivity import plot_sensitivity, sensitivity_figure
from fastac.plots.solver import plot_solver_bounds, solver_figure
from fastac.plots.style import CRITIC_COLOURS, FORMATS, save
from fastac.plots.td_error import error_figure, plot_error

__all__ = [
    "CRITIC_COLOURS",
    "FORMATS",
    "aggregate_figure",
    "bound_figure",
    "controller_figure",
    "curves_figure",
    "customize_figure",
    "diagnosis_figure",
    "error_figure",
    "improvement_figure",
    "plot_aggregate",
    "plot_bound",
    "plot_controller",
    "plot_curves",
    "plot_diagnosis",
    "plot_error",
    "plot_improvement",
    "plot_policy",
    "plot_profile",
    "plot_returns",
    "plot_sensitivity",
    "plot_solver_bounds",
    "policy_figure",
    "profile_figure",
    "returns_figure",
    "save",
    "sensitivity_figure",
    "solver_figure",
]
