"""Recurrent PPO on position-only CartPole in plain JAX (float32), compiled as one program.

Actor and critic are separate networks, Dense + ReLU -> GRU -> linear head, of the observation and
the previous action. The critic also reads the state. The time limit is terminal. The driver sets
the XLA flags that this needs for its speed.
"""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import jax
import numpy as np
from jax import lax, nn, random, tree
from jax import numpy as jnp

type Array = Any  # traced
type Network = dict[str, Array]
GAE_LAMBDA, CLIP_RANGE, VALUE_COEFFICIENT, MAX_GRADIENT_NORM = 0.95, 0.2, 0.25, 0.5


class Config(NamedTuple):
    hidden_size: int = 64
    environment_count: int = 32
    rollout_length: int = 128
    epoch_count: int = 4
    minibatch_count: int = 4
    learning_rate: float = 2e-3
    discount: float = 0.99
    entropy_coefficient: float = 0.01
    reward_scale: float = 0.05


class Environment(NamedTuple):
    reset: Callable[..., Any]  # uniform noise[batch, 4] -> state, observation
    step: Callable[..., Any]  # state, action, noise -> state, observation, reward, terminated
    encode_state: Callable[[Array], Array]
    action_count: int
    time_limit: int


def sample_categorical(cdf: Array, uniform: Array) -> Array:
    return (cdf[..., :-1] <= uniform[:, None] * cdf[..., -1:]).sum(1)


def make_cartpole(time_limit: int = 500) -> Environment:
    """Return CartPole observed by position and angle, each divided by its termination limit."""
    scale = jnp.array([1 / 2.4, 1, 1 / 0.2095, 1])

    def reset(noise: Array) -> tuple[Array, Array]:
        return (state := 0.1 * noise - 0.05), (state * scale)[:, ::2]

    def step(state: Array, action: Array, noise: Array) -> tuple[Array, Array, Array, Array]:
        sin, cos = jnp.sin(state[:, 2]), jnp.cos(state[:, 2])
        force = (20.0 * action - 10 + 0.05 * state[:, 3] ** 2 * sin) / 1.1
        angular = (9.8 * sin - cos * force) / (0.5 * (4 / 3 - 0.1 * cos**2 / 1.1))
        linear = force - 0.05 * angular * cos / 1.1
        state += 0.02 * jnp.stack([state[:, 1], linear, state[:, 3], angular], 1)
        observation = (state * scale)[:, ::2]
        return state, observation, jnp.ones(len(state)), (abs(observation) > 1).any(1)

    return Environment(reset, step, lambda state: state * scale, 2, time_limit)


def create_network(rng: Any, inputs: int, size: int, outputs: int, head_gain: float) -> Network:
    shapes = (inputs, size), (size, 3 * size), (size, 3 * size), (size, outputs)
    network = {}
    for name, shape in zip(("embedding", "input", "recurrent", "head"), shapes, strict=True):
        deviation = (head_gain if name == "head" else 1) / shape[0] ** 0.5
        network[name] = jnp.float32(rng.normal(0, deviation, shape))
        network[f"{name}_bias"] = jnp.zeros(size if name == "recurrent" else shape[1])
    return network


def project_inputs(network: Network, inputs: Array) -> Array:
    embedding = nn.relu(inputs @ network["embedding"] + network["embedding_bias"])
    return embedding @ network["input"] + network["input_bias"]


def step_gru(blocks: list[Array], bias: Array, hidden: Array, inputs: tuple[Array, Array]) -> Any:
    """Advance `hidden` by `inputs` = (projection, mask); mask is 0 at an episode's first step."""
    previous = hidden * inputs[1]
    x, h = jnp.split(inputs[0], 3, 1), [previous @ block for block in blocks]
    reset, update = (0.5 + 0.5 * jnp.tanh(0.5 * (x[k] + h[k])) for k in (0, 1))
    candidate = jnp.tanh(x[2] + reset * (h[2] + bias))
    hidden = candidate + update * (previous - candidate)
    return hidden, (hidden, previous, reset, update, candidate, h[2] + bias)


def scan_forward(weight: Array, bias: Array, hidden: Array, projection: Array, mask: Array) -> Any:
    blocks = jnp.split(weight, 3, 1)
    outputs, *gates = lax.scan(partial(step_gru, blocks, bias), hidden, (projection, mask))[1]
    return outputs, ([block.T for block in blocks], mask, *gates)


