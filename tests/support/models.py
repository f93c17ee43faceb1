"""Models that the tests of several algorithms share."""

import numpy as np

import fastac

# The rewarded action is the state, which is resampled at each step and never observed.
HIDDEN_CUE = fastac.Model(
    start=[0.5, 0.5],
    transition=np.full((2, 2, 2), 0.5),
    observation=np.full((2, 2), 0.5),
    reward=np.eye(2),
    discount=0.5,
)
