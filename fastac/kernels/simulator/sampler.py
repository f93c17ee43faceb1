"""The sampler of a simulator or an environment, and the episodes that estimate its returns.

The sampler only steps forward, since an environment cannot be copied. It keeps the latest frames
in a ring buffer: the sample is at `tail`, and its TD target extends to `head`.

Each stage of a step depends on the previous one. So several chains run in lanes, which provide
samples in turn, and each stage is a pass over all lanes, in which their latencies overlap.
"""

import math
from typing import Any, NamedTuple

import numpy as np

from fastac.jit.decorators import CompileTimeInt, StructKernel, compile_methods, inlined, inner
from fastac.jit.intrinsics import call_entry_point, prevent_inlining, unlikely
from fastac.kernels.exponential import exp
from fastac.kernels.nac.features import FeatureRows
from fastac.kernels.nac.softmax import (
    ALL_AGENT_STATES,
    SoftmaxPolicy,
    compute_entropy,
    update_probabilities_with,
)
from fastac.kernels.nac.updates import SampleBatch
from fastac.kernels.nac.weights import ProjectedWeights, reset_weights
from fastac.kernels.rng.splitmix64 import draw_uniform
from fastac.kernels.simulator.frames import ALIVE, TERMINATED, TRUNCATED
from fastac.kernels.vectors import fill_vector
from fastac.spaces.variables import NO_ACTION

COUNTERS_DTYPE = np.dtype([("started_iterations", np.int64), ("step_count", np.int64)])
_NOT_ENCODED = -1


class ChainCursors(NamedTuple):
    """The position of each lane. `head` and `tail` are time steps of its episode."""

    head: np.ndarray
    tail: np.ndarray
    remaining_samples: np.ndarray  # before the next restart
    is_burned_in: np.ndarray  # whether this policy's `markov` chain has had its first rollout


class FeatureEncoder(NamedTuple):
    """The entry point of a feature map, and the arrays that it writes."""

    address: int
    masked_input: np.ndarray
    rows: np.ndarray
    is_block_local: CompileTimeInt  # otherwise one-hot: an input's index is its feature
    terminal_input: int  # the absorbing state's input, whose weights stay zero
    scratch_index: int  # an input index that no batch uses


class FrameMetadata(NamedTuple):
    """One entry for each frame of each lane's ring buffer."""

    episode_status: np.ndarray
    action: np.ndarray  # NO_ACTION until it is drawn
    critic_input: np.ndarray  # _NOT_ENCODED until it is encoded in this batch
    entropy_bonus: np.ndarray


def create_frame_metadata(frame_count: int) -> FrameMetadata:
    """Allocate the metadata of `frame_count` frames."""
    episode_status, action, critic_input = np.zeros((3, frame_count), np.int64)
    return FrameMetadata(episode_status, action, critic_input, np.zeros(frame_count))


class SimulatorState(NamedTuple):
    address: int  # of the step entry point
    frames: np.ndarray
    frame_size: int
    ring_size: int  # frames of a lane: a power of two
    metadata: FrameMetadata
    max_steps: int
    is_masked: bool  # whether a frame ends with an action mask, which needs a block-local actor
    actor_encoder: FeatureEncoder
    entropy_weight: float
    cursors: ChainCursors
    counts: Any  # a record of COUNTERS_DTYPE
    stream: Any
    trace: Any


@inlined
def _get_frame_index(state: SimulatorState, lane: int, time: int) -> int:
    return lane * state.ring_size + (time & (state.ring_size - 1))


@inlined
def _get_head_frame(state: SimulatorState, lane: int) -> int:
    return _get_frame_index(state, lane, state.cursors.head[lane])


@inlined
def _get_tail_frame(state: SimulatorState, lane: int) -> int:
    return _get_frame_index(state, lane, state.cursors.tail[lane])


@inlined
def _get_reward(state: SimulatorState, lane: int, time: int) -> float:
    """Return the reward of the step that led to `time`."""
    return state.frames[_get_frame_index(state, lane, time) * state.frame_size]


