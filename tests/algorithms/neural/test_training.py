"""Neural agents on finite models and compiled simulators, through the public interface."""

import math
import subprocess
import sys

import numpy as np
import pytest

import fastac
from fastac.algorithms.registry import create_trainer
from fastac.errors import InputError, NumericalError
from fastac.settings.training import Settings

SMALL = {"num_envs": 8, "rollout_steps": 16, "eval_episodes": 8}
LEARNING = {"rollout_steps": 32, "iterations": 25, "eval_every": 100, "eval_episodes": 400}


def train(model, out=None, **options):
    return fastac.train(model, out, **{"seeds": 1, "jobs": 1} | options)


def build_cue_model(is_cue_observed):
    """A cue, a delay and a choice that gives 1 if it matches the cue. States are (time, cue)."""
    transition, reward = np.zeros((7, 2, 7)), np.zeros((7, 2))
    for state, next_state in enumerate([2, 3, 4, 5, 6, 6, 6]):
        transition[state, :, next_state] = 1
    reward[4, 0] = reward[5, 1] = 1
    return fastac.Model(
        start=[0.5, 0.5, 0, 0, 0, 0, 0],
        transition=transition,
        observation=np.eye(3)[[0, int(is_cue_observed), 2, 2, 2, 2, 2]],
        reward=reward,
        discount=0.95,
        first_observation=True,
        state_variables={"cue": np.arange(7) % 2, "time": np.arange(7) // 2},
    )


def reset_target(state, observation, rng):
    state[0] = observation[0] = rng.uniform(1.0, 3.0)


def step_target(state, action, observation, rng):
    """The first step shows nothing, and the second rewards an action near the earlier target."""
    state[1] += 1
    return (-abs(action[0] - state[0]) if state[1] == 2 else 0.0), state[1] == 2


TARGET = fastac.Simulator(
    reset=reset_target,
    step=step_target,
    state={"target": (1, 3), "time": 3},
    observation={"target": (0, 3)},
    actions={"position": (0.0, 4.0)},
    discount=0.9,
    rewards=(-3, 0),
)


@pytest.mark.parametrize("critic", ["asymmetric", "symmetric", "state", "informed"])
@pytest.mark.parametrize("algorithm", ["ppo", "nac"])
def test_gru_remembers_cue(algorithm, critic):
    options = {"information": "cue"} if critic == "informed" else {}
    run = train(
        build_cue_model(True),
        memory="gru:9",
        algorithm=algorithm,
        critic=critic,
        **LEARNING | options,
    )
    assert run.episode_return[0, -1] > 0.9
    assert run.final_return[0] == pytest.approx(0.95**2 * run.episode_return[0, -1])
    assert run.episode_length[0, -1] == 3


@pytest.mark.parametrize("agent", [{"memory": "gru:16"}, {"features": "mlp:16"}])
@pytest.mark.parametrize("algorithm", ["ppo", "nac"])
def test_policy_cannot_read_state(algorithm, agent):
    run = train(build_cue_model(False), algorithm=algorithm, **agent, **LEARNING)
    assert run.episode_return[0, -1] == pytest.approx(0.5, abs=4 * 0.5 / math.sqrt(400))


@pytest.mark.parametrize(
    ("memory", "expected"), [("window:1", 0.5), ("history:3", 1), ("belief:6", 1), ("state", 1)]
)
def test_mlp_uses_its_memory(memory, expected):
    run = train(build_cue_model(True), memory=memory, features="mlp:16x8", **LEARNING)
    assert run.episode_return[0, -1] == pytest.approx(expected, abs=0.1)


@pytest.mark.parametrize(
    "options",
    [{"memory": "gru:16"}, {"memory": "history:2"}, {"memory": "gru:16", "algorithm": "nac"}],
)
def test_continuous_simulator_learns_and_exports(options, tmp_path):
    run = train(TARGET, **LEARNING | {"iterations": 60} | options)
    assert run.episode_return[0, -1] > -0.3  # the best constant action gives -0.5
    fastac.export_policy(run, tmp_path / "policy.npz")
    policy, env = fastac.load_policy(tmp_path / "policy.npz", seed=0), fastac.to_gymnasium(TARGET)
    returns = []
    for seed in range(300):
        observation, _ = env.reset(seed=seed)
        policy.reset()
        observation = env.step(policy.act(observation))[0]
        action = policy.act(observation)
        assert env.action_space.contains(action)
        returns.append(env.step(action)[1])
    assert np.mean(returns) == pytest.approx(run.episode_return[0, -1], abs=0.05)


@pytest.mark.parametrize("rewards", ["expected", "sampled"])
def test_initial_policy_has_the_uniform_return(rewards):
    """The first policy is almost uniform, so its estimate checks the sampling of the tables."""
    rng = np.random.default_rng(0)
    model = fastac.Model(
        start=rng.dirichlet(np.ones(4)),
        transition=rng.dirichlet(np.ones(4) / 3, (4, 3)),
        observation=rng.dirichlet(np.ones(2), (3, 4)),
        reward=rng.normal(size=(4, 3, 4, 2)),
        discount=0.6,
    )
    options = SMALL | {"eval_episodes": 20_000, "final_episodes": 0, "rewards": rewards}
    run = train(model, memory="gru:4", iterations=1, **options)
    expected, error = run.attributes["uniform_return"], run.expected_return_error[0, 0]
    assert error < 0.01
    assert run.expected_return[0, 0] == pytest.approx(expected, abs=4 * error)


@pytest.mark.parametrize("memory", ["gru:8", "history:2", "belief:5", "controller:2"])
def test_exported_policy_has_the_estimated_return(memory, tmp_path):
    options = {} if memory == "gru:8" else {"features": "mlp:8"}
    options |= LEARNING | {"iterations": 8, "max_episode_steps": 4, "eval_episodes": 5000}
    run = train("tiger", memory=memory, **options)
    assert run.episode_length[0, -1] == 4
    fastac.export_policy(run, tmp_path / "policy.npz")
    policy, env = fastac.load_policy(tmp_path / "policy.npz", 0), fastac.to_gymnasium("tiger")
    returns = np.zeros(600)
    for episode in range(len(returns)):
        observation, _ = env.reset(seed=episode)
        policy.reset()
        for _ in range(4):
            observation, reward, *_ = env.step(policy.act(observation))
            returns[episode] += reward
    error = returns.std() / math.sqrt(len(returns))
    assert returns.mean() == pytest.approx(run.episode_return[0, -1], abs=4.5 * error)


def test_exported_policy_acts_without_numba_or_scipy(tmp_path):
    path = tmp_path / "policy.npz"
    fastac.export_policy(train("tiger", memory="gru:8", iterations=1, **SMALL), path)
    code = (
        "import sys, fastac; policy = fastac.load_policy(sys.argv[1], names=True); policy.reset();"
        "policy.act(); policy.act(policy.observation_names[0]); assert policy.agent_state.any();"
        "assert not {'numba', 'scipy', 'h5py'} & set(sys.modules)"
    )
    subprocess.run([sys.executable, "-c", code, path], check=True)


@pytest.mark.parametrize(
    ("model", "options"),
    [
        ("tiger", {"memory": "gru:8"}),
        ("tiger", {"memory": "gru:8", "algorithm": "nac"}),
        ("tiger", {"memory": "belief:5", "features": "mlp:8"}),
        (TARGET, {"memory": "history:2", "rollout_steps": 5}),
    ],
)
def test_resume_from_any_pause_is_bit_identical(model, options, monkeypatch):
    settings = Settings(iterations=3, eval_every=2, **SMALL | options)
    trainer = create_trainer(fastac.load_model(model), settings)

    def finish(run):
        checkpoints = []
        while run.iteration < 3:
            run.advance()
            checkpoints.append(run.get_checkpoint())
        return run.get_outcome(), checkpoints

    expected = finish(trainer.start_run(1))[0]
    monkeypatch.setattr("fastac.algorithms.neural.run._ADVANCE_SECONDS", 0)
    checkpoints = finish(trainer.start_run(1))[1]
    assert len(checkpoints) > 30
    for checkpoint in checkpoints[::-13]:
        np.testing.assert_equal(finish(trainer.start_run(1, checkpoint))[0], expected)


def test_extended_sweep_equals_one_run_on_two_threads(tmp_path):
    options = {"memory": "gru:8", "seeds": 2, "anneal": False, "snapshot_every": 2, **SMALL}
    train("tiger", tmp_path / "runs.h5", total_steps=256, **options)
    extended = train("tiger", tmp_path / "runs.h5", total_steps=600, **options)
    expected = train("tiger", iterations=5, jobs=2, **options)
    assert extended[0].step_samples == 128
    for name in expected[0].datasets:
        np.testing.assert_array_equal(extended[0][name][:], expected[0][name][:], name)


def test_critics_get_the_same_samples():
    options = {"memory": "gru:8", "iterations": 1, "information": "cue", **SMALL}
    runs = train(build_cue_model(True), critic="asymmetric,symmetric,state,informed", **options)
    assert len({run.training_return.item() for run in runs}) == 1


def test_initial_policy_continues_from_results_and_exports(tmp_path):
    model = build_cue_model(True)
    trained = train(model, tmp_path / "runs.h5", memory="gru:9", **LEARNING)
    fastac.export_policy(trained, tmp_path / "policy.npz")
    options = LEARNING | {"iterations": 1}
    for name in ("runs.h5", "policy.npz"):
        run = train(model, memory="gru:9", initial_policy=tmp_path / name, **options)
        assert run.episode_return[0, 0] > 0.9
    for other in ({"memory": "gru:8"}, {"features": "mlp:9"}):
        with pytest.raises(InputError, match=r"initial_policy.*gru:9"):
            train(model, initial_policy=tmp_path / "policy.npz", **options | other)
    with pytest.raises(InputError, match="is a network"):
        train(model, initial_policy=tmp_path / "policy.npz")


def test_default_exploration_preserves_an_initial_policy(tmp_path):
    options = {"memory": "gru:9", "iterations": 40, "rollout_steps": 32, "eval_every": 40}
    options |= {"eval_episodes": 2, "final_episodes": 0}
    trained = train("tiger", tmp_path / "runs.h5", **options)
    options["initial_policy"] = tmp_path / "runs.h5"
    names = "entropy_coefficient", "entropy_floor", "barrier_coefficient"
    exploring = train("tiger", **options, **{name: trained.settings[name] for name in names})
    continued = train("tiger", **options)
    assert continued.training_return[0, :20].mean() > exploring.training_return[0, :20].mean() + 20


def test_barrier_keeps_costly_actions_in_use():
    def count_rarest_action(barrier_coefficient):
        settings = Settings(
            memory="gru:4", anneal=False, barrier_coefficient=barrier_coefficient, rollout_steps=16
        )
        run = create_trainer(fastac.load_model("tiger"), settings).start_run(0)
        while run.iteration < 30:
            run.advance()
        return np.bincount(run.buffer.arrays.actions.astype(int), minlength=3).min()

    assert count_rarest_action(0.0) < 10 < count_rarest_action(1.0)


def test_divergence_raises_numerical_error():
    with pytest.raises(NumericalError, match="reduce learning_rate"):
        train("tiger", memory="gru:8", learning_rate=1e30, iterations=5, **SMALL)


@pytest.mark.parametrize(
    ("model", "options", "message"),
    [
        ("tiger", {"memory": "gru:8", "td_steps": 10}, "td_steps"),
        ("tiger", {"num_envs": 4}, "num_envs"),
        ("tiger", {"memory": "gru:8", "algorithm": "nac", "clip_range": 0.1}, "clip_range"),
        ("tiger", {"memory": "gru:8", "features": "tabular"}, "features"),
        ("tiger", {"algorithm": "ppo", "features": "tabular"}, "is linear"),
        ("tiger", {"features": "mlp:8x"}, "mlp:64x64"),
        ("tiger", {"memory": "gru:8", "num_envs": 2, "minibatches": 3}, "minibatches=3"),
        ("tiger", {"memory": "gru:8", "num_envs": 1, "rollout_steps": 1}, "at least 2 steps"),
        ("tiger", {"memory": "gru:8", "iterations": 2, "total_steps": 9}, "give only one"),
        ("tiger", {"memory": "gru:50000"}, "parameters"),
        ("tiger", {"memory": "gru:64", "num_envs": 1e5, "rollout_steps": 1e5}, "GiB"),
        (TARGET, {"features": "linear"}, "is linear"),
    ],
)
def test_invalid_settings_raise_input_error(model, options, message):
    with pytest.raises(InputError, match=message):
        train(model, **options)


def test_mixed_grid_ignores_unused_settings_and_reports(tmp_path):
    options = {"iterations": 2, "td_steps": 50, "npg_steps": 50, "seeds": 2, **SMALL}
    critics = ["asymmetric", "symmetric"]
    path = tmp_path / "runs.h5"
    runs = train("tiger", path, memory=["window:1", "gru:8"], critic=critics, **options)
    assert [run.settings["algorithm"] for run in runs] == ["nac", "nac", "ppo", "ppo"]
    assert [run.step_samples for run in runs] == [100, 100, 128, 128]
    assert runs[0].settings["num_envs"] is None
    assert runs[2].settings["td_steps"] is None
    assert len(fastac.compare(runs).rows) == 4
    assert len(runs.to_pandas())
    assert runs.to_xarray().sizes["config"] == 4
    fastac.report(runs, tmp_path / "report.html")
    assert "gru:8" in (tmp_path / "report.html").read_text()


def test_truncated_returns_are_not_compared_with_the_optimum(tmp_path):
    """Every policy has the return -10 over entire episodes, and -1.9 over two steps."""
    model = fastac.Model(
        start=[1], transition=np.ones((1, 2, 1)), observation=[[1]], reward=[[-1, -1]], discount=0.9
    )
    options = {"memory": "gru:4", "iterations": 1, **SMALL}
    assert train(model, **options).attributes["optimum_upper_bound"] == pytest.approx(-10)
    train(model, tmp_path / "runs.h5", max_episode_steps=2, **options)
    runs = fastac.open_results(tmp_path / "runs.h5")
    assert runs[0].final_return == pytest.approx(-1.9)
    for name in ("uniform_return", "optimum_lower_bound", "optimum_upper_bound", "mdp_return"):
        assert runs[0].attributes[name] == pytest.approx(-1.9)


def test_each_step_limit_is_a_separate_problem():
    critics, limits = ["asymmetric", "symmetric"], [1, 2, None]
    runs = train(
        "tiger", memory="gru:4", critic=critics, max_episode_steps=limits, iterations=1, **SMALL
    )
    comparison = fastac.compare(runs)
    limit_by_config = {row.config: row.step_limit for row in comparison.rows}
    pairs = [(row.config, row.difference.baseline) for row in comparison.rows if row.difference]
    assert [[limit_by_config[config] for config in pair] for pair in pairs] == [
        [limit] * 2 for limit in limits
    ]
    assert not any(row.difference for row in fastac.compare(runs.select(critic="symmetric")).rows)
    assert len(fastac.plots.curves_figure(runs.select(critic="symmetric")).axes) == 3
    assert len(fastac.plots.returns_figure(runs).axes) == 3
    labels = ["tiger, max_episode_steps 1", "tiger, max_episode_steps 2", "tiger"]
    aggregate = fastac.aggregate_results(runs, reference=dict.fromkeys(labels, (0, 1)))
    assert [scale.model for scale in aggregate.models] == labels and len(aggregate.methods) == 2
    assert [run.attributes["mdp_return"] for run in runs[:3]] == pytest.approx([10, 19.5, 200])
    with pytest.raises(fastac.InputError, match="max_episode_steps"):
        fastac.select_hyperparameters(runs, "max_episode_steps")


def test_tuning_compares_runs_with_equal_total_steps(tmp_path):
    grid = {"total_steps": [128, 256], "num_envs": [4, 8], "seeds": 2}
    runs = train("tiger", memory="gru:4", **SMALL | grid)
    assert runs.distinguishing == ["total_steps", "num_envs"]
    choices = fastac.select_hyperparameters(runs).tuning.choices
    assert [(choice.label, choice.candidate_count) for choice in choices] == [
        ("total_steps 128", 2),
        ("total_steps 256", 2),
    ]
    (tmp_path / "sweep.toml").write_text(runs.to_toml())
    repeated = fastac.sweep(tmp_path / "sweep.toml", jobs=1)
    np.testing.assert_array_equal(repeated.summary["final_return"], runs.summary["final_return"])


def test_simulator_defaults_may_name_a_network():
    model = TARGET.replace(defaults={"memory": "gru:5", "iterations": 2})
    assert [train(model, **SMALL).settings[name] for name in ("memory", "iterations")] == [
        "gru:5",
        2,
    ]
