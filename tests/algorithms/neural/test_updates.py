"""Entire updates on one rollout, against the JAX baseline and against dense linear algebra."""

from importlib.util import find_spec

import numpy as np
import pytest
from scipy import special, stats

import fastac
from fastac.algorithms.neural.critic import Critic
from fastac.algorithms.neural.exploration import ExplorationSchedule
from fastac.algorithms.neural.networks import draw_initial_weights
from fastac.algorithms.neural.npg import DAMPING, NaturalGradientActor
from fastac.algorithms.registry import create_trainer
from fastac.kernels.neural.layers import NO_CATEGORY
from fastac.kernels.simulator.frames import TERMINATED, TRUNCATED
from fastac.policies.architecture import NumpyNetwork
from fastac.settings.training import Settings
from fastac_bench.baselines.jax_ppo_driver import run_one_update
from fastac_bench.harness.worker import Worker

ENV_COUNT, STEP_COUNT = 8, 24


def start_run(model="hidden-cartpole", memory="gru:20", **options):
    """Return a run with random critic weights and a rollout that starts inside episodes."""
    settings = Settings(memory=memory, num_envs=ENV_COUNT, rollout_steps=STEP_COUNT, **options)
    trainer = create_trainer(fastac.load_model(model), settings)
    run = trainer.start_run(0)
    critic, rng = run.learner.critic, np.random.default_rng(1)
    weights = draw_initial_weights(trainer.agent.critic, rng, 1.0)
    critic.network.parameters[:] = critic.network.import_vector(weights)
    list(run.buffer.collect(STEP_COUNT))
    critic.estimate_advantages(0.95, 0.95)
    list(run.buffer.collect(5))
    return trainer, run


def convert_network(network):
    weights = network.export_vector(network.parameters)
    first, projection, recurrent, head = network.architecture.split_weights(np.float32(weights))
    bias_row, size = len(network.architecture.real_columns), len(head) - 1
    return {
        "embedding": np.delete(first, bias_row, axis=0),
        "embedding_bias": first[bias_row],
        "input": projection[:-1],
        "input_bias": projection[-1],
        "recurrent": recurrent[:-1],
        "recurrent_bias": recurrent[-1, 2 * size :],
        "head": head[:-1],
        "head_bias": head[-1],
    }


def convert_inputs(encoder):
    """Return [step, environment, real inputs and then the one-hot previous action]."""
    shape, inputs = (STEP_COUNT + 1, ENV_COUNT), encoder.inputs
    reals = inputs.reals.reshape(len(inputs.is_first), -1)[: np.prod(shape)].reshape(*shape, -1)
    actions = inputs.categories[: np.prod(shape)].reshape(*shape, 1)
    return np.dstack([reals, np.float32(actions == [0, 1])])


@pytest.mark.skipif(not find_spec("jax"), reason="jax is not installed")
def test_ppo_update_matches_jax(monkeypatch):
    monkeypatch.setattr(Critic, "offset", 0.0)  # the baseline does not normalize its targets
    monkeypatch.setattr(Critic, "scale", 1.0)
    options = {"learning_rate": 0.01, "entropy_coefficient": 0.02}
    _, run = start_run(gae_lambda=0.95, **options)
    buffer, rollout, shape = run.buffer, run.buffer.arrays, (STEP_COUNT, ENV_COUNT)
    assert TERMINATED in rollout.endings
    networks = run.policy.network, run.learner.critic.network
    initial = tuple(map(convert_network, networks))
    critic_hidden = run.learner.critic.checkpoint_arrays["hidden"]
    hidden = buffer.initial_hidden[:, :20].copy(), critic_hidden[:, :20].copy()
    jax_rollout = (
        convert_inputs(buffer.policy_encoder),
        convert_inputs(buffer.privileged_encoder),
        np.float32(1 - buffer.policy_encoder.inputs.is_first.reshape(-1, ENV_COUNT)),
        np.float32(rollout.actions.reshape(*shape, 1) == [0, 1]),
        np.float32(rollout.log_probabilities.reshape(shape)),
        np.float32(rollout.rewards.reshape(shape)),
    )
    minibatches = buffer.draw_minibatches(np.random.default_rng(2), 4, 4)
    order = np.array([minibatch.sequences for minibatch in minibatches])
    with Worker() as worker:
        arguments = initial, hidden, jax_rollout, order
        expected = worker.call(run_one_update, *arguments, reward_scale=1.0, **options)

    list(run.learner.update(np.random.default_rng(2), 1.0))

    for network, before, after in zip(networks, initial, expected, strict=True):
        for name, actual in convert_network(network).items():
            change = np.linalg.norm(after[name] - before[name])
            assert change > 0.005, name
            assert np.linalg.norm(actual - after[name]) < 0.002 * change, name


