import json

import pytest

import fastac


def test_analyze_and_evaluate_accept_a_stored_model(train_fake, cli):
    train_fake(["aliased-tiger", "t-maze:2"], iterations=1, seeds=1, out="a.h5")
    for name in ("aliased-tiger", "t-maze:2"):
        stored, original = (
            json.loads(cli("analyze", source, "--json").stdout) for source in (f"a.h5:{name}", name)
        )
        assert stored == original
    evaluation = fastac.evaluate("a.h5:aliased-tiger", critic="symmetric", td_steps=10)
    assert evaluation.floor == pytest.approx(1.004543)
    assert "did you mean 't-maze:2'" in cli("analyze", "a.h5:t-maze", status=1).output
