"""Writes the files that follow from the settings and docstrings: `python docs/generate.py`."""

import annotationlib
import inspect
import re
from collections.abc import Iterable, Iterator
from dataclasses import fields
from pathlib import Path
from typing import Any

import fastac
from fastac.diagnosis.options import CHOSEN_SETTINGS
from fastac.errors import format_flag
from fastac.settings import analysis
from fastac.settings.docstrings import OPTION_FIELDS
from fastac.settings.execution import Execution
from fastac.settings.fields import SettingsBase
from fastac.settings.parsers import parse_boolean
from fastac.settings.training import Settings

ROOT = Path(__file__).parents[1]

SETTINGS_PAGE = """\
# Settings

<!-- Written by docs/generate.py from the declarations in fastac/settings. -->

A setting has one name everywhere. `--td-steps` on the command line is `td_steps` as a Python
keyword, a sweep file's key and an HDF5 attribute. Counts may be written `1e6`, and names in any
letter case. [training.md](training.md) describes how the presets resolve the defaults.

## Training settings

With the model and the seed, these fix a run's numbers. A comma-separated list, or a list in Python
or TOML, makes a [grid](clusters.md#grids). In Python, an array or a function may stand for a file.

{settings}

## Execution options

These take single values, and change no run's numbers.

{execution}
"""

OPTION_TYPES_HEADER = '''\
"""The keywords of the public functions, for type checkers. Written by docs/generate.py."""

from typing import Literal, TypedDict

from fastac.settings.value_types import Axis, Boolean, CustomValue, ModelSource, Number, Table
'''
# The type that a caller may pass, by the type of the parsed value.
VALUE_TYPES = {
    str: "str",
    bool: "Boolean",
    int: "Number",
    float: "Number",
    int | str: 'Number | Literal["all"]',
    Any: "CustomValue",
}

API_HEADER = """\
# API reference

<!-- Written by docs/generate.py from the docstrings. -->

Every name is imported on first use, and has type annotations. mypy and editors therefore reject a
misspelled function, keyword or attribute, and an option of the wrong type. In typed code, give a
number as a number and a numeric grid axis as a list, and annotate a dict of options as
`dict[str, Any]`. `help(fastac.train)` describes each option, as does [settings.md](settings.md).

`analyze`, `evaluate` and `open_evaluation` return one result or a list, depending on the values of
their arguments. Type checkers accept both uses, as they accept the attributes of every kind of
policy.
"""
# A name that no section lists goes under "Other names".
API_SECTIONS = {
    "Training": "train sweep merge",
    "Models": "load_model Model write_pomdp agent_states",
    "Simulators": "Simulator Memory FeatureMap from_gymnasium to_gymnasium",
    "Results": "open_results Results Configuration Dataset compare Comparison report",
    "Policies": "export_policy load_policy Policy",
    "Analysis": "analyze Analysis RunAnalysis evaluate open_evaluation Evaluation",
    "Solver and diagnosis": "solve_pomdp Solution diagnose_model Diagnosis",
    "Errors": "FastacError InputError NumericalError RunsFailedError",
}
STATISTICS = ("summarize", "difference", "interquartile_mean", "median_time")
CONSTRUCTED_CLASSES = ("Model", "Simulator", "Memory", "FeatureMap")
PUBLIC_MEMBERS = {
    "Model": "content_hash replace to_arrays from_arrays",
    "Results": "summary complete varying distinguishing provenance select one to_pandas to_xarray "
    "to_csv to_toml",
    "Configuration": "attributes fingerprints finished step_samples datasets constants "
    "model_arrays axis",
    "Comparison": "tables notes",
    "Policy": "reset act",
    "Evaluation": "error bounds alias",
}


def format_settings_table(declaration: type[SettingsBase]) -> str:
    rows = ["| Option | Default | Meaning |", "|---|---|---|"]
    for field in fields(declaration):
        value = "" if field.metadata["parse"] is parse_boolean else " " + field.metadata["metavar"]
        meaning, _, default_text = field.metadata["help"].partition(" Default: ")
        default = default_text.rstrip(".") if field.default is None else f"`{field.default}`"
        cells = [f"`{format_flag(field.name)}{value}`", default, meaning]
        rows.append("| " + " | ".join(cell.replace("|", "\\|") for cell in cells) + " |")
    return "\n".join(rows)


def format_settings_page() -> str:
    return SETTINGS_PAGE.format(
        settings=format_settings_table(Settings), execution=format_settings_table(Execution)
    )


def format_keywords(names: Iterable[str], is_axis: bool) -> list[str]:
    """Return a `TypedDict` item for each option. If `is_axis`, they also take a list."""
    items = []
    for name in names:
        declared = OPTION_FIELDS[name].type
        [text] = [text for key, text in VALUE_TYPES.items() if declared in (key, key | None)]
        if is_axis:
            items.append(f"{name}: Axis[{text}]")
        else:
            is_policy = name == "best"
            items.append(
                f"{name}: {text} | Table | None" if is_policy else f"{name}: {text} | None"
            )
    return items


