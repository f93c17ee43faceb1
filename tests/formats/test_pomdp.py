import gzip
import logging
import re

import numpy as np
import pytest

from fastac import InputError, load_model, write_pomdp
from fastac.formats.pomdp import entries, lexer
from fastac.models import rewards

PREAMBLE = """discount: 0.9
values: reward
states: home road town
actions: wait go
observations: dim lit
"""
ENTRIES = """T: wait identity
T: go
0 1 0
0 0.5 0.5
1 0 0
O: * uniform
R: go : road : town : lit 8
"""
CLEAN = PREAMBLE + ENTRIES


@pytest.fixture
def read(tmp_path):
    def read(text, name="m.pomdp", **options):
        (tmp_path / name).write_bytes(text if isinstance(text, bytes) else text.encode())
        return load_model(tmp_path / name, **options)

    return read


def test_a_small_file(read, tmp_path):
    model = read(CLEAN)
    assert (model.name, model.source) == ("m", str(tmp_path / "m.pomdp"))
    assert model.state_names == ("home", "road", "town")
    assert model.transition[1::2].toarray().tolist() == [[0, 1, 0], [0, 0.5, 0.5], [1, 0, 0]]
    assert model.reward.tolist() == [[0, 0], [0, 2], [0, 0]]
    assert model.first_observation is None
    assert read(CLEAN.replace("reward", "cost")).reward[1, 1] == -2


@pytest.mark.parametrize(
    "text",
    [
        "\ufeff" + CLEAN.replace("\n", "\r\n").rstrip(),
        CLEAN.replace("\n", " # T: a comment\r"),
        CLEAN.encode() + b"# \xff\x00 any bytes",
        CLEAN.replace("\n", " "),
        CLEAN.replace(" ", "\n\t"),
        CLEAN.replace(" ", "\u00a0"),
        CLEAN.replace(": ", ":").replace(" :", ":"),
        CLEAN.upper(),
        CLEAN.lower(),
        CLEAN.replace("reward", "Rewards"),
        CLEAN.replace("values: reward", ""),
        CLEAN.replace("0.5 0.5", ".5 +5.E-1").replace("lit 8", "1 : 8."),
        CLEAN.replace("home road town", "3").replace("road : town", "1 : 2"),
        CLEAN.replace("lit", "start").replace("road", "T").replace("go", "uniform"),
        "start: UNIFORM\n" + CLEAN,
        CLEAN + "Pi_phi:\n1 0\n0 1\n",
    ],
)
def test_spellings_of_the_same_model(read, text):
    assert read(text).content_hash == read(CLEAN).content_hash


def test_compression_and_the_case_of_the_suffix(read):
    model = read(gzip.compress(CLEAN.encode()), "a.95.POMDP.GZ")
    assert (model.name, model.content_hash) == ("a.95", read(CLEAN).content_hash)
    for damaged in (CLEAN.encode(), gzip.compress(CLEAN.encode())[:-20]):
        with pytest.raises(InputError, match="cannot read"):
            read(damaged, "b.pomdp.gz")


def test_skipped_policies_give_a_notice(read, caplog):
    with caplog.at_level(logging.WARNING, "fastac"):
        read(CLEAN + "Pi_phi: 1 0 0 1")
    assert "Pi_phi" in caplog.text


@pytest.mark.parametrize(
    "statement, start",
    [
        ("start: 0.333 0.333 0.333", [1 / 3] * 3),
        ("start: 0 0 1", [0, 0, 1]),
        ("start: 1", [0, 1, 0]),
        ("start: town", [0, 0, 1]),
        ("start: home town", [0.5, 0, 0.5]),
        ("Start  Include : 0 town", [0.5, 0, 0.5]),
        ("start exclude: home", [0, 0.5, 0.5]),
    ],
)
def test_start(read, statement, start):
    model = read(f"{PREAMBLE}{statement}\n{ENTRIES}T: go : town reset")
    assert model.start == pytest.approx(start)
    assert model.transition.toarray()[-1] == pytest.approx(start)


