"""The base class of exported policies: serialization, random generator and action names."""

import json
from abc import ABC, abstractmethod
from typing import IO, Any, ClassVar

import numpy as np

import fastac
from fastac.errors import InputError

POLICY_FORMAT_VERSION = 1


class Policy(ABC):
    """A trained policy with its memory. It receives observations only, never the state.

    Attributes:
        arrays: The arrays of the policy file, by name.
        about: Metadata of the run that trained the policy, such as `model` and `seed`.
        action_names: The name of each action, by index.
    """

    kind: ClassVar[str]

    def __init__(
        self, arrays: dict[str, Any], about: dict[str, Any], seed: Any = None, names: bool = False
    ) -> None:
        self.arrays, self.about, self._returns_names = arrays, about, names
        self.action_names: list[str] = arrays["action_names"].tolist()
        self._seed_generator(seed)

    def reset(self, observation: Any = None, *, seed: Any = None) -> None:
        """Start an episode.

        Args:
            observation: The first observation, if there is one. It may be passed here, to the
                first `act`, or to both.
            seed: A new seed for the policy's random generator.

        Raises:
            InputError: `observation` or `seed` is invalid.
        """
        if seed is not None:
            self._seed_generator(seed)
        self._start_episode(observation)

    def act(self, observation: Any = None) -> int | str:
        """Update the memory with an observation, and sample the next action.

        Args:
            observation: The observation that followed the previous action.

        Returns:
            The action's index, or its name if the policy was loaded with `names=True`.

        Raises:
            InputError: `observation` is missing or invalid.
        """
        action = self._select_action(observation)
        return self.action_names[action] if self._returns_names else action

    def write(self, file: IO[bytes]) -> None:
        """Write the policy to `file` as a compressed `.npz` archive."""
        header = {"format_version": POLICY_FORMAT_VERSION, "fastac_version": fastac.__version__}
        metadata = json.dumps(self.about | header | {"kind": self.kind})
        np.savez_compressed(file, fastac_policy=np.array(metadata), **self.arrays)

    def __repr__(self) -> str:
        run = f"configuration {self.about.get('config')}, seed {self.about.get('seed')}"
        origin = "from the solver" if "lower_bound" in self.about else run
        return f"<Policy for {self.about.get('model')}: {origin}>"

    @abstractmethod
    def _start_episode(self, observation: Any) -> None: ...

    @abstractmethod
    def _select_action(self, observation: Any) -> int: ...

    def _seed_generator(self, seed: Any) -> None:
        try:
            self._rng = np.random.default_rng(seed)
        except TypeError, ValueError:
            raise InputError(f"seed must be an integer ≥ 0, got {seed!r}") from None

    def _sample_index(self, probabilities: np.ndarray) -> int:
        cumulative = probabilities.cumsum()
        return int(cumulative.searchsorted(self._rng.random() * cumulative[-1], side="right"))
