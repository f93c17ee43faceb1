"""`fastac solve` and `solve_pomdp`: limits, output and errors."""

import json
import signal

import numpy as np
import pytest

import fastac
from fastac.planning import api


def test_exported_policy_acts_like_optimal_tiger_policy(cli, tmp_path):
    result = cli("solve", "tiger", "--json", "-o", tmp_path / "a.npz", "--plot", tmp_path / "a.png")

    summary = json.loads(result.stdout)
    assert summary["lower_bound"] <= 19.3714 <= summary["upper_bound"] + 1e-4
    assert summary["history"]["upper_bound"][-1] == summary["upper_bound"]
    assert (tmp_path / "a.png").read_bytes().startswith(b"\x89PNG")
    model, policy = fastac.load_model("tiger"), fastac.load_policy(tmp_path / "a.npz", names=True)
    left, right = model.observation_names
    assert repr(policy) == "<Policy for tiger: from the solver>"
    policy.reset()
    actions = [policy.act(observation) for observation in (None, left, right, left, left)]
    assert actions == ["listen"] * 4 + ["open-right"]


def test_table_names_the_limit_that_was_reached(cli):
    output = cli("solve", "rocksample:4,4", "--max-backups", 20, "--timeout", "none").stdout

    rows = dict(line.split() for line in output.splitlines())
    assert (rows["stop_reason"], rows["backups"]) == ("max_backups", "20")


def test_printed_bounds_enclose_the_optimum(cli):
    solution = fastac.solve_pomdp("tiger", timeout=None, precision=1e-9)
    output = cli("solve", "tiger", "--timeout", "none", "--precision", 1e-9).stdout

    rows = dict(line.split() for line in output.splitlines())
    assert float(rows["lower_bound"]) <= solution.lower_bound
    assert float(rows["upper_bound"]) >= solution.upper_bound
    assert "[19.3713, 19.3714]" in repr(solution)


def test_timeout_includes_initialization():
    solution = fastac.solve_pomdp("rocksample:4,4", timeout=1e-9)

    assert (solution.stop_reason, solution.backups) == ("timeout", 0)
    assert np.isfinite([solution.lower_bound, solution.upper_bound]).all()


def test_sigint_returns_current_result_and_restores_handler(monkeypatch):
    handler, record_bounds = signal.getsignal(signal.SIGINT), api.AnytimeRun._record_bounds

    def record_and_interrupt(run):
        record_bounds(run)
        if run.solver.backup_count > 0:
            signal.raise_signal(signal.SIGINT)

    monkeypatch.setattr(api.AnytimeRun, "_record_bounds", record_and_interrupt)

    solution = fastac.solve_pomdp("rocksample:4,4", timeout=None, precision=0)

    assert solution.stop_reason == "interrupt"
    assert signal.getsignal(signal.SIGINT) is handler


def test_progress_lines_show_both_bounds(monkeypatch, capsys):
    monkeypatch.setattr(api, "_LOG_INTERVAL", 0)

    fastac.solve_pomdp("tiger", progress=True)

    # The certified bound lies just below -20, and is rounded outward.
    assert "backups: optimal return in [-20.0001, " in capsys.readouterr().err


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["tiger", "--timeout", "-1"], "--timeout"),
        (["tiger", "--precision", "nan"], "--precision"),
        (["tiger", "--max-backups", "1.5"], "--max-backups"),
        (["tiger", "--discount", "1"], "discount"),
        (["tiger", "-o", "policy.txt"], "must end in .npz"),
        (["tiger", "-o", "existing.npz"], "--overwrite"),
        (["tiger", "--plot", "figure.txt"], ".png"),
        (["hidden-cartpole"], "is a simulator"),
    ],
)
def test_invalid_argument_is_refused(cli, tmp_path, monkeypatch, arguments, message):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "existing.npz").write_text("kept")

    assert message in cli("solve", *arguments, status=1).stderr
    assert (tmp_path / "existing.npz").read_text() == "kept"
