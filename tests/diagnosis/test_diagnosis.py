"""`diagnose_model` and `fastac diagnose` on models whose answers are known."""

import json
import shlex
from dataclasses import replace

import numpy as np
import pytest
from click.testing import CliRunner
from matplotlib.figure import Figure

import fastac
from fastac.diagnosis.assessment import contains_memory
from fastac.diagnosis.clock import Deadline
from fastac.diagnosis.procedure import Procedure
from fastac.diagnosis.variants import shorten_runs
from fastac.exact.baselines import compute_trivial_return
from fastac.settings.training import Settings
from fastac.sweeps.scheduler import Scheduler
from fastac_cli.main import main

# On the Aliased Tiger with window:1, worked out by hand.
OPTIMAL_RETURN, ALWAYS_ENTER_RETURN = 6.775, 4.75


def format_flags(settings):
    return [f"--{name.replace('_', '-')}={value}" for name, value in settings.items()]


def list_final_returns(diagnosis):
    critics = diagnosis.memories[0].critics
    return sorted((name, critic.final_return) for name, critic in critics.items())


def test_state_helps_with_one_observation_and_not_with_two(distractor_diagnosis):
    diagnosis = distractor_diagnosis
    verdicts = {memory.memory: memory.verdict for memory in diagnosis.memories}
    assert verdicts == {"window:1": "helps", "window:2": "no_effect"}
    memory, expected_gain = diagnosis.memories[0], OPTIMAL_RETURN - ALWAYS_ENTER_RETURN
    assert memory.gain == pytest.approx(expected_gain, abs=0.01)
    assert memory.predicted_gain == pytest.approx(expected_gain, abs=0.01)
    assert memory.gain_interval.low <= memory.gain <= memory.gain_interval.high
    assert diagnosis.best_known_return == pytest.approx(OPTIMAL_RETURN, abs=1e-3)
    assert diagnosis.upper_bound == pytest.approx(OPTIMAL_RETURN, abs=1e-3)
    assert diagnosis.gain_threshold == pytest.approx(0.01 * expected_gain, rel=1e-3)
    assert diagnosis.smallest_sufficient_memory == "window:1"


def test_losses_and_final_return_add_up_to_the_best_known_return(distractor_diagnosis):
    results = distractor_diagnosis.results
    for memory in distractor_diagnosis.memories:
        for critic in memory.critics.values():
            total = memory.memory_loss + critic.critic_loss + critic.sampling_loss
            returns = results.select(config=critic.config).final_return
            assert total + returns.mean() == pytest.approx(distractor_diagnosis.best_known_return)
            assert critic.bias_loss + critic.local_optimum_loss == pytest.approx(critic.critic_loss)
            assert min(memory.memory_loss, critic.bias_loss, critic.local_optimum_loss) > -1e-9


def test_bias_is_located_in_the_dark_rooms(distractor_diagnosis):
    memory = distractor_diagnosis.memories[0]
    assert memory.critics["symmetric"].limited_by == "bias"
    assert memory.critics["asymmetric"].limited_by is None
    assert memory.bias.confusions[0].agent_state == "Dark"
    misranking = memory.bias.misrankings[0]
    assert (misranking.agent_state, misranking.preferred) == ("Right", "Enter")


def test_irrelevant_state_variable_is_dropped(distractor_diagnosis):
    selection = distractor_diagnosis.state_variables
    assert (selection.names, selection.is_smallest) == (["place"], True)
    informed = distractor_diagnosis.memories[0].critics["informed"]
    assert informed.final_return == pytest.approx(OPTIMAL_RETURN, abs=0.02)


def test_other_uses_of_the_state_work_where_the_expert_can_be_imitated(distractor_diagnosis):
    assert distractor_diagnosis.imitation_fails is False
    for name in ("state", "belief-weighted"):
        critic = distractor_diagnosis.memories[0].critics[name]
        assert critic.final_return == pytest.approx(OPTIMAL_RETURN, abs=0.02)