def test_natural_gradient_solves_the_least_squares_problem():
    trainer, run = start_run(memory="gru:3", algorithm="nac", cg_steps=100)
    buffer, network, rows = run.buffer, run.policy.network, run.buffer.arrays.rows
    network.parameters[:] = network.import_vector(
        draw_initial_weights(trainer.agent.actor, np.random.default_rng(0), 1.0)
    )
    inputs, hidden = buffer.policy_encoder.inputs, buffer.initial_hidden.copy()
    scores = run.policy.evaluate_actions(inputs, buffer.arrays, rows, hidden).scores
    scores, jacobian = scores.reshape(len(rows), -1), []
    for row in rows:
        network.output_gradients[:] = scores * (rows == row)[:, None]
        jacobian.append(network.export_vector(network.backward()))
    jacobian, targets = np.array(jacobian), np.random.default_rng(1).normal(size=len(rows))
    fisher = jacobian.T @ jacobian / len(rows) + DAMPING * np.eye(jacobian.shape[1])
    expected = np.linalg.solve(fisher, jacobian.T @ targets / len(rows))

    steps = NaturalGradientActor(run.policy, buffer, trainer.settings).fit_natural_gradient(
        scores, targets
    )
    with pytest.raises(StopIteration) as stop:
        for _ in range(101):
            next(steps)

    solution, fitted = stop.value.value
    np.testing.assert_allclose(network.export_vector(solution), expected, atol=1e-3)
    np.testing.assert_allclose(fitted, jacobian @ expected, atol=1e-3)


def test_td_errors_bootstrap_on_the_truncated_history():
    trainer, run = start_run("tiger", max_episode_steps=4)
    critic, encoder, rollout = run.learner.critic, run.buffer.privileged_encoder, run.buffer.arrays
    architecture, network = trainer.agent.critic, critic.network
    weights = network.export_vector(network.parameters)
    reference = NumpyNetwork(architecture, weights, encoder.statistics)
    categories = encoder.inputs.categories.reshape(len(encoder.inputs.is_first), -1)
    offset, scale = critic.offset, critic.scale

    def compute_value(row, hidden):
        frame, values = np.zeros(len(trainer.agent.frame.variables)), categories[row]
        frame[list(architecture.category_columns)] = np.where(
            values == NO_CATEGORY, 0, values - architecture.first_embeddings
        )
        output, hidden = reference.apply(frame, encoder.inputs.is_first[row], hidden)
        return offset + scale * output.item(), hidden

    expected = np.zeros(len(rollout.rows))
    for env in range(ENV_COUNT):
        for row in rollout.rows[env::ENV_COUNT]:
            if encoder.inputs.is_first[row]:
                hidden = reference.create_hidden_state()
            value, hidden = compute_value(row, hidden)
            is_truncated = rollout.endings[row] == TRUNCATED
            next_row = row + (encoder.arrays.final_row if is_truncated else ENV_COUNT)
            expected[row] = rollout.rewards[row] + 0.95 * compute_value(next_row, hidden)[0] - value
    assert (rollout.endings == TRUNCATED).sum() == len(expected) // 4
    assert not encoder.inputs.is_first[encoder.arrays.final_row :].any()

    # The second call follows a change of the targets' normalization, which preserves the values.
    for _ in range(2):
        np.testing.assert_allclose(critic.estimate_advantages(0.9, 0.9)[1], expected, atol=0.01)
    assert critic.scale != scale


@pytest.mark.parametrize("declared", [(-3, 3), (-1e6, 1e6), (0, 1e12)])
def test_input_statistics_are_those_of_the_frames_for_any_declared_range(declared):
    _, run = start_run()
    encoder, rng = run.buffer.policy_encoder, np.random.default_rng(0)
    encoder.statistics[:] = 0, np.mean(declared), np.ptp(declared) ** 2 / 12
    frames = rng.normal([2, 1], [0.01, 0], (4, 1000, 2))
    for values in frames:
        centered = values - encoder.statistics[:, 1]
        encoder.moments[:] = np.transpose([(centered**power).sum(axis=0) for power in range(3)])
        encoder.update_statistics()
    (count, mean, variance), constant = encoder.statistics
    counted = frames[..., 0].ravel()[-int(count) :]
    assert count >= 3000
    np.testing.assert_allclose([mean, variance], [counted.mean(), counted.var()], rtol=1e-4)
    np.testing.assert_allclose(constant, [0, 1, np.ptp(declared) ** 2 / 12])


