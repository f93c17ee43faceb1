import json
import math
import subprocess
import sys
from dataclasses import replace

import numpy as np
import pytest
from matplotlib.figure import Figure
from support.fake_trainer import compute_positions

import fastac
from fastac import statistics
from fastac.statistics import Summary
from fastac_bench import coverage


def test_interquartile_mean_ignores_outer_quartiles():
    assert statistics.interquartile_mean([1e9, 2, 3, -1e9, 4, 7, 0, 50]) == 4


@pytest.mark.parametrize("name", coverage.DISTRIBUTIONS)
def test_interval_has_its_coverage_at_the_minimum_seed_count(name):
    distribution, seed_count = coverage.DISTRIBUTIONS[name], statistics.MIN_INTERVAL_SEEDS
    assert (
        coverage.MIN_COVERAGE <= coverage.measure_coverage(distribution, np.mean, seed_count) < 0.97
    )


def test_few_seeds_give_their_range():
    values, baseline = [1.0, 4.0, 2.0, 9.0], [0.0, 5.0, 1.0, 2.0]
    summaries = [
        statistics.summarize(values),
        statistics.difference(values, baseline, paired=True),
        statistics.difference(values, baseline),
    ]
    assert summaries == [(4, 1, 9), (2, -1, 7), (2, -4, 9)]
    assert {summary.interval_kind for summary in summaries} == {"range"}
    confident = statistics.summarize(np.zeros(statistics.MIN_INTERVAL_SEEDS))
    expected = ("95% interval or range", ["1 to 9 (range)", "0 to 0", "-"])
    assert statistics.format_intervals([summaries[0], confident, None]) == expected


@pytest.mark.parametrize("seed_count", [4, statistics.MIN_INTERVAL_SEEDS])
def test_every_table_and_figure_has_the_same_interval(train_fake, cli, seed_count):
    results = train_fake(critic=["state", "symmetric"], seeds=seed_count, out="a.h5")
    is_confident = seed_count >= statistics.MIN_INTERVAL_SEEDS
    _, low, high = statistics.summarize(results[0].final_return)
    texts = [cli(command, "a.h5").stdout for command in ("info", "compare")]
    for text in [*texts, results._repr_html_()]:
        assert f"{low:.5g} to {high:.5g}" in text
        assert ("95%" in text) == is_confident
    comparison = json.loads(cli("compare", "a.h5", "--json").stdout)
    [summary, _] = json.loads(cli("info", "a.h5", "--json").stdout)["configurations"]
    assert comparison["level"] == (0.95 if is_confident else None)
    assert summary["interval"] == [low, high]
    for item in (summary, comparison["rows"][0], comparison["rows"][0]["difference"]):
        assert item["interval_kind"] == ("confidence" if is_confident else "range")
    curves = fastac.plots.plot_curves(results, Figure().add_subplot())
    band = curves.collections[0].get_paths()[0].vertices
    np.testing.assert_allclose(np.unique(band[band[:, 0] == 50, 1]), [low, high])
    returns = fastac.plots.plot_returns(results, Figure().add_subplot())
    np.testing.assert_allclose(returns.lines[2].get_xdata(), [low, high])
    for caption in (curves.get_legend().get_title().get_text(), returns.get_title()):
        assert ("95%" in caption) == is_confident


def test_tables_show_defaults_that_differ(trained, cli):
    radii = [run.settings["radius"] for run in trained]
    assert radii[0] != radii[1]
    assert [row.differing_defaults["radius"] for row in fastac.compare(trained).rows] == radii
    texts = [cli(command, trained.path).stdout for command in ("info", "compare")]
    for text in [*texts, trained._repr_html_()]:
        assert "radius" in text and all(f"{radius:.8g}" in text for radius in radii)


def test_submodules_load_on_first_use():
    code = (
        "import fastac, sys; assert 'numpy' not in sys.modules; "
        "fastac.statistics.summarize; fastac.plots.plot_curves"
    )
    subprocess.run([sys.executable, "-c", code], check=True)


def test_paired_difference_removes_shared_variance():
    shared = np.random.default_rng(0).normal(size=40)
    assert statistics.difference(shared + 0.1, shared, paired=True) == pytest.approx((0.1,) * 3)
    value, low, high = statistics.difference(shared + 0.1, shared)
    assert low < 0 < value < high


def test_median_time_counts_infinite_times():
    assert statistics.median_time(np.arange(1.0, 21)) == (10, 6, 15)
    assert statistics.median_time([1, 2, 3, 4, math.inf, math.inf]) == (3, 1, math.inf)
    assert statistics.median_time([1, math.inf, math.inf]) == (math.inf, 1, math.inf)


