"""The declaration of the options of `diagnose`. Nothing here imports NumPy."""

from dataclasses import dataclass

from fastac.settings.fields import SettingsBase, declare_setting
from fastac.settings.parsers import create_integer_parser, parse_positive

# The diagnosis varies these settings itself, or its comparison would not hold with them.
CHOSEN_SETTINGS = (
    *("memory", "critic", "information", "algorithm", "expert", "sampler", "initial_policy"),
    *("critic_features", "snapshot_every"),
)
EXECUTION_OPTIONS = ("jobs", "overwrite")
SMALL_MODEL_STATE_COUNT = 1000
SMALL_MODEL_TIMEOUT, LARGE_MODEL_TIMEOUT = 50.0, 600.0
DEFAULT_MAX_SEEDS, MAX_SEEDS = 32, 1000


@dataclass(frozen=True)
class DiagnosisOptions(SettingsBase):
    """When the diagnosis stops, and which gain counts."""

    timeout: float | None = declare_setting(
        None,
        parse_positive,
        "SECONDS",
        f"Stop training after this time, compilation excluded. Default: {SMALL_MODEL_TIMEOUT:g} "
        f"for a finite model of up to {SMALL_MODEL_STATE_COUNT:,} states, otherwise "
        f"{LARGE_MODEL_TIMEOUT:g}.",
    )
    max_seeds: int | None = declare_setting(
        None,
        create_integer_parser(1, MAX_SEEDS),
        "COUNT",
        f"Leave a verdict inconclusive after this many seeds. Default: {DEFAULT_MAX_SEEDS}, or "
        f"{MAX_SEEDS:,} with --timeout.",
    )
    gain_threshold: float | None = declare_setting(
        None,
        parse_positive,
        "RETURN",
        "The smallest gain that counts. Default: 1% of the best known return less that of the "
        "uniform policy or the best constant action, whichever is higher.",
    )