@inlined
def _encode_frame(encoder: FeatureEncoder, state: SimulatorState, frame: int, index: int) -> int:
    """Return a frame's input: `index`, where block-local features are written, or its feature."""
    index = index if encoder.is_block_local else 0
    offset = frame * state.frame_size
    arguments = state.frames, offset, encoder.masked_input, encoder.rows, index, state.trace
    feature = call_entry_point(encoder.address, arguments)
    return index if encoder.is_block_local else feature


@inlined
def _simulate_frame(state: SimulatorState, lane: int, time: int, action: int) -> None:
    """Make `time` the head, by a step with `action`, or by a reset if that is NO_ACTION."""
    metadata, frame = state.metadata, _get_frame_index(state, lane, time)
    source_offset = _get_frame_index(state, lane, time - 1) * state.frame_size
    offset = frame * state.frame_size
    arguments = state.frames, source_offset, offset, action, state.stream, state.trace
    status = call_entry_point(state.address, arguments)
    is_at_limit = status == ALIVE and time >= state.max_steps
    metadata.episode_status[frame] = TRUNCATED if is_at_limit else status
    metadata.action[frame], metadata.critic_input[frame] = NO_ACTION, _NOT_ENCODED
    metadata.entropy_bonus[frame] = 0.0
    state.cursors.head[lane] = time


@inlined
def _ensure_probabilities(state: SimulatorState, policy: SoftmaxPolicy, frame: int, z: int) -> None:
    """Set the probabilities of a new input, or of one marked stale by a zero sum of squares."""
    encoder = state.actor_encoder
    if encoder.is_block_local and unlikely(state.is_masked) and z != encoder.terminal_input:
        mask_start = (frame + 1) * state.frame_size - policy.action_count
        _set_masked_probabilities(policy, z, state.frames, mask_start)
    elif encoder.is_block_local or not policy.squared_probability_sum[z]:
        update_probabilities_with(exp, policy, z)


@inner
def _set_masked_probabilities(
    policy: SoftmaxPolicy, z: int, frames: np.ndarray, mask_start: int
) -> None:
    """Set π(a | z) ∝ mask[a] exp⟨θ, ψ(z, a)⟩, where the mask begins at `frames[mask_start]`."""
    probability, first_row = policy.probability, z * policy.action_count
    max_logit, total = -math.inf, 0.0
    for action in range(policy.action_count):
        row = first_row + action
        is_valid = frames[mask_start + action] > 0
        probability[row] = policy.features.dot(policy.theta, row) if is_valid else -math.inf
        max_logit = max(max_logit, probability[row])
    for row in range(first_row, first_row + policy.action_count):
        probability[row] = math.exp(probability[row] - max_logit)
        total += probability[row]
    for row in range(first_row, first_row + policy.action_count):
        probability[row] /= total


@inlined
def _draw_action(state: SimulatorState, policy: SoftmaxPolicy, frame: int, z: int) -> None:
    first_row, action = z * policy.action_count, 0
    remainder = draw_uniform(state.stream)
    for row in range(first_row, first_row + policy.action_count - 1):
        remainder -= policy.probability[row]
        action += remainder >= 0
    if state.actor_encoder.is_block_local and unlikely(state.is_masked):
        while action and not policy.probability[first_row + action]:  # the rounded sum is below 1
            action -= 1
    state.metadata.action[frame] = action
    if state.entropy_weight:
        state.metadata.entropy_bonus[frame] = state.entropy_weight * compute_entropy(policy, z)


@inlined
def _draw_lane_actions(
    state: SimulatorState,
    policy: SoftmaxPolicy,
    times: np.ndarray,
    lane_count: int,
    batch: SampleBatch,
    start: int,
) -> None:
    """Draw the action of each lane's frame at `times[lane]`, unless it has one or is terminal.

    The policy's inputs are written to `batch.agent_state`, from index `start`.
    """
    metadata, encoder, inputs = state.metadata, state.actor_encoder, batch.agent_state
    for lane in range(lane_count):
        frame = _get_frame_index(state, lane, times[lane])
        if metadata.episode_status[frame] == TERMINATED:
            inputs[start + lane] = encoder.terminal_input
        else:
            inputs[start + lane] = _encode_frame(encoder, state, frame, start + lane)
    for lane in range(lane_count):
        frame = _get_frame_index(state, lane, times[lane])
        _ensure_probabilities(state, policy, frame, inputs[start + lane])
    for lane in range(lane_count):
        frame = _get_frame_index(state, lane, times[lane])
        if metadata.action[frame] == NO_ACTION and metadata.episode_status[frame] != TERMINATED:
            _draw_action(state, policy, frame, inputs[start + lane])


