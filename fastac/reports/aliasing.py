"""The aliasing diagnosis of each model, memory and bootstrap in a sweep."""

from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from fastac.analysis.result_types import Analysis
from fastac.results import selection
from fastac.results.configuration import Configuration
from fastac.results.sweep import Results
from fastac.settings.training import NO_CRITIC

MAX_CASES, MAX_PAIRS = 24, 200_000
_CASE_SETTINGS = ("model", "memory", "bootstrap", "discount", "first_observation")
_EFFORT = 0.001  # affects only eps_alias, which the report does not show


class AliasingCase(NamedTuple):
    label: str
    analyses: dict[str, Analysis]  # by description of the policy
    skip_reason: str  # empty unless `analyses` is


def analyze_cases(results: Results) -> list[AliasingCase]:
    """Analyze each combination of the settings that determine the aliasing gap."""
    names = [name for name in _CASE_SETTINGS if name in ("model", "memory", *results.varying)]
    cases: list[AliasingCase] = []
    for group in selection.group_configurations(results, names).values():
        finished = [member for member in group if member.finished.any()] or group
        configuration = next(
            (member for member in finished if member.settings["critic"] == "symmetric"), finished[0]
        )
        skip_reason = _get_skip_reason(configuration, sum(bool(case.analyses) for case in cases))
        cases.append(
            AliasingCase(
                selection.format_label(configuration, names),
                {} if skip_reason else analyze_policies(configuration),
                skip_reason,
            )
        )
    return cases


def _get_skip_reason(configuration: Configuration, analyzed_count: int) -> str:
    if configuration.attributes.get("policy_kind") == "neural":
        return "A neural policy has no table, so its aliasing cannot be computed."
    if "policy" not in configuration:
        return "A simulator has no tables, so its aliasing cannot be computed."
    if configuration.attributes["reachable_pairs"] > MAX_PAIRS:
        return f"It has over {MAX_PAIRS:,} pairs of a state and an agent state: use fastac analyze."
    if analyzed_count >= MAX_CASES:
        return f"A report analyzes at most {MAX_CASES} cases: select fewer configurations."
    return ""


def analyze_policies(configuration: Configuration) -> dict[str, Analysis]:
    """Analyze the uniform policy, and the final policy of the seed with the median return."""
    from fastac.analysis.api import analyze  # imports numba, which simulator reports avoid

    policies = {"the uniform policy": None}
    if count := int(configuration.finished.sum()):
        index = int(np.argsort(configuration.final_return)[(count - 1) // 2])
        critic = configuration.settings["critic"]
        name = (
            "the distilled policy" if critic == NO_CRITIC else f"the {critic} critic's final policy"
        )
        name += f" (configuration {configuration.number}, median seed {configuration.seeds[index]})"
        policies[name] = configuration["policy"][index]
    model, memory = configuration.model_and_memory()
    options: dict[str, Any] = {
        "memory": memory,
        "bootstrap": configuration.settings["bootstrap"],
        "critic": "symmetric",
        "effort": _EFFORT,
    }
    return {
        name: replace(analyze(model, policy, **options), policy_source=name)
        for name, policy in policies.items()
    }
