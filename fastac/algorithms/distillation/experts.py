"""Experts that choose actions for batches of states."""

import copy
from typing import NamedTuple, Protocol

import numpy as np

from fastac.agents.neural import NeuralAgent
from fastac.algorithms.neural.networks import Network
from fastac.kernels.neural.layers import Inputs
from fastac.policies.architecture import (
    MAX_INPUT_MAGNITUDE,
    ActionHead,
    compute_inverse_deviations,
)
from fastac.policies.neural import NeuralPolicy
from fastac.policies.vector import VectorPolicy

MAX_QUERY_ROWS = 512  # in one call of `sample_actions`


class Queries(NamedTuple):
    """The time steps that an expert labels. Each array has one row for each."""

    states: np.ndarray
    observations: np.ndarray  # may have no columns, except for an environment
    masks: np.ndarray | None  # nonzero for valid actions


class Expert(Protocol):
    """A policy that reads the state. An instance belongs to one run."""

    def sample_actions(self, queries: Queries, rng: np.random.Generator) -> np.ndarray:
        """Return actions [row, factor], in the units of the model's `ActionHead`."""


class TableExpert:
    """The probabilities [state, action] of a finite model. A query's state is its index."""

    def __init__(self, table: np.ndarray) -> None:
        self._table = table

    def sample_actions(self, queries: Queries, rng: np.random.Generator) -> np.ndarray:
        probabilities = self._table[queries.states[:, 0].astype(np.int64)]
        head = ActionHead(probabilities.shape[1:])
        return _sample_from_outputs(head, _compute_logits(probabilities), None, rng)


class NetworkExpert:
    """The feed-forward actor of `agent`, with the weights and input statistics in `snapshot`."""

    def __init__(self, agent: NeuralAgent, snapshot: np.ndarray) -> None:
        weights, statistics = np.split(snapshot, [agent.actor.parameter_count])
        self._agent, self._statistics = agent, statistics.reshape(-1, 3)
        self._network = Network(agent.actor, weights, MAX_QUERY_ROWS, 1, len(agent.head.lows))

    def sample_actions(self, queries: Queries, rng: np.random.Generator) -> np.ndarray:
        network, head, rows = self._network, self._agent.head, np.arange(len(queries.states))
        outputs = network.forward(
            self._encode_inputs(queries), rows, network.create_hidden_states(0)
        )
        return _sample_from_outputs(head, outputs[:, : head.output_size], queries.masks, rng)

    def _encode_inputs(self, queries: Queries) -> Inputs:
        actor, layout, statistics = self._agent.actor, self._agent.frame, self._statistics
        frames = np.zeros((len(queries.states), len(layout.variables)))
        frames[:, layout.slices["state"]] = queries.states
        if queries.observations.size:
            frames[:, layout.slices["observation"]] = queries.observations
        reals = frames[:, list(actor.real_columns)] - statistics[:, 1]
        reals *= compute_inverse_deviations(statistics)
        categories = frames[:, list(actor.category_columns)].astype(np.int64)
        return Inputs(
            reals.clip(-MAX_INPUT_MAGNITUDE, MAX_INPUT_MAGNITUDE).astype(np.float32).ravel(),
            (actor.first_embeddings + categories % actor.embedding_counts).astype(np.int32).ravel(),
            np.zeros(len(frames), np.uint8),
        )


class PolicyExpert:
    """A policy that was trained on a version of the simulator whose observation is the state."""

    def __init__(self, policy: VectorPolicy, head: ActionHead) -> None:
        self._policy, self._head = copy.copy(policy), head  # acting changes the policy's memory

    def sample_actions(self, queries: Queries, rng: np.random.Generator) -> np.ndarray:
        states, indices = np.unique(queries.states, axis=0, return_inverse=True)
        outputs = np.array([self._compute_outputs(state) for state in states])[indices]
        if isinstance(self._policy, NeuralPolicy):
            return _sample_from_outputs(self._head, outputs, queries.masks, rng)
        joint_head = ActionHead(outputs.shape[1:])
        joint_actions = _sample_from_outputs(joint_head, outputs, queries.masks, rng)
        return joint_actions // self._head.joint_strides % self._head.counts

    def _compute_outputs(self, state: np.ndarray) -> np.ndarray:
        policy = self._policy
        policy.reset(state + policy.arrays.get("observation_offset", 0))
        if isinstance(policy, NeuralPolicy):
            return policy.outputs
        return _compute_logits(policy.probabilities)


def _sample_from_outputs(
    head: ActionHead, outputs: np.ndarray, masks: np.ndarray | None, rng: np.random.Generator
) -> np.ndarray:
    """Sample actions [row, factor] from logits, or from means and log standard deviations."""
    if head.is_continuous:
        means, log_deviations = np.split(outputs, 2, axis=1)
        return rng.normal(means, np.exp(log_deviations))
    scores = outputs + rng.gumbel(size=outputs.shape)
    if masks is not None:
        scores[masks == 0] = -np.inf
    factors = np.split(scores, np.cumsum(head.counts)[:-1], axis=1)
    return np.column_stack([factor.argmax(axis=1) for factor in factors])


def _compute_logits(probabilities: np.ndarray) -> np.ndarray:
    """Return finite logits, so that a valid action wins even if the expert never takes it."""
    return np.log(np.maximum(probabilities, np.finfo(float).tiny))