@inlined
def _step_head(state: SimulatorState, lane: int) -> None:
    """Advance the head, whose action has been drawn."""
    action = state.metadata.action[_get_head_frame(state, lane)]
    _simulate_frame(state, lane, state.cursors.head[lane] + 1, action)
    state.counts.step_count += 1


@inlined
def _advance_head(state: SimulatorState, policy: SoftmaxPolicy, lane: int) -> None:
    encoder, frame = state.actor_encoder, _get_head_frame(state, lane)
    if state.metadata.action[frame] == NO_ACTION:
        z = _encode_frame(encoder, state, frame, encoder.scratch_index)
        _ensure_probabilities(state, policy, frame, z)
        _draw_action(state, policy, frame, z)
    _step_head(state, lane)


@inner
def _advance_head_to(state: SimulatorState, policy: SoftmaxPolicy, lane: int, time: int) -> None:
    """Advance the head to `time`, or to the end of its episode."""
    prevent_inlining()
    head, episode_status = state.cursors.head, state.metadata.episode_status
    while head[lane] < time and episode_status[_get_head_frame(state, lane)] == ALIVE:
        _advance_head(state, policy, lane)


@inner
def _draw_geometric(stream: Any, discount: float) -> int:
    """Draw ℓ ≥ 0 with probability (1 - γ) γ^ℓ."""
    return int(math.log(1 - draw_uniform(stream)) / math.log(discount))


@inlined
def _advance_tail(
    state: SimulatorState, policy: SoftmaxPolicy, lane: int, discount: float, is_markov: bool
) -> None:
    """Move to the next sample. A terminal frame absorbs until the restart; a truncation resets.

    The tail's action has been drawn, since it was a sample.
    """
    head, tail, remaining_samples, _ = state.cursors
    if unlikely(remaining_samples[lane] == 0):
        _restart_chain(state, policy, lane, discount, is_markov)
        return
    remaining_samples[lane] -= 1
    episode_status = state.metadata.episode_status
    if episode_status[_get_tail_frame(state, lane)] != TERMINATED:
        if tail[lane] == head[lane]:
            _step_head(state, lane)
        tail[lane] += 1
        if unlikely(episode_status[_get_tail_frame(state, lane)] == TRUNCATED):
            tail[lane] = 0
            _simulate_frame(state, lane, 0, NO_ACTION)


@inner
def _restart_chain(
    state: SimulatorState, policy: SoftmaxPolicy, lane: int, discount: float, is_markov: bool
) -> None:
    """Start an episode, and roll it out for a geometric length unless the chain is burned in."""
    prevent_inlining()
    head, tail, remaining_samples, is_burned_in = state.cursors
    step_count = 0 if is_burned_in[lane] else _draw_geometric(state.stream, discount)
    remaining_samples[lane] = _draw_geometric(state.stream, discount) if is_markov else 0
    is_burned_in[lane] = is_markov
    episode_status, needs_reset = state.metadata.episode_status, True
    while True:
        if unlikely(needs_reset):
            tail[lane] = 0
            _simulate_frame(state, lane, 0, NO_ACTION)
        if not step_count or episode_status[_get_tail_frame(state, lane)] == TERMINATED:
            return
        if tail[lane] == head[lane]:
            _advance_head(state, policy, lane)
        tail[lane], step_count = tail[lane] + 1, step_count - 1
        needs_reset = episode_status[_get_tail_frame(state, lane)] == TRUNCATED


