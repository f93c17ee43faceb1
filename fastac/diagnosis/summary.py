"""A diagnosis in plain sentences and two tables, for the terminal and the report."""

import math
import textwrap
from collections.abc import Callable, Iterator, Sequence

from tabulate import tabulate

from fastac.diagnosis.result_types import NEAR_OPTIMUM_THRESHOLDS, Findings, MemoryDiagnosis
from fastac.diagnosis.sequential import MIN_SEED_COUNT
from fastac.diagnosis.variants import DISTILLATION
from fastac.errors import format_option

type Formatter = Callable[[float | None], str]

_LINE_WIDTH = 100
_MIN_SPEEDUP = 1.1


class Diagnosis(Findings):
    __doc__ = Findings.__doc__

    @property
    def answer(self) -> list[str]:
        """The conclusions, as paragraphs of plain sentences."""
        return list_conclusions(self)

    def __str__(self) -> str:
        return format_diagnosis(self)


def create_formatter(threshold: float) -> Formatter:
    """Return a function that prints returns to about a tenth of the gain `threshold`."""
    decimal_count = max(1 - math.floor(math.log10(threshold)), 0)
    return lambda value: "-" if value is None else f"{value:z.{decimal_count}f}"


def join_words(words: Sequence[str]) -> str:
    return " and ".join(filter(None, [", ".join(words[:-1]), *words[-1:]]))


def list_conclusions(diagnosis: Findings) -> list[str]:
    """Return the answer as paragraphs: the gain, the memory, the cause and the alternatives."""
    if not diagnosis.has_runs:
        return [f"No run on {diagnosis.model} finished in time: raise {format_option('timeout')}."]
    number = create_formatter(diagnosis.gain_threshold)
    paragraphs = [
        [*_describe_gains(diagnosis, number), *_describe_speedups(diagnosis)],
        [_describe_memory(diagnosis, number)],
        [*_describe_cause(diagnosis, number), *_describe_variables(diagnosis)],
        [*_describe_imitation(diagnosis, number)],
    ]
    return [" ".join(sentences) for sentences in paragraphs if sentences]


def build_gain_table(diagnosis: Findings) -> list[list[str]]:
    """Return the header and one row for each memory."""
    number = create_formatter(diagnosis.gain_threshold)
    header = ["memory", "agent states", "iterations", "seeds", "gain", "95% interval", "predicted"]
    rows = [
        [
            memory.memory,
            "-" if memory.agent_state_count is None else f"{memory.agent_state_count:,}",
            *(str(memory.iterations), str(memory.seed_count), number(memory.gain)),
            " to ".join(map(number, memory.gain_interval or [None])),
            *(number(memory.predicted_gain), memory.verdict.replace("_", " ")),
        ]
        for memory in diagnosis.memories
    ]
    return _drop_empty_columns([*header, "verdict"], rows)


def build_loss_table(diagnosis: Findings) -> list[list[str]]:
    """Return the header and one row for each memory and critic."""
    number = create_formatter(diagnosis.gain_threshold)
    header = ["memory", "critic", "return", "memory loss", "critic loss", "of it bias"]
    rows = [
        [
            *(memory.memory, name, number(critic.final_return), number(memory.memory_loss)),
            *map(number, (critic.critic_loss, critic.bias_loss, critic.sampling_loss)),
            (critic.limited_by or "-").replace("_", " "),
        ]
        for memory in diagnosis.memories
        for name, critic in memory.critics.items()
    ]
    return _drop_empty_columns([*header, "sampling loss", "limited by"], rows)


def describe_scale(diagnosis: Findings) -> str:
    """Return the sentence that gives the reference returns and the gain threshold."""
    number = create_formatter(diagnosis.gain_threshold)
    bound = diagnosis.upper_bound
    qualifier = "estimated" if bound is None else f"upper bound {number(bound)}"
    return (
        f"Returns: trivial {number(diagnosis.trivial_return)}, best known "
        f"{number(diagnosis.best_known_return)} ({qualifier}). "
        f"Gains count from {number(diagnosis.gain_threshold)}."
    )


def format_diagnosis(diagnosis: Findings) -> str:
    """Return the text that `fastac diagnose` prints."""
    blocks = ["\n".join(map(_wrap, list_conclusions(diagnosis)))]
    if not diagnosis.has_runs:
        return "\n".join([*blocks, *map(_wrap, diagnosis.notes)])
    if diagnosis.recommendation is not None:
        blocks.append(f"To train the best policy found:\n  {diagnosis.recommendation}")
    for header, *rows in (build_gain_table(diagnosis), build_loss_table(diagnosis)):
        if rows:
            blocks.append(tabulate(rows, header, disable_numparse=True))
    blocks.append("\n".join(map(_wrap, [describe_scale(diagnosis), *diagnosis.notes])))
    return "\n\n".join(blocks)


def _wrap(text: str) -> str:
    return textwrap.fill(text, _LINE_WIDTH, break_on_hyphens=False)


