import json
from pathlib import Path

import pytest

import fastac
from fastac_bench import learning

DOCS = Path(__file__).parents[2] / "docs"


def test_study_runs_on_a_model_file(cli, tmp_path):
    model, output_directory = tmp_path / "custom.pomdp", tmp_path / "figures"
    fastac.write_pomdp(fastac.load_model("cheese"), model)
    options = ["--suite", "learning", "--seeds", 2, "--scale", 0.01, "-o", output_directory]
    output = json.loads(cli("bench", model, *options, "--json").stdout)
    assert output == json.loads((output_directory / "study.json").read_text())
    assert {path.stem for path in output_directory.glob("*.png")} == set(learning.EXPERIMENTS) - {
        "distractor"
    }
    [floor] = output["tables"]["floor"]
    assert floor["exact gap"] == pytest.approx(fastac.analyze(model).aliasing_gap)
    assert floor["symmetric error"]["value"] == pytest.approx(floor["exact gap"], rel=0.1)
    assert "| custom " in learning.format_study(output)

    assert "distractor:50" in cli("bench", *options, "--only", "distractor", "--seeds", 1).stdout
    assert "did you mean 'floor'" in cli("bench", *options, "--only", "flor", status=1).output
    assert "simulator" in cli("bench", "hidden-cartpole", *options, status=1).output


@pytest.fixture(scope="module")
def published():
    return learning.load_page_output(DOCS / "study.md")


def test_the_page_quotes_the_stored_run(published):
    page = (DOCS / "study.md").read_text(encoding="utf-8")
    assert (published["seeds"], published["scale"]) == (learning.DEFAULT_SEED_COUNT, 1)
    assert learning.update_page_tables(page, published) == page
    assert all(f"(study/{name}.png)" in page for name in learning.EXPERIMENTS)


def test_current_code_reproduces_the_stored_run(published, tmp_path):
    """One new seed at full scale must agree with the stored seeds in every cell."""
    experiments = ["overview", "floor", "memory", "distractor"]
    tables = learning.run_study((), experiments, 1, 1.0, tmp_path)["tables"]
    assert tables.keys() >= set(experiments)
    for name, rows in tables.items():
        for row, stored_row in zip(rows, published["tables"][name], strict=True):
            assert row.keys() == stored_row.keys()
            for column, stored in stored_row.items():
                location = name, next(iter(row.values())), column
                if isinstance(stored, dict):
                    # Another CPU may round differently, which acts like another seed.
                    tolerance = 1.5 * (stored["high"] - stored["low"]) + 0.005
                    assert abs(row[column]["value"] - stored["value"]) < tolerance, location
                else:
                    assert row[column] == pytest.approx(stored, abs=0.005), location


def test_statements_on_distillation_and_belief_weighting(published):
    tables = published["tables"]
    rows = tables["alternatives"] + tables["public alternatives"]
    for row in rows:
        assert row["distill"] < row["asymmetric"] + 0.001
        assert abs(row["belief-weighted"] - row["asymmetric"]) < 0.02 * row["solver"]
    automatic = {row["model"]: row for row in rows if row["memory"] == "auto"}
    assert len(automatic) == 13
    for model in ("aliased-tiger", "t-maze:3"):
        assert automatic[model]["distill"] == pytest.approx(automatic[model]["solver"])
    for model in ("aliased-tiger", "load-unload", "shuttle.95"):
        assert automatic[model]["distill"] > automatic[model]["symmetric"] + 1
    for model in ("tiger", "heaven-hell", "rocksample:3,2", "paint.95"):
        row = automatic[model]
        assert row["distill"] < 0.5 * row["solver"] and row["asymmetric"] > 0.97 * row["solver"]

    differences = {
        row["model"]: row["difference"] for row in tables["variance"] + tables["public variance"]
    }
    assert abs(differences.pop("aliased-tiger")["value"]) < 1e-4
    assert all(difference["value"] > 0 for difference in differences.values())
    assert sum(difference["low"] > 0 for difference in differences.values()) == 7


def test_the_pages_statements_follow_from_the_stored_run(published):
    """If a new run fails this test, change the page's sentence together with its assertion."""

    def get_means(name):
        """Return the table's values, keyed by each row's first cell and then by column."""
        return {
            next(iter(row.values())): {
                key: cell["value"] if isinstance(cell, dict) else cell for key, cell in row.items()
            }
            for row in published["tables"][name]
        }

    for row in get_means("floor").values():
        assert row["symmetric error"] == pytest.approx(row["exact gap"], rel=0.01)
        assert row["asymmetric error"] < row["exact gap"] / 10

    gain = get_means("memory")
    for model in ("aliased-tiger", "cheese", "load-unload", "tiger"):
        largest = gain["controller:2, m = 1"][model]
        assert largest > 1
        assert abs(gain["history:2, m = 1"][model]) < largest / 10
        assert abs(gain["window:1, m = 8"][model]) < largest / 10
        assert all(abs(row[model]) < largest / 5 for row in get_means("state").values())
    for model in ("load-unload", "tiger"):
        assert gain["window:2, m = 1"][model] > gain["window:1, m = 1"][model]
    assert gain["window:1, m = 1"]["tiger"] < 0.1

    [[model_count, gain_count, loss_count, *correlations]] = (
        row.values() for row in get_means("gain").values()
    )
    assert (
        (model_count, loss_count) == (19, 0)
        and gain_count > model_count / 2
        and max(correlations) < 0.6
    )
    maze, heaven = (get_means("gain by model")[name] for name in ("t-maze:3", "heaven-hell"))
    assert maze["uniform gap"] > 0.01 > abs(maze["relative gain"])
    assert max(heaven["uniform gap"], heaven["final gap"]) < 0.001 < 0.01 < heaven["relative gain"]

    for model, row in get_means("distractor").items():
        assert (row["gain, paper"] < 0) == (int(model.partition(":")[2]) >= 20)
        assert row["gain, practical"] > 0
        assert row["informed critic's gain, paper"] == pytest.approx(
            row["gain, practical"], rel=0.01
        )

    for row in published["tables"]["markov"]:
        assert 0.5 < row["critic's error, markov over exact"]["value"] < 2
        assert abs(row["change with markov"]["value"]) < 0.05 * row["return, exact"]
