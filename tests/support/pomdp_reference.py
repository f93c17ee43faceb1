"""Random POMDPs, and dense reference computations that share no code with the solver."""

import numpy as np

import fastac


def create_random_model(seed, discount, shape=(4, 2, 2), sparsity=0.4, first_observation=False):
    """Return a model with `shape` states, actions and observations, and some zero probabilities."""
    rng, (state_count, action_count, observation_count) = np.random.default_rng(seed), shape

    def draw_distributions(*size):
        weights = rng.random(size) ** 3
        weights *= (rng.random(size) > sparsity) | (weights == weights.max(-1, keepdims=True))
        return weights / weights.sum(-1, keepdims=True)

    return fastac.Model(
        start=draw_distributions(state_count),
        transition=draw_distributions(state_count, action_count, state_count),
        observation=draw_distributions(action_count, state_count, observation_count),
        reward=rng.normal(size=(state_count, action_count)) * 10.0 ** rng.integers(-3, 4),
        discount=discount,
        first_observation=(
            draw_distributions(state_count, observation_count) if first_observation else None
        ),
    )


def compute_joint_probabilities(model):
    """Return P(o, s' | s, a) as [a, o, s, s']."""
    transition = model.transition.toarray().reshape(model.states, model.actions, model.states)
    observation = model.observation.toarray().reshape(model.actions, model.states, -1)
    return np.einsum("sat,ato->aost", transition, observation)


def list_start_beliefs(model):
    """Return the unnormalized beliefs [first observation, state]; the last means no observation."""
    beliefs = np.zeros((model.observations + 1, model.states))
    if model.first_observation is None:
        beliefs[-1] = model.start
    else:
        beliefs[:-1] = model.first_observation.toarray().T * model.start
    return beliefs


def bracket_optimal_return(model, depth):
    """Search the whole belief tree to `depth`, with the extreme rewards at its leaves."""
    joint = compute_joint_probabilities(model)

    def search(beliefs, remaining_depth):
        if remaining_depth == 0:
            return np.zeros(len(beliefs))
        successors = np.einsum("bs,aost->baot", beliefs, joint)
        values = search(successors.reshape(-1, model.states), remaining_depth - 1)
        futures = values.reshape(successors.shape[:3]).sum(axis=2)
        return (beliefs @ model.reward + model.discount * futures).max(axis=1)

    beliefs = list_start_beliefs(model)
    value = search(beliefs[beliefs.any(axis=1)], depth).sum()
    tail = model.discount**depth / (1 - model.discount)
    return value + tail * model.reward.min(), value + tail * model.reward.max()


def compute_policy_return(model, policy):
    """Return the exact return of a deterministic exported policy, from its arrays alone."""
    from scipy import sparse
    from scipy.sparse.linalg import spsolve

    joint, actions = compute_joint_probabilities(model), policy.probabilities.argmax(axis=1)
    updates = {(carry, o): z for carry, o, z in policy.arrays["memory/update"].tolist()}
    indices, pairs, entries = {}, [], []

    def get_index(carry, observation, state):
        pair = updates[carry, observation], state
        if pair not in indices:
            indices[pair] = len(pairs)
            pairs.append(pair)
        return indices[pair]

    beliefs, first_carry = list_start_beliefs(model), policy.arrays["memory/first_carry"].item()
    starts = [(get_index(first_carry, o, s), beliefs[o, s]) for o, s in np.argwhere(beliefs)]
    for row, (z, state) in enumerate(pairs):  # grows while it is read
        carry, outcomes = policy.arrays["memory/carry"][z, actions[z]], joint[actions[z], :, state]
        entries += [(outcomes[o, s], row, get_index(carry, o, s)) for o, s in np.argwhere(outcomes)]
    probabilities, rows, columns = zip(*entries, strict=True)
    chain = sparse.csc_array((probabilities, (rows, columns)), (len(pairs),) * 2)
    rewards = np.array([model.reward[state, actions[z]] for z, state in pairs])
    values = spsolve(sparse.eye_array(len(pairs), format="csc") - model.discount * chain, rewards)
    return sum(probability * values[index] for index, probability in starts)
