"""The one declaration of how a sweep is executed. None of this changes a run's numbers."""

import os
from dataclasses import dataclass
from typing import Any

from fastac.settings.fields import SettingsBase, declare_setting
from fastac.settings.parsers import create_integer_parser, parse_boolean, parse_positive

MAX_RUNS = 10**6


def _parse_shard(value: Any) -> str:
    index, slash, total = str(value).partition("/")
    if not slash:
        raise ValueError("write it as i/n, such as 0/4")
    shard_count = create_integer_parser(1, MAX_RUNS)(total)
    return f"{create_integer_parser(0, shard_count - 1)(index)}/{shard_count}"


@dataclass(frozen=True)
class Execution(SettingsBase):
    """Options that take single values, and are never grid axes."""

    seeds: int = declare_setting(
        4, create_integer_parser(1, MAX_RUNS), "COUNT", "Runs of each configuration."
    )
    first_seed: int = declare_setting(
        0, create_integer_parser(0, 10**15), "SEED", "The first of the consecutive seeds."
    )
    jobs: int | None = declare_setting(
        None,
        create_integer_parser(1, 4096),
        "COUNT",
        "Concurrent runs. Default: one for each available core.",
    )
    shard: str | None = declare_setting(
        None,
        _parse_shard,
        "I/N",
        "Run only shard I of N, counting from 0. `fastac merge` joins the shards.",
    )
    checkpoint_seconds: float = declare_setting(
        60.0, parse_positive, "SECONDS", "Time between checkpoints."
    )
    overwrite: bool = declare_setting(
        False, parse_boolean, "BOOLEAN", "Replace existing results instead of resuming them."
    )
    gzip: bool = declare_setting(
        False, parse_boolean, "BOOLEAN", "Compress the file, which is slower to write and read."
    )

    @property
    def seed_list(self) -> list[int]:
        return list(range(self.first_seed, self.first_seed + self.seeds))

    @property
    def thread_count(self) -> int:
        return self.jobs or os.process_cpu_count() or 1
