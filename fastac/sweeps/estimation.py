"""Estimates how long runs take on this machine, by timing the start of one.

`Trainer.estimated_seconds` assigns runs to shards, so it must be equal on every machine and cannot
depend on the speed of the processor or of a user's environment.
"""

import logging
from time import perf_counter

from fastac.algorithms.base import SelfTimedTrainer, Trainer
from fastac.errors import NumericalError
from fastac.sweeps.preparation import PreparedSweep

log = logging.getLogger("fastac")

_TOTAL_TRIAL_SECONDS = 5.0
_MIN_TRIAL_SECONDS, _MAX_TRIAL_SECONDS = 0.02, 0.5
# Configurations that differ only in these share one trial.
_SETTINGS_WITHOUT_COST = {"td_rate", "npg_rate", "policy_rate", "radius", "initial_policy"}


def estimate_run_seconds(sweep: PreparedSweep) -> dict[int, float]:
    """Estimate the duration of one complete run of each configuration that `sweep` contains.

    Args:
        sweep: The prepared sweep. Its stored runs are not changed.

    Returns:
        Seconds, by configuration number.

    Raises:
        InputError: A user's simulator or environment failed in the trial.
    """
    groups: dict[str, list[int]] = {}
    for config in sweep.state.configs:
        if config.shard_seeds:
            names = sorted(config.settings.keys() - _SETTINGS_WITHOUT_COST)
            key = repr([config.model_group, *(config.settings[name] for name in names)])
            groups.setdefault(key, []).append(config.number)
    estimates: dict[int, float] = {}
    for numbers in groups.values():
        group_seconds = _TOTAL_TRIAL_SECONDS / len(groups)
        time_limit = min(max(group_seconds, _MIN_TRIAL_SECONDS), _MAX_TRIAL_SECONDS)
        estimates |= dict.fromkeys(numbers, _measure_group(sweep, numbers, time_limit))
    return estimates


def _measure_group(sweep: PreparedSweep, numbers: list[int], time_limit: float) -> float:
    """Time the first of these configurations whose trial does not diverge."""
    for number in numbers:
        trainer = sweep.trainers[number]
        try:
            if isinstance(trainer, SelfTimedTrainer):
                return trainer.measure_seconds(time_limit)
            return _extrapolate_iterations(trainer, time_limit)
        except NumericalError as error:
            log.warning("Configuration %d failed in a short trial: %s", number, error)
    return sweep.trainers[numbers[0]].estimated_seconds


def _extrapolate_iterations(trainer: Trainer, time_limit: float) -> float:
    """Time full iterations, at least two if the run has them, and the final evaluation."""
    iteration_count = trainer.settings.iterations
    assert iteration_count is not None
    trainer.start_run(0).advance()  # compiles the kernels
    start_time = perf_counter()
    run = trainer.start_run(0)
    while run.iteration < iteration_count and (
        run.iteration < 2 or perf_counter() < start_time + time_limit
    ):
        run.advance()
    training_seconds = (perf_counter() - start_time) * iteration_count / run.iteration
    run.get_outcome()  # may compile too
    start_time = perf_counter()
    run.get_outcome()
    return training_seconds + perf_counter() - start_time
