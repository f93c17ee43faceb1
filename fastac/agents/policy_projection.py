"""Expresses a solved policy on another memory, which cannot distinguish all of its nodes."""

import math

import numpy as np
from scipy import sparse

from fastac.memory.table import MemoryTable
from fastac.models.finite import Model
from fastac.utils.csr import expand_rows

_MAX_STEPS = 500
_MAX_PARTICLES = 2000  # the most probable combinations of a state and both agent states
_UNIFORM_SHARE = 1e-3  # keeps every action learnable


def project_policy(
    model: Model, source: MemoryTable, actions: np.ndarray, target: MemoryTable
) -> np.ndarray:
    """Return how often a deterministic policy takes each action in each of another memory's states.

    Args:
        model: The model, with the action and observation indices of both memories.
        source: The policy's deterministic memory.
        actions: The policy's action in each agent state of `source`.
        target: The other memory, which receives the same histories.

    Returns:
        Probabilities [agent state of `target`, action], uniform where the policy never leads.
    """
    states = np.flatnonzero(model.start)
    weights, rows, observation = model.start[states], states, model.first_observation
    if observation is None:
        columns = np.full(model.states, model.observations)
        observation = sparse.csr_array((np.ones(model.states), (np.arange(model.states), columns)))
    source_carries, target_carries = (np.full(len(states), m.first_carry) for m in (source, target))
    counts = np.zeros((len(target.carries), model.actions))
    for _ in range(min(math.ceil(5 / (1 - model.discount)), _MAX_STEPS)):
        parents, entries = expand_rows(observation.indptr, rows)
        observations, weights = (
            observation.indices[entries],
            weights[parents] * observation.data[entries],
        )
        states, nodes = states[parents], source.update(source_carries[parents], observations)[1]
        inputs = states if target.reads_state else observations
        parents, agent_states, probabilities = target.update(target_carries[parents], inputs)
        shape = model.states, len(source.carries), len(target.carries)
        keys = np.ravel_multi_index((states[parents], nodes[parents], agent_states), shape)
        keys, groups = np.unique(keys, return_inverse=True)
        weights = np.bincount(groups, weights[parents] * probabilities)
        kept = np.argsort(-weights, kind="stable")[:_MAX_PARTICLES]
        (states, nodes, agent_states), weights = np.unravel_index(keys[kept], shape), weights[kept]
        np.add.at(counts, (agent_states, actions[nodes]), weights)

        parents, entries = expand_rows(
            model.transition.indptr, states * model.actions + actions[nodes]
        )
        nodes, states = nodes[parents], model.transition.indices[entries]
        weights = model.discount * weights[parents] * model.transition.data[entries]
        source_carries = source.carries[nodes, actions[nodes]]
        target_carries = target.carries[agent_states[parents], actions[nodes]]
        rows, observation = actions[nodes] * model.states + states, model.observation
    counts += _UNIFORM_SHARE * counts.mean(axis=1, keepdims=True) + np.finfo(float).tiny
    return counts / counts.sum(axis=1, keepdims=True)
