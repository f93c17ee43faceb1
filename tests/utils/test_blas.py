import pytest
import scipy.linalg  # noqa: F401
from threadpoolctl import threadpool_info, threadpool_limits

import fastac
from fastac.exact.policy_evaluation import PolicyEvaluation

CALLS = {
    "train": lambda: fastac.train("tiger", sampler="expected", iterations=2, seeds=2, jobs=2),
    "analyze": lambda: fastac.analyze("tiger"),
    "evaluate": lambda: fastac.evaluate("tiger", sampler="expected", seeds=1).bounds,
}


def get_thread_counts():
    return {pool["num_threads"] for pool in threadpool_info() if pool["user_api"] == "blas"}


@pytest.mark.parametrize("name", CALLS)
def test_api_uses_one_blas_thread_and_restores_the_limit(name, monkeypatch):
    thread_counts, compute_action_values = set(), PolicyEvaluation.compute_action_values

    def record_thread_counts(*arguments):
        thread_counts.update(get_thread_counts())
        return compute_action_values(*arguments)

    monkeypatch.setattr(PolicyEvaluation, "compute_action_values", record_thread_counts)
    with threadpool_limits(2, "blas"):
        CALLS[name]()
        assert get_thread_counts() == {2}
    assert thread_counts == {1}