def test_imitation_does_not_work_if_it_only_ties_with_failing_critics(distractor_diagnosis):
    assert "works too" in distractor_diagnosis.answer[-1]
    harder = replace(distractor_diagnosis, best_known_return=2 * OPTIMAL_RETURN)
    assert "also falls short" in harder.answer[-1]


def test_speedup_is_reported_only_where_final_returns_tie(distractor_diagnosis):
    helped, tied = distractor_diagnosis.memories
    assert helped.speedup is None
    assert 1.1 < tied.speedup_interval.low <= tied.speedup <= tied.speedup_interval.high
    assert "asymmetric critic learns" in distractor_diagnosis.answer[0]


def test_text_begins_with_the_answer_and_fits_one_screen(distractor_diagnosis):
    lines = str(distractor_diagnosis).splitlines()
    assert lines[0].startswith("The state helps on distractor:3")
    assert len(lines) <= 40


def test_recommendation_trains_the_best_policy(distractor_diagnosis, tmp_path):
    arguments = shlex.split(distractor_diagnosis.recommendation)[1:]
    result = CliRunner().invoke(main, [*arguments, "--jobs=1", "-o", str(tmp_path / "best.h5")])
    assert result.exit_code == 0, result.output
    final_returns = fastac.open_results(tmp_path / "best.h5").final_return
    np.testing.assert_allclose(final_returns, OPTIMAL_RETURN, atol=0.02)


def test_figure_bars_span_the_distance_to_the_best_known_return(distractor_diagnosis):
    [ax] = fastac.plots.diagnosis_figure(distractor_diagnosis, Figure()).axes
    row = [label.get_text() for label in ax.get_yticklabels()].index("window:1, symmetric")
    position = ax.get_yticks()[row]
    widths = [
        bar.get_width() for bar in ax.patches if bar.get_center()[1] == pytest.approx(position)
    ]
    assert -sum(widths) == pytest.approx(OPTIMAL_RETURN - ALWAYS_ENTER_RETURN, abs=0.01)


def test_report_begins_with_the_answer(distractor_diagnosis, tmp_path):
    fastac.report(distractor_diagnosis, tmp_path / "report.html")
    page = (tmp_path / "report.html").read_text(encoding="utf-8")
    conclusions = page[: page.index('<h2 id="returns">')]
    assert distractor_diagnosis.answer[0] in conclusions
    assert conclusions.count("<img") == 1


def test_short_memory_is_the_limit_on_tiger(short_runs):
    diagnosis = fastac.diagnose_model("tiger", "window:1", 1e4, max_seeds=2, **short_runs)
    [memory] = diagnosis.memories
    assert memory.memory_loss == pytest.approx(19.371 + 20, abs=0.1)
    assert (
        memory.critics["asymmetric"].limited_by
        == memory.critics["symmetric"].limited_by
        == "memory"
    )
    assert (memory.verdict, memory.gain_interval) == ("inconclusive", None)
    assert diagnosis.smallest_sufficient_memory is None
    # The expert never listens, so its student opens a door at random in every step.
    assert memory.critics["distill"].final_return == pytest.approx(-45 / (1 - 0.95), rel=0.01)
    assert diagnosis.imitation_fails
    assert "would fail" in diagnosis.answer[-1]


def test_resume_reuses_runs_and_adds_seeds(tmp_path, short_runs):
    def diagnose(max_seeds, **options):
        options = short_runs | {"max_seeds": max_seeds} | options
        return fastac.diagnose_model("aliased-tiger", "window:1", 1e4, **options)

    path = tmp_path / "diagnosis.h5"
    first_seconds = diagnose(3, out=path).results[0].seconds
    resumed, uninterrupted = diagnose(12, out=path), diagnose(12)

    np.testing.assert_array_equal(resumed.results[0].seconds[:3], first_seconds)
    assert list_final_returns(resumed) == list_final_returns(uninterrupted)
    assert resumed.memories[0].gain_interval == uninterrupted.memories[0].gain_interval
    assert resumed.memories[0].verdict == "helps"
    assert fastac.open_results(path).complete
    assert [file.name for file in tmp_path.iterdir()] == [path.name]
    contents = path.read_bytes()
    assert diagnose(12, out=path).memories == resumed.memories
    with pytest.raises(fastac.InputError, match="bootstrap is 1 there and 2 here"):
        diagnose(12, out=path, bootstrap=2)
    assert path.read_bytes() == contents
    assert diagnose(1, out=path, bootstrap=2, overwrite=True).memories[0].seed_count == 1