def scan_backward(residuals: Any, d_outputs: Array) -> Any:
    def step_backward(gradient: Array, inputs: Any) -> Any:
        gradient, (mask, previous, reset, update, candidate, h) = gradient + inputs[0], inputs[1]
        d_candidate = gradient * (1 - update) * (1 - candidate**2)
        d_update = gradient * (previous - candidate) * update * (1 - update)
        d_gates = d_candidate * h * reset * (1 - reset), d_update, d_candidate * reset
        gradient = sum((d_gates[k] @ residuals[0][k] for k in range(3)), gradient * update)
        return gradient * mask, (jnp.hstack(d_gates), d_candidate)

    inputs, zeros, size = (d_outputs, residuals[1:]), 0 * d_outputs[0], d_outputs.shape[2]
    d_hidden, (d_gates, d_candidate) = lax.scan(step_backward, zeros, inputs, reverse=True)
    d_weight = residuals[2].reshape(-1, size).T @ d_gates.reshape(-1, 3 * size)  # One GEMM.
    d_projection = jnp.dstack([d_gates[..., : 2 * size], d_candidate])
    return d_weight, d_gates[..., 2 * size :].sum((0, 1)), d_hidden, d_projection, None


scan_gru = jax.custom_vjp(lambda *arguments: scan_forward(*arguments)[0])
scan_gru.defvjp(scan_forward, scan_backward)


def apply_network(network: Network, hidden: Array, inputs: Array, mask: Array) -> Any:
    projection = project_inputs(network, inputs.reshape(mask.size, -1)).reshape(*mask.shape, -1)
    weights = network["recurrent"], network["recurrent_bias"]
    states = scan_gru(*weights, hidden, projection, mask[..., None])
    return states @ network["head"] + network["head_bias"], states


def compute_loss(networks: Any, config: Config, hidden: Any, minibatch: Any) -> Array:
    inputs, critic_inputs, mask, one_hot, old_log_probability, advantage, target = minibatch
    log_policy = nn.log_softmax(apply_network(networks[0], hidden[0], inputs, mask)[0])
    value = apply_network(networks[1], hidden[1], critic_inputs, mask)[0][..., 0]
    ratio = jnp.exp((log_policy * one_hot).sum(2) - old_log_probability)
    advantage = (advantage - advantage.mean()) / (advantage.std() + 1e-8)
    gain = jnp.minimum(ratio * advantage, ratio.clip(1 - CLIP_RANGE, 1 + CLIP_RANGE) * advantage)
    gain -= config.entropy_coefficient * (jnp.exp(log_policy) * log_policy).sum(2)
    return (VALUE_COEFFICIENT * (value - target) ** 2 - gain).mean()


def clip_gradient(gradient: Network) -> Network:
    norm = jnp.sqrt(sum(jnp.vdot(g, g) for g in tree.leaves(gradient)))
    return tree.map(lambda g: g * jnp.minimum(1, MAX_GRADIENT_NORM / (norm + 1e-8)), gradient)


def step_adam(config: Config, hidden: Any, batch: Any, optimizer: Any, indices: Array) -> Any:
    networks, first, second, count = optimizer
    minibatch = tree.map(lambda x: x[indices], hidden), tree.map(lambda x: x[:, indices], batch)
    gradient = jax.grad(compute_loss)(networks, config, *minibatch)
    gradient = tuple(map(clip_gradient, gradient))
    first = tree.map(lambda m, g: 0.9 * m + 0.1 * g, first, gradient)
    second = tree.map(lambda v, g: 0.999 * v + 0.001 * g**2, second, gradient)
    rate = config.learning_rate * jnp.sqrt(1 - 0.999**count) / (1 - 0.9**count)
    networks = tree.map(lambda w, m, v: w - rate * m / (v**0.5 + 1e-8), networks, first, second)
    return (networks, first, second, count + 1), None


def start_episodes(env: Environment, noise: Array) -> Any:
    (state, observation), zeros = env.reset(noise), jnp.zeros(len(noise))
    return state, jnp.pad(observation, ((0, 0), (0, env.action_count))), zeros, zeros


def step_episodes(env: Environment, actor: Network, carry: Any, noise: Array) -> Any:
    hidden, (state, inputs, step_count, total) = carry
    gru_inputs = project_inputs(actor, inputs), jnp.sign(step_count)[:, None]
    blocks = jnp.split(actor["recurrent"], 3, 1)
    hidden = step_gru(blocks, actor["recurrent_bias"], hidden, gru_inputs)[0]
    log_policy = nn.log_softmax(hidden @ actor["head"] + actor["head_bias"])
    action = sample_categorical(jnp.exp(log_policy).cumsum(1), noise[:, 8])
    successor, observation, reward, done = env.step(state, action, noise[:, :4])
    done, one_hot = done | (step_count + 1 >= env.time_limit), nn.one_hot(action, env.action_count)
    running = successor, jnp.hstack([observation, one_hot]), step_count + 1, total + reward
    initial = start_episodes(env, noise[:, 4:8])
    episodes = tree.map(lambda a, b: jnp.where(done, a.T, b.T).T, initial, running)
    record = one_hot, (log_policy * one_hot).sum(1), reward, (total + reward) * done
    return (hidden, episodes), ((state, inputs, step_count), record)


