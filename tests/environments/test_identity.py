"""fastac trains on the code that it is given, not on an earlier or a neighboring version."""

import os
import sys

import pytest

import fastac
from fastac.environments import entry_points
from fastac.features.vector import FeatureInputs, build_named_features
from fastac.jit import user_functions
from fastac.memory.vector import build_named_memory

SHORT = {"iterations": 2, "td_steps": 2000, "npg_steps": 100, "seeds": 1, "eval_episodes": 20}
SIMULATOR = """
def reset(state, observation, rng):
    pass

def step(state, action, observation, rng):
    {}

model = fastac.Simulator(
    reset=reset, step=step, state={{"s": 1}}, observation={{}}, actions=1, discount=0.5,
    rewards=(0, 100),
)
"""


def build_source(definitions, body):
    """A simulator whose episodes have one step, so that its return is its reward."""
    return f"import fastac, numba, numpy as np\n{definitions}\n{SIMULATOR.format(body)}"


def run_cell(source):
    namespace = {"__name__": "notebook"}
    exec(source, namespace)
    return namespace


def compute_return(model, out=None):
    return fastac.train(model, out, **SHORT).final_return[0]


def write_model(directory, reward, body="return params.REWARD, True"):
    directory.mkdir(exist_ok=True)
    (directory / "params.py").write_text(f"REWARD = {reward}\n")
    os.utime(directory / "params.py", (0, 0))  # Python's bytecode cache would miss an edit
    (directory / "model.py").write_text(build_source("import params", body))
    return directory / "model.py"


def test_edited_slice_is_compiled_again(tmp_path):
    for bounds, expected in [("0:2", 6), ("2:4", 14)]:
        body = f"return TABLE[{bounds}].sum(), True"
        (tmp_path / "m.py").write_text(build_source("TABLE = np.array([2.0, 4, 6, 8])", body))
        assert compute_return(tmp_path / "m.py") == expected


@pytest.mark.parametrize(
    "body", ["return params.REWARD, True", "c = params; return c.REWARD, True"]
)
def test_each_file_has_its_own_siblings_and_sees_their_edits(body, tmp_path):
    paths = [write_model(tmp_path / name, reward, body) for name, reward in [("a", 1), ("b", 2)]]
    assert [run.final_return[0] for run in fastac.train(paths, **SHORT)] == [1, 2]
    assert compute_return(write_model(tmp_path / "b", 1, body)) == 1


def test_imports_inside_functions_and_packages_get_the_files_own_siblings(tmp_path):
    models = []
    for reward in (1, 2):
        body = "from package.values import REWARD; return REWARD, params.REWARD"
        path = write_model(tmp_path / str(reward), reward, body)
        (path.parent / "package").mkdir()
        (path.parent / "package" / "values.py").write_text("from params import REWARD")
        models.append(fastac.load_model(path))
    assert [model.step(*[None] * 4) for model in models * 2] == [(1, 1), (2, 2)] * 2


def test_callers_module_of_the_same_name_is_kept(tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "params", module := type(sys)("params"))
    path_before = sys.path[:]
    assert fastac.load_model(write_model(tmp_path, 3)).step(*[None] * 4) == (3, True)
    assert sys.modules["params"] is module and sys.path == path_before


def test_edited_comment_and_variable_name_do_not_stop_an_extension(tmp_path):
    path, out = tmp_path / "m.py", tmp_path / "out.h5"
    path.write_text(build_source("", "reward = 5.0; return reward, True"))
    fastac.train(path, out, **SHORT)
    path.write_text(build_source("# A comment", "'A docstring.'; r = 5.0; return r, True"))
    assert fastac.train(path, out, **SHORT | {"seeds": 2}).final_return.tolist() == [5, 5]


@pytest.mark.parametrize(
    "definition",
    [
        "@numba.vectorize\ndef helper(x): return x * GAIN",
        "def helper(x): pass\n"
        "@numba.extending.overload(helper)\ndef _(x): return lambda x: x * GAIN",
    ],
)
def test_precompiled_helper_is_never_stale(definition):
    for gain in (2, 3):
        namespace = run_cell(
            build_source(f"GAIN = {gain}\n{definition}", "return helper(1.0), True")
        )
        assert compute_return(namespace["model"]) == gain
    namespace["GAIN"] = 4
    with pytest.raises(fastac.InputError, match="run the definition of helper again"):
        compute_return(namespace["model"])


def test_jitted_function_inside_a_precompiled_helper_is_never_stale():
    outer = "@numba.vectorize\ndef helper(x): return inner(x)"
    definitions = f"GAIN = 2\n@numba.njit\ndef inner(x): return x * GAIN\n{outer}"
    namespace = run_cell(build_source(definitions, "return helper(1.0), True"))
    assert compute_return(namespace["model"]) == 2
    exec(f"GAIN = 3\n{outer}", namespace)
    with pytest.raises(fastac.InputError, match="run the definition of inner again"):
        compute_return(namespace["model"])


def test_enum_and_jitclass_redefined_in_a_notebook():
    definitions = (
        "import enum\nclass Level(enum.IntEnum): HIGH = {0}\n"
        "@numba.experimental.jitclass([])\nclass Scale:\n"
        " def __init__(self): pass\n def apply(self, x): return x * {1}"
    )
    for level, gain in [(1, 2), (3, 2), (3, 5)]:
        body = "return Scale().apply(Level.HIGH.value), True"
        namespace = run_cell(build_source(definitions.format(level, gain), body))
        assert compute_return(namespace["model"]) == level * gain


def test_signatures_of_jitted_helpers_apply():
    definitions = (
        "TABLE = np.array([10.5])\n"
        "@numba.njit('int64(float64)')\ndef truncate(x): return x\n"
        "@numba.njit('int64(float64[:], int64)')\ndef scale(x, gain): return x[0] * gain"
    )
    body = "return truncate(2.5) + scale(TABLE, 3.5) + scale(state, 1), True"
    assert compute_return(run_cell(build_source(definitions, body))["model"]) == 2 + 31


def test_unhashable_simulator_is_not_cached_merged_or_taken_as_finished(tmp_path):
    definitions = "import ctypes\nhelper = ctypes.CFUNCTYPE(ctypes.c_double)(lambda: {})"
    models = [
        run_cell(build_source(definitions.format(reward), "return helper(), True"))["model"]
        for reward in (1, 2)
    ]
    assert [run.final_return[0] for run in fastac.train(models, **SHORT)] == [1, 2]
    compute_return(models[0], tmp_path / "out.h5")
    with pytest.raises(fastac.InputError, match="holds other results"):
        compute_return(models[0], tmp_path / "out.h5")


def test_bounds_are_checked_in_users_code_and_not_in_builtin_agents(tiger):
    def has_bounds_checks(function):
        return user_functions._jit_recursively(function, "test", {}).targetoptions["boundscheck"]

    inputs = FeatureInputs.from_variables(tiger.state, [0], None)
    names = ["tabular", "hashed:8", "additive", "linear", "tiles:2", "fourier:4"]
    builtin = [build_named_features(name, inputs, 3).encode for name in names]
    builtin += [
        build_named_memory(name, tiger.observation, 3).update for name in ("window:2", "change")
    ]
    assert not any(map(has_bounds_checks, [*builtin, entry_points._build_validator(tiger.state)]))
    imitation = run_cell("BOUNDS_CHECKS = False\ndef f(): pass")["f"]
    imitation.__module__ = entry_points.__name__
    assert has_bounds_checks(tiger.step) and has_bounds_checks(imitation)
