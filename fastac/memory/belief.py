"""`belief:n`: at most n representative beliefs, with Bayes updates rounded to the nearest one.

A belief is embedded as its square root, which gives the Hellinger distance, the square root of its
observation distribution, and its expected advantages in the fully observed MDP. Beliefs are thus
separated if they exclude different states, predict different observations or favor different
actions.
"""

import math

import numpy as np
from scipy import sparse

from fastac.errors import InputError
from fastac.memory.clustering import find_nearest_centers, run_kmeans
from fastac.memory.custom import tabulate_memory
from fastac.memory.table import MemoryTable
from fastac.models.finite import Model
from fastac.utils.csr import RowSampler, expand_rows
from fastac.utils.keys import factorize_keys

MAX_BELIEFS = 1024
MAX_BELIEF_UPDATE_ENTRIES = 32_000_000  # in all updates, if the beliefs are dense

_MAX_SAMPLES = 20_000
_MAX_SAMPLE_ENTRIES = 2_000_000  # limits the sample count for dense beliefs
_EXPLORATION_RATE = 0.15
_OBSERVATION_WEIGHT, _ADVANTAGE_WEIGHT = 0.4, 0.5  # relative to the belief's weight of 1
_MAX_LABEL_STATES = 3


def build_belief_memory(model: Model, max_beliefs: int) -> MemoryTable:
    """Build the memory. The seed is fixed, so the table depends only on the arguments."""
    entry_count = max(
        model.transition.nnz, model.observation.nnz, model.actions * model.observations
    )
    if max_beliefs > (limit := min(MAX_BELIEFS, MAX_BELIEF_UPDATE_ENTRIES // entry_count)):
        raise InputError(
            f"belief:{max_beliefs} exceeds the limit of {limit} beliefs for {model.name}"
        )
    rng, space = np.random.default_rng(0), _BeliefSpace(model)
    samples, weights = _sample_beliefs(space, max_beliefs, rng)
    points = space.embed(samples)
    mixtures = run_kmeans(points, weights, max_beliefs, rng)
    first = find_nearest_centers(space.embed(space.start), (mixtures @ points).toarray())[0]
    mixtures = mixtures[np.argsort(np.arange(mixtures.shape[0]) != first, kind="stable")]
    beliefs = mixtures @ samples
    distributions = _compute_rounded_updates(space, beliefs, (mixtures @ points).toarray())
    return tabulate_memory(model, distributions, _build_labels(model, beliefs))


class _BeliefSpace:
    """Prediction and embedding of beliefs, which are the rows of sparse matrices."""

    def __init__(self, model: Model) -> None:
        self.model = model
        self.start = sparse.csr_array(model.start[None])
        self.horizon = 1 / (1 - min(max(model.discount, 0.9), 0.99))
        q = model.reward
        for _ in range(round(5 * self.horizon)):
            q = model.reward + model.discount * (model.transition @ q.max(axis=1)).reshape(q.shape)
        advantage = q - q.mean(axis=1, keepdims=True)
        scale = np.sqrt((advantage**2).sum(axis=1).mean())
        self.advantage = advantage / scale if scale > 1e-9 * abs(q).max() else 0 * q
        self.mean_observation = (
            sum(map(self.get_observation_matrix, range(model.actions))) / model.actions
        )

    def get_observation_matrix(self, action: int | None) -> sparse.csr_array:
        """Return O[s', o] after `action`, or the first observation's matrix for None."""
        model = self.model
        if action is None:
            return model.first_observation
        return model.observation[action * model.states : (action + 1) * model.states]

    def predict(self, beliefs: sparse.csr_array, action: np.ndarray) -> sparse.csr_array:
        """Return the distribution of the next state for each belief and its action."""
        rows = beliefs.indices.astype(np.int64) * self.model.actions
        csr_arrays = (beliefs.data, rows + action.repeat(np.diff(beliefs.indptr)), beliefs.indptr)
        shape = (beliefs.shape[0], self.model.reward.size)
        return sparse.csr_array(csr_arrays, shape) @ self.model.transition

    def embed(self, beliefs: sparse.csr_array) -> sparse.csr_array:
        """Return the points whose Euclidean distances the clustering uses."""
        observation_part = _OBSERVATION_WEIGHT * (beliefs @ self.mean_observation).sqrt()
        advantage = sparse.csr_array(_ADVANTAGE_WEIGHT * (beliefs @ self.advantage))
        return sparse.hstack([beliefs.sqrt(), observation_part, advantage], format="csr")


def _sample_beliefs(
    space: _BeliefSpace, max_beliefs: int, rng: np.random.Generator
) -> tuple[sparse.csr_array, np.ndarray]:
    """Sample exact beliefs along episodes, and return them with their discounted weights.

    A third of the episodes act at random, a third greedily on their belief's expected advantages,
    and a third on the true state's. Random actions alone rarely reach the beliefs of a good policy.
    """
    model, step_count = space.model, round(2 * space.horizon)
    min_episodes = math.ceil(8 * max_beliefs / step_count)
    episode_count = max(
        min(_MAX_SAMPLES // step_count, _MAX_SAMPLE_ENTRIES // model.states), min_episodes, 3
    )
    episode = np.arange(episode_count)
    beliefs = space.start[0 * episode]
    state = RowSampler(space.start, rng)(0 * episode)
    sample_state, sample_observation = (
        RowSampler(model.transition, rng),
        RowSampler(model.observation, rng),
    )
    by_action = [space.get_observation_matrix(action).T for action in range(model.actions)]
    likelihood = sparse.vstack(by_action, format="csr")
    if model.first_observation is not None:
        observation = RowSampler(model.first_observation, rng)(state)
        beliefs = _normalize_in_place(beliefs * model.first_observation.T.tocsr()[observation])
    batches = []
    for step in range(step_count):
        count = min(
            max(beliefs.indptr.searchsorted(_MAX_SAMPLE_ENTRIES // step_count), min_episodes),
            episode_count,
        )
        weight = (1 - 1 / space.horizon) ** step / count
        batches.append((beliefs[:count], np.full(count, weight)))
        candidate_actions = [
            rng.integers(model.actions, size=episode_count),
            (beliefs @ space.advantage).argmax(axis=1),
            space.advantage[state].argmax(axis=1),
        ]
        action = np.choose(
            episode % 3 * (rng.random(episode_count) > _EXPLORATION_RATE), candidate_actions
        )
        state = sample_state(state * model.actions + action)
        observation = sample_observation(action * model.states + state)
        evidence = likelihood[action * model.observations + observation]
        beliefs = _normalize_in_place(space.predict(beliefs, action) * evidence)
    samples, weights = zip(*batches, strict=True)
    return sparse.vstack(samples, "csr"), np.concatenate(weights)


def _compute_rounded_updates(
    space: _BeliefSpace, beliefs: sparse.csr_array, centers: np.ndarray
) -> sparse.csr_array:
    """Return the update matrix that `tabulate_memory` takes.

    A rounded belief can give probability 0 to a possible observation. The update then uses a
    uniform prior.
    """
    model, count = space.model, beliefs.shape[0]
    uniform = sparse.csr_array(np.ones((1, model.states)))

    def round_posteriors(priors: sparse.csr_array, action: int | None) -> np.ndarray:
        """Return the nearest center [prior, observation], or -1 for impossible observations."""
        priors, observation_matrix = priors.tocoo(), space.get_observation_matrix(action)
        source_index, entry = expand_rows(observation_matrix.indptr, priors.col)
        joint = priors.data[source_index] * observation_matrix.data[entry]
        source_index, entry, joint = (array[joint > 0] for array in (source_index, entry, joint))
        keys = (
            priors.row[source_index].astype(np.int64) * model.observations
            + observation_matrix.indices[entry]
        )
        keys, row = factorize_keys(keys)
        posteriors = sparse.csr_array(
            (joint, (row, priors.col[source_index])), (len(keys), model.states)
        )
        points = space.embed(_normalize_in_place(posteriors))
        table = np.full((priors.shape[0], model.observations), -1)
        table.flat[keys] = find_nearest_centers(points, centers)
        return table

    table = np.full((count, model.actions + 1, model.observations), -1)
    for action in range(model.actions):
        predicted = space.predict(beliefs, np.full(count, action))
        nearest = round_posteriors(sparse.vstack([predicted, uniform], format="csr"), action)
        table[:, action] = np.where(nearest[:-1] < 0, nearest[-1], nearest[:-1])
    if model.first_observation is not None:
        table[0, -1] = round_posteriors(space.start, None)[0]
    rows = np.flatnonzero(table >= 0)
    return sparse.csr_array((np.ones(len(rows)), (rows, table.flat[rows])), (table.size, count))


def _normalize_in_place(rows: sparse.csr_array) -> sparse.csr_array:
    rows.data /= rows.sum(axis=1).repeat(np.diff(rows.indptr))
    return rows


def _build_labels(model: Model, beliefs: sparse.csr_array) -> np.ndarray:
    """Label each belief by its most probable states, as in "belief3 left=0.85 right=0.15"."""
    labels = []
    for z, belief in enumerate(beliefs.toarray()):
        top_states = np.argsort(-belief.round(9), kind="stable")[:_MAX_LABEL_STATES]
        terms = [f"{model.state_names[s]}={belief[s]:.3g}" for s in top_states if belief[s]]
        labels.append(" ".join([f"belief{z}", *terms]))
    return np.array(labels, object)