def format_option_types() -> str:
    settings = Settings.get_field_names()
    policy_options = [name for name in analysis.PolicyOptions.get_field_names() if name != "policy"]
    evaluate_options = [*analysis.EVALUATE_EXECUTION, *analysis.CurveOptions.get_field_names()]
    items_by_class = {
        "SettingOptions(TypedDict": format_keywords(settings, True),
        "TrainOptions(SettingOptions": format_keywords(Execution.get_field_names(), False),
        "SweepOptions(TrainOptions": ["model: Axis[ModelSource]"],
        "Filters(SettingOptions": ["config: Axis[Number]", "model: Axis[str]"],
        "PolicyKeywords(TypedDict": format_keywords(policy_options, False),
        "ModelAnalysisOptions(PolicyKeywords": format_keywords(analysis.ANALYZE_SETTINGS, True),
        "RunAnalysisOptions(PolicyKeywords": format_keywords(
            analysis.ReplayOptions.get_field_names(), False
        ),
        "AnalyzeOptions(ModelAnalysisOptions, RunAnalysisOptions": ["pass"],
        "EvaluateOptions(PolicyKeywords": format_keywords(analysis.EVALUATE_SETTINGS, True)
        + format_keywords(evaluate_options, False),
        "DiagnoseOptions(TypedDict": format_keywords(
            (name for name in settings if name not in CHOSEN_SETTINGS), False
        ),
    }
    return OPTION_TYPES_HEADER + "".join(
        f"\n\nclass {header}, total=False):\n" + "".join(f"    {item}\n" for item in items)
        for header, items in items_by_class.items()
    )


def parse_docstring(instance: Any) -> tuple[str, dict[str, str]]:
    """Split a Google-style docstring into its description and its sections, by title."""
    pattern = r"^(Args|Keyword Args|Attributes|Returns|Raises):\n"
    description, *parts = re.split(pattern, inspect.getdoc(instance) or "", flags=re.MULTILINE)
    return description.strip(), dict(zip(parts[::2], parts[1::2], strict=True))


def parse_entries(section: str) -> dict[str, str]:
    """Return the description of each name in a section such as "Args"."""
    _, *parts = re.split(r"^ {4}(\S[^:\n]*):", section, flags=re.MULTILINE)
    return {
        name: " ".join(text.split()) for name, text in zip(parts[::2], parts[1::2], strict=True)
    }


def get_signature(function: Any) -> inspect.Signature:
    """Return a function's or constructor's signature, without `self` and annotations."""
    signature = inspect.signature(function, annotation_format=annotationlib.Format.STRING)
    return inspect.Signature(
        [
            parameter.replace(annotation=parameter.empty)
            for name, parameter in signature.parameters.items()
            if name != "self"
        ]
    )


def iterate_public_names() -> Iterator[tuple[str, str, Any]]:
    """Yield the section, the qualified name and the object of everything in the reference."""
    sections = {title: names.split() for title, names in API_SECTIONS.items()}
    sections["Other names"] = sorted(set(fastac.__all__).difference(*sections.values()))
    for title, names in sections.items():
        for name in names:
            instance = getattr(fastac, name)
            yield title, name, instance
            for member in PUBLIC_MEMBERS.get(name, "").split():
                yield title, f"{name}.{member}", getattr(instance, member)
    for name in STATISTICS:
        yield "Statistics", f"statistics.{name}", getattr(fastac.statistics, name)
    for name in fastac.plots.__all__:
        if callable(function := getattr(fastac.plots, name)):
            yield "Plots", f"plots.{name}", function


def is_called_by_users(name: str, instance: Any) -> bool:
    """Whether it is a function, a method, or a class that users construct."""
    is_function = inspect.isfunction(instance) or inspect.ismethod(instance)
    return is_function or name in CONSTRUCTED_CLASSES


def format_api_entry(name: str, instance: Any) -> Iterator[str]:
    """Yield the paragraphs that describe one public name."""
    description, sections = parse_docstring(instance)
    is_member = name.partition(".")[0] in PUBLIC_MEMBERS and "." in name
    yield f"#### `{name}`" if is_member else f"### `fastac.{name}`"
    if is_called_by_users(name, instance):
        signature = name.rpartition(".")[2] + get_signature(instance).format(max_width=90)
        signature = re.sub(r"<function (\w+) at \w+>", r"\1", signature)
        yield f"```text\n{signature}\n```"
    yield description
    if name == "Configuration":  # the arrays are declared in its base class
        sections["Attributes"] += "\n" + parse_docstring(instance.__base__)[1]["Attributes"]
    for title, section in sections.items():
        entries = parse_entries(section)
        if title == "Returns":
            yield f"**Returns.** {' '.join(section.split())}"
        elif title == "Keyword Args":
            has_all = entries.keys() >= set(Settings.get_field_names())
            keywords = "All of them" if has_all else ", ".join(f"`{key}`" for key in entries)
            yield f"**[Options](settings.md).** {keywords}."
        else:
            yield f"**{'Parameters' if title == 'Args' else title}**"
            yield "\n".join(f"- `{key}`: {text}" for key, text in entries.items())


def format_api_page() -> str:
    paragraphs, current_title = [API_HEADER.rstrip()], None
    for title, name, instance in iterate_public_names():
        if title != current_title:
            paragraphs.append(f"## {title}")
            current_title = title
        paragraphs += format_api_entry(name, instance)
    return "\n\n".join(paragraphs) + "\n"


# The option types come first, because the reference imports them.
GENERATED_FILES = {
    "fastac/settings/option_types.py": format_option_types,
    "docs/settings.md": format_settings_page,
    "docs/api.md": format_api_page,
}

if __name__ == "__main__":
    for path, format_text in GENERATED_FILES.items():
        (ROOT / path).write_text(format_text(), encoding="utf-8")
