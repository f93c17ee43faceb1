from itertools import combinations
from pathlib import Path

import matplotlib
import numpy as np
import pytest
from matplotlib.figure import Figure
from support import fake_trainer

import fastac
from fastac import plots
from fastac.plots import downsampling


def create_axes():
    return Figure().add_subplot()


def test_curve_of_few_seeds_is_the_mean_with_their_range(train_fake):
    ax = plots.plot_curves(train_fake(), create_axes(), x="samples")
    values = np.array([fake_trainer.compute_positions(seed, 50)[::10] for seed in range(6)])
    np.testing.assert_allclose(ax.lines[0].get_xydata().T, [70 * np.arange(6), values.mean(0)])
    band = ax.collections[0].get_paths()[0].vertices
    ends = np.unique(band[band[:, 0] == 350, 1])
    np.testing.assert_allclose(ends, [values[:, -1].min(), values[:, -1].max()])
    assert ax.get_legend().get_title().get_text() == "Mean and range of 6 seeds"


@pytest.mark.parametrize("log_x", [False, True])
def test_downsampling_preserves_spikes(train_fake, monkeypatch, log_x):
    """The spikes are in one seed each, and two of them cancel in the mean."""
    spikes = {(0, 1): 50.0, (1, 12_345): -900.0, (2, 77_777): 700.0, (3, 77_777): -700.0}

    def create_spiked_curve(seed, iterations, critic):
        values = np.random.default_rng(seed).normal(size=iterations + 1)
        for _, iteration in spikes:
            values[iteration] = spikes.get((seed, iteration), 0)
        return values

    monkeypatch.setattr(fake_trainer, "compute_positions", create_spiked_curve)
    monkeypatch.setattr(fake_trainer, "ITERATIONS_PER_ADVANCE", 30_000)
    monkeypatch.setattr(downsampling, "_CHUNK_VALUES", 100_000)
    results = train_fake(iterations=100_000, seeds=4)
    ax = plots.plot_curves(
        results, create_axes(), quantity="sampled_return", band="seeds", log_x=log_x
    )
    mean, *seeds = (dict(line.get_xydata()) for line in ax.lines)
    assert len(mean) < 2100 and mean[12_345] == -225 and max(mean) == 99_999
    assert {(seed, iteration): seeds[seed][iteration] for seed, iteration in spikes} == spikes


def test_smoothing_averages_windows(train_fake, monkeypatch):
    monkeypatch.setattr(downsampling, "_CHUNK_VALUES", 200)
    ax = plots.plot_curves(train_fake(), create_axes(), quantity="sampled_return", smooth=15)
    mean = np.mean([fake_trainer.compute_positions(seed, 50)[:-1] for seed in range(6)], axis=0)
    expected = [[7, 22, 37, 47], [part.mean() for part in np.split(mean, [15, 30, 45])]]
    np.testing.assert_allclose(ax.lines[0].get_xydata().T, expected)


def test_failed_seed_is_excluded_from_curve(train_fake, caplog):
    ax = plots.plot_curves(train_fake(td_rate=1e9), create_axes())
    values = [fake_trainer.compute_positions(seed, 50)[::10] for seed in (0, 2, 3, 4, 5)]
    np.testing.assert_allclose(ax.lines[0].get_ydata(), np.mean(values, axis=0))
    assert "5 of 6 seeds" in caplog.text and "5 seeds" in ax.get_legend().get_title().get_text()


def test_unfinished_curve_ends_at_last_checkpoint(train_fake):
    results = train_fake(td_rate=1e9, first_seed=1, seeds=1, out="a.h5")
    assert plots.plot_curves(results, create_axes()).lines[0].get_xdata().tolist() == [0, 10, 20]
    plots.save(plots.returns_figure(results, Figure()), "a.png")


def test_24_configurations_get_panels_that_do_not_overlap(train_fake):
    critics = ["state", "asymmetric", "symmetric"]
    results = train_fake(["tiger", "cheese"], critic=critics, bootstrap=[1, 2, 4, 8], seeds=2)
    figure = plots.curves_figure(results, Figure())
    assert [ax.get_title() for ax in figure.axes[3:5]] == [
        "tiger, bootstrap 8",
        "cheese, bootstrap 1",
    ]
    for ax in figure.axes:
        colors = {line.get_label(): line.get_color() for line in ax.lines[:3]}
        assert colors == {name: plots.CRITIC_COLOURS[name] for name in critics}
    figure.draw_without_rendering()
    boxes = [artist.get_tightbbox() for artist in (*figure.axes, *figure.legends)]
    assert not any(one.overlaps(other) for one, other in combinations(boxes, 2))
    assert all(figure.bbox.contains(*corner) for box in boxes for corner in box.corners())

    figure = plots.curves_figure(results, Figure(), group="critic, bootstrap")
    assert len(figure.axes) == 2 and len(figure.legends[0].texts) >= 12


