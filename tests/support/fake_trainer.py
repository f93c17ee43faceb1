"""A fake trainer whose runs are random walks, so that every stored number is easy to compute."""

from dataclasses import replace

import numpy as np

from fastac.errors import InputError, NumericalError, format_option
from fastac.schema import CURVES, Constant, Quantity, Schedule, Schema

ITERATIONS_PER_ADVANCE = 7


def compute_positions(seed, iterations, critic="asymmetric"):
    """Return the walk's position before each iteration, and after the last."""
    steps = np.random.default_rng([seed, len(critic)]).integers(-3, 4, iterations)
    return np.concatenate([[0.0], steps.cumsum()])


class FakeTrainer:
    """Calls `hook(run)` before each advance. `iteration_count` is the total over all runs."""

    hook = None
    iteration_count = 0
    memory_bytes = 1000

    def __init__(self, model, settings):
        if settings.critic == "informed" and settings.information is None:
            raise InputError(f"the informed critic needs {format_option('information')}")
        iterations = settings.iterations or 50
        self.extendable = settings.preset == "practical"
        self.settings = replace(
            settings,
            memory=settings.memory or "window:1",
            iterations=iterations,
            information=settings.information if settings.critic == "informed" else None,
            policy_rate=settings.policy_rate or (1.0 if self.extendable else iterations**-0.5),
            eval_every=settings.eval_every or 10,
            discount=model.discount,
            first_observation=model.first_observation is not None,
        )
        self.fingerprints = {"model": model.content_hash}
        self.estimated_seconds = iterations * 1e-3 * settings.bootstrap
        table_axes = ("agent_state", "action")
        self.schema = Schema(
            axes={
                "iteration": Schedule(iterations),
                "eval_iteration": Schedule(iterations, self.settings.eval_every, includes_end=True),
                "agent_state": np.array(["start", "<é>"]),
                "action": np.arange(3),
            },
            quantities={
                **CURVES,
                "expected_return": Quantity(("eval_iteration",), "reward", "The position"),
                "snapshots": Quantity(
                    ("eval_iteration", *table_axes), "1", "The position plus offsets"
                ),
                "policy": Quantity(table_axes, "1", "The final position plus offsets"),
                "offset": Quantity((), "1", "The seed"),
            },
            constants={
                "memory/table": Constant(np.arange(6).reshape(2, 3), "1", "A table"),
                "memory/flags": Constant(np.array([True, False]), "1", "Flags"),
            },
            attributes={"returns": "exact"},
        )

    def measure_seconds(self, time_limit):
        return 3 * self.estimated_seconds

    def start_run(self, seed, state=None):
        return FakeRun(self, seed, 0 if state is None else int(state["iteration"]))


class FakeRun:
    def __init__(self, trainer, seed, iteration):
        self.settings, self.seed, self.iteration = trainer.settings, seed, iteration
        self.positions = compute_positions(seed, self.settings.iterations, self.settings.critic)

    def advance(self):
        if FakeTrainer.hook:
            FakeTrainer.hook(self)
        if self.settings.td_rate == 1e9 and self.seed == 1 and self.iteration > 20:
            raise NumericalError("the critic stopped being finite")
        rows = np.arange(
            self.iteration, min(self.iteration + ITERATIONS_PER_ADVANCE, self.settings.iterations)
        )
        self.iteration += len(rows)
        FakeTrainer.iteration_count += len(rows)
        evaluated = self.positions[rows[rows % self.settings.eval_every == 0]]
        return {
            **{name: self.positions[rows] + shift for shift, name in enumerate(CURVES)},
            "expected_return": evaluated,
            "snapshots": evaluated[:, None, None] + np.arange(6.0).reshape(2, 3),
        }

    def get_checkpoint(self):
        return {"iteration": np.array(self.iteration)}

    def get_outcome(self):
        policy = self.positions[-1] + np.arange(6.0).reshape(2, 3)
        return {
            "expected_return": self.positions[-1:],
            "snapshots": policy[None],
            "policy": policy,
            "offset": np.array(float(self.seed)),
        }


def assert_results_complete(results):
    """Assert that every run is finished and every dataset has the walk's values."""
    assert len(results) and results.complete
    for run in results:
        iterations, offsets = run.settings["iterations"], np.arange(6.0).reshape(2, 3)
        walks = np.array(
            [compute_positions(seed, iterations, run.settings["critic"]) for seed in run.seeds]
        )
        evaluated = walks[:, [*range(0, iterations, run.settings["eval_every"]), iterations]]
        for shift, name in enumerate(CURVES):
            np.testing.assert_array_equal(run[name], walks[:, :-1] + shift)
        np.testing.assert_array_equal(run.expected_return, evaluated)
        np.testing.assert_array_equal(run.snapshots, evaluated[..., None, None] + offsets)
        np.testing.assert_array_equal(run.policy, walks[:, -1, None, None] + offsets)
        np.testing.assert_array_equal(run.offset, run.seeds)
        np.testing.assert_array_equal(run.final_return, walks[:, -1])
        np.testing.assert_array_equal(run.best_return, evaluated.max(axis=1))
