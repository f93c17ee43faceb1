"""What stepping a finite model needs besides its distributions."""

import numpy as np

from fastac.models.finite import Model


def find_terminal_states(model: Model) -> np.ndarray:
    """Return whether each state is absorbing and has no reward."""
    transitions = model.transition.tocoo()
    sources = transitions.row // model.actions
    is_terminal = np.asarray(~model.reward.any(axis=1))
    is_terminal[sources[sources != transitions.col]] = False
    return is_terminal


def list_first_outcomes(model: Model) -> np.ndarray:
    """Return the index in `outcome_reward` at which each stored transition's outcomes start."""
    transitions = model.transition.tocoo()
    rows = transitions.row % model.actions * model.states + transitions.col
    counts = np.diff(model.observation.indptr)[rows].astype(np.int64)
    return counts.cumsum() - counts
