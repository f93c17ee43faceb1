"""The built-in models, which are loaded by name, such as `tiger` and `t-maze:5`."""

import re
from collections.abc import Callable
from dataclasses import dataclass, field

from fastac.errors import InputError
from fastac.models.finite import Model
from fastac.models.simulator import Simulator
from fastac.problems import mazes, rocksample
from fastac.problems.car_flag import build_car_flag
from fastac.problems.classic import (
    build_aliased_tiger,
    build_distractor,
    build_random_model,
    build_tiger,
)
from fastac.problems.published_rocksample import build_published_rocksample
from fastac.problems.shopping import build_shopping
from fastac.problems.simulators import build_hidden_cartpole, build_rocksample_simulator

_COUNT_PATTERN = re.compile(r"[0-9]{1,20}(?:e[0-9])?")


@dataclass(frozen=True)
class BuiltinModel:
    """A named family of models. `defaults` lists its integer parameters in order."""

    name: str
    build: Callable[..., Model | Simulator]
    description: str
    defaults: dict[str, int] = field(default_factory=dict)
    may_be_zero: tuple[str, ...] = ()
    omits_defaults: bool = False  # whether the default model is named without its parameters

    @property
    def usage(self) -> str:
        return f"{self.name}:{','.join(self.defaults)}".rstrip(":")

    def parse_parameters(self, text: str) -> dict[str, int]:
        """Parse the text after the colon. Missing parameters take their defaults."""
        tokens = [token.strip() for token in text.split(",")] if text.strip() else []
        if len(tokens) > len(self.defaults):
            raise InputError(
                f"too many parameters in {self.name}:{text}: write {self.usage}, "
                "and give several models as several arguments"
            )
        values = dict(self.defaults)
        for parameter, token in zip(self.defaults, tokens, strict=False):
            minimum = 0 if parameter in self.may_be_zero else 1
            digits, _, exponent = token.lower().partition("e")
            if not _COUNT_PATTERN.fullmatch(token.lower()) or int(digits) < minimum:
                raise InputError(
                    f"{parameter} in {self.usage} must be an integer of at least {minimum}, "
                    f"not {token!r}"
                )
            values[parameter] = int(digits) * 10 ** int(exponent or 0)
        return values

    def format_name(self, parameters: dict[str, int]) -> str:
        if self.omits_defaults and parameters == self.defaults:
            return self.name
        return f"{self.name}:{','.join(map(str, parameters.values()))}".rstrip(":")

    def load(self, text: str) -> Model | Simulator:
        parameters = self.parse_parameters(text)
        name = self.format_name(parameters)
        try:
            return self.build(**parameters).replace(name=name, source=name)
        except InputError as error:
            raise InputError(f"{name}: {error}") from None


BUILTINS = {
    builtin.name: builtin
    for builtin in [
        BuiltinModel(
            "aliased-tiger",
            build_aliased_tiger,
            "Two rooms that look alike mislead the symmetric critic",
        ),
        BuiltinModel("tiger", build_tiger, "Listen for the tiger, then open the other door"),
        BuiltinModel(
            "t-maze", mazes.build_t_maze, "Remember a cue along a corridor", {"length": 5}
        ),
        BuiltinModel(
            "heaven-hell",
            mazes.build_heaven_hell,
            "Ask the priest which way heaven lies",
            {"size": 2},
            omits_defaults=True,
        ),
        BuiltinModel(
            "shopping",
            build_shopping,
            "Query an item's position, walk to it and buy it",
            {"size": 5},
        ),
        BuiltinModel(
            "load-unload", mazes.build_load_unload, "Carry loads that cannot be seen along a road"
        ),
        BuiltinModel(
            "cheese", mazes.build_cheese, "Find the cheese in a maze by feeling its walls"
        ),
        BuiltinModel(
            "rocksample",
            rocksample.build_rocksample,
            "Check rocks from afar, sample the good ones and leave",
            {"size": 4, "rocks": 4},
        ),
        BuiltinModel(
            "rocksample-published",
            build_published_rocksample,
            "Smith and Simmons' instances: 4,4, 5,5, 5,7, 7,8 and 10,10",
            {"size": 4, "rocks": 4},
        ),
        BuiltinModel(
            "random",
            build_random_model,
            "A random sparse model, the same for the same seed",
            {"states": 20, "actions": 4, "observations": 5, "seed": 0},
            may_be_zero=("seed",),
        ),
        BuiltinModel(
            "distractor",
            build_distractor,
            "The Aliased Tiger with an irrelevant hidden variable",
            {"size": 50},
        ),
        BuiltinModel(
            "rocksample-sim",
            build_rocksample_simulator,
            "RockSample as a simulator, for grids that no table fits",
            {"size": 7, "rocks": 8},
        ),
        BuiltinModel(
            "hidden-cartpole",
            build_hidden_cartpole,
            "A simulator: balance a pole without seeing its velocities",
        ),
        BuiltinModel(
            "car-flag", build_car_flag, "A simulator: remember a cue and drive to its flag"
        ),
    ]
}