@compile_methods
class SimulatorSampler(NamedTuple):
    """The `Sampler` of a generative model."""

    simulator_state: SimulatorState
    critic_encoder: FeatureEncoder
    features: FeatureRows  # the critic's
    critic: ProjectedWeights
    warm_start: bool  # whether each iteration's critic starts from the previous one
    is_markov: bool
    discount: float
    bootstrap: int
    min_reward: float
    reward_scale: float  # the updates use (reward - min_reward) * reward_scale

    def update_policy(
        self, policy: SoftmaxPolicy, changed_states: np.ndarray, changed_count: int
    ) -> None:
        """Mark changed rows as stale. A resumed NPG phase needs all rows to be set, though."""
        encoder = self.simulator_state.actor_encoder
        if changed_count == ALL_AGENT_STATES and not encoder.is_block_local:
            for z in range(len(policy.squared_probability_sum)):
                update_probabilities_with(exp, policy, z)
        for i in range(changed_count):
            policy.squared_probability_sum[changed_states[i]] = 0.0
        update_probabilities_with(exp, policy, encoder.terminal_input)

    def begin_iteration(self, policy: SoftmaxPolicy, iteration: int) -> None:
        cursors, counts = self.simulator_state.cursors, self.simulator_state.counts
        if counts.started_iterations <= iteration:
            counts.started_iterations = iteration + 1
            for lane in range(len(cursors.remaining_samples)):
                cursors.remaining_samples[lane] = cursors.is_burned_in[lane] = 0
            if not self.warm_start:  # a truncated target reads the critic before TD resets it
                reset_weights(self.critic, False)

    def sample_td_batch(
        self,
        policy: SoftmaxPolicy,
        batch: SampleBatch,
        count: int,
        reward_baseline: float,
        remaining_samples: int,
    ) -> tuple[float, float]:
        return _fill_td_batch(self, policy, batch, count, reward_baseline)

    def sample_actor_batch(
        self, policy: SoftmaxPolicy, batch: SampleBatch, count: int, remaining_samples: int
    ) -> None:
        _fill_actor_batch(self, policy, batch, count)

    def has_failed(self) -> bool:
        return False  # an entry point raises an exception instead


@inlined
def _encode_critic_row(
    state: SimulatorState, encoder: FeatureEncoder, action_count: int, frame: int, index: int
) -> int:
    """Return the critic's feature row of a frame and its action."""
    metadata = state.metadata
    if metadata.episode_status[frame] == TERMINATED:
        return encoder.terminal_input * action_count
    if metadata.critic_input[frame] < 0:
        metadata.critic_input[frame] = _encode_frame(encoder, state, frame, index)
    return metadata.critic_input[frame] * action_count + metadata.action[frame]


@inner
def _fill_td_batch(
    sampler: SimulatorSampler,
    policy: SoftmaxPolicy,
    batch: SampleBatch,
    count: int,
    reward_baseline: float,
) -> tuple[float, float]:
    state, encoder, features, critic, _, is_markov, discount, bootstrap, min_reward, scale = sampler
    heads, tails, metadata = state.cursors.head, state.cursors.tail, state.metadata
    episode_status, action_count = metadata.episode_status, policy.action_count
    terminal_reward = -min_reward * scale  # an unscaled reward of 0
    terminal_value = (terminal_reward - reward_baseline) / (1 - discount)
    bootstrap_discount = discount**bootstrap
    fill_vector(metadata.critic_input, len(metadata.critic_input), _NOT_ENCODED)
    reward_sum = bonus_sum = 0.0
    for start in range(0, count, len(heads)):
        lane_count = min(len(heads), count - start)
        for lane in range(lane_count):
            _advance_tail(state, policy, lane, discount, is_markov)
            end_time, head = tails[lane] + bootstrap, _get_head_frame(state, lane)
            if heads[lane] < end_time and episode_status[head] == ALIVE:
                if unlikely(heads[lane] + 1 < end_time or metadata.action[head] == NO_ACTION):
                    _advance_head_to(state, policy, lane, end_time)
                else:
                    _step_head(state, lane)
        _draw_lane_actions(state, policy, heads, lane_count, batch, start)
        for lane in range(lane_count):
            i, tail, head = start + lane, _get_tail_frame(state, lane), _get_head_frame(state, lane)
            batch.row[i] = _encode_critic_row(state, encoder, action_count, tail, 2 * i)
            batch.next_row[i] = _encode_critic_row(state, encoder, action_count, head, 2 * i + 1)
        for lane in range(lane_count):
            i, tail, head = start + lane, _get_tail_frame(state, lane), _get_head_frame(state, lane)
            if episode_status[tail] == TERMINATED:
                batch.target[i] = 0.0
                reward_sum += terminal_reward
                continue
            reward_sum += (_get_reward(state, lane, tails[lane] + 1) - min_reward) * scale
            bonus_sum += metadata.entropy_bonus[tail]
            target, weight = 0.0, 1.0
            for time in range(tails[lane], heads[lane]):
                reward = (_get_reward(state, lane, time + 1) - min_reward) * scale
                bonus = metadata.entropy_bonus[_get_frame_index(state, lane, time)]
                target += weight * (reward + bonus - reward_baseline)
                weight *= discount
            if episode_status[head] == TERMINATED:
                target += weight * terminal_value
            elif heads[lane] < tails[lane] + bootstrap:  # truncated early, but TD discounts by γ^m
                next_q = critic.state.scale * features.dot(critic.unscaled, batch.next_row[i])
                target += (weight - bootstrap_discount) * next_q
            batch.target[i] = target
    return reward_sum, reward_sum + bonus_sum


