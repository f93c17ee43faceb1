"""Resolves the `memory` setting of a finite model to its update rule."""

from typing import Any

from fastac.errors import InputError
from fastac.memory.belief import build_belief_memory
from fastac.memory.custom import build_custom_memory
from fastac.memory.rules import Controller, FullState, MemoryRule, Window
from fastac.memory.table import MemoryTable
from fastac.models.finite import Model
from fastac.utils.sources import is_file_reference


def create_memory_rule(model: Model, memory: Any) -> MemoryRule:
    """Return the rule for a parsed `memory` setting, or a stored `MemoryTable` unchanged."""
    if isinstance(memory, MemoryTable):
        return memory
    if not isinstance(memory, str) or is_file_reference(memory):
        return build_custom_memory(model, memory)
    kind, _, size = memory.partition(":")
    if kind in ("change", "own"):
        raise InputError(f"memory {kind} is for simulators, and {model.name} is a finite model")
    if kind == "gru":
        raise InputError(f"memory {memory} is learned in training, so it has no table to analyze")
    if kind == "state":
        return FullState(model)
    if kind == "belief":
        return build_belief_memory(model, int(size))
    if kind == "controller":
        return Controller(model, int(size))
    return Window(model, int(size or 0), with_actions=kind == "history")