def test_deadline_stops_runs_and_leaves_a_file_that_resumes(tmp_path, short_runs, monkeypatch):
    path = tmp_path / "diagnosis.h5"
    settings = short_runs | {"iterations": 10**6}

    def get_remaining_seconds(_):
        """The time runs out once training has begun."""
        return -1.0 if any(tmp_path.glob("*.parts/*.plan")) else 1e4

    monkeypatch.setattr(Deadline, "remaining_seconds", property(get_remaining_seconds))
    diagnosis = fastac.diagnose_model("aliased-tiger", "window:1", out=path, **settings)

    [memory] = diagnosis.memories
    assert (memory.verdict, memory.gain, memory.critics) == ("inconclusive", None, {})
    assert "No run on aliased-tiger finished" in str(diagnosis)
    assert not fastac.open_results(path).complete


def test_deadline_stops_the_building_of_the_automatic_memory(short_runs, monkeypatch):
    model, poll_count = fastac.load_model("cheese"), 0

    def raise_on_third_poll(_):
        nonlocal poll_count
        poll_count += 1
        if poll_count == 3:
            raise TimeoutError

    monkeypatch.setattr(Deadline, "raise_if_expired", raise_on_third_poll)
    diagnosis = fastac.diagnose_model(model, "auto", 1e4, max_seeds=1, **short_runs)
    assert (diagnosis.memories, diagnosis.notes) == ([], ["Skipped for lack of time: auto."])
    assert "finished in time" in str(diagnosis)


def test_simulator_has_verdicts_without_losses():
    settings = {"iterations": 3, "td_steps": 300, "npg_steps": 300, "eval_episodes": 20, "jobs": 1}
    diagnosis = fastac.diagnose_model("hidden-cartpole", "change", 1e4, max_seeds=8, **settings)
    [memory] = diagnosis.memories
    assert (diagnosis.upper_bound, memory.memory_loss, memory.predicted_gain) == (None,) * 3
    assert (
        memory.critics["symmetric"].critic_loss is memory.critics["symmetric"].sampling_loss is None
    )
    asymmetric, symmetric = (
        diagnosis.results.select(critic=critic).final_return
        for critic in ("asymmetric", "symmetric")
    )
    assert memory.gain == pytest.approx((asymmetric - symmetric).mean())
    assert memory.gain_interval is not None


def test_simulator_without_a_finished_run_is_inconclusive():
    diagnosis = fastac.diagnose_model("hidden-cartpole", "change", timeout=1e-9)
    assert [memory.verdict for memory in diagnosis.memories] == ["inconclusive"]
    answer, note = str(diagnosis).splitlines()
    assert answer == "No run on hidden-cartpole finished in time: raise timeout."
    assert note.startswith("The seeds that the verdicts need would take about")


def test_linear_runs_on_an_environment_use_one_thread(monkeypatch):
    gym = pytest.importorskip("gymnasium")
    thread_counts, run_scheduler = [], Scheduler.run

    def record_thread_count(scheduler, thread_count, *arguments):
        thread_counts.append(thread_count)
        run_scheduler(scheduler, thread_count, *arguments)

    monkeypatch.setattr(Scheduler, "run", record_thread_count)
    monkeypatch.setattr(Procedure, "try_distillation", lambda _: None)  # it trains a network
    model = fastac.from_gymnasium(gym.make("CartPole-v1"), state=lambda env: env.unwrapped.state)
    settings = {"iterations": 2, "td_steps": 100, "npg_steps": 100, "eval_episodes": 2, "jobs": 4}
    diagnosis = fastac.diagnose_model(model, "window:1", 1e4, max_seeds=2, **settings)

    [memory] = diagnosis.memories
    assert (memory.seed_count, set(thread_counts)) == (2, {1})
    returns = [memory.critics[name].final_return for name in ("asymmetric", "symmetric")]
    assert memory.gain == pytest.approx(returns[0] - returns[1])


