"""The POMDPX reader, against closed forms and a dense reference."""

import gzip
import json
import re
from itertools import product

import numpy as np
import pytest

from fastac import InputError, Model, load_model
from fastac.exact.baselines import mdp_return, uniform_return


def format_function(tag, name, parents, *entries):
    table_tag = "ValueTable" if tag == "Func" else "ProbTable"
    body = "".join(
        f"<Entry><Instance>{instance}</Instance><{table_tag}>{table}</{table_tag}></Entry>\n"
        for instance, table in entries
    )
    return (
        f"<{tag}><Var>{name}</Var><Parent>{parents or 'null'}</Parent>\n"
        f'<Parameter type="TBL">\n{body}</Parameter></{tag}>\n'
    )


def format_document(variables, start, transition, observation, reward):
    return (
        '<?xml version="1.0" encoding="ISO-8859-1"?>\n<pomdpx version="1.0">\n'
        f"<Discount>0.9</Discount>\n<Variable>\n{variables}</Variable>\n"
        f"<InitialStateBelief>\n{start}</InitialStateBelief>\n"
        f"<StateTransitionFunction>\n{transition}</StateTransitionFunction>\n"
        f"<ObsFunction>\n{observation}</ObsFunction>\n"
        f"<RewardFunction>\n{reward}</RewardFunction>\n</pomdpx>\n"
    )


VALVE = format_document(
    '<StateVar vnamePrev="valve_0" vnameCurr="valve_1" fullyObs="true">'
    "<ValueEnum>closed open</ValueEnum></StateVar>\n"
    '<StateVar vnamePrev="pipe_0" vnameCurr="pipe_1"><NumValues>2</NumValues></StateVar>\n'
    '<ObsVar vname="gauge"><ValueEnum>normal low</ValueEnum></ObsVar>\n'
    '<ActionVar vname="command"><ValueEnum>wait toggle</ValueEnum></ActionVar>\n'
    '<RewardVar vname="flow"/><RewardVar vname="cost"/>\n',
    format_function("CondProb", "valve_0", "", ("-", "1 0"))
    + format_function("CondProb", "pipe_0", "", ("-", "uniform")),
    format_function(
        "CondProb",
        "valve_1",
        "command valve_0",
        ("wait - -", "identity"),
        ("toggle - -", "0 1 1 0"),
    )
    + format_function("CondProb", "pipe_1", "pipe_0", ("- -", "0.9 0.1 0 1")),
    format_function(
        "CondProb", "gauge", "valve_1 pipe_1", ("* * -", "0.5 0.5"), ("open - -", ".8 .2 .3 .7")
    ),
    format_function("Func", "flow", "valve_0 pipe_0", ("open -", "5 -2"))
    + format_function("Func", "cost", "command", ("toggle", "-1")),
)


@pytest.fixture
def read_model(tmp_path):
    def read_model(content, name="m.pomdpx", **options):
        (tmp_path / name).write_bytes(content if isinstance(content, bytes) else content.encode())
        return load_model(tmp_path / name, **options)

    return read_model


def test_names_variables_and_first_observation(read_model):
    model = read_model(VALVE)
    assert uniform_return(model) == pytest.approx(-6.539473684)
    assert model.name == "m"
    assert model.state_names == ("closed,s0", "closed,s1", "open,s0", "open,s1")
    assert {name: values.tolist() for name, values in model.state_variables.items()} == {
        "valve": [0, 0, 1, 1],
        "pipe": [0, 1, 0, 1],
    }
    first_names = [model.observation_names[index] for index in model.first_observation.indices]
    assert first_names == ["closed,(none)"] * 2 + ["open,(none)"] * 2
    assert Model.from_arrays(model.to_arrays()).content_hash == model.content_hash


@pytest.mark.parametrize(
    "content, name",
    [
        (VALVE, "m.pomdp"),
        (gzip.compress(VALVE.encode()), "m.POMDPX.gz"),
        ("\ufeff\r\n" + VALVE.replace("\n", "\r\n"), "m.xml"),
        (VALVE.replace("ISO-8859-1", "UTF-16").encode("utf-16"), "m.pomdpx"),
        (VALVE.replace("<pomdpx", "<pomdpx xmlns:='x' xsi:location='y'"), "m.pomdpx"),
        (VALVE.replace("<Discount>", "<Description>A & B</Description><Discount>"), "m.pomdpx"),
        (VALVE.replace("5 -2", "5 <!-- a comment --> -2").replace("true", "True"), "m.pomdpx"),
    ],
    ids=range(7),
)
def test_equivalent_files_give_the_same_model(read_model, content, name):
    model = read_model(content, name)
    assert (model.name, model.content_hash) == ("m", read_model(VALVE).content_hash)


