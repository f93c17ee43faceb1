"""Bash runs the job scripts, with fakes of Slurm's commands."""

import json
import os
import shlex
import signal
import subprocess
from pathlib import Path

import pytest
from support.fake_trainer import assert_results_complete

import fastac
from fastac.settings.grids import SweepSpec
from fastac.sweeps import slurm

pytestmark = pytest.mark.usefixtures("fake_trainer")
SHELL_METACHARACTERS = """a b'c"d $(touch x) `touch x` $HOME %a #1"""


def write_program(name, body):
    path = Path("bin", name).resolve()
    path.parent.mkdir(exist_ok=True)
    path.write_text(f"#!/bin/bash\n{body}\n")
    path.chmod(0o755)
    return str(path)


@pytest.fixture
def cluster(monkeypatch, cli):
    """A function that submits a sweep, then runs the scripts of the given tasks and the merge."""
    write_program("sbatch", 'cat >/dev/null; echo "$@" >>sbatch.calls; echo "17;cluster"')
    write_program("squeue", 'echo "slurm_load_jobs error: Invalid job id specified" >&2; exit 1')
    monkeypatch.setenv("PATH", f"{Path('bin').resolve()}:{os.environ['PATH']}")
    recorder = write_program("record", r'printf "%s\0" "$@" >arguments; cat >sweep.toml')

    def run_script(script, task=0, status=0):
        environment = os.environ | {"SLURM_ARRAY_TASK_ID": str(task)}
        subprocess.run(["bash", "-c", script], env=environment, check=True, input=b"")
        arguments = Path("arguments").read_text().split("\0")[:-1]
        return cli(
            *(argument.replace("/dev/stdin", "sweep.toml") for argument in arguments), status=status
        )

    def submit(tasks, shards, status=0, **options):
        sweep, request = SweepSpec.from_source({}, options), slurm.SlurmRequest([recorder], shards)
        scripts = slurm.submit_sweep(sweep, request, dry_run=True)
        assert slurm.submit_sweep(sweep, request) == ("17", "17")
        for task in tasks:
            run_script(scripts.array, task)
        return run_script(scripts.merge, status=status)

    return submit


def test_submit_quotes_shell_metacharacters(cluster):
    Path(SHELL_METACHARACTERS).mkdir()
    fastac.write_pomdp(fastac.load_model("tiger"), f"{SHELL_METACHARACTERS}/m.pomdp")
    cluster(
        range(3),
        3,
        model=f"{SHELL_METACHARACTERS}/m.pomdp",
        out=f"{SHELL_METACHARACTERS}/{SHELL_METACHARACTERS}.h5",
    )
    assert_results_complete(
        fastac.open_results(f"{SHELL_METACHARACTERS}/{SHELL_METACHARACTERS}.h5")
    )
    assert not Path("x").exists()
    assert "--dependency=afterany:17" in Path("sbatch.calls").read_text()


def test_resubmission_computes_only_new_iterations(cluster, fake_trainer, cli):
    options = {"model": "tiger", "out": "a.h5"}
    assert "seeds 1, 3" in cluster([0], 2, status=1, **options).stderr
    with pytest.raises(fastac.InputError, match="unmerged work of 2 shards"):
        cluster([], 3, **options)
    with pytest.raises(fastac.InputError, match="td_rate"):
        cluster([], 2, td_rate=0.5, **options)
    cluster(range(2), None, **options)
    assert "already finished" in cli("submit", "tiger", "-o", "a.h5").stderr
    cluster(range(3), 3, critic="state,asymmetric", iterations=70, seeds=5, **options)
    assert_results_complete(fastac.open_results("a.h5"))
    assert fake_trainer.iteration_count == 10 * 70
    cluster(range(2), 2, overwrite=True, **options | {"model": "cheese"})
    assert fastac.open_results("a.h5").model == "cheese"


def test_dry_run_prints_the_options_and_writes_nothing(cli):
    options = ["--partition", "long", "--time", "1:00", "--cores", 4, "--sbatch", "-A my lab"]
    arguments = ["submit", "tiger", "-o", "a.h5", "--dry-run", *options]
    lines = cli(*arguments, f"--sbatch=--comment={SHELL_METACHARACTERS}").stdout.splitlines()
    words = [word for line in lines if line.startswith("#SBATCH") for word in shlex.split(line)]
    expected = ["--partition=long", "--time=1:00", "--cpus-per-task=4", "--array=0-0", "--requeue"]
    assert {*expected, "-A", "my lab", f"--comment={SHELL_METACHARACTERS}"} <= set(words)
    assert "--partition=long" in json.loads(cli(*arguments, "--json").stdout)["merge"]
    assert "not an sbatch option" in cli(*arguments, "--sbatch=--mem=1\ntouch x", status=1).stderr
    assert not list(Path().iterdir())


