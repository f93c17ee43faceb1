"""Parsing and validation of settings."""

from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

from fastac import InputError
from fastac.errors import format_option
from fastac.settings.training import Settings


@pytest.mark.parametrize(
    ("name", "value", "parsed"),
    [
        ("memory", " Window : 02 ", "window:2"),
        ("memory", "belief:1e2", "belief:100"),
        ("memory", Path("Tables/My Own.NPZ"), "Tables/My Own.NPZ"),
        ("critic", "SYMMETRIC", "symmetric"),
        ("critic", None, "asymmetric"),
        ("information", " Place + noise", "Place+noise"),
        ("initial_policy", " runs.h5:3 ", "runs.h5:3"),
        ("td_steps", "1.5E6", 1_500_000),
        ("td_steps", 1e15, 10**15),
        ("td_steps", np.int32(7), 7),
        ("td_rate", ".5", 0.5),
        ("discount", 0, 0.0),
        ("first_observation", "False", False),
        ("first_observation", np.True_, True),
    ],
)
def test_value_is_normalized(name, value, parsed):
    settings = Settings(**{name: value})
    assert (getattr(settings, name), type(getattr(settings, name))) == (parsed, type(parsed))
    assert replace(settings) == settings


@pytest.mark.parametrize(
    ("name", "value", "message"),
    [
        ("memory", "windw:2", "did you mean 'window:k'"),
        ("memory", "window", "write it as window:k"),
        ("memory", "window:0", "an integer from 1"),
        ("memory", "window:1.5", "an integer"),
        ("memory", "none:1", "write it as none"),
        ("memory", Path("mine"), "choose from"),
        ("memory", 2, "expected a name"),
        ("iterations", 2.5, "an integer"),
        ("iterations", True, "expected a number"),
        ("iterations", "1e999999", "an integer"),
        ("td_rate", "nan", "finite"),
        ("td_rate", "1e-999", "positive"),
        ("radius", "1e999", "positive"),
        ("entropy", -1, "not negative"),
        ("discount", 1, "not including, 1"),
        ("first_observation", "maybe", "true or false"),
        ("initial_policy", " ", "expected a name"),
    ],
)
def test_invalid_value_raises_error_that_names_the_option(name, value, message):
    with pytest.raises(InputError, match=f"^{format_option(name)} .*{message}"):
        Settings(**{name: value})


def test_misspelled_setting_suggests_the_closest_name():
    with pytest.raises(InputError, match="did you mean 'td_steps'"):
        Settings.from_keywords(td_step=1)