@pytest.mark.parametrize(
    "text, message",
    [
        ("", "is empty"),
        ("# discount: 0.9\n", "only comments"),
        ("discount: 0.9", "'states:' must be declared"),
        (CLEAN.replace("home", "café").encode("latin-1"), "line 3, .*not UTF-8"),
        (CLEAN.replace("home road town", "home,road,town"), "line 3, .*separated by spaces"),
        (CLEAN.replace("home road town", "3.0"), "line 3, .*neither a count"),
        (CLEAN.replace("home road", "3 home road"), "line 3, .*remove the count"),
        (CLEAN.replace("home", "*"), "line 3, .*not a valid name"),
        (CLEAN.replace("home road town", "1 2 3"), "line 12, .*'road' is not declared"),
        (PREAMBLE.replace("home road town", "1 2 3") + "T: go : 0 reset", "integer names"),
        ("hello\n" + CLEAN, "line 1: .*'hello'"),
        (CLEAN.encode("utf-16"), "not UTF-8"),
        (PREAMBLE, "no T: or O: entries"),
        (CLEAN + "T: Go : 0 : 0 1", "line 13, .*'Go' is not declared"),
        (CLEAN + "O: go : 0 : 2 1", "line 13, .*observation 2 is out of the range"),
        (CLEAN + "O: go : -1 : 0 1", "line 13, .*'-1'"),
        (CLEAN + "T: go : 0 : 0 -1", "line 13, .*-1 is negative"),
        (CLEAN + "T: go : 0\n2 -1 0", "line 13, .*-1 is negative"),
        (CLEAN + "T: go\n1 0 0", "line 13, .*expected 9 numbers, found 3"),
        (CLEAN + "T: go : 0 : 0", "line 13, .*found 0"),
        (CLEAN + "T: go : 0 : 0 1 1", "line 13, .*found 2"),
        (CLEAN + "T: go : 0 : 0 : 0 1", "line 13, .*fields"),
        (CLEAN + "T:", "line 13, .*expected an action"),
        (CLEAN + "R: go 1", "line 13, .*fields"),
        (CLEAN + "R: go : 0 uniform", "line 13, .*'uniform'"),
        *[(CLEAN + f"R: 0:0:0:0 {word}", f"'{word}'") for word in ("nan", "1e999", "1_0", "1,5")],
        *[(CLEAN + f"R: 0:0:0 1 {word}", f"'{word}'") for word in ("nan", "1e999", "1_0", "1-2")],
        (CLEAN + "OO: go uniform", "line 13, in 'OO:'.*unknown"),
        (CLEAN + "start: home", "line 13, .*before the first"),
        ("discount: 0.5\n" + CLEAN, "line 2, .*already given on line 1"),
        ("start: 0 1\n" + CLEAN, "line 1, .*expected 3 probabilities, found 2"),
        ("start: 0 0 0\n" + CLEAN, "start distribution sums to 0"),
        ("start exclude: 0 1 2\n" + CLEAN, "line 1, .*no state"),
        (CLEAN.replace("0.9", "1.5"), "line 1, .*1.5"),
        (CLEAN.replace("0.9", "1"), "discount=0.95"),
        (CLEAN.replace("discount: 0.9", ""), "discount=0.95"),
        (CLEAN.replace("reward", "utility"), "line 2, .*'utility'"),
        (CLEAN.replace("home", "town"), "line 3, .*'town' more than once"),
        (CLEAN.replace("home", "home,"), "line 3, .*'home,'"),
        (CLEAN + "T: go : 0 : 1 0.5\nT: wait : 2 : 2 0.9", "action wait, state town sums to 0.9,"),
        (CLEAN + "O: go : road : lit 0.502", "action go, state road sums to 1.002,"),
        ("states: 99999999999", "limit of 5,000,000"),
        ("states: 100000 actions: 1000 observations: 1 T: * identity", "limit of 10,000,000"),
        ("states: 100000 actions: 2 observations: 1 T: * uniform", "limit of 30,000,000"),
        (
            "states: 200 actions: 2 observations: 500 T: * uniform O: * uniform R:*:*:0:* 1",
            "outcomes .* limit of 30,000,000",
        ),
    ],
)
def test_invalid_file_raises_input_error(read, text, message):
    with pytest.raises(InputError, match=f"m.pomdp: .*{message}"):
        read(text)


