"""Code has the same hash exactly when it is the same, and stored hashes never change."""

import ctypes
import functools
import importlib
import linecache
import os
import pickle
import random
import runpy
import subprocess
import sys
import threading
from pathlib import Path

import numpy as np
import pytest

import fastac
from fastac.features.vector import FeatureInputs, build_named_features
from fastac.memory.vector import build_named_memory
from fastac.spaces.variables import Variables
from fastac.user_code.hashing import compute_fingerprint, hash_value

USER_CODE = Path(__file__).parents[1] / "data" / "format_v1" / "user_code.py"
LOWER_LIMIT = 0
IMPORTS = "import dataclasses, enum, functools, math, types, typing\nimport numba, numpy as np\n"
VECTORIZE = "@numba.vectorize\ndef g(x): return x * K\ndef f(): return g(1)"
OVERLOAD = (
    "def g(): pass\n@numba.extending.overload(g)\ndef _(): return lambda: {}\nf = lambda: g()"
)
# Each template gives different code for the two values.
DIFFERENT = [
    ("T = np.arange(4)\ndef f(): return T[{}].sum()", "0:2", "2:4"),
    ("S = slice({})\ndef f(x): return x[S]", "0, 2", "2, 4"),
    ("p = types.ModuleType('p'); p.X = {}\ndef f():\n c = p\n return c.X", 1, 2),
    ("p = types.SimpleNamespace(X={})\ndef f(): return p.X", 1, 2),
    ("class P: X = {}\ndef f(): return P.X", 1, 2),
    ("class B: X = {}\nclass P(B): pass\np = P()\ndef f(): return p.X", 1, 2),
    ("class P:\n __slots__ = 'x',\np = P(); p.x = {}\ndef f(): return p.x", 1, 2),
    ("class P:\n def __getstate__(s): pass\np = P(); p.x = {}\ndef f(): return p.x", 1, 2),
    ("class P:\n @property\n def x(self): return {}\np = P()\ndef f(): return p.x", 1, 2),
    ("@dataclasses.dataclass\nclass P: x: int\np = P({})\ndef f(): return p.x", 1, 2),
    ("class P(typing.NamedTuple): x: int = {}\ndef f(): return P().x", 1, 2),
    ("class E(enum.IntEnum): A = {}\ndef f(): return E.A", 1, 2),
    ("class E(enum.Enum): A, B = 1, 2\ne = E.{}\ndef f(): return e", "A", "B"),
    ("S = {{'a', '{}'}}\ndef f(x): return x in S", "b", "c"),
    ("T = np.array([{}, None])\ndef f(): return T[0]", 1, 2),
    ("T = np.ma.array([1], mask=[{}])\ndef f(): return T[0]", 0, 1),
    ("X = {}\ndef f(): return X", "(1, 2)", "[1, 2]"),
    ("def f(): return {}", "0.0", "-0.0"),
    ("def f(): return {}", "1", "True"),
    ("def f(x): return {}(x)", "min", "max"),
    ("g = np.{}\ndef f(x): return g(x)", "sum", "prod"),
    ("from {} import sqrt\ndef f(x): return sqrt(x)", "math", "cmath"),
    ("def f(*, k={}): return k", 1, 2),
    ("def f(k={}): return k", 1, 2),
    ("def f(a, b): return {}", "a - b", "b - a"),
    ("def g({0[0]}, {0[1]}): return {0[0]}\ndef f(): return g(a=1, b=2)", "ab", "ba"),
    ("def g({0[0]}, {0[1]}): return {0[0]}\ndef f(k): return g(**k)", "ab", "ba"),
    ("f = (lambda: 1, lambda: 2)[{}]", 0, 1),
    ("f = (lambda k: lambda: k)({})", 1, 2),
    ("@functools.wraps(math.sqrt)\ndef f(): return {}", 1, 2),
    ("@functools.cache\ndef f(): return {}", 1, 2),
    ("f = functools.partial(max, {})", 1, 2),
    ("f = {{'a': {}}}.get", 1, 2),
    ("K = {}\n" + VECTORIZE, 1, 2),
    ("@numba.guvectorize('(n)->(n)')\ndef f(x, out): out[0] = {}", 1, 2),
    (OVERLOAD, 1, 2),
    ("@numba.experimental.jitclass([])\nclass f:\n"
     " def __init__(s): pass\n def g(s): return {}", 1, 2),
    ("@numba.njit(error_model='{}')\ndef f(x): return 1 / x", "python", "numpy"),
    ("@numba.njit(locals={{'y': numba.{}}})\ndef f(x):\n y = x\n return y", "int8", "int64"),
]  # fmt: skip


