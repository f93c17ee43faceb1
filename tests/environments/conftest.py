from pathlib import Path

import pytest

import fastac

TIGER_PATH = Path(__file__).parents[1] / "support" / "tiger_simulator.py"


@pytest.fixture(scope="session")
def tiger_text():
    return TIGER_PATH.read_text()


@pytest.fixture(scope="session")
def tiger():
    return fastac.load_model(TIGER_PATH)
