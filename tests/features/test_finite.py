"""Features and critics of finite models. Few combinations are trained, since each compiles."""

import numpy as np
import pytest
from scipy import sparse

import fastac
from fastac import InputError
from fastac.agents.finite import restore_finite_agent
from fastac.algorithms.nac.finite import FiniteTrainer
from fastac.algorithms.registry import create_trainer
from fastac.features.finite import build_features
from fastac.features.views import build_critic_view, build_policy_view
from fastac.product_mdp import build_product_mdp
from fastac.settings.training import Settings

pytestmark = pytest.mark.usefixtures("in_tmp_path")

SHORT = {"iterations": 6, "td_steps": 1500, "npg_steps": 1500, "seeds": 2, "sampler": "exact"}
S, Z, A = 4, 3, 2  # of the aliased tiger with window:1
rng = np.random.default_rng(0)
DENSE, DENSE_POLICY = rng.normal(size=(S, Z, A, 5)), rng.normal(size=(Z, A, 4))
CHANNEL = rng.dirichlet([1, 1, 1], S)


def create_agent(model="aliased-tiger", **settings):
    return create_trainer(fastac.load_model(model), Settings(**settings)).agent


def assert_same_run(run, other, rtol=0.0):
    for name in ("policy", "expected_return", "td_error", "sampled_return", "gradient_norm"):
        np.testing.assert_allclose(run[name][:], other[name][:], rtol, rtol, err_msg=name)


@pytest.mark.parametrize("preset", ["practical", "paper"])
@pytest.mark.parametrize("form", ["sparse", "dense", "function", "rotated"])
def test_one_hot_features_reproduce_the_tabular_run(form, preset):
    """Zeros are dropped from an array. A rotation fills it, and leaves every product as it was."""
    settings = SHORT | {"preset": preset, "eval_every": 1, "radius": 3}
    settings |= {"td_rate": 0.3, "npg_rate": 0.1}  # the defaults depend on the features
    critic, actor = np.eye(S * Z * A).reshape(S, Z, A, -1), np.eye(Z * A).reshape(Z, A, -1)
    critic_features, policy_features = {
        "sparse": (sparse.eye_array(S * Z * A), sparse.csr_matrix(np.eye(Z * A))),
        "dense": (critic, actor),
        "function": (lambda s, z, a: 3 * critic[s, z, a], lambda s, z, a: actor[z, a] / 7),
        "rotated": [
            table @ np.linalg.qr(rng.normal(size=[table.shape[-1]] * 2))[0]
            for table in (critic, actor)
        ],
    }[form]
    features = {"critic_features": critic_features, "policy_features": policy_features}

    run = fastac.train("aliased-tiger", **features, **settings)

    assert ("features/critic" in run.constants) == (form == "rotated")
    assert_same_run(run, fastac.train("aliased-tiger", **settings), 1e-9)


def test_custom_features_give_every_critic_the_same_td_rate():
    one_hot = create_trainer(
        fastac.load_model("aliased-tiger"),
        Settings(critic="symmetric", critic_features=np.eye(Z * A)),
    )
    dense = create_trainer(fastac.load_model("aliased-tiger"), Settings(critic_features=DENSE))
    assert one_hot.settings.td_rate == dense.settings.td_rate == 0.1


def test_stored_sweep_keeps_the_td_rate_of_its_custom_features(monkeypatch):
    np.save("one-hot.npy", np.broadcast_to(np.eye(Z * A).reshape(Z, A, -1), (S, Z, A, Z * A)))
    settings = SHORT | {"critic_features": "one-hot.npy", "critic": "symmetric"}
    with monkeypatch.context() as patch:  # the default of release 0.1.0
        patch.setattr("fastac.algorithms.nac.finite.is_custom_reference", lambda _: False)
        fastac.train("aliased-tiger", "a.h5", **settings | {"iterations": 3})
    extended = fastac.train(
        "aliased-tiger", "a.h5", **settings | {"critic": "symmetric,asymmetric"}
    )
    assert [configuration.settings["td_rate"] for configuration in extended] == [0.5, 0.5]
    assert_same_run(extended[0], fastac.train("aliased-tiger", td_rate=0.5, **settings))


