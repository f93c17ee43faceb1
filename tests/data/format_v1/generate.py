"""Write the fixtures of format version 1 into the working directory.

The fixtures are what fastac 0.1.0 wrote under Python 3.11, so never regenerate them with a later
release. To add one, run this script with that release in a directory that has `user_code.py`.
"""

import json
import os
import signal
import sys
import tarfile
import time
from contextlib import suppress
from pathlib import Path
from unittest.mock import patch

import fastac
from fastac.training import expected, loop, simulated, tabular

COMMON = {"iterations": 6, "td_steps": 300, "npg_steps": 300, "seeds": 2, "eval_every": 2}
SIMULATED = {"eval_episodes": 4}
SWEEPS = {
    "exact": {"model": "tiger", "sampler": "exact", "critic": ["asymmetric", "symmetric"]},
    "rollout": {"model": "tiger", "sampler": "rollout", "snapshot_every": 4},
    "markov": {"model": "tiger", "sampler": "markov", "memory": "history:2", "bootstrap": 2},
    "expected": {"model": "tiger", "sampler": "expected"},
    "controller": {"model": "t-maze:2", "memory": "controller:2"},
    "rocksample": {"model": "rocksample:3,2"},
    "hidden-cartpole": {"model": "hidden-cartpole", **SIMULATED},
    "rocksample-sim": {"model": "rocksample-sim:3,2", **SIMULATED},
    "user-simulator": {"model": "user_code.py:tiger", "sampler": "rollout", **SIMULATED},
    "user-memory": {
        "model": "user_code.py:tiger",
        "memory": "user_code.py:memory",
        "features": "user_code.py:features",
        **SIMULATED,
    },
    "gym-discrete": {"model": "gym:FrozenLake-v1", "critic": "symmetric"},
    "gym-box": {"model": "gym:CartPole-v1", "critic": "symmetric"},
}
POLICY_OBSERVATIONS = {
    "markov": [None, 0, 0, 1, 1],
    "controller": [0, 1, 1, 2],
    "hidden-cartpole": [[0.0, 0.01], [0.02, -0.03], [0.1, 0.05]],
    "rocksample-sim": [None, [0], [1], [2]],
    "user-simulator": [None, [0], [0], [1]],
    "user-memory": [None, [0], [0], [1]],
    "gym-discrete": [0, 4, 8],
    "gym-box": [[0.0, 0.1, 0.01, -0.2], [0.02, -0.3, -0.03, 0.4]],
}
EVALUATION = {
    "model": "aliased-tiger",
    "critic": ["asymmetric", "symmetric"],
    "preset": ["practical", "paper"],
    "td_steps": 500,
}
TILE_CODED = ("hidden-cartpole", "gym-box")  # megabytes of zeros, so only their archive is kept


def write_interrupted(out, options):
    """Send SIGTERM during the second run, at iteration 3 and between two of its samples."""
    runs = []

    def wrap_advance(run_class):
        advance = run_class.advance

        def advance_and_signal(run):
            rows = advance(run)
            if run not in runs:
                runs.append(run)
            if len(runs) == 2 and run.iteration >= 3:
                os.kill(os.getpid(), signal.SIGTERM)
                time.sleep(0.35)
            return rows

        return patch.object(run_class, "advance", advance_and_signal)

    initialize = loop.Loop.__init__

    def initialize_with_short_calls(instance, *arguments):
        initialize(instance, *arguments)
        instance.budget = 700

    with (
        wrap_advance(tabular.TableRun),
        wrap_advance(expected.ExpectedRun),
        wrap_advance(simulated.SimulationRun),
        patch.object(loop.Loop, "__init__", initialize_with_short_calls),
        patch.object(expected, "_ROWS_PER_CALL", 1),
        suppress(KeyboardInterrupt),
    ):
        fastac.train(out=out, jobs=1, **options)
    assert not fastac.open_results(out).complete


def export_policy(name, observations):
    """Export a policy, and return the actions that it takes for each of ten seeds."""
    fastac.export_policy(f"{name}.h5", f"{name}.npz", seed=1, overwrite=True)
    code = {}
    if name == "user-memory":
        import user_code

        code = {"code": [user_code.memory, user_code.features]}
    policy = fastac.load_policy(f"{name}.npz", **code)
    actions = []
    for seed in range(10):
        policy.reset(seed=seed)
        actions.append([int(policy.act(observation)) for observation in observations])
    return {"observations": observations, "actions": actions}


def remove_owner(member):
    member.uid, member.gid, member.uname, member.gname = 0, 0, "", ""
    return member


def main():
    assert (fastac.__version__, sys.version_info[:2]) == ("0.1.0", (3, 11))
    sweeps = {name: COMMON | options for name, options in SWEEPS.items()}
    for name, options in sweeps.items():
        fastac.train(out=f"{name}.h5", jobs=1, **options)
        if not Path(f"{name}-interrupted.h5.parts").exists():
            write_interrupted(f"{name}-interrupted.h5", options)
    evaluations = fastac.evaluate(out="evaluation.h5", seeds=2, overwrite=True, **EVALUATION)
    manifest = {
        "sweeps": sweeps,
        "policies": {name: export_policy(name, rows) for name, rows in POLICY_OBSERVATIONS.items()},
        "evaluations": [evaluation.as_plain(tables=True) for evaluation in evaluations],
    }
    text = json.dumps(manifest, default=lambda array: array.tolist())
    Path("manifest.json").write_text(text + "\n")
    with tarfile.open("tiles.tar.xz", "w:xz", preset=1) as archive:
        for name in TILE_CODED:
            for path in (f"{name}.h5", f"{name}-interrupted.h5.parts"):
                archive.add(path, filter=remove_owner)


if __name__ == "__main__":
    main()