@inner
def _fill_actor_batch(
    sampler: SimulatorSampler, policy: SoftmaxPolicy, batch: SampleBatch, count: int
) -> None:
    state, encoder = sampler.simulator_state, sampler.critic_encoder
    tails = state.cursors.tail
    for start in range(0, count, len(tails)):
        lane_count = min(len(tails), count - start)
        for lane in range(lane_count):
            _advance_tail(state, policy, lane, sampler.discount, sampler.is_markov)
        _draw_lane_actions(state, policy, tails, lane_count, batch, start)
        for lane in range(lane_count):
            i, tail = start + lane, _get_tail_frame(state, lane)
            if state.metadata.episode_status[tail] == TERMINATED:
                batch.critic_input[i], batch.action[i] = encoder.terminal_input, 0
            else:
                batch.critic_input[i] = _encode_frame(encoder, state, tail, i)
                batch.action[i] = state.metadata.action[tail]


@StructKernel
def sample_frames(
    state: SimulatorState,
    policy: SoftmaxPolicy,
    discount: float,
    is_markov: bool,
    batch: SampleBatch,
    count: int,
    out: np.ndarray,
) -> None:
    """Copy `count` nonterminal frames of the visitation to `out`, using the first lane.

    The policy's inputs are written to `batch.agent_state`.
    """
    i = 0
    while i < count:
        _advance_tail(state, policy, 0, discount, is_markov)
        frame = _get_tail_frame(state, 0)
        if state.metadata.episode_status[frame] != TERMINATED:
            _draw_lane_actions(state, policy, state.cursors.tail, 1, batch, i)
            for j in range(state.frame_size):
                out[i * state.frame_size + j] = state.frames[frame * state.frame_size + j]
            i += 1


@StructKernel
def run_episodes(
    state: SimulatorState,
    policy: SoftmaxPolicy,
    discount: float,
    results: np.ndarray,
    episode: int,
    step_budget: int,
) -> int:
    """Continue from `episode` for up to `step_budget` steps, and return how many have finished.

    `results` holds each episode's discounted return, undiscounted return and length.
    """
    head, is_running = state.cursors.head, state.cursors.remaining_samples
    episode_status = state.metadata.episode_status
    while episode * 3 < len(results) and step_budget > 0:
        if not is_running[0]:
            _simulate_frame(state, 0, 0, NO_ACTION)
            is_running[0] = 1
        weight = discount ** head[0]
        discounted_return, undiscounted_return = results[episode * 3], results[episode * 3 + 1]
        while episode_status[_get_head_frame(state, 0)] == ALIVE and step_budget > 0:
            _advance_head(state, policy, 0)
            reward = _get_reward(state, 0, head[0])
            discounted_return += weight * reward
            undiscounted_return += reward
            weight, step_budget = weight * discount, step_budget - 1
        results[episode * 3], results[episode * 3 + 1] = discounted_return, undiscounted_return
        if episode_status[_get_head_frame(state, 0)] != ALIVE:
            results[episode * 3 + 2] = head[0]
            episode, is_running[0] = episode + 1, 0
    return episode