def test_command_prints_json_and_writes_the_figure(tmp_path, short_runs):
    arguments = ["diagnose", "aliased-tiger", "--memory=window:1", "--max-seeds=8", "--json"]
    arguments += ["-o", str(tmp_path / "runs.h5"), "--figure", str(tmp_path / "losses.svg")]
    result = CliRunner().invoke(main, [*arguments, *format_flags(short_runs)])
    assert result.exit_code == 0, result.output
    fields = json.loads(result.stdout)
    [memory] = fields["memories"]
    assert fields["answer"][0].startswith("The state helps")
    assert (memory["verdict"], set(memory["gain_interval"])) == ("helps", {"low", "high"})
    assert memory["critics"]["symmetric"]["critic_loss"] == pytest.approx(2.025, abs=0.01)
    assert (tmp_path / "losses.svg").stat().st_size > 0


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"timeout": 0}, "timeout"),
        ({"critic": "state"}, "chooses critic itself"),
        ({"seeds": 3}, "chooses seeds itself"),
        ({"bootstrap": [1, 2]}, "takes one bootstrap"),
        ({"bootstrp": 2}, "did you mean 'bootstrap'"),
        ({"memory": ["window:1", "windw:2"]}, "windw"),
        ({"memory": ["window:1", "state"]}, "remove state from memory"),
        ({"memory": ["window:1", "gru:4"], "max_episode_steps": 5}, "window:1.*not be comparable"),
    ],
)
def test_invalid_option_is_refused_before_any_output(options, message, tmp_path):
    with pytest.raises(fastac.InputError, match=message):
        fastac.diagnose_model("tiger", out=tmp_path / "runs.h5", **options)
    assert not any(tmp_path.iterdir())


def test_references_cover_only_the_steps_up_to_the_limit():
    options = {"iterations": 1, "num_envs": 4, "rollout_steps": 4, "eval_episodes": 4}
    diagnosis = fastac.diagnose_model("tiger", "gru:4", max_seeds=1, max_episode_steps=2, **options)
    assert diagnosis.trivial_return == pytest.approx(-1.95)
    assert diagnosis.best_known_return == pytest.approx(-1.95)  # listening twice is optimal


def test_trivial_return_is_the_best_constant_action_or_the_uniform_policy():
    assert compute_trivial_return(fastac.load_model("tiger")) == pytest.approx(-20)
    cheese = fastac.load_model("cheese")  # no constant action reaches the cheese from most cells
    assert compute_trivial_return(cheese) == pytest.approx(0.2495, abs=1e-4)


@pytest.mark.parametrize(
    ("seconds", "given", "expected"),
    [
        (0.5, {}, {"iterations": 250, "policy_rate": 0.1}),
        (0.5, {"policy_rate": 0.05}, {}),
        (2.0, {}, {"iterations": 250, "policy_rate": 0.1}),
        (99.0, {}, {"iterations": 100, "policy_rate": 0.16}),
        (2.0, {"policy_rate": 0.05}, {"iterations": 250}),
        (2.0, {"iterations": 1000}, {}),
    ],
)
def test_runs_are_shortened_unless_their_length_is_given(seconds, given, expected):
    assert shorten_runs(Settings(iterations=1000, policy_rate=0.05), given, seconds) == expected


def test_shortened_run_keeps_one_iteration():
    changes = shorten_runs(Settings(iterations=3, policy_rate=0.1), {}, 0.0)
    assert changes == {"iterations": 1, "policy_rate": 0.17}


def test_longer_memories_contain_shorter_ones():
    assert contains_memory("window:10", "window:2")
    assert contains_memory("history:2", "window:2")
    assert not contains_memory("window:3", "history:2")
    assert not contains_memory("belief:8", "belief:4")