@pytest.mark.parametrize(
    "names",
    [
        ("State(0,1)", "_1_1_", "x0.5"),
        ("0", "1", "2"),
        ("1", "2", "3"),
        ("2", "0", "1"),
        ("-1", "0.5", "1e3"),
        ("café", "[0;1]", "s'"),
    ],
)
def test_generated_names_load_and_round_trip(read, tmp_path, names):
    text = "start: road\n" + CLEAN
    expected_hash = read(text).content_hash
    for old_name, name in zip(("home", "road", "town"), names, strict=True):
        text = text.replace(old_name, name)
    model = read(text)
    write_pomdp(model, tmp_path / "copy.pomdp")
    for loaded in model, load_model(tmp_path / "copy.pomdp"):
        assert (loaded.state_names, loaded.content_hash) == (names, expected_hash)


def format_model_with_row(section, row):
    size = len(row.split())
    rows = {"start": "uniform", "T": "uniform", "O": "uniform", section: row}
    return (
        f"discount: 0.9 states: {size} actions: 1 observations: {size} start: {rows['start']} "
        f"T: * : * {rows['T']} O: * : * {rows['O']}"
    )


@pytest.mark.parametrize("section", ["start", "T", "O"])
@pytest.mark.parametrize(
    "row",
    [
        "0.063 " * 16,
        "6.2e-2 " * 16,
        "0.33 0.33 0.33",
        "0.17 " * 6,
        "0.167 " * 5 + "0.0833 0.0833",
        "0.998" + " 0.000" * 5,
    ],
)
def test_rounded_rows_are_renormalized_with_a_notice(read, caplog, section, row):
    model = read(format_model_with_row(section, row))
    printed = np.array(row.split(), float)
    actual = {"start": model.start, "T": model.transition[0], "O": model.observation[0]}[section]
    actual = actual if section == "start" else actual.toarray()
    assert actual == pytest.approx(printed / printed.sum(), abs=1e-15)
    assert caplog.text.count("renormalized") == 1


@pytest.mark.parametrize("section", ["start", "T", "O"])
@pytest.mark.parametrize(
    "row",
    [
        "0.0630 " * 16,
        "0.330 0.330 0.330",
        "0.5 0.502",
        "0.99 0 0 0",
        "1.0 0.01 0.00 0.00",
        "0.13 " * 8,
        "0.3 0.3 0.3",
    ],
)
def test_errors_beyond_rounding_raise_input_error(read, section, row):
    with pytest.raises(InputError, match="sums to"):
        read(format_model_with_row(section, row))


def test_rounding_uses_the_decimals_of_the_last_entry(read):
    text = "discount: 0.9 states: 16 actions: 1 observations: 1 O: * uniform T: * : * : * 0.06300 "
    assert read(text + "T: * : * : * 0.063").transition.data == pytest.approx(1 / 16)
    with pytest.raises(InputError, match=r"state 1 sums to 1\.008"):
        read(text + "T: * : 0 : * 0.063")


def test_limits_apply_to_the_decompressed_text(read, monkeypatch):
    monkeypatch.setattr(lexer, "MAX_FILE_BYTES", 10_000)
    monkeypatch.setattr(lexer, "MAX_WORDS", 100)
    with pytest.raises(InputError, match="limit of 10,000 bytes"):
        read(gzip.compress(b" " * 10_001), "m.pomdp.gz")
    with pytest.raises(InputError, match="limit of 100 words"):
        read(CLEAN + "T: go" + " 0" * 101)