def test_the_default_radius_counts_the_features_of_reachable_pairs():
    trainer = create_trainer(
        fastac.load_model("aliased-tiger"), Settings(critic_features=np.eye(S * Z * A))
    )
    assert trainer.settings.radius == pytest.approx(10 * np.sqrt(8))


@pytest.mark.parametrize(
    ("critic", "information"),
    [
        ("asymmetric", "place + Noise"),
        ("asymmetric", np.eye(12)),
        ("asymmetric", lambda s: divmod(s, 3)),
        ("symmetric", np.zeros(12)),
        ("symmetric", np.ones((12, 1))),
        ("symmetric", lambda s: "same"),
    ],
)
def test_the_informed_critic_spans_the_other_two(critic, information):
    settings = SHORT | {"memory": "window:2", "eval_every": 1}
    informed = fastac.train("distractor:3", critic="informed", information=information, **settings)
    assert_same_run(informed, fastac.train("distractor:3", critic=critic, **settings))


def test_critic_input_contains_its_parts_of_pair():
    mdp = build_product_mdp(fastac.load_model("aliased-tiger"), "window:2")
    s, z = mdp.state, mdp.agent_state
    for critic, parts in [("asymmetric", [s, z]), ("symmetric", [z]), ("state", [s])]:
        view = build_critic_view(mdp, critic)
        np.testing.assert_array_equal(
            [view.input_distribution @ part for part in view.parts], parts
        )
        assert view.input_count == len(set(zip(*parts, strict=True)))
    noisy = build_critic_view(mdp, "informed", CHANNEL)
    expected = CHANNEL[s][:, noisy.hidden] * (z[:, None] == noisy.agent_state)
    np.testing.assert_allclose(noisy.input_distribution.toarray(), expected)


def test_additive_features_count_the_parts_that_two_rows_share():
    mdp = build_product_mdp(fastac.load_model("tiger"), "window:2")
    slots = [["", "", *name.split()][-2:] for name in mdp.memory.names]
    slots[0] = ["", ""]
    pairs = zip(mdp.state, mdp.agent_state, strict=True)
    for view, parts in [
        (build_critic_view(mdp, "asymmetric"), np.array([[s, *slots[z]] for s, z in pairs])),
        (build_policy_view(mdp), np.array(slots)),
    ]:
        matrix = sparse.csr_array(build_features(mdp, view, "additive").matrix).toarray()
        shared = (parts[:, None] == parts).mean(axis=2)
        np.testing.assert_allclose(matrix @ matrix.T, np.kron(shared, np.eye(3)))


def test_hashed_features_spread_the_rows_evenly():
    matrix = create_agent("random:400,4,5", critic_features="hashed:16").critic.matrix
    assert (matrix.sum(axis=1) == 1).all()
    counts = matrix.sum(axis=0)
    assert len(counts) == 16
    assert abs(counts - counts.mean()).max() < 4 * np.sqrt(counts.mean())


@pytest.mark.parametrize("size", [1e-200, 1, 1e200])
def test_features_are_scaled_to_norm_one(size):
    agent = create_agent(critic_features=DENSE * size)
    features = DENSE[agent.mdp.state, agent.mdp.agent_state].reshape(-1, 5)
    longest = np.linalg.norm(features, axis=1).max()
    np.testing.assert_allclose(agent.critic.table, features / longest)
    assert agent.constants["features/critic_scale"].values * size == pytest.approx(1 / longest)


def test_feature_files_equal_arrays():
    np.savez("both.npz", critic=DENSE, policy=DENSE_POLICY)
    np.save("critic.npy", DENSE.astype(">f8"))
    sparse.save_npz("policy.npz", sparse.csc_matrix(DENSE_POLICY.reshape(-1, 4)))
    expected = create_agent(critic_features=DENSE, policy_features=DENSE_POLICY)
    for agent in (
        create_agent(features="both.npz"),
        create_agent(critic_features="critic.npy", policy_features="policy.npz"),
    ):
        np.testing.assert_array_equal(agent.critic.table, expected.critic.table)
        np.testing.assert_array_equal(agent.actor.table, expected.actor.table)