def _drop_empty_columns(header: list[str], rows: list[list[str]]) -> list[list[str]]:
    kept = [index for index in range(len(header)) if any(row[index] != "-" for row in rows)]
    return [[row[index] for index in kept] for row in (header, *rows)]


def _select(diagnosis: Findings, verdict: str) -> list[MemoryDiagnosis]:
    """Return the memories with this verdict, the largest effect first."""
    memories = [memory for memory in diagnosis.memories if memory.verdict == verdict]
    if verdict in ("helps", "hurts"):
        memories.sort(key=lambda memory: -abs(memory.gain or 0.0))
    return memories


def _describe_gains(diagnosis: Findings, number: Formatter) -> Iterator[str]:
    helped, hurt, tied, unsettled = (
        _select(diagnosis, verdict) for verdict in ("helps", "hurts", "no_effect", "inconclusive")
    )

    def list_effects(memories: list[MemoryDiagnosis]) -> str:
        return join_words(
            [f"by {number(abs(memory.gain or 0.0))} with {memory.memory}" for memory in memories]
        )

    def list_names(memories: list[MemoryDiagnosis]) -> str:
        return join_words([memory.memory for memory in memories])

    if helped:
        yield (
            f"The state helps on {diagnosis.model}: a critic that sees it raises the return "
            f"{list_effects(helped)}."
        )
    elif unsettled:
        yield f"It is not settled whether the state helps on {diagnosis.model}."
    else:
        yield f"The state does not raise the final return on {diagnosis.model}."
    if hurt:
        yield f"A critic that sees the state lowers the return {list_effects(hurt)}."
    if tied:
        yield f"Both critics reach the same return with {list_names(tied)}."
    if unsettled:
        needs_seeds = any(memory.seed_count < MIN_SEED_COUNT for memory in unsettled)
        minimum = f" (at least {MIN_SEED_COUNT})" if needs_seeds else ""
        yield (
            f"A verdict on {list_names(unsettled)} needs more seeds{minimum}: raise "
            f"{format_option('timeout')} or {format_option('max_seeds')}."
        )


def _describe_speedups(diagnosis: Findings) -> Iterator[str]:
    speedups: dict[str, list[str]] = {}
    for memory in diagnosis.memories:
        if memory.speedup is None or memory.speedup_interval is None:
            continue
        if memory.speedup_interval.low > _MIN_SPEEDUP:
            critic, factor = "asymmetric", memory.speedup
        elif memory.speedup_interval.high < 1 / _MIN_SPEEDUP:
            critic, factor = "symmetric", 1 / memory.speedup
        else:
            continue
        speedups.setdefault(critic, []).append(f"{factor:.1f} times as fast with {memory.memory}")
    for critic, phrases in speedups.items():
        yield f"The {critic} critic learns {join_words(phrases)}."


def _describe_memory(diagnosis: Findings, number: Formatter) -> str:
    target = f"the best known return, {number(diagnosis.best_known_return)}"
    if diagnosis.smallest_sufficient_memory is not None:
        return (
            f"The smallest memory tried that comes near {target}, is "
            f"{diagnosis.smallest_sufficient_memory}."
        )
    results = [
        (critic.final_return, memory.memory)
        for memory in diagnosis.memories
        for critic in memory.critics.values()
    ]
    final_return, name = max(results)
    return (
        f"No memory tried comes near {target}. The closest is {name}, with {number(final_return)}."
    )


def _describe_cause(diagnosis: Findings, number: Formatter) -> Iterator[str]:
    located = [memory for memory in diagnosis.memories if memory.bias is not None]
    located = [memory for memory in located if memory.verdict in ("helps", "inconclusive")]
    if located:
        memory = max(located, key=lambda memory: (memory.verdict == "helps", memory.gain or 0.0))
        assert memory.bias is not None
        yield f"With {memory.memory}, {memory.bias.describe(number)}"


def _describe_variables(diagnosis: Findings) -> Iterator[str]:
    if (selection := diagnosis.state_variables) is None:
        return
    available_count, names = len(selection.available_names), join_words(selection.names)
    if len(selection.names) == available_count:
        yield f"For the gain, the critic needs every state variable: {names}."
        return
    caveat = "" if selection.is_smallest else ", and perhaps fewer"
    yield f"Of the {available_count} state variables, the critic needs only {names}{caveat}."


def _describe_imitation(diagnosis: Findings, number: Formatter) -> Iterator[str]:
    tolerance = NEAR_OPTIMUM_THRESHOLDS * diagnosis.gain_threshold
    for memory in reversed(diagnosis.memories):
        if (student := memory.critics.get(DISTILLATION)) is None:
            continue
        outcome = f"its student returns {number(student.final_return)} with {memory.memory}"
        if diagnosis.imitation_fails:
            yield f"Imitating an expert that sees the state would fail: {outcome}."
        elif student.final_return < diagnosis.best_known_return - tolerance:
            yield f"Imitating an expert that sees the state also falls short: {outcome}."
        else:
            yield f"Imitating an expert that sees the state works too: {outcome}."
        return
