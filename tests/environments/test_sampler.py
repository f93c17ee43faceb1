"""Compare the simulator's sampler with exact distributions and with equivalent finite models."""

import numpy as np
import pytest

import fastac
from fastac.algorithms.registry import create_trainer
from fastac.jit.decorators import kernel
from fastac.kernels.exponential import exp
from fastac.settings.training import Settings

GAMMA = 0.8
FROZEN = {"iterations": 1, "policy_rate": 1e-12, "seeds": 1, "eval_episodes": 4000}


def reset_corridor(state, observation, rng):
    pass


def step_corridor(state, action, observation, rng):
    """Action 1 terminates with reward 0; action 0 advances with reward position - 3."""
    reward = state[0] - 3
    state[0] = observation[0] = (state[0] + 1) % 4
    return reward * (1 - action), action == 1, state[0] == 3 and len(state) == 2


def build_corridor(max_steps=None, has_truncation_flag=False):
    state = {"position": 4} | ({"unused": 1} if has_truncation_flag else {})
    return fastac.Simulator(
        reset=reset_corridor, step=step_corridor, state=state, observation={"position": 4},
        actions=2, discount=GAMMA, rewards=(-3, 0), max_steps=max_steps,
    )  # fmt: skip


def compute_corridor_q(bonus=0.0):
    """Q(position, 0) of the uniform policy; Q(position, 1) is the bonus alone."""
    discounted_transition = GAMMA * np.roll(np.eye(4), 1, axis=1) / 2
    return np.linalg.solve(
        np.eye(4) - discounted_transition, np.arange(4) - 3 + bonus + GAMMA * bonus / 2
    )


def get_learned_q(run):
    return run.attributes["critic_scale"] * run.critic_weights[0] + run.critic_offset[0]


@pytest.mark.parametrize("sampler", ["markov", "rollout"])
@pytest.mark.parametrize("preset", ["practical", "paper"])
@pytest.mark.parametrize("bootstrap, entropy", [(1, 0), (3, 0), (2, 0.5)])
def test_terminal_state_has_zero_unscaled_reward(sampler, preset, bootstrap, entropy):
    run = fastac.train(
        build_corridor(), critic="state", sampler=sampler, preset=preset, bootstrap=bootstrap,
        entropy=entropy, td_steps=4e6, td_rate=0.05, **FROZEN,
    )  # fmt: skip
    bonus, value = entropy * np.log(2), compute_corridor_q()[0] / 2
    np.testing.assert_allclose(get_learned_q(run)[:, 0], compute_corridor_q(bonus), atol=0.1)
    np.testing.assert_allclose(get_learned_q(run)[:, 1], bonus, atol=0.1)
    assert run.sampled_return[0, 0] == pytest.approx(value, abs=0.03)
    assert abs(run.expected_return[0, 0] - value) < 4 * run.expected_return_error[0, 0]
    assert run.episode_length[0, 0] == pytest.approx(2, abs=0.1)


@pytest.mark.parametrize(
    "model", [build_corridor(max_steps=3), build_corridor(has_truncation_flag=True)]
)
@pytest.mark.parametrize("bootstrap", [1, 4])
def test_truncation_bootstraps(model, bootstrap):
    """No sample starts in position 3, so its Q stays at a scaled 0, which is -15."""
    run = fastac.train(
        model, critic="state", preset="paper", sampler="markov", bootstrap=bootstrap,
        td_steps=1e6, td_rate=0.05, **FROZEN,
    )  # fmt: skip
    last = -1 + GAMMA * -15
    expected = [-3 + GAMMA * (-2 + GAMMA * last / 2) / 2, -2 + GAMMA * last / 2, last]
    np.testing.assert_allclose(get_learned_q(run)[:3, 0], expected, atol=0.1)
    assert run.episode_length[0, 0] == pytest.approx(1.75, abs=0.06)
    assert run.episode_return[0, 0] == pytest.approx(-3 / 2 - 2 / 4 - 1 / 8, abs=0.15)


@pytest.mark.parametrize("sampler", ["markov", "rollout"])
def test_samples_follow_the_visitation(sampler):
    settings = Settings(
        critic="state", sampler=sampler, td_steps=1024, npg_steps=1024, policy_rate=1e-12
    )
    run, critic_inputs = create_trainer(build_corridor(), settings).start_run(0), []
    for iteration in range(1, 200):
        while run.iteration < iteration:
            run.loop.advance(iteration)
        critic_inputs.append(run.loop.learner.batch.critic_input.copy())
    alive = (1 - GAMMA) * (GAMMA / 2) ** np.arange(4) / (1 - (GAMMA / 2) ** 4)
    frequencies = np.bincount(np.concatenate(critic_inputs)) / np.size(critic_inputs)
    np.testing.assert_allclose(frequencies, [*alive, 1 - alive.sum()], atol=0.006)