def test_overridden_wildcards_are_never_expanded(read):
    model = read(
        "discount: 0.9 states: 50000 actions: 2 observations: 50000 start: 7 T: * uniform "
        + "".join(f"T: * : * : {column} 0.1 " for column in range(1000))
        + "T: 0 identity T: 1 : * reset O: * : * : * 0 O: * : * : 3 1 R: * : * : 7 : * 2"
    )
    assert (model.transition.nnz, model.observation.nnz) == (100_000, 100_000)
    assert model.reward.sum() == 2 * 50_001


def create_random_statement(rng, key, table, start):
    """Return a random statement, and apply it to the dense `table`."""
    count = rng.integers(table.ndim - 2, table.ndim + 1)
    fields = ["*" if rng.random() < 0.4 else rng.integers(size) for size in table.shape[:count]]
    shape = table.shape[count:]
    forms = {"": rng.integers(-3 * (key == "R"), 4, shape) * (rng.random(shape) < 0.6)}
    if key != "R" and shape:
        forms["uniform"] = 1 / shape[-1]
    if key == "T" and shape:
        forms |= {"identity": np.eye(shape[0])} if len(shape) == 2 else {"reset": start}
    word = rng.choice(list(forms))
    table[tuple(slice(None) if field == "*" else field for field in fields)] = forms[word]
    body = word or " ".join(map(str, np.ravel(forms[word])))
    return f"{key}: {' : '.join(map(str, fields))} {body}"


def create_normalizing_entries(key, table):
    """Return single entries that make each row sum to 1, if it does not already."""
    for index in np.argwhere(abs(table.sum(axis=2) - 1) > 1e-9):
        row = table[tuple(index)]
        for column in np.flatnonzero(row >= 1 / len(row))[: None if row.sum() > 1 else 0]:
            row[column] = 0
            yield f"{key}: {index[0]} : {index[1]} : {column} 0"
        row[-1] += 1 - row.sum()
        yield f"{key}: {index[0]} : {index[1]} : {len(row) - 1} {row[-1]}"


@pytest.mark.parametrize("seed", range(150))
def test_random_statements_against_dense_tables(read, seed, monkeypatch):
    if seed % 2:
        monkeypatch.setattr(entries, "_BATCH_SIZE", 5)
        monkeypatch.setattr(rewards, "_BATCH_SIZE", 5)
    rng = np.random.default_rng(seed)
    states, actions, observations = rng.integers(1, 5, 3)
    start = rng.multinomial(4, np.ones(states) / states) / 4
    t, o = np.zeros((actions, states, states)), np.zeros((actions, states, observations))
    r = np.zeros((actions, states, states, observations))
    tables = {"T": t, "O": o, "R": r}
    lines = [f"discount: .5 states: {states} actions: {actions} observations: {observations}"]
    lines.append("start: " + re.sub(r"[][]", "", str(start)))
    for key in rng.choice(list(tables), rng.integers(25)):
        lines.append(create_random_statement(rng, key, tables[key], start))

    model = read(
        "\n".join(
            [*lines, *create_normalizing_entries("T", t), *create_normalizing_entries("O", o)]
        )
    )

    by_state = t.transpose(1, 0, 2)
    assert model.transition.toarray() == pytest.approx(by_state.reshape(-1, states))
    assert model.observation.toarray() == pytest.approx(o.reshape(-1, observations))
    assert model.reward == pytest.approx(np.einsum("ast,ato,asto->sa", t, o, r))
    possible = by_state[..., None] * o > 0
    by_outcome = model.outcome_reward
    if by_outcome is None:
        by_outcome = model.reward.ravel().repeat(possible.sum(axis=(2, 3)).ravel())
    assert by_outcome.tolist() == r.transpose(1, 0, 2, 3)[possible].tolist()