@pytest.fixture(params=["file", "no source"])
def define(request, tmp_path):
    """Run source text, and return the `f` that it defines."""

    def run_source(source):
        path = tmp_path / f"code{len(list(tmp_path.iterdir()))}.py"
        if request.param == "file":
            path.write_text(IMPORTS + source)
        namespace = {"__name__": "notebook"}
        exec(compile(IMPORTS + source, str(path), "exec"), namespace)
        return namespace["f"]

    return run_source


@pytest.mark.parametrize("template, first, second", DIFFERENT)
def test_hash_follows_every_kind_of_value(template, first, second, define):
    functions = [define(template.format(value)) for value in (first, first, second)]
    for portable in (True, False):
        hashes = [hash_value(function, portable=portable) for function in functions]
        assert not any(result.unhashable for result in hashes)
        assert hashes[0].digest == hashes[1].digest != hashes[2].digest


@pytest.mark.parametrize("define", ["file"], indirect=True)
def test_names_comments_docstrings_and_annotations_do_not_count(define):
    original = "K = 2\ndef g(x): return K * x\ndef f(a):\n b = [g(i) for i in a]\n return b"
    edited = (
        "GAIN = 2\n\ndef scale(value: float) -> float:\n  'Scale.'\n  return (GAIN * value)\n"
        "def f(values):\n  # comment\n  scaled: list = [scale(v) for v in values]\n  return scaled"
    )
    assert compute_fingerprint(define(original)) == compute_fingerprint(define(edited))


@pytest.mark.parametrize("define", ["file"], indirect=True)
def test_source_edited_after_import_is_not_taken_for_the_running_code(define):
    hashed, unhashed = define("def f(): return 1"), define("def f(): return 1")
    before = compute_fingerprint(hashed)
    for function in (hashed, unhashed):
        Path(function.__code__.co_filename).write_text(IMPORTS + "def f(): return 22")
    assert compute_fingerprint(hashed) == before
    assert compute_fingerprint(unhashed) != compute_fingerprint(define("def f(): return 22"))


@pytest.mark.parametrize("define", ["file"], indirect=True)
def test_notebook_cell_has_the_hash_of_the_same_file(define, monkeypatch):
    source = "import math\ndef f(x): return math.sqrt(x)\n"
    monkeypatch.setitem(linecache.cache, "cell", (0, None, source.splitlines(True), "cell"))
    namespace = {"__name__": "notebook"}
    for index, statement in enumerate(source.splitlines()):
        exec(compile("\n" * index + statement, "cell", "exec"), namespace)
    assert compute_fingerprint(namespace["f"]) == compute_fingerprint(define(source))


@pytest.mark.parametrize(
    "value",
    [threading.Lock(), ctypes.CFUNCTYPE(None)(print), np.frompyfunc(abs, 1, 1), (i for i in ())],
)
def test_unhashable_value_equals_nothing(value):
    function = functools.partial(print, value)
    assert compute_fingerprint(function) != compute_fingerprint(function)


def test_cycles_are_hashed():
    first, second = [1], [2]
    first.append(first), second.append(second)
    assert not hash_value(first).unhashable
    assert hash_value(first) != hash_value(second)


def compute_stored_hashes():
    observation = Variables.from_declaration({"x": (-1, 1), "door": 2}, "observation")
    user_code = runpy.run_path(USER_CODE)
    parts = {name: fastac.load_model(name) for name in ("hidden-cartpole", "rocksample-sim:3,2")}
    parts |= parts["rocksample-sim:3,2"].defaults
    parts["rocksample:7,8"] = fastac.load_model("rocksample:7,8")
    parts["window:2"] = build_named_memory("window:2", observation, 3)
    parts["tiles:4"] = build_named_features(
        "tiles:4", FeatureInputs.from_variables(observation, [0, 1], None), 3
    )
    parts |= {f"user {name}": user_code[name] for name in ("tiger", "memory", "features")}
    return {name: part.content_hash[:16] for name, part in parts.items()}


def test_stored_hashes_never_change():
    assert compute_stored_hashes() == {
        "hidden-cartpole": "0358fc1179dffff3",
        "rocksample-sim:3,2": "a26447aefbf43de5",
        "memory": "cba0f5ac04ad0373",
        "features": "aab630ea9e34ee69",
        "rocksample:7,8": "2a3097e3f51d2cbc",
        "window:2": "79bae52566abd0cf",
        "tiles:4": "a37ec3ffd7eccbcf",
        "user tiger": "2b71a5a48b03a689",
        "user memory": "7fe4062bfe85d74c",
        "user features": "790aa9a54fa5da0e",
    }