def tabulate_policy(run, labels):
    """The exported policy's probabilities in each of the table's `window:1` agent states."""
    policy, rows = fastac.export_policy(run), []
    for observation in labels:
        policy.agent_state = np.array([0, 0] if observation is None else [observation, 1], float)
        rows.append(policy.probabilities)
    return np.array(rows)


@pytest.mark.parametrize("name", ["tiger", "rocksample:4,4"])
def test_a_simulator_agrees_with_its_table(name, tiger):
    table = fastac.load_model(name)
    simulator = tiger if name == "tiger" else fastac.load_model("rocksample-sim:4,4")
    options = {"memory": "window:1", "seeds": 1, "td_steps": 2e4, "npg_steps": 2e4}
    early = fastac.train(simulator, iterations=8, eval_episodes=4000, **options)
    names = fastac.agent_states(table)
    observations = [
        table.observation_names.index(label) if index else None for index, label in enumerate(names)
    ]
    exact = fastac.train(
        table, initial_policy=tabulate_policy(early, observations), iterations=1, **options
    ).expected_return[0, 0]
    assert exact > early.expected_return[0, 0] + 8 * early.expected_return_error[0, 0]
    assert abs(early.final_return[0] - exact) < 4 * early.expected_return_error[0, -1]
    simulator_run, table_run = (
        fastac.train(model, iterations=200, **options) for model in (simulator, table)
    )
    margin = 0.05 + 4 * simulator_run.expected_return_error[0, -1]
    assert simulator_run.final_return[0] == pytest.approx(table_run.final_return[0], abs=margin)


@pytest.mark.parametrize("source", ["rocksample-sim:4,4", "hidden-cartpole"])
def test_a_resume_at_any_call_is_exact(source):
    settings = Settings(
        iterations=4, td_steps=2500, npg_steps=1500, bootstrap=3, entropy=0.01, eval_every=2,
        eval_episodes=20, snapshot_every=3,
    )  # fmt: skip
    trainer = create_trainer(fastac.load_model(source), settings)

    def run_to_end(is_resumed):
        run, rows = trainer.start_run(3), {}
        while run.iteration < 4:
            if is_resumed:
                run = trainer.start_run(3, run.get_checkpoint())
                run.loop.samples_per_call = 1
            for name, new_rows in run.advance().items():
                rows.setdefault(name, []).extend(new_rows)
        return rows, run.get_outcome()

    np.testing.assert_equal(run_to_end(True), run_to_end(False))


def test_evaluations_do_not_affect_training(tiger):
    frequent_run, sparse_run = (
        fastac.train(tiger, iterations=5, td_steps=500, npg_steps=500, seeds=1, eval_every=every)
        for every in (1, 5)
    )
    np.testing.assert_array_equal(frequent_run.policy_weights, sparse_run.policy_weights)
    np.testing.assert_array_equal(
        frequent_run.expected_return[:, [0, 5]], sparse_run.expected_return
    )
    assert frequent_run.attributes["returns"] == "estimated"
    assert (frequent_run.settings["sampler"], frequent_run.settings["rewards"]) == (
        "markov",
        "sampled",
    )


@kernel
def exponentiate(values):
    for i in range(len(values)):
        values[i] = exp(values[i])


def test_the_softmax_exponential_keeps_its_error_bound():
    x = np.append(np.random.default_rng(0).uniform(-1, 1, 10**5) ** 3 * 700, 0)
    result = x.copy()
    exponentiate(result)
    assert (abs(result / np.exp(x) - 1) <= (2 + abs(x)) * 2.0**-52).all()
    assert result[-1] == 1


def test_rng_distributions_have_the_expected_moments():
    def step(state, action, observation, rng):
        x = rng.normal(1, 2) + rng.uniform(2, 4) + rng.integers(3, 6) + rng.normal()
        return min(max(x, -99), 99), True

    model = fastac.Simulator(
        reset=reset_corridor, step=step, state={"s": 1}, observation={}, actions=1, discount=0,
        rewards=(-99, 99),
    )  # fmt: skip
    run = fastac.train(model, td_steps=10, npg_steps=10, **FROZEN | {"eval_episodes": 10**5})
    assert run.final_return[0] == pytest.approx(8, abs=0.04)
    assert run.expected_return_error[0, -1] ** 2 * 10**5 == pytest.approx(6, rel=0.03)
