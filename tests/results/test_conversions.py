import csv
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from support.fake_trainer import compute_positions

import fastac
from fastac.results import csv_export


def read_rows(path):
    with Path(path).open(newline="", encoding="utf-8") as file:
        return list(csv.DictReader(file))


def test_pandas_has_a_row_for_each_run(train_fake):
    frame = train_fake(critic=["state", "symmetric"]).select(critic="state").to_pandas()
    assert frame.final_return.tolist() == [
        compute_positions(seed, 50, "state")[-1] for seed in range(6)
    ]
    assert set(frame.critic) == {"state"} and set(frame.returns) == {"exact"}


def test_xarray_aligns_runs_of_different_lengths(train_fake):
    results = train_fake(iterations=[25, 50], first_seed=3)
    data = results.to_xarray()
    assert data.eval_iteration.values.tolist() == [0, 10, 20, 25, 30, 40, 50]
    for config, length in enumerate([25, 50]):
        run, walk = data.sel(config=config, seed=4), compute_positions(4, length)
        np.testing.assert_array_equal(run.sampled_return.dropna("iteration"), walk[:-1])
        evaluated = run.expected_return.dropna("eval_iteration")
        np.testing.assert_array_equal(evaluated, walk[evaluated.eval_iteration])
        assert run.final_return == run.policy.sel(agent_state="start", action=0) == walk[-1]
        assert run.iterations == length
    thin = results.to_xarray("snapshots", "offset", "td_error", every=20).sel(config=0, seed=4)
    assert thin.iteration.values.tolist() == [0, 20, 40] and thin.offset == 4
    kept = thin.snapshots.dropna("eval_iteration")
    np.testing.assert_array_equal(kept[:, 0, 0], compute_positions(4, 25)[[0, 20, 25]])


def test_policies_with_other_labels_are_never_stacked(trained):
    assert "policy" not in trained.to_xarray()
    with pytest.raises(ValueError, match="differ in their agent_state"):
        trained.to_xarray("policy")
    policy = trained.select(memory="window:1").to_xarray().policy
    assert policy.sel(config=0, agent_state="Right", action="=SUM(A1)").min() > 0.9


def test_csv_export_of_curves(train_fake, cli, monkeypatch):
    monkeypatch.setattr(csv_export, "_CHUNK_ITERATIONS", 11)
    train_fake(iterations=33, td_rate=[1, 1e9], out="a.h5")
    cli("export", "a.h5", "-o", "a.csv", "--curves")
    rows = [row for row in read_rows("a.csv") if (row["config"], row["seed"]) == ("0", "2")]
    assert [int(row["samples"]) for row in rows] == [7 * iteration for iteration in range(34)]
    walk = compute_positions(2, 33)
    assert [row["sampled_return"] for row in rows] == [*map(str, walk[:-1]), ""]
    evaluated = {
        int(row["iteration"]): row["expected_return"] for row in rows if row["expected_return"]
    }
    assert evaluated == {iteration: str(walk[iteration]) for iteration in (0, 10, 20, 30, 33)}

    assert "--overwrite" in cli("export", "a.h5", "-o", "a.csv", status=1).output
    cli("export", "a.h5:1", "-o", "a.csv", "--curves", "--every", 20, "--overwrite")
    kept = [(row["seed"], row["iteration"]) for row in read_rows("a.csv")]
    assert kept[:6] == [("0", "0"), ("0", "20"), ("0", "33"), ("1", "0"), ("1", "20"), ("2", "0")]


@pytest.mark.parametrize("last_value", [1.0, -np.inf])
def test_csv_floats_read_back_exactly(last_value):
    table = np.random.default_rng(0).integers(1 << 62, size=(50, 4)).view(float)
    table[0] = 5e-324, np.nan, -1e300, last_value
    rows = [row.split(",") for row in csv_export._format_rows(table)]
    assert rows[0][1] == ""
    np.testing.assert_equal([[float(cell or "nan") for cell in row] for row in rows], table)


@pytest.mark.parametrize("name", ["=1+1", "+a", "-a", "@a", " =a", "4.95", "1-2", "1e5", "TRUE"])
def test_csv_escapes_spreadsheet_formulas(train_fake, name):
    plain = '4x3.95, "é"\nb'
    models = [fastac.load_model("tiger").replace(name=text) for text in (name, plain)]
    results = train_fake(models)
    for curves in (True, False):
        results.to_csv("a.csv", curves=curves, overwrite=True)
        assert {row["model"] for row in read_rows("a.csv")} == {"'" + name, plain}
    returns = [float(row["final_return"]) for row in read_rows("a.csv")]
    assert returns == results.summary["final_return"].tolist() and min(returns) < 0


def test_html_repr_escapes_names(trained):
    html = trained._repr_html_()
    assert html.count("=&lt;b&gt;$x^$") == 4 and "<b>" not in html


def test_reading_comparing_and_plotting_need_no_numba(trained, tmp_path):
    script = f"""
import sys, fastac
from fastac import plots
results = fastac.open_results({str(trained.path)!r})
results.to_pandas(), results.to_xarray(), results.to_csv("a.csv"), results._repr_html_()
fastac.compare(results), plots.curves_figure(results), plots.policy_figure(results[0])
assert "numba" not in sys.modules
"""
    subprocess.run([sys.executable, "-c", script], check=True, cwd=tmp_path)


def test_missing_library_error_names_the_package(trained, monkeypatch):
    monkeypatch.setitem(sys.modules, "xarray", None)
    with pytest.raises(ImportError, match="pip install xarray"):
        trained.to_xarray()