def test_input_statistics_count_each_frame_of_a_rollout_once():
    _, run = start_run()
    encoder, row_count, frames = run.buffer.policy_encoder, run.buffer.row_count, []
    encoder.moments[:] = 0
    for _ in range(3):
        list(run.buffer.collect(7))
        normalized = encoder.inputs.reals.reshape(-1, 2)[:row_count]
        frames.append(normalized / encoder.arrays.inverse_deviations + encoder.arrays.means)
        encoder.update_statistics()
    values = np.vstack(frames)
    expected = np.column_stack([[len(values)] * 2, values.mean(axis=0), values.var(axis=0)])
    np.testing.assert_allclose(encoder.statistics, expected, rtol=1e-4)


def test_advantages_and_targets_have_their_own_lambda():
    _, run = start_run()
    critic = run.learner.critic
    hidden, targets = critic.checkpoint_arrays["hidden"].copy(), {}
    for target_lambda in (0.0, 1.0):
        critic.checkpoint_arrays["hidden"][:] = hidden
        advantages, td_errors = critic.estimate_advantages(0.0, target_lambda)
        np.testing.assert_array_equal(advantages, td_errors)
        targets[target_lambda] = critic.offset + critic.scale * critic._targets
    errors, expected = td_errors.reshape(STEP_COUNT, ENV_COUNT), np.zeros((STEP_COUNT, ENV_COUNT))
    continues = run.buffer.arrays.endings.reshape(errors.shape) == 0
    for step in reversed(range(STEP_COUNT - 1)):
        expected[step] = 0.99 * continues[step] * (errors[step + 1] + expected[step + 1])
    np.testing.assert_allclose(targets[1.0] - targets[0.0], expected.ravel(), atol=1e-3)


@pytest.mark.parametrize(("memory", "final_weight"), [("gru:4", -0.05), ("window:1", 0.0)])
def test_exploration_ends_before_the_run_and_then_a_gru_is_sharpened(memory, final_weight):
    features = {} if memory == "gru:4" else {"features": "mlp:4"}
    trainer, run = start_run(memory=memory, **features)
    schedule, rollout = ExplorationSchedule(run.policy, trainer.settings), run.buffer.arrays
    advantages = np.array([-1.0, 1.0])
    weights = [schedule.compute_weights(rollout, advantages, decay) for decay in (1, 0.6, 0.2, 0.1)]
    np.testing.assert_allclose(weights, [(0.15, 0.04), (0.0375, 0.02), (0, 0), (final_weight, 0)])
    rollout.log_probabilities[:] = -0.15 * np.log(2)  # a quarter of the floor
    assert schedule.compute_weights(rollout, advantages, 1).entropy == pytest.approx(0.15 + 0.75)


@pytest.mark.parametrize("is_continuous", [False, True])
def test_sampled_actions_follow_the_distribution(is_continuous):
    model, biases = ("gym:Pendulum-v1", [0.3, -1.0]) if is_continuous else ("tiger", [1, -1, 0.5])
    settings = Settings(memory="gru:4", critic="symmetric", rollout_steps=64)
    run = create_trainer(fastac.load_model(model), settings).start_run(0)
    snapshot, buffer = run.policy.export_snapshot(), run.buffer
    head = run.policy.architecture.split_weights(
        snapshot[: run.policy.architecture.parameter_count]
    )[-1]
    head[:-1], head[-1] = 0, biases
    run.policy.import_snapshot(snapshot)
    list(buffer.collect(64))
    actions, log_probabilities = buffer.arrays.actions, buffer.arrays.log_probabilities
    if is_continuous:
        normal = stats.norm(0.3, np.exp(-1.0))
        assert stats.kstest(actions, normal.cdf).pvalue > 0.001
        np.testing.assert_allclose(log_probabilities, normal.logpdf(actions), atol=1e-5)
    else:
        expected, indices = special.softmax(biases), actions.astype(int)
        assert stats.chisquare(np.bincount(indices), expected * len(actions)).pvalue > 0.001
        np.testing.assert_allclose(log_probabilities, np.log(expected[indices]), atol=1e-5)