def test_hashes_do_not_depend_on_the_cpu_or_the_hash_seed():
    script = (
        "import fastac\n"
        "from fastac.user_code.hashing import compute_fingerprint\n"
        "from fastac.memory.belief import build_belief_memory\n"
        "for name in 'rocksample:5,5', 'random', 'rocksample-sim:15,15':\n"
        "    print(fastac.load_model(name).content_hash)\n"
        "table = build_belief_memory(fastac.load_model('rocksample:3,2'), 8).to_constants()\n"
        "print(compute_fingerprint([part.values for part in table.values()], set('abcdef')))\n"
    )
    simd = np.show_config("dicts")["SIMD Extensions"].get("found", [])
    baseline = {
        "NPY_DISABLE_CPU_FEATURES": " ".join(simd),
        "GLIBC_TUNABLES": "glibc.cpu.hwcaps=-AVX2,-FMA,-AVX512F",
        "PYTHONHASHSEED": "1",
    }
    outputs = [
        subprocess.check_output([sys.executable, "-c", script], env=os.environ | variables)
        for variables in ({"PYTHONHASHSEED": "2"}, baseline)
    ]
    assert outputs[0] == outputs[1]


@pytest.mark.parametrize("name", ["hidden-cartpole", "rocksample-sim:3,2"])
def test_builtin_simulator_can_be_pickled(name):
    model = fastac.load_model(name, discount=0.5)
    model.defaults["iterations"] = 7
    restored = pickle.loads(pickle.dumps(model))
    assert (restored.name, restored.discount, restored.defaults["iterations"]) == (name, 0.5, 7)
    assert restored.content_hash == model.content_hash != fastac.load_model(name).content_hash


def test_code_that_uses_a_large_package_is_hashable(monkeypatch):
    def check_positive(value):
        assert value > LOWER_LIMIT  # pytest rewrites this into calls that reach its session
        return pytest.approx(value)

    digest, unhashable, _ = hash_value(check_positive)
    assert not unhashable and hash_value(check_positive).digest == digest
    monkeypatch.setitem(globals(), "LOWER_LIMIT", 1)
    assert hash_value(check_positive).digest != digest


@pytest.mark.parametrize("state", ["None", "threading.Lock()"])
def test_hash_covers_the_files_and_constants_of_an_installed_package(state, tmp_path, monkeypatch):
    """With the lock, the function cannot be followed into its helper."""

    def hash_package(name, helper_value=1, scale=1):
        root = tmp_path / name / "site-packages"
        (root / "installed").mkdir(parents=True)
        (root / "installed" / "helpers.py").write_text(f"def g(): return {helper_value}")
        (root / "installed" / "__init__.py").write_text(
            f"import threading\nfrom installed.helpers import g\nSTATE, SCALE = {state}, 1\n"
            "def f(): return STATE, SCALE * g()"
        )
        monkeypatch.syspath_prepend(root)
        module = importlib.import_module("installed")
        del sys.modules["installed"], sys.modules["installed.helpers"]
        module.SCALE = scale
        return compute_fingerprint(module.f)

    expected = hash_package("first")
    assert hash_package("same") == expected
    assert expected not in (hash_package("helper", helper_value=2), hash_package("scale", scale=2))


def test_hash_covers_the_defaults_and_tuples_of_an_installed_function(tmp_path, monkeypatch):
    root = tmp_path / "site-packages"
    root.mkdir()
    (root / "locked.py").write_text(
        "import threading\nLOCK, RATES = threading.Lock(), ()\n"
        "def create(a, b): return lambda a=a, *, b=b: (LOCK, RATES, a, b)"
    )
    monkeypatch.syspath_prepend(root)
    module = importlib.import_module("locked")
    del sys.modules["locked"]

    def hash_function(a=0, b=0, rate=0.0):
        module.RATES = (np.float64(rate),)
        return compute_fingerprint(module.create(a, b))

    expected = hash_function()
    assert hash_function() == expected
    assert expected not in (hash_function(a=1), hash_function(b=1), hash_function(rate=1))


def test_hash_omits_the_states_of_the_global_generators_only():
    def draw():
        return random.randrange(2), random.random(), np.random.randn()  # noqa: NPY002

    expected = compute_fingerprint(draw)
    draw()
    assert compute_fingerprint(draw) == expected
    for create in (random.Random, np.random.RandomState):
        assert compute_fingerprint(create(0).random) != compute_fingerprint(create(1).random)
