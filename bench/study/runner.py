"""Run the study's sweep files, on their own models or on a user's."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import fastac
from fastac.analysis.evaluation_results import Evaluation
from fastac.results.sweep import Results
from fastac.settings.grids import SweepSpec


@dataclass(frozen=True)
class SweepRunner:
    """Runs the sweep file NAME.toml with the study's models, seeds and scale."""

    models: Sequence[str]  # if empty, the models of each file
    seeds: int
    scale: float  # multiplies the samples

    def train(self, name: str) -> Results:
        return fastac.sweep({"grid": self._load_grids(name)}, seeds=self.seeds, progress=True)

    def evaluate(self, name: str) -> list[Evaluation]:
        [grid] = self._load_grids(name)
        models = grid.pop("model")
        return [
            evaluation
            for model in models
            for evaluation in fastac.evaluate(model, seeds=self.seeds, **grid)
        ]

    def _load_grids(self, name: str) -> list[dict[str, Any]]:
        path = Path(__file__).with_name(f"{name}.toml")
        grids = SweepSpec.from_source(path, {"model": list(self.models) or None}).grids
        for grid in grids:
            for key in grid.keys() & {"td_steps", "npg_steps", "expert_queries"}:
                grid[key] = [max(1, round(steps * self.scale)) for steps in grid[key]]
        return grids
