"""The bounds on the optimum that results store and show."""

import json

import pytest
from matplotlib.figure import Figure

import fastac
from fastac.results.optimum import OptimumBounds, find_memory_limits, find_optimum_bounds

TIGER_OPTIMUM = 19.3714
RUN = ("--iterations", 300, "--seeds", 1)


def test_run_shows_bounds_and_suggests_auto_memory(cli, tmp_path):
    path = tmp_path / "tiger.h5"

    result = cli("run", "tiger", *RUN, "--discount", 0.95, "-o", path)

    attributes = fastac.open_results(path).one().attributes
    assert attributes["trivial_return"] == pytest.approx(-20)
    assert attributes["optimum_lower_bound"] == pytest.approx(TIGER_OPTIMUM, abs=0.1)
    assert (
        attributes["optimum_lower_bound"]
        <= TIGER_OPTIMUM
        <= attributes["optimum_upper_bound"] + 1e-4
    )
    text = str(OptimumBounds(attributes["optimum_lower_bound"], attributes["optimum_upper_bound"]))
    assert text in result.stdout
    assert "fastac run tiger --memory auto --discount 0.95\n" in result.stderr
    assert text in cli("info", path).stdout
    for output in (cli("info", path, "--json"), cli("info", "tiger", "--json")):
        content = json.loads(output.stdout)
        row = content.get("configurations", [content])[0]
        assert row["optimum_upper_bound"] == attributes["optimum_upper_bound"]
    fastac.report(path, tmp_path / "report.html")
    assert text in (tmp_path / "report.html").read_text()
    for draw in (fastac.plots.curves_figure, fastac.plots.returns_figure):
        assert f"optimum {text}" in [
            label.get_text() for label in draw(path, Figure()).axes[0].texts
        ]


@pytest.mark.parametrize(
    "options",
    [
        {"iterations": 5},
        {"iterations": 300, "memory": ["window:1", "auto"]},
        {"iterations": 300, "memory": "state"},
        {"iterations": 300, "policy_rate": 1e-7},
    ],
)
def test_memory_is_not_blamed_without_evidence(options):
    assert find_memory_limits(fastac.train("tiger", seeds=1, **options)) == []


def test_memory_is_not_blamed_for_the_bias_of_the_critic():
    results = fastac.train("aliased-tiger", critic="symmetric", iterations=200, seeds=1)

    assert results.final_return[0] == pytest.approx(4.75, abs=0.05)  # window:1 allows 6.775
    assert find_memory_limits(results) == []


@pytest.mark.parametrize(
    ("bounds", "expected"),
    [
        ((1.000019, 1.00011), "1 to 1.0002"),
        ((-2.00001, -1.99999), "-2.0001 to -1.9999"),
        ((3.0, 3.0), "3"),
    ],
)
def test_bounds_are_rounded_outward(bounds, expected):
    assert str(OptimumBounds(*bounds)) == expected


def test_exact_return_raises_lower_bound_unless_policy_reads_state(monkeypatch):
    for name in ("_BASE_WORK", "_WORK_PER_ROOT_SIZE", "_WORK_PER_ENTRY"):
        monkeypatch.setattr(f"fastac.planning.baselines.{name}", 0)

    results = fastac.train("heaven-hell", memory=["window:1", "state"], iterations=200, seeds=1)

    bounds, [observing, privileged] = (
        find_optimum_bounds(results),
        [row.final_return[0] for row in results],
    )
    assert results[0].attributes["optimum_lower_bound"] < observing < privileged
    assert bounds[0] == bounds[1] == (observing, results[0].attributes["optimum_upper_bound"])
