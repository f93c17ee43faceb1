"""The solver is compiled in a second process only if the sweep needs it and has a spare core."""

import pytest

from fastac.settings.grids import SweepSpec
from fastac.sweeps import precompilation
from fastac.sweeps.preparation import prepare_sweep


@pytest.mark.parametrize("jobs, core_count, expected", [(2, 2, 1), (1, 2, 0), (4, 1, 0)])
def test_second_process_needs_a_second_job_and_core(jobs, core_count, expected, monkeypatch):
    calls = []
    monkeypatch.setattr("os.process_cpu_count", lambda: core_count)
    monkeypatch.setattr(precompilation, "compile_concurrently", lambda *pair: calls.append(pair))
    sweep = prepare_sweep(SweepSpec.from_source({}, {"model": "tiger"}))
    precompilation.precompile_kernels(sweep, jobs)
    assert len(calls) == expected
