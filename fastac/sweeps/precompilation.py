"""Shortens the first run, by compiling the solver's kernels and the trainer's at the same time."""

import os
from contextlib import suppress

from fastac.algorithms.base import Trainer
from fastac.algorithms.nac.finite import FiniteTrainer
from fastac.jit.background import compile_concurrently
from fastac.sweeps.preparation import PreparedSweep


def precompile_kernels(sweep: PreparedSweep, thread_count: int) -> None:
    """Compile the solver, which bounds the optimum of each finite model, on a second core.

    Args:
        sweep: A sweep whose models' baselines are about to be stored.
        thread_count: The cores that the sweep may use.
    """
    trainers = (
        trainer for trainer in sweep.trainers.values() if isinstance(trainer, FiniteTrainer)
    )
    trainer = next(trainers, None)
    if trainer and min(thread_count, os.process_cpu_count() or 1) > 1:
        from fastac.planning.anytime import compile_kernels

        compile_concurrently(compile_kernels, lambda: _compile_trainer(trainer))


def _compile_trainer(trainer: Trainer) -> None:
    with suppress(Exception):  # the scheduler reports it as the failure of a run
        trainer.start_run(0).advance()
