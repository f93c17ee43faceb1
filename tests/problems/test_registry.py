import numpy as np
import pytest

from fastac import InputError, load_model
from fastac.exact.baselines import mdp_return, uniform_return
from fastac.problems.registry import BUILTINS
from fastac.problems.rocksample import get_rock_layout, get_start_position


@pytest.mark.parametrize("name", BUILTINS)
def test_a_builtin_loads_again_from_its_source(name):
    model = load_model(f" {name.upper()} ")
    assert load_model(model.source).content_hash == model.content_hash
    assert model.name == model.source
    assert model.name.count(",") == BUILTINS[name].usage.count(",")
    if not hasattr(model, "states"):  # a simulator
        return
    variables = np.column_stack(list(model.state_variables.values()))
    assert len(np.unique(variables, axis=0)) == model.states
    assert all(len(set(column)) == column.max() + 1 for column in variables.T)


@pytest.mark.parametrize(
    "name, uniform, optimum",
    [
        ("tiger", -1820 / 3, 200),
        ("aliased-tiger", 50 / 11, 6.775),
        ("distractor:7", 50 / 11, 6.775),
        ("cheese", 0.2494931962, 3.936065404),
        ("heaven-hell", 0, 19.60002016),
        ("heaven-hell:3", 0, 13.85861442),
        ("load-unload", 1.1975, 4.878203444),
    ],
)
def test_known_returns(name, uniform, optimum):
    model = load_model(name)
    assert [uniform_return(model), mdp_return(model)] == pytest.approx([uniform, optimum], abs=1e-8)


def take_actions(model, state, *actions):
    """Take deterministic steps. Return the last state, the rewards and the last P(o)."""
    s, rewards = model.state_names.index(state), []
    for a in map(model.action_names.index, actions):
        rewards.append(model.reward[s, a])
        (s,) = model.transition[[s * model.actions + a]].indices
    return model.state_names[s], rewards, model.observation[a * model.states + s].toarray().tolist()


def test_t_maze():
    model = load_model("t-maze:2")
    assert take_actions(model, "north-0", "east", "east", "north")[:2] == ("end", [0, 0, 4])
    assert take_actions(model, "south-1", "north", "east", "north")[:2] == ("end", [-0.1, 0, -0.1])
    assert model.first_observation.indices.tolist() == [0, 2, 3, 1, 2, 3, 4]


def test_rocksample():
    model = load_model("rocksample:7,8")
    assert (model.states, model.actions, model.observations) == (12545, 13, 3)
    assert np.count_nonzero(model.start) == 256
    assert {model.state_names[s][:5] for s in np.flatnonzero(model.start)} == {"x0-y3"}
    sampled = take_actions(model, "x0-y2-11000000", "sample", "south", "west", "sample", "sample")
    assert sampled == ("x0-y1-10000000", [0, 0, 0, 10, -10], [1, 0, 0])
    assert take_actions(model, "x6-y0-00000000", "east", "east", "check-0") == (
        "end",
        [10, 0, 0],
        [1, 0, 0],
    )
    accuracy = (1 + 2 ** (-5 / 20)) / 2  # rock 0 is at (2, 0)
    assert take_actions(model, "x5-y4-10000000", "check-0")[2] == pytest.approx(
        [0, accuracy, 1 - accuracy]
    )
    assert take_actions(model, "x2-y0-01111111", "check-0")[2] == [0, 0, 1]


@pytest.mark.parametrize("size, rocks", [(2, 3), (4, 4), (7, 8), (11, 11), (15, 15)])
def test_rock_positions_are_distinct(size, rocks):
    layout = get_rock_layout(size, rocks)
    assert len({get_start_position(size), *map(tuple, layout)}) == rocks + 1
    assert 0 <= layout.min() <= layout.max() < size


