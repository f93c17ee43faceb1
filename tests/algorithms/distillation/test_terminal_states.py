"""A finite model's student gets no labels after the end of an episode."""

import numpy as np
import pytest

import fastac


@pytest.mark.parametrize("sampler", ["exact", "expected"])
@pytest.mark.parametrize(("start", "expected"), [([1, 0], 1), ([0, 1], 0)])
def test_terminal_state_does_not_dilute_the_labels(sampler, start, expected):
    """Action 0 gives 1 in state 0. The terminal state 1 has the same observation."""
    model = fastac.Model(
        start=start,
        transition=np.tile([0.0, 1.0], (2, 2, 1)),
        observation=np.ones((2, 1)),
        reward=[[1, 0], [0, 0]],
        discount=0.95,
        first_observation=True,
    )
    run = fastac.train(model, algorithm="distill", sampler=sampler, iterations=3, seeds=1, jobs=1)
    assert run.final_return == pytest.approx(expected)
    assert run.expert_return == pytest.approx(expected)