def test_default_baseline_is_matching_symmetric_critic(train_fake):
    results = train_fake(["tiger", "cheese"], critic=["state", "symmetric"], bootstrap=[1, 2])
    rows = fastac.compare(results).rows
    baselines = [row.difference and row.difference.baseline for row in rows]
    assert baselines == [2, 3, None, None, 6, 7, None, None]
    gains = [
        compute_positions(s, 50, "state")[-1] - compute_positions(s, 50, "symmetric")[-1]
        for s in range(6)
    ]
    assert rows[0].difference.mean.value == pytest.approx(np.mean(gains))
    assert rows[0].difference.paired

    rows = fastac.compare(results, against={"bootstrap": 2}).rows
    assert [row.difference.baseline for row in rows[::2]] == [1, 3, 5, 7]
    assert {row.difference.baseline for row in fastac.compare(results, 0).rows[1:]} == {0}


def test_two_models_of_one_name_are_never_subtracted(train_fake):
    models = [fastac.load_model(name).replace(name="identity") for name in ("tiger", "cheese")]
    rows = fastac.compare(train_fake(models, critic=["state", "symmetric"])).rows
    assert [row.difference and row.difference.baseline for row in rows] == [1, None, 3, None]
    assert not any(row.difference for row in fastac.compare(train_fake(models)).rows)


def test_samples_to_reach_a_return(train_fake):
    reach = fastac.compare(train_fake(iterations=200, seeds=9), reach=5)[0].reach
    evaluated = [compute_positions(seed, 200)[::10] >= 5 for seed in range(9)]
    times = [10 * row.argmax() if row.any() else math.inf for row in evaluated]
    assert 5 <= reach.seeds == np.isfinite(times).sum() < 9
    assert reach.iterations.value == np.median(times)
    assert reach.samples.value == 7 * np.median(times)
    assert fastac.compare(train_fake(sampler="expected"), reach=5)[0].reach.samples is None


def test_counts_of_samples_are_printed_in_full(train_fake):
    comparison = fastac.compare(train_fake(), reach=0)
    reach = replace(comparison[0].reach, samples=Summary(123456.0, 9e4, 2e6))
    text = repr(replace(comparison, rows=[replace(comparison[0], reach=reach)]))
    assert "123,456" in text
    assert "90,000 to 2,000,000" in text


def test_single_seed_has_note_and_no_interval(train_fake):
    comparison = fastac.compare(train_fake(critic=["state", "symmetric"], seeds=1), reach=0)
    assert comparison[0].mean == (compute_positions(0, 50, "state")[-1], None, None)
    assert comparison[0].difference.iqm.low is None
    assert "One seed gives no interval" in repr(comparison)


def test_failed_runs_are_excluded_and_listed(train_fake):
    comparison = fastac.compare(train_fake(td_rate=[1, 1e9]))
    assert (comparison[1].seeds, comparison[1].left_out, comparison[1].difference.paired) == (
        5,
        1,
        False,
    )
    assert comparison[1].mean.value == np.mean(
        [compute_positions(seed, 50)[-1] for seed in (0, 2, 3, 4, 5)]
    )
    assert "Unfinished and failed runs are left out: configuration 1." in comparison.notes()


def test_compare_command(train_fake, cli):
    train_fake(["tiger", "rocksample:2,1"], critic=["state", "symmetric"], out="a.h5")
    where = ["--where", "model=rocksample:2,1", "--against", "Critic = STATE"]
    rows = json.loads(cli("compare", "a.h5", *where, "--reach", 1e9, "--json").stdout)["rows"]
    assert [row["config"] for row in rows] == [2, 3]
    assert rows[1]["difference"]["baseline"] == 2
    assert rows[1]["reach"]["samples"] == {"value": None, "low": None, "high": None}
    both = cli("compare", "a.h5", "--where", "model=rocksample:2,1, tiger", "--json").stdout
    assert len(json.loads(both)["rows"]) == 4
    for arguments, message in [
        (["--level", 95], "from 0.5 to 0.999"),
        (["--reach", "nan"], "finite"),
        (["--against", 9], "no configuration has config"),
        (["--against", "bootstrap=1"], "no other configuration"),
        (["--where", "critc=state"], "did you mean 'critic'"),
    ]:
        assert message in cli("compare", "a.h5", *arguments, status=1).output


@pytest.mark.parametrize("seed_count", [2, 4])
def test_t_test_agrees_with_scipy(seed_count):
    from scipy.stats import ttest_rel

    samples = np.random.default_rng(0).normal(size=(200, 2, seed_count)) + np.array([[1.5], [0]])
    actual = [fastac.statistics.passes_t_test(*pair, 0.95, paired=True) for pair in samples]
    expected = ttest_rel(samples[:, 0], samples[:, 1], axis=1).pvalue < 0.05
    assert expected.any() and actual == expected.tolist()
