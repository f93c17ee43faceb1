import os
import signal
import time
from pathlib import Path

import pytest
from click.testing import CliRunner
from support.fake_trainer import FakeTrainer

import fastac
from fastac.utils.interruption import Interrupted
from fastac_cli.main import main


@pytest.fixture(scope="session")
def corpus():
    """The directory of third-party .pomdp files, which is outside the repository."""
    directory = Path(__file__).parents[2] / "shared" / "corpus"
    if not directory.is_dir():
        pytest.skip("there is no corpus next to the checkout")
    return directory


@pytest.fixture
def fake_trainer(monkeypatch, tmp_path):
    """Make sweeps use `FakeTrainer`, in an empty working directory."""
    monkeypatch.setattr("fastac.sweeps.preparation.create_trainer", FakeTrainer)
    monkeypatch.setattr(FakeTrainer, "hook", None)
    monkeypatch.setattr(FakeTrainer, "iteration_count", 0)
    monkeypatch.setattr("fastac.sweeps.scheduler._POLL_SECONDS", 0.002)
    monkeypatch.chdir(tmp_path)
    return FakeTrainer


@pytest.fixture
def interrupt(fake_trainer):
    """A function that calls `fastac.train` on one thread and signals it after some iterations."""

    def train_until_signal(iteration_count, *arguments, signal_number=signal.SIGTERM, **options):
        target_count = fake_trainer.iteration_count + iteration_count

        def send_signal_at_target(run):
            time.sleep(0.004 if "checkpoint_seconds" in options else 0)
            if fake_trainer.iteration_count >= target_count:
                fake_trainer.hook = None
                os.kill(os.getpid(), signal_number)
                time.sleep(0.1)

        fake_trainer.hook = send_signal_at_target
        with pytest.raises(Interrupted) as interruption:
            fastac.train(*arguments, jobs=1, **options)
        return interruption.value

    return train_until_signal


@pytest.fixture
def in_tmp_path(monkeypatch, tmp_path):
    """Run the test in an empty working directory."""
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def cli():
    """A function that runs a command in this process and asserts its exit status."""

    def invoke(*arguments, status=0):
        result = CliRunner().invoke(main, list(map(str, arguments)), catch_exceptions=False)
        assert result.exit_code == status, result.output
        return result

    return invoke
