import json
import shutil
from importlib import import_module

import numpy as np
import pytest
from click.testing import CliRunner

import fastac
from fastac.exact.policy_evaluation import compute_exact_values
from fastac_bench import suites
from fastac_bench.baselines import jax_driver
from fastac_bench.groups import exact_values, runners
from fastac_bench.harness.timing import Timing
from fastac_cli.main import main

requires_c = pytest.mark.skipif(not shutil.which("cc"), reason="no C compiler")
QUICK_OPTIONS = ["--scale", "0.001", "--repeats", "1"]


@pytest.fixture(autouse=True)
def disable_jax(monkeypatch):
    monkeypatch.setattr(jax_driver, "find_spec", lambda name: None)


def invoke_bench(*arguments):
    return CliRunner().invoke(main, ["bench", *map(str, arguments)])


def run_bench_json(*arguments):
    result = invoke_bench(*arguments, *QUICK_OPTIONS, "--json")
    assert result.exit_code == 0, result.output
    return json.loads(result.stdout)


@requires_c
def test_default_suite():
    output = run_bench_json("aliased-tiger")
    assert all(row["baseline"] and row["ratio"] > 0 for row in output["rows"])
    rows = {row["work"]: row for row in output["rows"] if row["group"] != "simulators"}
    assert (len(rows), len(output["rows"])) == (18, 21)
    assert rows["Loop, rollout"]["sampler"] == "same"
    assert sum(row["p_value"] is not None for row in rows.values()) == 7
    assert rows["TD, rollout"]["met"] is None  # its target is against JAX
    assert output["skipped"] == ["No JAX baseline for aliased-tiger: jax is not installed."]
    assert "compiler" in output["hardware"]


@requires_c
@pytest.mark.parametrize(
    ("c_seconds", "expected_ratio", "is_met"), [(0.15, 3, True), (0.01, 0.2, False)]
)
def test_reported_ratio_follows_from_both_clocks(monkeypatch, c_seconds, expected_ratio, is_met):
    """fastac and C both perform 30,000 TD updates, on a clock that the test controls."""

    def measure_fake_time(function):
        result = function()
        seconds = c_seconds if isinstance(result, tuple) else 0.05
        return Timing(cpu=seconds, wall=7.0), result

    monkeypatch.setattr(runners, "measure_time", measure_fake_time)
    row = run_bench_json("tiger", "--only", "td")["rows"][0]
    assert (row["work"], row["baseline"], row["count"]) == ("TD, exact", "C, given d", 30_000)
    assert (row["rate"], row["wall_seconds"]) == (pytest.approx(600_000), 7)
    assert row["ratio"] == pytest.approx(expected_ratio)
    assert (row["least_ratio"], row["met"]) == (2, is_met)


def test_json_row_keys():
    [row] = run_bench_json("tiger", "--only", "values")["rows"]
    assert list(row) == [
        *("group", "subject", "work", "seconds", "wall_seconds", "count", "unit", "peak_mb"),
        *("baseline", "baseline_rate", "sampler", "p_value", "least_ratio", "least_rate"),
        *("most_seconds", "most_mb", "notes", "rate", "ratio", "met"),
    ]


@pytest.mark.parametrize(("group", "module"), suites._GROUP_MODULES.items())
def test_registered_group_exists(group, module):
    assert callable(getattr(import_module(f"fastac_bench.groups.{module}"), f"run_{group}_group"))


@requires_c
@pytest.mark.parametrize(
    ("reward", "discount"), [([[3, 3], [3, 3]], 0.9), ([[0, 1], [0, 0]], 0), (np.eye(2), 0.999)]
)
def test_degenerate_models(tmp_path, reward, discount):
    arrays = {"transition": np.full((2, 2, 2), 0.5), "observation": np.eye(2), "reward": reward}
    fastac.write_pomdp(
        fastac.Model(start=[0, 1], discount=discount, **arrays), tmp_path / "m.pomdp"
    )
    rows = run_bench_json(tmp_path / "m.pomdp", "--only", "TD, short,radius,values")["rows"]
    assert len(rows) == 6
    assert all(row["ratio"] for row in rows)


def test_missing_compiler_skips_c_baseline(monkeypatch):
    monkeypatch.setenv("CC", "no-such-compiler")
    result = invoke_bench("tiger", "--only", "loop,radius", *QUICK_OPTIONS)
    assert result.exit_code == 0
    assert result.stdout.count("| tiger ") == 5
    assert result.stdout.count("there is no C compiler") == 1


@requires_c
def test_different_critics_fail_the_command(monkeypatch):
    monkeypatch.setitem(runners._BASE_OPTIONS, "td_rate", 0.002)
    result = invoke_bench("tiger", "--only", "td", *QUICK_OPTIONS)
    assert result.exit_code == 1
    assert "do not learn the same critic" in result.stderr


def test_wrong_exact_values_fail_the_command(monkeypatch):
    def compute_wrong_values(*arguments):
        values = compute_exact_values(*arguments)
        return values._replace(symmetric_q=values.symmetric_q * 1.0001)

    monkeypatch.setattr(exact_values, "compute_exact_values", compute_wrong_values)
    result = invoke_bench("tiger", "--only", "values", *QUICK_OPTIONS)
    assert (result.exit_code, "symmetric_q differs" in result.stderr) == (1, True)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["--only", "lop"], "did you mean 'loop'"),
        (["tigre"], "did you mean 'tiger'"),
        (["--scale", "nan"], "--scale"),
        (["tiger", "--compare", "a", "b"], "--compare accepts no"),
        (["--compare", "absent.json", "b"], "absent.json: No such file"),
    ],
)
def test_invalid_arguments(arguments, message):
    result = invoke_bench(*arguments)
    assert result.exit_code
    assert message in result.stderr


def test_compare_two_outputs(tmp_path):
    output = run_bench_json("tiger", "cheese", "--only", "values")
    old, new = tmp_path / "old.json", tmp_path / "new.json"
    old.write_text(json.dumps(output), encoding="utf-8-sig")
    output["rows"].pop()
    output["rows"][0]["rate"] *= 2
    new.write_text(json.dumps(output), encoding="utf-16")
    rows = json.loads(invoke_bench("--compare", old, new, "--json").stdout)["rows"]
    assert [(row["subject"], row["change"]) for row in rows] == [("tiger", 2), ("cheese", None)]
    assert invoke_bench("--compare", old, new).stdout.count("absent") == 1
    for text in ("", "[]", '{"rows": [{}]}', json.dumps(output).replace('"rate": ', '"rate": -')):
        new.write_text(text)
        assert "not an output of" in invoke_bench("--compare", old, new).stderr


def test_models_with_equal_names_get_separate_rows(tmp_path):
    fastac.write_pomdp(fastac.load_model("cheese"), path := tmp_path / "tiger.pomdp")
    rows = run_bench_json("tiger", path, "Tiger", "--only", "values")["rows"]
    assert [row["subject"] for row in rows] == ["tiger", str(path)]


def test_full_suite_groups_measure_peak_memory():
    output = run_bench_json("tiger", "--suite", "full", "--only", "reading,analyze")
    assert [row["group"] for row in output["rows"]] == ["analyze"] * 2 + ["reading"] * 2
    assert all(row["peak_mb"] and row["met"] is not None for row in output["rows"])
