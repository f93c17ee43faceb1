"""The algorithm as its equations state it, on dense arrays, one sample at a time."""

import numpy as np


def project(vector, radius):
    norm = np.linalg.norm(vector)
    return vector if norm <= radius else vector * radius / norm


def softmax(logits):
    weights = np.exp(logits - logits.max(axis=-1, keepdims=True))
    return weights / weights.sum(axis=-1, keepdims=True)


def run_td(features, samples, beta, step_size, discount, radius):
    """Return the mean iterate, the last iterate, each δ and the number of projections."""
    iterates, errors, projection_count = [], [], 0
    for row, next_row, reward in samples:
        iterates.append(beta)
        errors.append(reward + discount * beta @ features[next_row] - beta @ features[row])
        beta = beta + step_size * errors[-1] * features[row]
        projection_count += np.linalg.norm(beta) > radius
        beta = project(beta, radius)
    return np.mean(iterates, axis=0), beta, np.array(errors), projection_count


def run_npg(features, policy, q, samples, step_size, radius, entropy=0.0):
    """`features` is [z, a, feature], and `q` is [critic input, a]."""
    w, iterates = np.zeros(features.shape[-1]), []
    for critic_input, z, a in samples:
        iterates.append(w)
        score = features[z, a] - policy[z] @ features[z]
        soft_q = q[critic_input] - entropy * np.log(policy[z])
        advantage = soft_q[a] - policy[z] @ soft_q
        w = project(w - 2 * step_size * (score @ w - advantage) * score, radius)
    return np.mean(iterates, axis=0)


def solve_visitation(mdp, policy):
    """Return the visitation of (pair, action) and its transition matrix, both flattened."""
    pair_policy = policy[mdp.agent_state]
    step = (mdp.transition @ mdp.emission).toarray()[mdp.afterstate.ravel()]
    chain = (step[:, :, None] * pair_policy).reshape(pair_policy.size, -1)
    initial_mass = (1 - mdp.discount) * (mdp.start[:, None] * pair_policy).ravel()
    return np.linalg.solve(np.eye(len(chain)) - mdp.discount * chain.T, initial_mass), chain
