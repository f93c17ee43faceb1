"""Sensitivity plots, figures of aggregates, and the options that adapt a figure to a paper."""

from pathlib import Path

import matplotlib
import numpy as np
import pytest
from matplotlib.figure import Figure
from support.fake_trainer import compute_positions

import fastac
from fastac import plots
from fastac.plots import style
from fastac.statistics import MIN_INTERVAL_SEEDS

CRITICS = ["state", "symmetric"]


def test_sensitivity_shows_final_returns_in_order_of_the_setting(train_fake):
    results = train_fake(critic=CRITICS, iterations=[100, 1, 10], bootstrap=[1, 2])
    results = results.select(bootstrap=1), results
    ax = plots.plot_sensitivity(results[0], Figure().add_subplot(), x="iterations")
    for line, intervals, critic in zip(ax.lines, ax.collections, CRITICS, strict=False):
        returns = np.array(
            [[compute_positions(seed, n, critic)[-1] for n in (1, 10, 100)] for seed in range(6)]
        )
        assert line.get_label() == critic
        np.testing.assert_allclose(line.get_xydata().T, [[1, 10, 100], returns.mean(axis=0)])
        ends = np.array(intervals.get_segments())[..., 1].T
        np.testing.assert_allclose(ends, [returns.min(axis=0), returns.max(axis=0)])
    assert ax.get_xscale() == "log" and len(ax.collections) == 2
    figure = plots.sensitivity_figure(results[1], Figure(), x="iterations")
    assert [ax.get_title() for ax in figure.axes] == ["tiger, bootstrap 1", "tiger, bootstrap 2"]


def test_sensitivity_to_a_setting_that_is_not_numeric(train_fake):
    results = train_fake(memory=["window:2", "none"], policy_rate=[1, 2])
    tuned = fastac.select_hyperparameters(results)
    ax = plots.sensitivity_figure(tuned, Figure(), x="memory").axes[0]
    assert [label.get_text() for label in ax.get_xticklabels()] == ["window:2", "none"]
    assert ax.lines[0].get_ydata().tolist() == [run.final_return.mean() for run in tuned]


def test_line_across_critics_is_not_named_after_one_of_them(train_fake):
    results = train_fake(critic=["symmetric", "informed"], information="side")
    figure = plots.sensitivity_figure(results, Figure(), x="critic")
    assert [text.get_text() for text in figure.legends[0].texts] == ["final return"]
    assert len(figure.axes) == 1 and len(figure.axes[0].lines[0].get_ydata()) == 2


def test_aggregate_figures_show_the_values_of_the_tables(train_fake):
    aggregate = fastac.aggregate_results(train_fake(["tiger", "cheese"], critic=CRITICS))
    method = aggregate.methods[0]
    ax = plots.aggregate_figure(aggregate, Figure()).axes[0]
    assert (*ax.lines[0].get_xdata(), *ax.collections[0].get_segments()[0][:, 0]) == method.iqm
    thresholds, fractions = plots.profile_figure(aggregate, Figure()).axes[0].lines[0].get_data()
    np.testing.assert_allclose(fractions, [(method.scores > value).mean() for value in thresholds])
    ax = plots.improvement_figure(aggregate, Figure()).axes[0]
    assert ax.lines[0].get_xdata()[0] == aggregate.improvements[0].probability.value


@pytest.mark.parametrize("seed_count", [2, MIN_INTERVAL_SEEDS])
def test_band_stays_below_the_optimum(train_with_returns, seed_count):
    """All seeds but one are at the optimum, which a symmetric interval would exceed."""
    results = train_with_returns(lambda settings, seed: 19.37 if seed else -20, seeds=seed_count)
    band = plots.plot_curves(results, Figure().add_subplot()).collections[0]
    assert band.get_paths()[0].vertices[:, 1].max() == pytest.approx(19.37, abs=1e-12)


def test_titles_break_only_between_settings():
    title = style.format_title("heaven-hell-3, window:2, policy_rate 0.003, td_steps 30000")
    assert title == "heaven-hell-3, window:2,\npolicy_rate 0.003, td_steps 30000"


def test_customized_figure_has_the_requested_size_fonts_and_labels(train_fake):
    figure = plots.curves_figure(train_fake(critic=[*CRITICS, "asymmetric"]), Figure())
    options = {"font": "serif", "font_size": 7, "y_label": "$J$", "x_label": "Updates"}
    rename = {"symmetric": "Baseline", "tiger": "Tiger"}
    plots.customize_figure(figure, size=(2.4, 2), rename=rename, **options)
    (ax,), (legend,) = figure.axes, figure.legends
    assert figure.get_size_inches().tolist() == [2.4, 2]
    assert (ax.get_title(), ax.get_xlabel(), ax.get_ylabel()) == ("Tiger", "Updates", "$J$")
    assert [text.get_text() for text in legend.texts][:3] == ["state", "Baseline", "asymmetric"]
    for text in (ax.xaxis.label, *legend.texts, *ax.get_xticklabels(), *ax.get_yticklabels()):
        assert (text.get_fontsize(), text.get_fontfamily()) == (pytest.approx(7), ["serif"])
    assert all(figure.bbox.contains(*corner) for corner in legend.get_tightbbox().corners())


@pytest.mark.parametrize(
    "arguments",
    [
        ["--x", "Policy-Rate"],
        *(["--kind", kind, "--tune", "all"] for kind in ("aggregate", "profile", "improvement")),
    ],
)
def test_plot_command_draws_paper_figures(train_fake, cli, arguments):
    train_fake(["tiger", "cheese"], critic=CRITICS, policy_rate=[1, 2], out="a.h5")
    with matplotlib.rc_context({"svg.fonttype": "none"}):
        cli("plot", "a.h5", *arguments, "--size", "7 x 3", "--rename", "state=Ours", "-o", "a.svg")
    svg = Path("a.svg").read_text()
    assert 'width="504pt" height="216pt"' in svg and ">Ours<" in svg and ">state<" not in svg


@pytest.mark.parametrize(
    "arguments, message",
    [
        (["--x", "td_rate"], "they vary: critic"),
        (["--x", "polcy_rate"], "did you mean 'policy_rate'"),
        (["--x", "critic", "--log-x"], "positive values of critic"),
        (["--x", "critic", "--smooth", 2], "--smooth does not apply"),
        (["--kind", "improvement", "--where", "critic=state"], "no method has a baseline"),
        (["--size", "3"], "a width and a height"),
        (["--size", "0.3x0.3"], "no room for the panels"),
        (["--font", "No Such Font"], "is not installed"),
        (["--font-size", "0"], "from 2 to 72"),
        (["--rename", "stat=x"], "has no label 'stat'"),
        (["--rename", "state"], "OLD=NEW"),
        (["--title", r"$\frac$"], "invalid math"),
    ],
)
def test_plot_command_rejects_invalid_paper_options(train_fake, cli, arguments, message):
    train_fake(critic=CRITICS, out="a.h5")
    assert message in cli("plot", "a.h5", *arguments, status=1).output
    assert [path.name for path in Path().iterdir()] == ["a.h5"]
