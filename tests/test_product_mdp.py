"""The sparse product MDP against a dense reference whose agent states are Python values."""

import numpy as np
import pytest

import fastac
from fastac import InputError
from fastac.memory.table import MemoryTable
from fastac.product_mdp import build_product_mdp


def create_random_model(seed):
    """Sparse enough to leave pairs unreachable, and with observations that depend on the action."""
    rng = np.random.default_rng(seed)
    states, actions, observations = rng.integers(1, [6, 4, 4])

    def sample_distributions(*shape):
        weights = rng.random(shape)
        weights *= (weights > 0.6) | (weights == weights.max(axis=-1, keepdims=True))
        return weights / weights.sum(axis=-1, keepdims=True)

    return fastac.Model(
        start=sample_distributions(states),
        transition=sample_distributions(states, actions, states),
        observation=sample_distributions(actions, states, observations),
        reward=rng.normal(size=(states, actions)),
        discount=0.8,
        first_observation=sample_distributions(states, observations) if seed % 2 else None,
        action_names=[f"a{a}" for a in range(actions)],
        observation_names=[f"o{o}" for o in range(observations)],
        state_names=[f"s{s}" for s in range(states)],
    )


def create_reference_memory(kind, model, rng):
    """Return the setting, its node count, and P(next label | label, a, node, s', o)."""
    name, _, size = kind.partition(":")
    if name in ("none", "window", "history"):

        def window(z, a, node, s, o):
            slots = [] if z in (None, "(nothing seen)") else z.split()
            if o is not None:
                slots.append(f"a{a}>o{o}" if name == "history" and a is not None else f"o{o}")
            return {" ".join(slots[-int(size) :] if size else []) or "(nothing seen)": 1}

        return kind, 1, window
    if name == "state":
        return kind, 1, lambda z, a, node, s, o: {f"s{s}": 1}
    if name == "controller":

        def controller(z, a, node, s, o):
            return {f"node{node} " + ("(nothing seen)" if o is None else f"o{o}"): 1}

        return kind, int(size), controller
    shape = (4, model.actions + 1, model.observations)
    table = rng.integers(4, size=shape)
    table[0, 0, 0] = 3
    if kind == "short table":
        table[:] = table[:, :1]
    distributions = rng.dirichlet([1] * 4, shape) if "stochastic" in kind else np.eye(4)[table]
    setting = {
        "table": table,
        "short table": table[:, 0],
        "stochastic table": distributions,
        "function": lambda z, a, o: table[z, -1 if a is None else a, o],
        "stochastic function": lambda z, a, o: dict(
            enumerate(distributions[z, -1 if a is None else a, o])
        ),
    }[kind]

    def custom(z, a, node, s, o):
        distribution = [1] if o is None else distributions[int(z or 0), -1 if a is None else a, o]
        return {str(successor): p for successor, p in enumerate(distribution) if p}

    return setting, 1, custom


def build_reference_mdp(model, nodes, update):
    """Return the initial distribution, and the next pair's for each pair and choice."""
    transition = model.transition.toarray().reshape(model.states, model.actions, -1)
    observation_matrix = model.observation.toarray().reshape(model.actions, model.states, -1)

    def compute_distribution(states, likelihood, z, a, node):
        probabilities = {}
        for s in np.flatnonzero(states):
            for o, p in [(None, 1)] if likelihood is None else enumerate(likelihood[s]):
                for label, q in update(z, a, node, s, o).items() if p else ():
                    probabilities[s, label] = probabilities.get((s, label), 0) + states[s] * p * q
        return probabilities

    first = None if model.first_observation is None else model.first_observation.toarray()
    start = compute_distribution(model.start, first, None, None, 0)
    kernel, pending = {}, list(start)
    while pending:
        s, z = pair = pending.pop()
        if pair not in kernel:
            choices = np.ndindex(model.actions, nodes)
            kernel[pair] = [
                compute_distribution(transition[s, a], observation_matrix[a], z, a, node)
                for a, node in choices
            ]
            pending += [successor for probabilities in kernel[pair] for successor in probabilities]
    return start, kernel


KINDS = ["none", "window:1", "window:3", "history:1", "history:2", "state", "controller:3"]
KINDS += ["table", "short table", "stochastic table", "function", "stochastic function"]


