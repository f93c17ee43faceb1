import json
import subprocess
import sys
import tomllib
from pathlib import Path

import pytest
from support.fake_trainer import assert_results_complete

import fastac

pytestmark = pytest.mark.usefixtures("fake_trainer")
SWEEP = """\
model = ["models/m.pomdp", "t-maze:2"]
seeds = 2
iterations = 2e1

[[grid]]
critic = ["asymmetric", "symmetric"]

[[grid]]
model = "random:3,2,2,0"
bootstrap = "2, 3"
"""


@pytest.fixture
def config():
    Path("study/models").mkdir(parents=True)
    fastac.write_pomdp(fastac.load_model("tiger"), "study/models/m.pomdp")
    Path("study/sweep.toml").write_text(SWEEP)
    return "study/sweep.toml"


def list_configurations(results):
    return [
        (
            configuration.number,
            configuration.model,
            configuration.settings,
            configuration.seeds.tolist(),
        )
        for configuration in results
    ]


def test_grids_are_numbered_in_order_and_options_take_precedence(config):
    results = fastac.sweep(config)
    assert_results_complete(results)
    assert [
        (
            configuration.model[:6],
            configuration.settings["critic"][0],
            configuration.settings["bootstrap"],
        )
        for configuration in results
    ] == [
        *[(model, critic, 1) for model in ("m", "t-maze") for critic in "as"],
        *[("random", "a", bootstrap) for bootstrap in (2, 3)],
    ]
    overridden = fastac.sweep(config, critic="state", bootstrap=5, seeds=1)
    assert list(overridden.summary["critic"]) == ["state"] * 3


def test_equivalent_points_are_run_once():
    results = fastac.train("tiger", critic="state,informed", information="a,b")
    assert [configuration.settings["information"] for configuration in results] == [None, "a", "b"]


def test_models_with_the_same_name_remain_distinct():
    models = [
        fastac.load_model(name).replace(name="a/b", source="") for name in ("tiger", "cheese")
    ]
    results = fastac.train(models, "a.h5", discount=[0.5, 0.9])
    assert [configuration.model for configuration in results] == ["a/b", "a/b", "a/b~2", "a/b~2"]
    stored = [fastac.Model.from_arrays(configuration.model_arrays) for configuration in results]
    assert [model.content_hash for model in stored] == [
        configuration.fingerprints["model"] for configuration in results
    ]
    reproduced = fastac.sweep(tomllib.loads(results.to_toml()))
    assert [configuration.fingerprints for configuration in reproduced] == [
        configuration.fingerprints for configuration in results
    ]


@pytest.mark.parametrize("overrides", [{}, {"model": "study/models/m.pomdp", "bootstrap": [1, 4]}])
def test_results_print_the_sweep_that_reproduces_them(config, cli, fake_trainer, overrides):
    results = fastac.sweep(config, "a.h5", first_seed=3, **overrides)
    Path("study/again.toml").write_text(cli("info", "a.h5", "--toml").stdout)
    assert list_configurations(fastac.sweep("study/again.toml")) == list_configurations(results)
    assert "already finished" in cli("run", "--config", "study/again.toml", "-o", "a.h5").stderr


@pytest.mark.parametrize(
    "text, message",
    [
        ("model = 'tiger'\ntd_step = 3", "s.toml: unknown setting 'td_step'.*'td_steps'"),
        ("model = 'tiger'\n[[grids]]", "did you mean 'grid'"),
        ("model = 'tiger'\n[[grid]]\nseeds = 2", "whole sweep"),
        ("model = 'tiger'\ngrid = 3", r"\[\[grid\]\] table"),
        ("model = 'tiger'\nseeds = [1, 2]", "^seeds "),
        ("model = 'tiger'\ncritic = []", "empty list"),
        ("model = 'tiger'\nmemory = [[1]]", "list of values"),
        ("model = 'tiger'\niterations = '10,000'", "commas separate"),
        ("model = 'tiger'\nseeds = 1e6\nbootstrap = [1, 2]", "limit is 1,000,000"),
        ("model = 'tiger'\ncritic = ['state', 'informed']", "tiger, critic=informed: the informed"),
        ("model = ['tiger', 'absent.pomdp']", "absent.pomdp: no such file"),
        ("critic = 'state'", "no model"),
        ("model = ''", "model has an empty value"),
        ("model = tiger", "not valid TOML.*line 1"),
    ],
)
def test_invalid_sweep_raises_error_before_training(fake_trainer, text, message):
    Path("s.toml").write_text(text)
    with pytest.raises(fastac.InputError, match=message):
        fastac.sweep("s.toml", "a.h5")
    assert fake_trainer.iteration_count == 0 and list(Path().iterdir()) == [Path("s.toml")]