def learn_from_rollout(
    config: Config, optimizer: Any, hidden: Any, rollout: Any, order: Array
) -> Any:
    """Return the optimizer after one minibatch for each row of `order`, and the critic's state.

    The inputs and the mask have one more step than the actions, log-probabilities and rewards.
    """
    inputs, critic_inputs, mask, one_hot, log_probability, reward = rollout
    value, states = apply_network(optimizer[0][1], hidden[1], critic_inputs, mask)
    value, discount = value[..., 0], config.discount * mask[1:]
    td_error = config.reward_scale * reward + discount * value[1:] - value[:-1]
    terms = td_error, GAE_LAMBDA * discount
    gae = lax.scan(lambda a, x: (x[0] + x[1] * a,) * 2, 0 * value[0], terms, reverse=True)[1]
    batch = (
        inputs[:-1],
        critic_inputs[:-1],
        mask[:-1],
        one_hot,
        log_probability,
        gae,
        gae + value[:-1],
    )
    return lax.scan(partial(step_adam, config, hidden, batch), optimizer, order)[0], states[-2]


def run_update(env: Environment, config: Config, carry: Any, key: Array) -> Any:
    """Collect a rollout and optimize. Output the sum and the count of completed episode returns."""
    (optimizer, hidden, episodes), keys = carry, random.split(key)
    noise = random.uniform(keys[0], (config.rollout_length, config.environment_count, 9))
    step = partial(step_episodes, env, optimizer[0][0])
    (actor_hidden, episodes), (history, record) = lax.scan(step, (hidden[0], episodes), noise)
    state, inputs, mask = tree.map(lambda x, y: jnp.vstack([x, y[None]]), history, episodes[:3])
    mask = jnp.sign(mask)  # from the step count: 0 at an episode's first step, otherwise 1
    rollout = inputs, jnp.dstack([inputs, env.encode_state(state)]), mask, *record[:3]
    order = jnp.argsort(random.uniform(keys[1], (config.epoch_count, config.environment_count)))
    order = order.reshape(config.epoch_count * config.minibatch_count, -1)
    optimizer, critic_hidden = learn_from_rollout(config, optimizer, hidden, rollout, order)
    statistics = record[3].sum(), (1 - mask[1:]).sum()
    return (optimizer, (actor_hidden, critic_hidden), episodes), statistics


def evaluate_actor(env: Environment, episode_count: int, actor: Network, key: Array) -> Array:
    """Return the mean undiscounted return of the first episode in each of new environments."""
    noise = random.uniform(key, (env.time_limit + 1, episode_count, 9))
    hidden = jnp.zeros((episode_count, len(actor["recurrent"])))
    carry = hidden, start_episodes(env, noise[0, :, :4])
    returns = lax.scan(partial(step_episodes, env, actor), carry, noise[1:])[1][1][3]
    return returns[(returns != 0).argmax(0), jnp.arange(episode_count)].mean()


def create_optimizer(networks: tuple[Network, Network]) -> Any:
    moments = tree.map(jnp.zeros_like, networks)
    return networks, moments, moments, jnp.float32(1)


def create_training_arguments(
    env: Environment, config: Config, update_count: int, seed: int
) -> Any:
    """Return the arguments of the function that `compile_training` returns."""
    rng, size = np.random.default_rng(seed), config.hidden_size
    episodes = start_episodes(env, jnp.float32(rng.random((config.environment_count, 4))))
    input_size, state_size = episodes[1].shape[1], env.encode_state(episodes[0]).shape[1]
    actor = create_network(rng, input_size, size, env.action_count, 0.01)
    critic = create_network(rng, input_size + state_size, size, 1, 1)
    hidden = jnp.zeros((config.environment_count, size))
    carry = create_optimizer((actor, critic)), (hidden, hidden), episodes
    return carry, random.split(random.key(seed), update_count)


def compile_training(env: Environment, config: Config, arguments: Any) -> Callable[..., Any]:
    """Compile all updates of a run into one program, for arguments of these shapes."""
    return jax.jit(partial(lax.scan, partial(run_update, env, config))).lower(*arguments).compile()
