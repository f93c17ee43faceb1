import pytest

import fastac


@pytest.fixture(scope="session")
def short_runs():
    """Settings with which the small models converge in milliseconds."""
    return {"iterations": 60, "policy_rate": 0.25, "td_steps": 4000, "npg_steps": 4000, "jobs": 1}


@pytest.fixture(scope="session")
def distractor_diagnosis(short_runs):
    """The Aliased Tiger with an irrelevant state variable."""
    return fastac.diagnose_model("distractor:3", timeout=1e4, max_seeds=12, **short_runs)
