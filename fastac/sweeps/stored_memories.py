"""A stored sweep continues with its own automatic memories."""

import os
from contextlib import suppress

from fastac.agents.memory import AUTO_MEMORY
from fastac.errors import InputError
from fastac.memory.table import MemoryTable
from fastac.results.sweep import open_results


def read_auto_memories(path: str | os.PathLike[str]) -> dict[str, MemoryTable]:
    """Return the automatic memories stored at `path`, by their models' content hashes.

    Another CPU or release may derive a different table, with which no stored run could continue.
    """
    memories = {}
    with suppress(InputError):  # the path is new, or resuming will report the cause
        for configuration in open_results(path):
            is_stored = (
                configuration.settings["memory"] == AUTO_MEMORY and "policy" in configuration
            )
            if is_stored and (model_hash := configuration.fingerprints["model"]) not in memories:
                memories[model_hash] = configuration.model_and_memory()[1]
    return memories