def test_heat_map_shows_most_visited_agent_states(trained, monkeypatch):
    ax = plots.plot_policy(trained[0], create_axes(), seed=1)
    np.testing.assert_array_equal(ax.images[0].get_array(), trained[0].policy[1])
    monkeypatch.setattr(plots.policies, "MAX_ROWS", 1)
    ax = plots.plot_policy(trained[0], create_axes())
    assert [label.get_text() for label in ax.get_yticklabels()] == ["<img src=x>"]
    assert "1 most frequent of 3" in ax.get_ylabel()


def test_controller_edges_list_its_rules():
    """A good controller for cheese changes nodes, so its rules cannot all be self-loops."""
    run = fastac.train(
        "cheese", memory="controller:2", iterations=60, td_steps=3000, npg_steps=3000, seeds=1
    )
    rules = plots.policies._list_controller_rules(plots.policies._load_final_policy(run[0], 0, []))
    labels, actions = run.agent_state.tolist(), run.model_action.tolist()
    assert {(0, 1), (1, 0)} <= rules.keys()
    for (node, next_node), lines in rules.items():
        for line in lines:
            observation, rest = line.split(" → ")
            action, _, probability = rest.partition(" ")
            z, a = labels.index(f"node{node} {observation}"), actions.index(action)
            expected = (
                run.policy[0, z, 2 * a : 2 * a + 2].sum() * run.node_transitions[0, z, a, next_node]
            )
            assert expected == pytest.approx(float(probability.strip("()") or 0.975), abs=0.0251)


def test_error_plot_shows_fixed_point_error_and_bound():
    evaluation = fastac.evaluate("aliased-tiger", critic="symmetric", td_steps=1e4, preset="paper")
    error, floor, bound = plots.plot_error(evaluation, create_axes()).lines[:3]
    assert error.get_ydata()[-1] == pytest.approx(np.sqrt(np.mean(evaluation.error**2)))
    assert floor.get_ydata()[0] == pytest.approx(1.004543)
    assert bound.get_ydata()[-1] == pytest.approx(17.146131 + 31.201809 + 24.792149)
    widths = [bar.get_width() for bar in plots.plot_bound(evaluation, create_axes()).patches]
    assert widths == pytest.approx([17.146131, 0, 31.201809, 24.792149, 73.140089])


def test_evaluation_labels_omit_derived_settings():
    evaluations = fastac.evaluate(
        "tiger", discount=[0.5, 0.9], sampler=["exact", "markov"], td_steps=10
    )
    figure = plots.error_figure(evaluations, Figure())
    assert [ax.get_title() for ax in figure.axes] == ["tiger, discount 0.5", "tiger, discount 0.9"]
    assert [text.get_text() for text in figure.legends[0].texts] == [
        "sampler exact",
        "sampler markov",
    ]


@pytest.mark.parametrize("kind", ["curves", "returns", "policy", "controller"])
def test_names_are_escaped_in_figures(trained, cli, tmp_path, kind):
    with matplotlib.rc_context({"svg.fonttype": "none"}):
        cli("plot", trained.path, "--kind", kind, "-o", tmp_path / "a.svg")
    svg = (tmp_path / "a.svg").read_text()
    assert "=&lt;b&gt;$x^$" in svg and (kind in ("curves", "returns") or r"$\frac$" in svg)


def test_plot_command_accepts_each_source_kind(trained, cli, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    cli("evaluate", "tiger", "--critic", "state,symmetric", "--td-steps", 100, "-o", "td.h5")
    cli("plot", "td.h5", "--where", "critic=State")
    cli("plot", "aliased-tiger", "--bootstrap", "1,2", "-o", "bound.PDF")
    cli("plot", f"{trained.path}:1", "--kind", "bound", "-o", "run.svg")
    cli("plot", trained.path, "--statistic", "IQM", "--log-x", "--y-min", 5)
    starts = {path.name: path.read_bytes()[1:4] for path in Path().iterdir()}
    assert starts == {
        "td.h5": b"HDF",
        "td-error.png": b"PNG",
        "bound.PDF": b"PDF",
        "run.svg": b"?xm",
        "trained-curves.png": b"PNG",
    }
    assert "does not apply" in cli("plot", "td.h5", "--kind", "bound", status=1).output


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["-o", "a.h5"], ".png or .pdf or .svg"),
        (["-o", "results.png"], "holds results"),
        (["-o", "missing/a.png"], "does not exist"),
        (["--kind", "error"], "fastac evaluate"),
        (["--kind", "policy", "--band", "none"], "--band does not apply"),
        (["--memory", "none"], "--memory does not apply"),
        (["--quantity", "td_eror"], "did you mean 'td_error'"),
        (["--group", "memroy"], "did you mean 'memory'"),
        (["--x", "samples"], "draws no samples"),
    ],
)
def test_plot_command_rejects_invalid_options(train_fake, cli, arguments, message):
    stored = train_fake(out="a.h5", sampler="expected").path.read_bytes()
    Path("results.png").write_bytes(stored)
    assert message in cli("plot", "a.h5", *arguments, status=1).output
    assert [path.read_bytes() for path in Path().iterdir()] == [stored, stored]