@pytest.mark.parametrize(
    "old, new, message",
    [
        ('"TBL"', '"DD"', "line 13, .*decision diagrams"),
        ("<pomdpx", '<!DOCTYPE x [<!ENTITY a "b">]><pomdpx', "line 2: .*entities"),
        ("<pomdpx", '<!DOCTYPE x SYSTEM "x.dtd"><pomdpx', "line 2: .*entities"),
        ("ISO-8859-1", "unknown", "line 1: .*encoding"),
        ("5 -2", "5 & -2", "line .*well-formed"),
        ("5 -2", "5", "line .*expected 2 numbers, found 1"),
        ("5 -2", "5 nan", "line .*'nan'"),
        ("open -<", "ajar -<", "line .*'ajar' is not a value of valve_0"),
        ("open -<", "open<", "line .*expected 2 values"),
        ("0.9 0.1", "0.9 0.2", r"line .*pipe_1 given pipe_0=s0 sums to 1\.1"),
        ("0.9 0.1", "1.1 -0.1", "line .*negative"),
        ("wait - -", "wait * -", "line .*identity needs"),
        ("fullyObs", "fullyobs", "line 5, .*unknown attribute"),
        ("true", "yes", "line 5, .*true or false"),
        ("<Parent>pipe_0", "<Parent>tube_0", "line .*'tube_0' is not declared"),
        ("valve_1 pipe_1", "valve_0 pipe_1", "line .*found 'valve_0'"),
        ("<Var>pipe_0", "<Var>valve_0", "line .*already has"),
        ("<Var>cost", "<Var>flow", "line .*cost has no <Func>"),
        ("<Discount>", "<Horizon/><Discount>", "line 3, in <Horizon>"),
        ("<Discount>0.9", "<Discount>1", "discount=0.95"),
        ("<NumValues>2", "<NumValues>3000000", "line 4, .*limit of 5,000,000"),
    ],
)
def test_invalid_file_raises_input_error(read_model, old, new, message):
    with pytest.raises(InputError, match=f"m.pomdpx: .*{message}"):
        read_model(VALVE.replace(old, new))


def test_cyclic_parents_raise_input_error(read_model):
    content = VALVE.replace("command valve_0", "command pipe_1")
    with pytest.raises(InputError, match="cycle"):
        read_model(content.replace("<Parent>pipe_0", "<Parent>valve_1"))


def test_truncated_file_raises_input_error_with_its_line(read_model):
    for length in range(1, len(VALVE) - 1, 7):
        line = VALVE.count("\n", 0, length) + 1
        with pytest.raises(InputError, match=f"line {line}[,:].*truncated"):
            read_model(VALVE[:length])


def test_dense_product_beyond_the_limit_raises_input_error(read_model):
    content = VALVE.replace("<NumValues>2", "<NumValues>100000")
    with pytest.raises(InputError, match="limit of 30,000,000"):
        read_model(content.replace("0.9 0.1 0 1", "uniform"))


def test_rounded_probabilities_are_renormalized(read_model, caplog):
    model = read_model(VALVE.replace("0.9 0.1", "0.88 0.13"))
    assert model.transition[0, 0] == pytest.approx(0.88 / 1.01)
    assert "renormalized 1 " in caplog.text
    with pytest.raises(InputError, match="sums to"):
        read_model(VALVE.replace("0.9 0.1", "0.880 0.130"))


def generate_function(rng, sizes, parents, outputs):
    """Random entries, and the dense table that results from assigning them in order."""
    names = [*parents, *outputs]
    table, entries = np.zeros([sizes[name] for name in names]), []
    width = int(np.prod(table.shape[len(parents) :]))

    def format_instance(tokens):
        return " ".join(token if token in ("*", "-") else f"v{token}" for token in tokens)

    def add_entry(tokens, values, text=None):
        axes = [axis for axis, token in enumerate(tokens) if token == "-"]
        for cell in np.ndindex(table.shape):
            if all(token in ("*", "-", index) for token, index in zip(tokens, cell, strict=True)):
                table[cell] = values[tuple(cell[axis] for axis in axes)]
        entries.append((format_instance(tokens), text or " ".join(map(str, values.flat))))

    for _ in range(rng.integers(1, 7)):
        tokens = [("*", "-", int(rng.integers(size)))[rng.integers(3)] for size in table.shape]
        shape = [size for size, token in zip(table.shape, tokens, strict=True) if token == "-"]
        if len(outputs) == 1 and tokens[-1] == "-" and shape == [width, width]:
            add_entry(tokens, np.eye(width), "identity")
        elif outputs and rng.random() < 0.2:
            add_entry(tokens, np.full(shape, 1 / width), "uniform")
        else:
            add_entry(tokens, np.asarray(rng.integers(0 if outputs else -3, 3, shape) / 4))
    for row in np.ndindex(table.shape[: len(parents)]) if outputs else ():
        cells = [(*row, *column) for column in np.ndindex(table.shape[len(parents) :])]
        for cell in cells:  # single cells, so that the rest of the row stays visible
            if abs(table[row].sum() - 1) > 1e-9:
                table[cell] = max(0, table[cell] + 1 - table[row].sum())
                entries.append((format_instance(cell), table[cell]))
    tag = "CondProb" if outputs else "Func"
    text = format_function(tag, " ".join(outputs) or "r", " ".join(parents), *entries)
    return text, (names, table)


