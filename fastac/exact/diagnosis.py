"""The agent states that cause the aliasing gap, and those whose actions it misranks."""

import numpy as np

from fastac.exact.critics import ExactCritic
from fastac.exact.result_types import AliasingDiagnosis, Confusion, HiddenState, Misranking

_MAX_LISTED_AGENT_STATES = 10
_MAX_LISTED_STATES = 4


def diagnose_aliasing(
    symmetric: ExactCritic, fixed_point: np.ndarray, direction: np.ndarray | None = None
) -> AliasingDiagnosis:
    """Diagnose the one-hot symmetric critic, given its fixed point in the model's reward units.

    The shares decompose the d-weighted inner product of the fixed point's error with
    direction[row]. The default direction is the error itself, which gives the squared gap.
    """
    evaluation, mdp = symmetric.evaluation, symmetric.evaluation.mdp
    true_q, rounding = symmetric.average_by_row(evaluation.q), evaluation.rounding
    agent_states = symmetric.features.view.agent_state
    assert agent_states is not None
    visitation = evaluation.agent_visitation[agent_states]

    q, fixed_q = true_q.reshape(len(agent_states), -1), fixed_point.reshape(len(agent_states), -1)
    is_greedy = fixed_q >= fixed_q.max(axis=1, keepdims=True) - rounding
    preferred = np.where(is_greedy, q, -np.inf).argmax(axis=1)
    loss = q.max(axis=1) - q[np.arange(len(q)), preferred]
    is_misranked = (loss > rounding) & (visitation > 0)
    misrankings = [
        Misranking(
            mdp.memory.names[agent_states[row]],
            float(visitation[row]),
            mdp.action_names[preferred[row]],
            mdp.action_names[q[row].argmax()],
            float(loss[row]),
        )
        for row in _find_largest(is_misranked * visitation * loss, _MAX_LISTED_AGENT_STATES)
    ]

    confusions = []
    if (gap := symmetric.compute_norm(fixed_point - true_q)) > rounding:
        direction = (fixed_point - true_q) / gap if direction is None else direction
        terms = evaluation.sum_by_agent_state(symmetric.attribute_gap(evaluation.q, direction))
        shares = terms / terms.sum()
        values = evaluation.average_over_policy(evaluation.q)
        confusions = [
            _describe_confusion(symmetric, z, float(shares[z]), values)
            for z in _find_largest(shares * (shares > 1e-6), _MAX_LISTED_AGENT_STATES)
        ]
    return AliasingDiagnosis(
        confusions, misrankings, int(is_misranked.sum()), float(visitation[is_misranked].sum())
    )


def _describe_confusion(
    symmetric: ExactCritic, agent_state: int, share: float, values: np.ndarray
) -> Confusion:
    evaluation, mdp = symmetric.evaluation, symmetric.evaluation.mdp
    pairs = np.flatnonzero((mdp.agent_state == agent_state) & (evaluation.visitation > 0))
    belief, value = evaluation.belief[pairs], values[pairs]
    listed_indices = _find_largest(
        np.sqrt(belief) * abs(value - belief @ value), _MAX_LISTED_STATES
    )
    names = mdp.model.state_names
    states = [
        HiddenState(names[mdp.state[pairs[index]]], float(belief[index]), float(value[index]))
        for index in sorted(listed_indices, key=lambda index: -value[index])
    ]
    visitation = float(evaluation.agent_visitation[agent_state])
    name = mdp.memory.names[agent_state]
    return Confusion(name, visitation, share, states, len(pairs) - len(states))


def _find_largest(weights: np.ndarray, max_count: int) -> list[int]:
    """Return the indices of at most `max_count` positive weights, largest first."""
    order = np.argsort(-weights, kind="stable")[:max_count]
    return order[weights[order] > 0].tolist()
