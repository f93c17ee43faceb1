"""Text output of `fastac analyze`."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import fields, is_dataclass, replace
from typing import TYPE_CHECKING, Any

import click

from fastac_cli.output.formatting import format_value, print_table

if TYPE_CHECKING:  # `--help` imports this module, and must not import NumPy
    from fastac.analysis.result_types import Analysis, RunAnalysis
    from fastac.exact.result_types import Confusion, Estimate

_THEOREM_1_TERMS = ("eps_td", "eps_app", "eps_shift", "eps_alias", "total")
_RELATIVE_TOLERANCE = 1e-10  # of the reward range; smaller terms of Theorem 2 are rounding errors
_THEOREM_2_TERMS = ("eps_nac", "eps_actor", "eps_grad", "eps_inf", "eps_critic", "total")
_CRITIC_COLUMNS = (
    "features",
    "radius",
    "bias",
    "approximation_error",
    "advantage_error",
    "eps_grad",
)
_ROUNDED_FIELDS = {
    *("expected_return", "aliasing_gap", "asymmetric_q", "symmetric_q", "symmetric_fixed_point"),
    *("critics", *_CRITIC_COLUMNS[2:], "bounds", "eps_app"),
    *("diagnosis", "learning_bias", "confusions", "states", "value"),
}
_GRID_AXES = (
    *("memory", "information", "features", "policy_features", "bootstrap", "td_steps", "radius"),
    *("discount", "first_observation"),
)


def zero_rounding_errors(analysis: Analysis) -> Analysis:
    """Return a copy in which the values within rounding error of 0 are exactly 0."""

    def zero_small_values(value: Any) -> Any:
        if is_dataclass(value) and not isinstance(value, type):
            names = [field.name for field in fields(value) if field.name in _ROUNDED_FIELDS]
            values = {name: getattr(value, name) for name in names}
            return replace(value, **zero_small_values(values))
        if isinstance(value, dict):
            return {key: zero_small_values(item) for key, item in value.items()}
        if isinstance(value, list):
            return [zero_small_values(item) for item in value]
        if value is None:
            return None
        return value * (abs(value) > analysis.rounding) + 0.0  # adding 0.0 turns -0.0 into 0.0

    return zero_small_values(analysis)


def print_analysis(analysis: Analysis) -> None:
    """Print the analysis of one policy: the conclusion, its causes, and then the bounds."""
    _print_paragraph(analysis.conclusion)
    click.echo("To measure the effect on training: fastac diagnose MODEL")
    _print_diagnosis(analysis)
    click.echo()
    _print_paragraph(
        f"{analysis.model} under {analysis.policy_source}: memory {analysis.memory}, bootstrap "
        f"{analysis.bootstrap}, {analysis.pairs:,} pairs of a state and one of "
        f"{analysis.agent_states:,} agent states."
    )
    click.echo()
    print_table(
        [
            ["expected_return", analysis.expected_return, ""],
            ["aliasing_gap", analysis.aliasing_gap, "from the symmetric fixed point to the true Q"],
            [
                "eps_alias",
                analysis.eps_alias,
                f"Lemma 1's bound on the gap; {_describe_method(analysis.alias)}",
            ],
        ]
    )
    _print_section(
        "Where each critic converges (eps_grad is per unit of concentrability):",
        (
            [name, *(getattr(critic, key) for key in _CRITIC_COLUMNS)]
            for name, critic in analysis.critics.items()
        ),
        ["critic", *_CRITIC_COLUMNS],
    )
    if "state" in analysis.critics and not analysis.critics["state"].bias:
        _print_paragraph(
            "The state critic's bias needs a --policy that remembers more than one observation."
        )
    if analysis.bounds:
        _print_section(
            f"Theorem 1, after {analysis.td_steps:,} TD steps:",
            (
                [name, *(getattr(bound, key) for key in _THEOREM_1_TERMS)]
                for name, bound in analysis.bounds.items()
            ),
            ["critic", *_THEOREM_1_TERMS],
        )
    if vacuous := [name for name, bound in analysis.bounds.items() if bound.vacuous]:
        _print_paragraph(
            "The total exceeds the range of possible values, "
            f"{format_value(analysis.value_range)}, so it guarantees nothing for the "
            f"{' or the '.join(vacuous)} critic."
        )


def _print_diagnosis(analysis: Analysis) -> None:
    diagnosis, bias = analysis.diagnosis, analysis.learning_bias
    if confusions := (bias or diagnosis).confusions:
        effect = "cause the gap" if bias is None else "stall learning"
        _print_section(
            f"Agent states that {effect}, by confusing hidden states of different value:",
            (
                [
                    entry.agent_state,
                    f"{entry.share:.1%}",
                    entry.visitation,
                    _format_hidden_states(entry),
                ]
                for entry in confusions
            ),
            ["agent state", "share", "visitation", "hidden states (belief, value)"],
        )
    if diagnosis.misrankings:
        _print_section(
            f"The symmetric critic prefers a worse action in {diagnosis.misranked_agent_states:,} "
            f"of the agent states, which have {diagnosis.misranked_visitation:.1%} of the visits:",
            (
                [entry.agent_state, entry.visitation, entry.preferred, entry.best, entry.loss]
                for entry in diagnosis.misrankings
            ),
            ["agent state", "visitation", "prefers", "best", "loss"],
        )


def print_comparison(analyses: list[Analysis]) -> None:
    """Print a table with one row for each analysis of a grid."""
    first = analyses[0]
    axes = [
        axis for axis in _GRID_AXES if len({getattr(analysis, axis) for analysis in analyses}) > 1
    ]
    # These four settings determine the aliasing gap. The others affect only the critics.
    affects_critics = not set(axes) <= {"memory", "bootstrap", "discount", "first_observation"}
    critics = [
        name for name in first.critics if all(name in analysis.critics for analysis in analyses)
    ]
    headers = [*axes, "pairs", "expected_return", "aliasing_gap", "eps_alias", "misranked"]
    rows = [
        [
            *(getattr(analysis, name) for name in headers[:-2]),
            _format_estimate(analysis.alias),
            f"{analysis.diagnosis.misranked_visitation:.1%}",
            "yes" if _has_harmful_bias(analysis) else "no",
        ]
        for analysis in analyses
    ]
    biased_count = sum(map(_has_harmful_bias, analyses))
    _print_paragraph(
        f"On {first.model} under {first.policy_source}, the symmetric critic is misled in "
        f"{biased_count} of {len(analyses)} cases:"
    )
    click.echo()
    print_table(rows, [*headers, "misled"])
    _print_paragraph(
        "misranked: the share of visits where the symmetric critic prefers a worse action. misled: "
        "it does so somewhere, or its bias stalls learning under other policies."
    )
    if any(analysis.alias.samples for analysis in analyses):
        click.echo("±: the standard error of a Monte Carlo estimate. The rest is exact.")
    if affects_critics:
        _print_section(
            "Where each critic converges, and Theorem 1's total:",
            (
                [
                    *(getattr(analysis, axis) for axis in axes),
                    name,
                    *(getattr(analysis.critics[name], key) for key in _CRITIC_COLUMNS[2:]),
                    analysis.bounds[name].total if name in analysis.bounds else None,
                ]
                for analysis in analyses
                for name in critics
            ),
            [*axes, "critic", *_CRITIC_COLUMNS[2:], "total"],
        )


def _has_harmful_bias(analysis: Analysis) -> bool:
    return bool(analysis.diagnosis.misrankings or analysis.learning_bias)


def print_values(analysis: Analysis) -> None:
    """Print the policy, the visitation and the Q-functions."""
    tables = analysis.policy, analysis.symmetric_q, analysis.symmetric_fixed_point
    actions, names = analysis.action_names, analysis.agent_state_names
    _print_section(
        f"By agent state, with memory {analysis.memory} and bootstrap {analysis.bootstrap}:",
        (
            [z, name, action, *(table[z, a] for table in tables)]
            for z, name in enumerate(names)
            for a, action in enumerate(actions)
        ),
        ["row", "agent state", "action", "policy", "symmetric_q", "symmetric_fixed_point"],
    )
    pairs = zip(
        analysis.agent_state,
        analysis.state,
        analysis.visitation,
        analysis.asymmetric_q,
        strict=True,
    )
    _print_section(
        "By pair, with asymmetric_q for each action:",
        ([names[z], analysis.state_names[s], visits, *q] for z, s, visits, q in pairs),
        ["agent state", "state", "visitation", *actions],
    )


def print_run(run: RunAnalysis) -> None:
    """Print the terms of Theorem 2 for one run."""
    bound = run.bound

    def format_term(value: float) -> str:
        is_zero = abs(value) <= _RELATIVE_TOLERANCE * run.reward_range
        return format_value(0.0 if is_zero else _label_infinity(value))

    _print_paragraph(
        f"Configuration {run.config}, seed {run.seed}: {run.model} with memory {run.memory} and "
        f"the {run.critic} critic ends at a return of {format_term(run.final_return)}. The best "
        f"policy found for this memory returns {format_term(run.best_return)}."
    )
    notes = {
        "eps_inf": _describe_method(bound.inference),
        "eps_critic": "the mean over the policies",
    }
    if bound.alias.samples:
        notes["eps_critic"] += f"; its eps_alias is {_format_estimate(bound.alias)}, by Monte Carlo"
    click.echo()
    print_table(
        [
            ["final_return", format_term(run.final_return), ""],
            ["best_return", format_term(run.best_return), f"{run.best_source}; not proven optimal"],
            [
                "left_side",
                format_term(bound.left_side),
                "(1 - discount) times the run's smallest suboptimality",
            ],
            ["concentrability", _label_infinity(bound.concentrability), ""],
            *(
                [key, format_term(getattr(bound, key)), notes.get(key, "")]
                for key in _THEOREM_2_TERMS
            ),
        ]
    )
    click.echo()
    if run.partial:
        _print_paragraph(
            f"Partial: {run.policies:,} of the run's {run.iterations:,} policies were analyzed, "
            f"up to iteration {run.last_iteration:,}, so the maxima may be higher and the means "
            "differ. --policies all analyzes every policy."
        )
    if not run.reproduced:
        _print_paragraph(
            "The replay differs from the stored records, as it may on another CPU model or "
            "another version: these terms describe the replay."
        )
    if bound.vacuous:
        _print_paragraph(
            f"The left side cannot exceed {format_value(run.reward_range)}, so Theorem 2 "
            "guarantees nothing here. Its terms still show the sources of error."
        )
    if run.outside_assumptions:
        _print_paragraph(
            f"The run is outside the theorem's assumptions: {'; '.join(run.outside_assumptions)}."
        )


def _print_paragraph(text: str) -> None:
    click.echo(click.wrap_text(text, width=100))


def _print_section(title: str, rows: Iterable[Sequence[Any]], headers: Sequence[str]) -> None:
    click.echo()
    _print_paragraph(title)
    print_table(rows, headers)


def _label_infinity(value: float) -> float | str:
    return "infinite" if value == math.inf else value


def _format_hidden_states(confusion: Confusion) -> str:
    descriptions = [
        f"{entry.state} ({entry.belief:.2g}, {format_value(entry.value)})"
        for entry in confusion.states
    ]
    if confusion.other_states:
        descriptions.append(f"{confusion.other_states:,} more")
    return ", ".join(descriptions)


def _describe_method(estimate: Estimate) -> str:
    if not estimate.samples:
        return f"exact to within {estimate.tail:.1g}" if estimate.tail else "exact"
    text = f"Monte Carlo, standard error {estimate.standard_error:.2g}"
    return f"{text}, includes {estimate.tail:.3g} for truncated paths" if estimate.tail else text


def _format_estimate(estimate: Estimate) -> str:
    text = format_value(estimate.value)
    return f"{text} ± {estimate.standard_error:.2g}" if estimate.samples else text