@pytest.mark.parametrize(
    "signal_number, requeues", [(signal.SIGUSR1, True), (signal.SIGTERM, False)]
)
def test_task_waits_for_the_checkpoint_and_requeues_at_its_time_limit(signal_number, requeues):
    write_program("scontrol", 'test -f saved && echo "$@" >requeued')
    task = write_program(
        "task",
        "trap 'sleep 0.1; touch saved; exit 143' TERM; sleep 0.1; echo ready\n"
        "for _ in {1..500}; do sleep 0.02; done",
    )
    sweep = SweepSpec.from_source({"model": "tiger", "out": "a.h5"}, {})
    script = slurm.submit_sweep(sweep, slurm.SlurmRequest([task]), dry_run=True).array
    environment = {"PATH": f"{Path(task).parent}:{os.environ['PATH']}"}
    environment |= {"SLURM_JOB_ID": "17", "SLURM_ARRAY_JOB_ID": "17", "SLURM_ARRAY_TASK_ID": "3"}
    with subprocess.Popen(["bash", "-c", script], env=environment, stdout=subprocess.PIPE) as job:
        job.stdout.readline()
        job.send_signal(signal_number)
        assert job.wait() != 0
    assert Path("saved").exists() and Path("requeued").exists() == requeues
    if requeues:
        assert Path("requeued").read_text() == "requeue 17_3\n"


def test_environment_does_not_override_options(cluster, monkeypatch, cli):
    write_program(
        "sbatch", 'cat >/dev/null; env | grep ^SBATCH_ >>variables; echo "$@" >>calls; echo 17'
    )
    names = "TIMELIMIT PARTITION MEM_PER_CPU NO_REQUEUE JOB_NAME OUTPUT ARRAY_INX ACCOUNT QOS"
    for name in names.split():
        monkeypatch.setenv(f"SBATCH_{name}", "1")
    options = ["--time", "5", "--partition", "long", "--sbatch=--mem=1G", "--sbatch=-A lab"]
    cli("submit", "tiger", "-o", "a.h5", *options)
    assert set(Path("variables").read_text().split()) == {"SBATCH_QOS=1"}
    calls = Path("calls").read_text().splitlines()
    assert ["--partition=long --time=5 --mem=1G -A lab" in call for call in calls] == [True] * 3


def test_printed_script_stops_if_a_directive_was_overridden(monkeypatch, caplog):
    monkeypatch.setenv("SBATCH_TIMELIMIT", "1")
    request = slurm.SlurmRequest([write_program("task", "touch started")], options=["--time=5"])
    scripts = slurm.submit_sweep(
        SweepSpec.from_source({"model": "tiger", "out": "a.h5"}, {}), request, dry_run=True
    )
    assert "Unset SBATCH_TIMELIMIT" in caplog.text
    for script in scripts:
        job = subprocess.run(["bash", "-c", script], capture_output=True, text=True)
        assert job.returncode and "env -u SBATCH_TIMELIMIT" in job.stderr
    assert not Path("started").exists()


def test_second_submission_is_refused_while_the_first_is_queued(cluster, cli):
    arguments = ["submit", "tiger", "-o", "a.h5"]
    cli(*arguments)
    calls = Path("sbatch.calls").read_text()
    write_program("squeue", "echo a-merge")
    assert "scancel 17" in cli(*arguments, status=1).stderr
    write_program("squeue", "echo 'Socket timed out' >&2; exit 1")
    assert "Socket timed out" in cli(*arguments, status=1).stderr
    assert Path("sbatch.calls").read_text() == calls
    write_program("squeue", "echo unrelated-job-with-the-same-id")
    cli(*arguments)


def test_array_size_error_names_the_limit(cluster, cli):
    write_program("sbatch", "cat >/dev/null; echo 'Invalid job array specification' >&2; exit 1")
    write_program("scontrol", "echo 'MaxArraySize            = 3'")
    error = cli("submit", "tiger", "-o", "a.h5", "--shards", 4, status=1).stderr
    assert "MaxArraySize, which is 3" in error