@pytest.mark.parametrize(
    "parameters, state_count, efficiency",
    [
        ("4,4", 257, np.exp(-np.sqrt(10))),  # rock 0 is at (3, 1)
        ("5,5", 801, 2 ** (-np.sqrt(20) / 4)),  # at (2, 4)
        ("5,7", 3201, 2 ** (-1 / 20)),  # at (1, 0)
        ("10,10", 102401, 2 ** (-3 / 20)),  # at (0, 3)
    ],
)
def test_published_rocksample(parameters, state_count, efficiency):
    model = load_model(f"rocksample-published:{parameters}")
    state = "x0-y0-" + "1" * (model.actions - 5)
    assert model.states == state_count
    assert take_actions(model, state, "check-0")[2][0] == pytest.approx((1 + efficiency) / 2)
    for illegal_action in "west", "south", "sample":
        assert take_actions(model, state, illegal_action, "west") == ("end", [-100, 0], [1, 0])


def test_default_heaven_hell_keeps_its_name():
    assert load_model("heaven-hell:2").name == "heaven-hell"
    assert load_model("heaven-hell:4").states == 36


def test_shopping_returns():
    model = load_model("shopping:5")
    assert [uniform_return(model), mdp_return(model)] == pytest.approx([-176.6743938, 116.4924919])


@pytest.mark.parametrize("action, direction", [(0, -1), (6, 1)])
def test_car_flag_at_full_force(action, direction):
    model, rng, rewards = load_model("car-flag"), np.random.default_rng(0), set()
    for _ in range(10):
        state = np.zeros(3)
        model.reset(state, np.zeros(3), rng)
        start, heaven = state[0], state[2]
        assert abs(start) <= 0.2
        for step in range(1, 41):
            observation = np.zeros(3)
            reward, terminated = model.step(state, action, observation, rng)
            position = start + direction * 0.0015 * step * (step + 1) / 2
            cue = 1 + heaven if 0.3 <= position <= 0.7 else 0
            assert observation == pytest.approx([position, direction * 0.0015 * step, cue])
            assert terminated == (abs(position) >= 1)
            if terminated:
                break
        assert reward == direction * (2 * heaven - 1)
        rewards.add(reward)
    assert rewards == {-1, 1}


def test_distractor_is_resampled_and_hidden():
    model, task = load_model("distractor:3"), load_model("aliased-tiger")
    transition = model.transition.toarray().reshape(4, 3, 2, 4, 3)
    assert np.allclose(transition, task.transition.toarray().reshape(4, 1, 2, 4, 1) / 3)
    assert model.first_observation.indices.tolist() == [0] * 6 + [1] * 3 + [2] * 3


def test_random_models_are_sparse_and_follow_their_seed():
    model = load_model("random:1e3, 2,10,1")
    assert model.name == "random:1000,2,10,1"
    assert (model.transition.nnz, model.observation.nnz) == (8000, 6000)
    assert model.content_hash != load_model("random:1000,2,10").content_hash
    assert load_model("random:1,1,1,0").transition.toarray().tolist() == [[1]]


@pytest.mark.parametrize(
    "source, message",
    [
        ("tmaze:5", "did you mean 't-maze'"),
        ("absent.pomdp", "no such file"),
        (".", "not a regular file"),
        (None, "a model is"),
        ("shopping:1", "at least 2"),
        ("shopping:40", "limit of"),
        ("heaven-hell:1e9", "limit of"),
        ("rocksample-published:6,6", "published instances are 4,4"),
        ("tiger:3", "too many parameters"),
        ("t-maze:5,10", "too many parameters"),
        *[(f"t-maze:{token}", "length in t-maze:length") for token in ("0", "-1", "2.5", "x")],
        ("rocksample:2,4", "room for 3 rocks"),
        *[
            (source, "limit of")
            for source in ("t-maze:1e9", "rocksample:15,15", "random:1e6,1e3", "distractor:1e5")
        ],
    ],
)
def test_invalid_source_raises_input_error(source, message):
    with pytest.raises(InputError, match=message):
        load_model(source)
