"""The `solve` group, with a stand-in for SARSOP."""

import json

import pytest


@pytest.fixture
def install_pomdpsol(tmp_path, monkeypatch):
    monkeypatch.setenv("PATH", str(tmp_path))

    def install(script):
        (tmp_path / "pomdpsol").write_text(f"#!/bin/sh\n{script}\n")
        (tmp_path / "pomdpsol").chmod(0o755)

    return install


def run_group(cli, status=0):
    arguments = ("bench", "tiger", "--only", "solve", "--repeats", 1, "--json")
    return json.loads(cli(*arguments, status=status).stdout)


def test_open_model_is_timed_to_the_baseline_width(cli, install_pomdpsol):
    install_pomdpsol('echo " 0 0 0 -20 92 112 3 1"; echo " 10.2 9 80 19 21 2 5 9"')

    [row] = run_group(cli)["rows"]

    assert (row["work"], row["least_ratio"]) == ("SARSOP's width", 2)
    assert row["ratio"] == pytest.approx(10.2 / row["seconds"])


def test_disjoint_intervals_fail(cli, install_pomdpsol):
    install_pomdpsol('echo " 0.01 9 80 30 30.01 0.01 5 9"')

    assert "does not overlap" in run_group(cli, status=1)["failures"][0]


@pytest.mark.parametrize(("script", "reason"), [(None, "not on PATH"), ("exit 3", "status 3")])
def test_solver_runs_alone_without_a_baseline(cli, install_pomdpsol, script, reason):
    if script is not None:
        install_pomdpsol(script)

    output = run_group(cli)

    assert reason in output["skipped"][0]
    assert output["rows"][0]["ratio"] is None
