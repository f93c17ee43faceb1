"""Fixtures of trained results, for the tests of tables, figures and reports."""

import numpy as np
import pytest

import fastac
from fastac.sweeps.api import RunsFailedError


@pytest.fixture(scope="session")
def special_character_model():
    """The Aliased Tiger, with names that a page, a figure or a spreadsheet could misread."""
    identity = np.eye(4)
    observation = np.eye(3)[[0, 0, 1, 2]]
    return fastac.Model(
        start=np.full(4, 0.25),
        transition=np.stack([identity[[0, 1, 3, 2]], identity[[0, 1, 0, 1]]], axis=1),
        observation=observation,
        first_observation=observation,
        reward=identity[:, [0, 0]],
        discount=0.9,
        name="=<b>$x^$",
        state_names=["<script>", "$x^{$", "Left", "Right"],
        action_names=["=SUM(A1)", "_$a$"],
        observation_names=["<img src=x>", r"$\frac$", "Right"],
    )


@pytest.fixture(scope="session")
def trained(special_character_model, tmp_path_factory):
    """Results of the real trainer, for two critics and two memories."""
    return fastac.train(
        special_character_model,
        tmp_path_factory.mktemp("figures") / "trained.h5",
        memory=["window:1", "controller:2"],
        critic=["asymmetric", "symmetric"],
        iterations=60,
        td_steps=5000,
        npg_steps=5000,
        seeds=3,
    )


@pytest.fixture
def train_fake(fake_trainer):
    """Train with the fake trainer. With td_rate=1e9, seed 1 fails during training."""

    def train(model="tiger", **options):
        try:
            return fastac.train(model, **{"td_steps": 3, "npg_steps": 4, "seeds": 6} | options)
        except RunsFailedError as error:
            return error.results

    return train


@pytest.fixture
def train_with_returns(fake_trainer, monkeypatch, train_fake):
    """Train with a final return of `compute_return(settings, seed)` for each run."""

    def train(compute_return, model="tiger", **options):
        start_run = fake_trainer.start_run

        def start_with_return(trainer, seed, *arguments):
            run = start_run(trainer, seed, *arguments)
            run.positions = np.full_like(run.positions, compute_return(trainer.settings, seed))
            return run

        monkeypatch.setattr(fake_trainer, "start_run", start_with_return)
        return train_fake(model, jobs=1, **options)

    return train