@pytest.mark.parametrize("kind", KINDS)
def test_product_mdp_matches_reference(kind):
    for seed in range(12):
        model = create_random_model(seed)
        memory, nodes, update = create_reference_memory(kind, model, np.random.default_rng(seed))
        start, kernel = build_reference_mdp(model, nodes, update)
        built = build_product_mdp(model, memory)
        stored = {path: constant.values for path, constant in built.memory.to_constants().items()}
        restored = build_product_mdp(model, MemoryTable.from_constants(stored, built.memory.names))
        assert fastac.agent_states(model, memory) == list(built.memory.names)

        for mdp in (built, restored):
            pairs = list(zip(mdp.state, mdp.memory.names[mdp.agent_state], strict=True))
            assert sorted(pairs) == sorted(kernel)
            assert (np.diff(mdp.agent_state * model.states + mdp.state) > 0).all()
            expected = [
                [
                    [distribution.get(next_pair, 0) for next_pair in pairs]
                    for distribution in kernel[pair]
                ]
                for pair in pairs
            ]
            actual = (mdp.transition @ mdp.emission).toarray()[mdp.afterstate]
            np.testing.assert_allclose(actual, expected, atol=1e-14)
            np.testing.assert_allclose(mdp.start, [start.get(pair, 0) for pair in pairs])
            assert (mdp.reward == model.reward[mdp.state].repeat(nodes, axis=1)).all()


def copy_with_entry(array, index, value):
    array = np.array(array, float)
    array[index] = value
    return array


@pytest.mark.parametrize(
    ("memory", "message"),
    [
        (copy_with_entry(np.zeros((2, 3, 2)), (1, 2, 0), 2), r"memory\[1, 2, 0\] is 2, .* 0 to 1"),
        (copy_with_entry(np.zeros((2, 3, 2)), (0, 1, 1), -1), r"memory\[0, 1, 1\] is -1"),
        (copy_with_entry(np.zeros((2, 2)), (1, 0), 0.5), r"memory\[1, 0\] is 0.5"),
        (copy_with_entry(np.zeros((2, 3, 2)), (1, 0, 1), np.nan), r"memory\[1, 0, 1\] is nan"),
        (
            copy_with_entry(np.full((2, 3, 2, 2), 0.5), (1, 2, 0, 1), 1),
            r"memory\[1, 2, 0\] sums to 1.5",
        ),
        (
            copy_with_entry(np.full((2, 3, 2, 2), 0.5), (1, 2, 0, 1), np.nan),
            r"1 of memory\[1, 2, 0\]",
        ),
        (np.zeros((2, 2, 3)), r"shape \(Z, 3, 2\).* not \(2, 2, 3\)"),
        (np.zeros((0, 3, 2)), r"not \(0, 3, 2\)"),
        (np.zeros(4), r"not \(4,\)"),
        (np.array([["a", "b"]]), "real numbers"),
        (lambda z, a, o: -a, r"memory\(0, 1, 0\) returned -1"),
        (lambda z, a, o: "left", r"memory\(0, 0, 0\) returned 'left'"),
        (lambda z, a, o: [0][o], r"memory\(0, 0, 1\) failed: IndexError"),
        (lambda z, a, o: {0: 0.5}, r"memory\(0, 0, 0\) sums to 0.5"),
        (lambda z, a, o: 10**30, "calls of the memory function exceed"),
        ("table.csv", r"\.npy or \.npz"),
        ("table.npy", "cannot read table.npy"),
        ("window:100", "exceeds the limit"),
        ("controller:1e8", "exceeds the limit"),
        ("belief:1025", "limit of 1024"),
    ],
)
def test_invalid_memory_raises_input_error(memory, message):
    with pytest.raises(InputError, match=message):
        fastac.agent_states("tiger", memory)


def test_a_first_observation_needs_its_own_update_where_actions_matter():
    with pytest.raises(InputError, match=r"add a row memory\[:, 2\]"):
        fastac.agent_states("aliased-tiger", copy_with_entry(np.zeros((2, 2, 3)), (0, 1, 0), 1))
    with pytest.raises(InputError, match=r"memory\[0, 1\] is nan"):
        fastac.agent_states("aliased-tiger", copy_with_entry(np.zeros((2, 3)), (0, 1), np.nan))


def test_pair_limit_raises_input_error(monkeypatch):
    monkeypatch.setattr("fastac.product_mdp.MAX_REACHABLE_PAIRS", 1000)
    assert len(fastac.agent_states("tiger", "window:7")) == 255
    with pytest.raises(InputError, match="limit of 1,000 reachable pairs"):
        fastac.agent_states("tiger", "window:9")
