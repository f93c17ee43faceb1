"""mypy accepts correct programs and the manual's code, and rejects mistakes."""

import os
import subprocess
import sys
from pathlib import Path

from support.manual import PAGES, iterate_blocks

ROOT = Path(__file__).parents[2]
# `warn_unused_ignores` makes each `type: ignore` an assertion that its line has that error.
MYPY_CONFIG = """
[mypy]
warn_unused_ignores = True
follow_imports = silent
ignore_missing_imports = True
allow_redefinition = True

[mypy-gymnasium.*,h5py.*,jax.*,llvmlite.*,matplotlib.*,numba.*,pandas.*,scipy.*,xarray.*]
follow_imports = skip
"""
SAMPLE_PROGRAM = """
from pathlib import Path
from typing import Any, assert_type

import numpy as np

import fastac
from fastac import trian  # type: ignore[attr-defined]

fastac.trian("tiger")  # type: ignore[attr-defined]
fastac.plots.plot_curve  # type: ignore[attr-defined]
fastac.statistics.sumarize  # type: ignore[attr-defined]

model = fastac.load_model("tiger")
model.stats  # type: ignore[union-attr]
results = fastac.train(["tiger", Path("a.pomdp"), model], "a.h5", td_steps=1e6, seeds=np.int64(2))
assert_type(results, fastac.Results)
fastac.train("tiger", critic=["state", "symmetric"], bootstrap=range(1, 4), td_rate=(0.1, 1))
fastac.train("tiger", memory=["window:2", np.zeros((2, 3, 2)), lambda z, a, o: o], features=None)
fastac.train("tiger", initial_policy=results, first_observation=[True, False])
fastac.train("tiger", initial_policy=[results[0], fastac.load_policy("a.npz")])
fastac.train(3)  # type: ignore[arg-type]
fastac.train("tiger", memroy="window:2")  # type: ignore[call-arg]
fastac.train("tiger", memory=2)  # type: ignore[arg-type]
fastac.train("tiger", critic=1)  # type: ignore[arg-type]
fastac.train("tiger", iterations="many")  # type: ignore[arg-type]
fastac.train("tiger", seeds=[1, 2])  # type: ignore[arg-type]
fastac.train("tiger", overwrite="yes")  # type: ignore[arg-type]
fastac.sweep("a.toml", model=["tiger", "cheese"], iterations=[10, 20])
fastac.sweep("a.toml", modle="tiger")  # type: ignore[call-arg]
fastac.sweep("a.toml", td_rate="fast")  # type: ignore[arg-type]
fastac.merge(["a.h5"], "b.h5", partail=True)  # type: ignore[call-arg]

assert_type(results.final_return, np.ndarray)
assert_type(results[0], fastac.Configuration)
assert_type(results["td_error"], fastac.Dataset)
assert_type([run.number for run in results.select(config=[0, 1], critic="state")], list[int])
results.final_retrun  # type: ignore[attr-defined]
results.selcet  # type: ignore[attr-defined]
results.select(critc="state")  # type: ignore[call-arg]
results[0].polcy  # type: ignore[attr-defined]
results["td_error"].unit  # type: ignore[attr-defined]
fastac.compare(results, reach="high")  # type: ignore[arg-type]
fastac.compare(results)[0].difference.men  # type: ignore[union-attr]

policy = fastac.export_policy(results, critic="state")
policy.act([0.0], action_mask=[True, False])
policy.rest()  # type: ignore[attr-defined]
fastac.export_policy(results, critc="state")  # type: ignore[call-arg]
fastac.load_policy("a.npz").agent_state_name  # type: ignore[attr-defined]
fastac.load_policy("a.npz", seed="0")  # type: ignore[arg-type]

assert_type(fastac.analyze("tiger").aliasing_gap, float)
for analysis in fastac.analyze("tiger", bootstrap=[1, 2]):
    assert_type(analysis.eps_alias, float)
assert_type(fastac.analyze(results[0], policies="all"), fastac.RunAnalysis)
assert_type(fastac.analyze("a.h5", best=[[0.5, 0.5]]).reproduced, bool)
fastac.analyze("tiger").aliasing_gp  # type: ignore[attr-defined]
fastac.analyze("tiger", memroy="none")  # type: ignore[call-overload]
fastac.analyze("tiger", bootstrap="two")  # type: ignore[arg-type]
fastac.analyze(results, memory="none")  # type: ignore[call-overload]
assert_type(fastac.evaluate("tiger", critic=["state", "symmetric"], points=3)[0].floor, float)
fastac.evaluate("tiger").flor  # type: ignore[attr-defined]
fastac.evaluate("tiger", iterations=3)  # type: ignore[call-arg]
fastac.evaluate("tiger", seeds="all")  # type: ignore[arg-type]
fastac.open_evaluation("a.h5").flor  # type: ignore[attr-defined]

fastac.solve_pomdp("tiger").polcy  # type: ignore[attr-defined]
fastac.solve_pomdp("tiger", timeout="long")  # type: ignore[arg-type]
diagnosis = fastac.diagnose_model("tiger", ["none", "window:2"], iterations=10)
diagnosis.reslts  # type: ignore[attr-defined]
fastac.diagnose_model("tiger", critic="state")  # type: ignore[call-arg]
fastac.diagnose_model("tiger", iterations=[10, 20])  # type: ignore[arg-type]
fastac.agent_states("tiger", memory=2)  # type: ignore[arg-type]
"""


def write_manual_programs(directory):
    """Write each page's Python blocks as one module, and its titled Python blocks as files."""
    for index, page in enumerate(PAGES):
        sources = {f"page_{index}_{page.stem.replace('-', '_')}.py": ""}
        for language, title, code in iterate_blocks(page):
            if language == "python":
                name = title or next(iter(sources))
                sources[name] = sources.get(name, "") + code
        for name, source in sources.items():
            (directory / name).write_text(source, encoding="utf-8")


def test_mypy_accepts_correct_programs_and_rejects_mistakes(tmp_path):
    write_manual_programs(tmp_path)
    (tmp_path / "sample.py").write_text(SAMPLE_PROGRAM)
    (tmp_path / "mypy.ini").write_text(MYPY_CONFIG)
    process = subprocess.run(
        [sys.executable, "-m", "mypy", "--cache-dir", ROOT / ".mypy_cache" / "samples", "."],
        cwd=tmp_path,
        env=os.environ | {"MYPYPATH": str(ROOT)},
        capture_output=True,
        text=True,
    )
    assert process.returncode == 0, process.stdout + process.stderr