def test_sweep_file_with_crlf_and_bom(config):
    Path("study/w.toml").write_bytes(SWEEP.replace("\n", "\r\n").encode("utf-8-sig"))
    assert list_configurations(fastac.sweep("study/w.toml")) == list_configurations(
        fastac.sweep(config)
    )


def test_run_prints_a_row_for_each_configuration(cli):
    result = cli("run", "tiger", "--critic", "state,symmetric", "--seeds", "1")
    (path,) = Path().glob("tiger-*.h5")
    rows = result.stdout.splitlines()[2:]
    assert len(rows) == 2 and "one seed" in rows[1] and rows[1].split()[-1] == "200"
    assert path.name in result.stderr
    assert "2 of 2 runs are finished" in cli("info", path).stdout
    summary = json.loads(cli("info", path, "--json").stdout)["configurations"][1]
    assert summary["mean_return"] == fastac.open_results(path)[1].final_return[0]
    assert summary["interval"] is None


def test_failed_run_sets_the_exit_status(cli):
    result = cli("run", "tiger", "--td-rate", "1e9", "-o", "a.h5", status=1)
    assert "1 of 4 runs failed" in result.stderr and "171 of 200" in result.stdout
    assert "seed 1 failed" in cli("info", "a.h5").stdout


def test_dry_run_estimates_remaining_time_and_writes_nothing(cli, fake_trainer, interrupt):
    interrupt(70, "tiger", "a.h5")
    iteration_count, before = fake_trainer.iteration_count, sorted(Path().rglob("*"))
    summary = json.loads(
        cli("run", "tiger", "-o", "a.h5", "--dry-run", "--json", "--jobs", 1).stdout
    )
    assert summary["runs_left"] == 3 and summary["seconds"] == pytest.approx(
        (200 - iteration_count) * 3e-3
    )
    assert "4 runs to do" in cli("run", "tiger", "--dry-run").stdout
    assert "Running or interrupted" in cli("info", "a.h5").stdout
    assert fake_trainer.iteration_count == iteration_count and sorted(Path().rglob("*")) == before


def test_info_on_models(cli):
    assert "rocksample:size,rocks" in cli("info").stdout
    summary = json.loads(cli("info", "tiger", "--discount", "0.5", "--json").stdout)
    assert (summary["states"], summary["mdp_return"]) == (2, pytest.approx(20))
    assert "did you mean 'tiger'" in cli("info", "tigre", status=1).stderr


def test_help_imports_no_numerical_library():
    command = [sys.executable, "-X", "importtime", "-m", "fastac_cli", "run", "--help"]
    result = subprocess.run(command, capture_output=True, text=True, check=True)
    assert "--no-first-observation" in result.stdout
    assert not any(name in result.stderr for name in ("numpy", "numba", "h5py"))


def test_info_on_one_configuration(cli):
    fastac.train("tiger", "a.h5", bootstrap=range(1, 30), seeds=1)
    [summary] = json.loads(cli("info", "a.h5:2", "--json").stdout)["configurations"]
    assert summary["settings"]["bootstrap"] == 3
    assert "8, 9, and 19 more" in cli("info", "a.h5:99", status=1).stderr


@pytest.mark.parametrize(
    "command, message",
    [
        ("run s.toml", "after --config"),
        ("run a.h5", "results go after -o"),
        ("info p.npz", "load_policy"),
        ("run tiger,cheese", "several arguments"),
        ("run tiger -o table.CSV", "use .h5 instead of .csv"),
        ("run tiger -o b.h5.parts", "use .h5"),
        ("run m.pomdp -o m.pomdp --overwrite", "use .h5"),
        ("evaluate tiger -o td.png", "use .h5"),
        ("merge a.h5 -o all.npz", "use .h5"),
        ("submit tiger -o s.toml --dry-run", "use .h5"),
        ("run tiger --information tiger", "add --critic informed"),
        ("evaluate tiger --information tiger", "add --critic informed"),
        ("analyze tiger --critic state --information tiger", "add --critic informed"),
    ],
)
def test_misplaced_file_or_option_is_explained(cli, command, message):
    fastac.train("tiger", "a.h5", seeds=1)
    fastac.write_pomdp(fastac.load_model("tiger"), "m.pomdp")
    before = {path: path.read_bytes() for path in Path().iterdir()}
    assert message in cli(*command.split(), status=1).stderr
    assert {path: path.read_bytes() for path in Path().iterdir()} == before
