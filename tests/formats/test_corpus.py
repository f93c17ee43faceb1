"""The public model files against the values in their expected.json."""

import json

import pytest

from fastac import InputError, load_model, write_pomdp
from fastac.exact.baselines import mdp_return, uniform_return


def load_expectations(corpus, directory):
    path = (
        corpus / "expected.json" if directory == "files" else corpus / directory / "expected.json"
    )
    files = json.loads(path.read_text())["files"]
    assert set(files) == {file.name for file in (corpus / directory).glob("*.pomdp")}
    return [(corpus / directory / name, expected) for name, expected in files.items()]


@pytest.mark.parametrize("directory", ["files", "cases"])
def test_sizes_and_returns(corpus, directory, tmp_path):
    for path, expected in load_expectations(corpus, directory):
        if expected.get("right_behaviour") == "refuse":
            continue
        discount = None
        if expected.get("needs_discount"):
            discount = expected["discount_used"]
            with pytest.raises(InputError, match=r"discount=0\.95"):
                load_model(path)
        model = load_model(path, discount=discount)
        actual = model.states, model.actions, model.observations, model.discount
        keys = "states", "actions", "observations", "discount_used"
        assert actual == tuple(expected[key] for key in keys), path
        returns = [expected["uniform_return"], expected["mdp_return"]]
        assert [uniform_return(model), mdp_return(model)] == pytest.approx(returns, 1e-8, 1e-8), (
            path
        )
        if model.states < 100:
            write_pomdp(model, tmp_path / path.name)
            assert load_model(tmp_path / path.name).content_hash == model.content_hash, path


@pytest.mark.parametrize("directory", ["files", "cases"])
@pytest.mark.parametrize("discount", [None, 0.95])
def test_invalid_file_raises_input_error(corpus, directory, discount):
    for path, expected in load_expectations(corpus, directory):
        if expected.get("right_behaviour") == "refuse":
            with pytest.raises(InputError) as error:
                load_model(path, discount=discount)
            message = str(error.value).removeprefix(str(path))
            assert all(word in message for word in expected["message_must_name"]), (path, message)
            assert "line" not in expected or f"line {expected['line']}," in message, (path, message)


@pytest.mark.parametrize(
    "name, file",
    [
        ("tiger", "tiger.95"),
        ("cheese", "cheese.95"),
        ("heaven-hell", "heaven-hell"),
        ("heaven-hell:3", "heaven-hell-3"),
        ("load-unload", "loadunload"),
        ("shopping:5", "shopping-5"),
        ("shopping:6", "shopping-6"),
    ],
)
def test_builtins_agree_with_the_public_files(corpus, name, file):
    builtin, public = load_model(name), load_model(corpus / "files" / f"{file}.pomdp")
    assert builtin.discount == public.discount
    assert builtin.start == pytest.approx(public.start)
    assert builtin.reward == pytest.approx(public.reward)
    assert abs(builtin.transition - public.transition).max() < 1e-7
    assert abs(builtin.observation - public.observation).max() < 1e-7


def test_published_rocksample_matches_the_public_file(corpus):
    builtin = load_model("rocksample-published:7,8")
    public = load_model(corpus / "pomdpx" / "rocksample-7-8.pomdpx")
    for compute_return in uniform_return, mdp_return:
        assert compute_return(builtin) == pytest.approx(compute_return(public))
