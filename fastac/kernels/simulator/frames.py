"""The layout of a frame, one time step of an episode, shared by kernels and entry points."""

from typing import NamedTuple

import numpy as np

from fastac.jit.decorators import inlined

ALIVE, TERMINATED, TRUNCATED = range(3)
RESET, STEP, UPDATE, POLICY_FEATURES, CRITIC_FEATURES = range(5)
# The latest call of an entry point, from which Python explains an error.
TRACE_DTYPE = np.dtype(
    [
        ("role", np.int64),  # RESET, STEP, …
        ("frame_offset", np.int64),  # of the frame that it writes or encodes
        ("source_offset", np.int64),  # of the frame before a step
        ("input_index", np.int64),  # the row that a feature map writes
        ("action", np.int64),
        ("callback", np.int64),  # the address of the function that steps a Python environment
    ]
)


class DeclarationViolationError(Exception):
    """The function that the trace names produced a value outside its declared range."""


class FrameLayout(NamedTuple):
    """The slices of a frame. Index 0 holds the reward of the step that led to it."""

    state_size: int
    observation_size: int
    memory_size: int
    mask_size: int = 0  # one flag for each action, if the environment masks actions

    @property
    def state(self) -> slice:
        return slice(1, 1 + self.state_size)

    @property
    def memory(self) -> slice:
        return slice(self.state.stop, self.state.stop + self.memory_size)

    @property
    def observation(self) -> slice:
        return slice(self.memory.stop, self.memory.stop + self.observation_size)

    @property
    def mask(self) -> slice:
        return slice(self.observation.stop, self.observation.stop + self.mask_size)

    @property
    def size(self) -> int:
        return self.mask.stop


@inlined
def encode_episode_status(terminated: bool, truncated: bool) -> int:
    return TERMINATED if terminated else TRUNCATED if truncated else ALIVE
