"""Errors in a user's simulator file, and edits to that file."""

import numpy as np
import pytest

import fastac

SHORT = {"iterations": 2, "td_steps": 2000, "npg_steps": 100, "seeds": 1, "eval_episodes": 20}
LISTEN_RETURN = "        return -1.0\n"


def insert_before_listen_return(line):
    return LISTEN_RETURN, f"        {line}\n{LISTEN_RETURN}"


@pytest.mark.parametrize(
    "old, new, message",
    [
        (
            *insert_before_listen_return("observation[action + 1] = 0"),
            r"line 13: IndexError: index 1 is out",
        ),
        (
            *insert_before_listen_return("x = observation[state[0]]"),
            r"(?s)line 13: numba cannot.*int\(\.\.\.\)",
        ),
        (*insert_before_listen_return("x = missing"), "'missing' is not defined"),
        (*insert_before_listen_return("x = rng.choice(3)"), r"(?s)line 13: .*rng has random"),
        (*insert_before_listen_return("x = np.random.rand()"), r"step uses np.random.rand"),
        (
            *insert_before_listen_return("state[0] = np.nan"),
            r"listen in state .*state\[0\] \(tiger\) is nan",
        ),
        (*insert_before_listen_return("observation[0] = 2"), r"is 2, not an integer from 0 to 1"),
        (
            *insert_before_listen_return("assert state[0] == 0, 'oops'"),
            r"line 13: AssertionError: oops",
        ),
        (*insert_before_listen_return("x = ("), r"problem.py, line 1\d"),
        (*insert_before_listen_return("x = 1 \0"), r"problem.py(, line 13)?: source code"),
        ("else 10.0", "else 11.0", r"the reward is 11, outside rewards=\(-100, 10\)"),
        ("else 10.0", "else np.nan", r"the reward is nan"),
        (LISTEN_RETURN, "        return -1.0, False\n", "must return the same type"),
        ("    return -100.0 if opened_tiger_door else 10.0", "", "step must return a reward"),
        ("observation, rng):\n    if", "rng):\n    if", r"step\(state, action, observation, rng\)"),
        ('{"tiger": 2}', "2", r"line 19: state must map"),
        ("discount=0.95,", "", "discount"),
        ("discount=0.95,", "discount=0.95, defaults={'memroy': 'none'},", "did you mean 'memory'"),
    ],
)
def test_simulator_error_names_cause_and_line(old, new, message, tiger_text, tmp_path):
    assert old in tiger_text
    text = tiger_text.replace(old, new).replace(
        "import fastac\n\n", "import fastac\nimport numpy as np\n"
    )
    (tmp_path / "problem.py").write_text(text)
    with pytest.raises(fastac.InputError, match=message):
        fastac.train(f"{tmp_path}/problem.py:tiger", **SHORT)


def test_memory_violation_names_the_variable(tiger):
    def update(memory, action, observation):
        memory[0] += 1

    memory = fastac.Memory(update, {"steps": 100})
    with pytest.raises(fastac.InputError, match=r"update, memory\[0\] \(steps\) is 100"):
        fastac.train(tiger, memory=memory, **SHORT)


def test_feature_map_errors_name_the_cause(tiger):
    def encode_out_of_range(state, memory, out):
        out[0] = 3 * state[0]

    def write_to_memory(state, memory, out):
        memory[0] = state[0]

    for features, message in [
        (
            fastac.FeatureMap(encode_out_of_range, 3, active=1),
            r"critic's encode, out\[0\] is 3, not the index",
        ),
        (fastac.FeatureMap(write_to_memory, 3), "read-only here"),
    ]:
        with pytest.raises(fastac.InputError, match=message):
            fastac.train(tiger, features=features, **SHORT)


def test_feature_norm_above_one_is_rejected():
    def encode(state, memory, out):
        out[0] = 3

    features = fastac.FeatureMap(encode, 5)  # as wide as its default, whose loop is compiled
    with pytest.raises(fastac.InputError, match="policy's encode, its features have norm 3, not"):
        fastac.train("hidden-cartpole", policy_features=features, **SHORT)


def test_edit_invalidates_cache_and_resume(tiger_text, tmp_path):
    path, out = tmp_path / "problem.py", tmp_path / "out.h5"
    path.write_text(tiger_text)
    before = fastac.train(path, out, **SHORT).expected_return[0, 0]
    assert fastac.train(path, out, **SHORT | {"iterations": 3}).expected_return[0, 0] == before
    path.write_text(tiger_text.replace("return -1.0", "return -9.0"))
    with pytest.raises(fastac.InputError, match="model"):
        fastac.train(path, out, **SHORT | {"iterations": 4})
    assert fastac.train(path, **SHORT).expected_return[0, 0] == pytest.approx(before - 53, abs=12)


def test_hash_covers_helpers_and_data(tiger_text, tmp_path):
    text = "import numpy as np\n" + tiger_text.replace("return -1.0", "return cost()")
    text = text.replace("LISTEN = 0", f"LISTEN = 0\nC = np.loadtxt('{tmp_path}/c.txt', ndmin=1)")
    (tmp_path / "p.py").write_text(text.replace("def reset", "def cost(): return C[0]\ndef reset"))
    runs = []
    for cost in ("-1", "-9"):
        (tmp_path / "c.txt").write_text(cost)
        runs.append(fastac.train(tmp_path / "p.py", **SHORT))
    assert runs[0].fingerprints != runs[1].fingerprints
    assert runs[0].expected_return[0, 0] > runs[1].expected_return[0, 0] + 40


def test_file_with_bom_and_crlf_loads(tiger_text, tmp_path):
    (tmp_path / "Odd name.PY").write_bytes(tiger_text.replace("\n", "\r\n").encode("utf-8-sig"))
    assert fastac.load_model(f"{tmp_path}/Odd name.PY : tiger").name == "tiger"
    for source, message in [
        ("Odd name.PY:tigre", "did you mean 'tiger'"),
        ("no.py", "cannot read"),
    ]:
        with pytest.raises(fastac.InputError, match=message):
            fastac.load_model(f"{tmp_path}/{source}")


@pytest.mark.filterwarnings("error")
def test_large_global_array_may_change_between_runs():
    table = np.ones(200_000)

    def step(state, action, observation, rng):
        return table[-1], True

    model = fastac.Simulator(
        reset=lambda state, observation, rng: None, step=step, state={"s": 1}, observation={},
        actions=1, discount=0.5, rewards=(0, 2),
    )  # fmt: skip
    hashes = []
    for reward in (1, 2, 1):
        table[-1] = reward
        run = fastac.train(model, **SHORT)
        assert run.final_return[0] == reward
        hashes.append(run.fingerprints["model"])
    assert hashes[0] == hashes[2] != hashes[1]