def choose_parents(rng, candidates, min_count=0):
    return rng.permutation(candidates).tolist()[: rng.integers(min_count, 4)]


def generate_network(rng, sizes, inputs, outputs):
    remaining, available, functions = rng.permutation(outputs).tolist(), list(inputs), []
    while remaining:
        count = 1 + (rng.random() < 0.2)
        group, remaining = remaining[:count], remaining[count:]
        functions.append(generate_function(rng, sizes, choose_parents(rng, available), group))
        available += group
    return "".join(text for text, _ in reversed(functions)), [table for _, table in functions]


def evaluate_tables(tables, sizes, groups, reduce):
    """An array with one axis for each group of variables, computed cell by cell."""
    names = [name for group in groups for name in group]
    values = []
    for cell in product(*(range(sizes[name]) for name in names)):
        assignment = dict(zip(names, cell, strict=True))
        values.append(reduce([table[tuple(map(assignment.get, axes))] for axes, table in tables]))
    return np.reshape(values, [int(np.prod([sizes[name] for name in group])) for group in groups])


@pytest.mark.parametrize("seed", range(60))
def test_random_factored_model_matches_dense_reference(read_model, seed):
    rng = np.random.default_rng(seed)
    stems = "xyz"[: rng.integers(1, 4)]
    previous, current = [f"{stem}_0" for stem in stems], [f"{stem}_1" for stem in stems]
    actions, sensors = ["a", "b"][: rng.integers(1, 3)], ["o", "p"][: rng.integers(3)]
    sizes = {name: int(rng.choice([1, 2, 2, 2, 3])) for name in previous + actions + sensors}
    sizes |= {name: sizes[other] for name, other in zip(current, previous, strict=True)}
    is_observed = rng.random(len(stems)) < 0.4
    domains = {
        name: f"<ValueEnum>{' '.join(f'v{index}' for index in range(size))}</ValueEnum>"
        for name, size in sizes.items()
    }
    declarations = '<RewardVar vname="r"/>' + "".join(
        f'<StateVar vnamePrev="{stem}_0" vnameCurr="{stem}_1" fullyObs="{flag}">'
        f"{domains[stem + '_0']}</StateVar>"
        for stem, flag in zip(stems, is_observed, strict=True)
    )
    for tag, names in ("ActionVar", actions), ("ObsVar", sensors):
        declarations += "".join(f'<{tag} vname="{name}">{domains[name]}</{tag}>' for name in names)
    networks = [([], previous), (previous + actions, current), (actions + current, sensors)]
    texts, tables = zip(*(generate_network(rng, sizes, *pair) for pair in networks), strict=True)
    reward_inputs = list(sizes) if seed % 2 else previous + actions
    terms = [generate_function(rng, sizes, choose_parents(rng, reward_inputs, 1), []) for _ in "12"]

    model = read_model(format_document(declarations, *texts, "".join(text for text, _ in terms)))

    start = evaluate_tables(tables[0], sizes, [previous], np.prod)
    transition = evaluate_tables(tables[1], sizes, [previous, actions, current], np.prod)
    reading = evaluate_tables(tables[2], sizes, [actions, current, sensors], np.prod)
    groups = [previous, actions, current, sensors]
    reward = evaluate_tables([table for _, table in terms], sizes, groups, sum)
    assert model.start == pytest.approx(start)
    np.testing.assert_allclose(
        model.transition.toarray().reshape(transition.shape), transition, atol=1e-12
    )
    assert model.reward == pytest.approx(np.einsum("sat,ato,sato->sa", transition, reading, reward))

    observation = model.observation.toarray().reshape(model.actions, model.states, -1)
    sensor_values = list(product(*(range(sizes[name]) for name in sensors)))
    for state, values in enumerate(product(*(range(sizes[name]) for name in current))):
        assert tuple(model.state_variables[stem][state] for stem in stems) == values
        visible = [f"v{value}" for value in np.array(values)[is_observed]]
        for index, sensor_value in enumerate(sensor_values):
            name = ",".join(visible + [f"v{value}" for value in sensor_value]) or "(none)"
            actual = observation[:, state, model.observation_names.index(name)]
            assert actual == pytest.approx(reading[:, state, index])
        if visible:
            first_name = model.observation_names[model.first_observation.indices[state]]
            assert first_name.split(",")[: len(visible)] == visible
    assert (model.first_observation is not None) == is_observed.any()


def test_public_files(corpus):
    directory = corpus / "pomdpx"
    for name, expected in json.loads((directory / "expected.json").read_text())["files"].items():
        if expected.get("right_behaviour") == "refuse":
            with pytest.raises(InputError, match=re.escape(name) + r": line \d+"):
                load_model(directory / name)
        elif expected["states"] < 100_000:
            model = load_model(directory / name)
            assert (model.states, model.actions) == (expected["states"], expected["actions"]), name
            assert uniform_return(model) <= expected["upper_bound"], name
            assert mdp_return(model) >= expected["lower_bound"] - 1e-2, name