def copy_with_entry(array, index, value):
    array = array.copy()
    array[index] = value
    return array


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"critic_features": DENSE[1:]}, r"\(4, 3, 2, n\) .* has shape \(3, 3, 2, 5\)"),
        ({"critic_features": np.zeros((S, Z, A, 0))}, r"has shape \(4, 3, 2, 0\)"),
        ({"policy_features": sparse.eye_array(5)}, r"\(6, n\); .* shape \(5, 5\)"),
        (
            {"critic_features": copy_with_entry(DENSE, (2, 1, 0, 3), np.nan)},
            r"\[2, 1, 0, 3\] .* is nan",
        ),
        (
            {"critic_features": copy_with_entry(DENSE, (0, 2, 1, 4), np.inf)},
            r"\[0, 2, 1, 4\] .* is inf",
        ),
        ({"policy_features": sparse.diags([1, 1, np.nan, 1, 1, 1])}, r"\[2, 2\] .* policy is nan"),
        ({"policy_features": sparse.eye_array(6) * 1j}, "real numbers"),
        ({"policy_features": lambda z, a: [1, np.nan if z else 0]}, r"\[1, 0, 1\] .* is nan"),
        ({"policy_features": lambda z, a: np.ones(z + 1)}, r"at \(1, 0\) have shape \(2,\)"),
        ({"policy_features": lambda z, a: 1}, r"at \(0, 0\) have shape \(\)"),
        ({"policy_features": lambda z, a: [1 / z]}, r"features\(0, 0\) failed: ZeroDivision"),
        ({"critic_features": lambda z, a: [1]}, r"a function of \(s, z, a\)"),
        ({"critic_features": 0 * DENSE}, "asymmetric critic are all zero"),
        ({"policy_features": sparse.csr_array((6, 3))}, "policy are all zero"),
        ({"features": DENSE}, r"policy vary with the state.* \(1, 0, 0\)"),
        ({"critic_features": DENSE, "critic": "symmetric"}, "vary with the state"),
        ({"policy_features": DENSE_POLICY.tolist()}, "a list makes a grid"),
        ({"features": "tiles:4"}, "for a simulator"),
        ({"critic": "informed"}, "needs information.*has place"),
        ({"information": "place"}, "critic='informed'"),
    ],
)
def test_invalid_features_raise_input_error(settings, message):
    with pytest.raises(InputError, match=message):
        fastac.train("aliased-tiger", **settings)


@pytest.mark.parametrize(
    ("information", "message"),
    [
        ("plase", "did you mean 'place'"),
        ("place+", "names joined by"),
        ("labels.txt", r"\.npy or \.npz"),
        ([0, 0, 1, 1], "a list makes a grid"),
        (np.arange(3), r"shape \(3,\), not \(4,\)"),
        (np.array([0, 1, np.nan, 1]), r"information\[2\] is nan"),
        (copy_with_entry(CHANNEL, (3, 1), -0.1), "entry 1 of .* state Right is -0.1"),
        (CHANNEL * 2, "state Treasure sums to 2"),
        (lambda s: [0, 1][s], r"information\(2\) failed"),
        (lambda s: [1] + [0] * s, "different lengths"),
    ],
)
def test_invalid_information_raises_input_error(information, message):
    with pytest.raises(InputError, match=message):
        fastac.train("aliased-tiger", critic="informed", information=information)


STORED = [
    {"memory": "controller:2", "critic": "state", "entropy": 0.1},
    {"memory": "belief:4", "critic": "informed", "information": CHANNEL, "rewards": "sampled"},
    {"memory": rng.dirichlet([1, 1], (2, 3, 3)), "initial_policy": rng.dirichlet([1, 1], (3, 2))},
    {"memory": "state", "critic": "symmetric", "preset": "paper"},
    {"memory": "history:2", "features": "hashed:20"},
    {"critic_features": DENSE, "policy_features": DENSE_POLICY},
]


