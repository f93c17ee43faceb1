"""`--information` accepts every name that `fastac info` prints."""

import numpy as np
import pytest

from fastac import InputError, Model, Simulator
from fastac.algorithms import registry as training
from fastac.features.views import build_information_channel
from fastac.settings.parsers import resolve_variable_names
from fastac.settings.training import Settings

VARIABLES = {"Door": [0, 0, 1], "state.00": [0, 1, 0], "v": [1, 0, 0], "V": [0, 1, 2]}
FINITE_MODEL = Model(
    start=np.full(3, 1 / 3),
    transition=np.eye(3),
    observation=np.ones((3, 1)),
    reward=np.eye(3, 1),
    discount=0.5,
    state_variables=VARIABLES,
)
SIMULATOR = Simulator(
    reset=lambda state, observation, rng: None,
    step=lambda state, action, observation, rng: 0.0,
    state=dict.fromkeys(VARIABLES, 3),
    observation={"signal": 2},
    actions=2,
    discount=0.5,
    rewards=(0, 1),
)


@pytest.mark.parametrize("name", VARIABLES)
def test_information_selects_the_named_variable(name):
    information = Settings.from_keywords(information=name).information
    assert build_information_channel(FINITE_MODEL, information).indices.tolist() == VARIABLES[name]


@pytest.mark.parametrize("model", [FINITE_MODEL, SIMULATOR])
@pytest.mark.parametrize(
    "information, stored",
    [("Door", "door"), ("DOOR + state.00", "door+state.00"), ("v", "v"), ("V", "V")],
)
def test_stored_spelling_is_lower_case_unless_ambiguous(model, information, stored):
    trainer = training.create_trainer(
        model, Settings.from_keywords(critic="informed", information=information)
    )
    assert trainer.settings.information == stored


@pytest.mark.parametrize(
    "name, message", [("AB", "no state variable 'AB'"), ("labels.csv", r"\.npy or \.npz")]
)
def test_unknown_or_ambiguous_name_raises_input_error(name, message):
    with pytest.raises(InputError, match=message):
        resolve_variable_names(name, ["ab", "Ab"])
