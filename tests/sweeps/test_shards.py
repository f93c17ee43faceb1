from pathlib import Path

import pytest
from support.fake_trainer import FakeRun, assert_results_complete

import fastac

pytestmark = pytest.mark.usefixtures("fake_trainer")
GRID = {"critic": "state,symmetric", "bootstrap": [1, 2, 9], "seeds": 3}


def train_shards(count, **options):
    names = [f"{index}.h5" for index in range(count)]
    for index, name in enumerate(names):
        fastac.train("tiger", name, shard=f"{index}/{count}", **GRID | options)
    return names


@pytest.mark.parametrize("count", [1, 4, 20])
def test_merged_shards_equal_the_unsharded_sweep(fake_trainer, cli, count):
    names = train_shards(count)
    assert fake_trainer.iteration_count == 18 * 50
    before = [Path(name).read_bytes() for name in names]
    cli("merge", *reversed(names), "-o", "all.h5")
    cli("info", names[-1])
    merged, expected = fastac.open_results("all.h5"), fastac.train("tiger", **GRID)
    assert_results_complete(merged)
    assert [(configuration.number, configuration.settings) for configuration in merged] == [
        (configuration.number, configuration.settings) for configuration in expected
    ]
    assert [Path(name).read_bytes() for name in names] == before
    fake_trainer.iteration_count = 0
    assert_results_complete(fastac.train("tiger", "all.h5", iterations=60, **GRID))
    assert fake_trainer.iteration_count == 18 * 10


def test_shards_are_balanced_by_cost_and_more_seeds_move_no_run(fake_trainer):
    loads = [fastac.open_results(name).summary["bootstrap"].sum() for name in train_shards(4)]
    assert max(loads) - min(loads) <= 9 and sum(loads) == 72
    assert_results_complete(fastac.merge(train_shards(4, seeds=5), "all.h5"))
    assert fake_trainer.iteration_count == 30 * 50


def test_missing_runs_are_named_and_a_partial_merge_can_be_finished(fake_trainer, interrupt):
    fastac.train("tiger", "0.h5", shard="0/3")
    interrupt(10, "tiger", "1.h5", shard="1/3")
    with pytest.raises(fastac.InputError, match=r"2.h5 does not exist.*\(tiger\) seeds 1, 2\."):
        fastac.merge(["0.h5", "1.h5", "2.h5"], "all.h5")
    assert not list(Path().glob("all*"))
    merged = fastac.merge(["0.h5", "1.h5"], "all.h5", partial=True)
    assert merged.iterations_done.tolist() == [50, 21, 0, 50]
    assert_results_complete(fastac.train("tiger", "all.h5"))
    assert fake_trainer.iteration_count == 200


def test_merge_joins_separate_sweeps():
    fastac.train("tiger", "a.h5", seeds=2)
    fastac.train("tiger", "b.h5", critic="state,asymmetric", first_seed=1, seeds=2)
    merged = fastac.merge(["a.h5", "b.h5"], "all.h5")
    assert_results_complete(merged)
    assert [(configuration.number, configuration.seeds.tolist()) for configuration in merged] == [
        (0, [0, 1, 2]),
        (1, [1, 2]),
    ]


def test_merge_conflicts_raise_input_error(monkeypatch):
    fastac.train("tiger", "0.h5", shard="0/2")
    fastac.train("tiger", "1.h5", shard="1/2", td_rate=0.5)
    fastac.train(fastac.load_model("cheese", 0.95).replace(name="tiger"), "model.h5")
    outcome = FakeRun.get_outcome
    monkeypatch.setattr(FakeRun, "get_outcome", lambda run: outcome(run) | {"offset": -1})
    fastac.train("tiger", "numbers.h5")
    for other, out, message in [
        ("1.h5", "all.h5", "different sweeps.*td_rate"),
        ("model.h5", "all.h5", "the model tiger in .*model.h5 differs"),
        ("numbers.h5", "all.h5", "seed 0 has other results"),
        ("numbers.h5", "0.h5", "one of the inputs"),
        ("numbers.h5", "1.h5", "overwrite=True"),
    ]:
        with pytest.raises(fastac.InputError, match=message):
            fastac.merge(["0.h5", other], out)
    with pytest.raises(fastac.InputError, match="shard 0/2, not shard 1/2"):
        fastac.train("tiger", "0.h5", shard="1/2")


def test_update_never_loses_a_run():
    fastac.train("tiger", "a.h5", seeds=2)
    fastac.train("tiger", "b.h5", seeds=3, iterations=60)
    with pytest.raises(fastac.InputError, match="holds runs that the inputs do not"):
        fastac.merge(["a.h5"], "b.h5", update=True)
    assert fastac.merge(["b.h5"], "a.h5", update=True).td_error.shape == (3, 60)


def test_failed_run_is_merged_and_sets_the_exit_status(cli):
    fastac.train("tiger", "0.h5", shard="0/2", td_rate=1e9)
    with pytest.raises(fastac.NumericalError):
        fastac.train("tiger", "1.h5", shard="1/2", td_rate=1e9)
    assert "1 runs had failed" in cli("merge", "0.h5", "1.h5", "-o", "all.h5", status=1).stderr
    assert fastac.open_results("all.h5").finished.tolist() == [True, False, True, True]


def test_every_shard_prints_the_full_sweep(cli):
    names = train_shards(20)  # some hold one configuration, and the last ones none
    expected = fastac.train("tiger", **GRID).to_toml()
    assert {cli("info", name, "--toml").stdout for name in names} == {expected}


def test_update_with_an_unfinished_extension_keeps_the_final_results(interrupt):
    fastac.train("tiger", "a.h5", seeds=1)
    interrupt(60, "tiger", "b.h5", seeds=1, iterations=90)
    with pytest.raises(fastac.InputError, match="holds the final results"):
        fastac.merge(["b.h5"], "a.h5", update=True, partial=True)
    assert_results_complete(fastac.open_results("a.h5"))