@pytest.mark.parametrize("settings", STORED, ids="+".join)
def test_stored_constants_reproduce_run(settings):
    stored = fastac.train("aliased-tiger", "run.h5", **SHORT, **settings).one()
    model = fastac.Model.from_arrays(stored.model_arrays)
    agent = restore_finite_agent(
        model, stored.settings["critic"], stored.constants, stored.agent_state
    )

    run, errors = FiniteTrainer(agent, Settings(**stored.settings)).start_run(1), []
    while run.iteration < SHORT["iterations"]:
        errors += run.advance()["td_error"].tolist()

    assert errors == stored.td_error[1].tolist()
    for name in ("policy", "policy_weights", "critic_weights"):
        np.testing.assert_array_equal(run.get_outcome()[name], stored[name][1])


CUSTOM_ARRAYS = {
    "memory": (np.array([[0, 1, 2]] * 3), np.array([[0, 1, 1]] * 3)),
    "information": (np.array([0, 1, 2, 2]), CHANNEL),
    "critic_features": (DENSE, copy_with_entry(DENSE, (0, 0, 0, 0), 1)),
    "policy_features": (DENSE_POLICY, copy_with_entry(DENSE_POLICY, (0, 0, 0), 1)),
    "initial_policy": (np.full((3, 2), 0.5), np.tile([0.4, 0.6], (3, 1))),
}


@pytest.mark.parametrize("as_file", [False, True])
@pytest.mark.parametrize("name", CUSTOM_ARRAYS)
def test_a_sweep_resumes_only_while_its_arrays_stay_the_same(name, as_file):
    settings = SHORT | {"eval_every": 1, "critic": "informed" if name == "information" else None}
    if "features" in name:
        settings |= {"critic_features": DENSE, "policy_features": DENSE_POLICY}

    def train(array, out, **overrides):
        np.save("own.npy", array)
        features = {name: "own.npy" if as_file else array.copy()}
        return fastac.train("aliased-tiger", out, **settings | features | overrides)

    original, edited = CUSTOM_ARRAYS[name]
    train(original, "run.h5", iterations=3, seeds=1)
    with pytest.raises(InputError, match=f"holds other results.*{name}"):
        train(edited, "run.h5")
    assert_same_run(train(original, "run.h5"), train(original, None))


def test_arrays_in_a_list_make_a_grid():
    grid = fastac.train(
        "aliased-tiger", memory=[*CUSTOM_ARRAYS["memory"], "window:1"], eval_every=1, **SHORT
    )
    assert len({configuration.settings["memory"] for configuration in grid}) == 3
    assert_same_run(grid[0], grid[2])


def test_a_sweep_file_finds_its_files_and_reproduces_itself(tmp_path, cli):
    directory = tmp_path / "study"
    directory.mkdir()
    np.savez(directory / "own.npz", memory=CUSTOM_ARRAYS["memory"][0], information=CHANNEL)
    fastac.train("aliased-tiger", directory / "earlier", **SHORT)
    (directory / "sweep.toml").write_text(
        'model = "aliased-tiger"\nmemory = "own.npz"\ncritic = ["informed", "state"]\n'
        'information = "own.npz"\ninitial_policy = "earlier:0"\niterations = 3\nseeds = 1\n'
    )
    cli("run", "--config", "study/sweep.toml", "-o", "first.h5")
    first = fastac.open_results("first.h5")
    assert "from Python" not in first.to_toml()
    (tmp_path / "again.toml").write_text(first.to_toml())
    for run, repeated in zip(first, fastac.sweep("again.toml"), strict=True):
        assert_same_run(run, repeated)


def test_asymmetric_critic_needs_more_samples_with_distractor():
    critics = ["symmetric", "asymmetric", "informed"]
    budget = {"preset": "paper", "iterations": 100, "td_steps": [1e3, 3e4], "npg_steps": 3e3}
    grid = fastac.train("distractor:10", critic=critics, information="place", seeds=1, **budget)
    symmetric, asymmetric, informed = grid.summary["final_return"].reshape(3, 2)
    assert asymmetric[0] + 0.1 < symmetric[0] < informed[0] - 1
    assert symmetric[1] + 0.5 < asymmetric[1] < informed[1] - 0.5
