"""Options and arguments that several commands share."""

import re
import time
from collections.abc import Callable
from dataclasses import fields
from pathlib import Path
from typing import Any

import click

from fastac.errors import format_flag
from fastac.settings.fields import SettingsBase
from fastac.settings.parsers import parse_boolean

json_option = click.option("--json", "as_json", is_flag=True, help="Print JSON instead of text.")
out_option = click.option(
    "-o", "--out", type=click.Path(), metavar="FILE", help="The results file."
)
config_option = click.option(
    "--config", type=click.Path(), metavar="SWEEP.toml", help="A sweep file. Options override it."
)
where_option = click.option(
    "--where",
    multiple=True,
    metavar="NAME=VALUES",
    help="Select the configurations with this model or setting, such as critic=state,symmetric. "
    "Repeatable.",
)


against_option = click.option(
    "--against",
    multiple=True,
    metavar="NAME=VALUE|CONFIG",
    help="The baseline: the configuration that has this setting and is otherwise equal, or one "
    "by number. Default: the symmetric critic if critics vary, else each model's first.",
)
reference_option = click.option(
    "--reference",
    multiple=True,
    metavar="MODEL=LOW:HIGH",
    help="The returns that an aggregate normalizes to 0 and 1. Repeatable. Default: the trivial "
    "policy's and the best known.",
)


def tuning_options[F: Callable[..., Any]](command: F) -> F:
    """Add the options of `fastac.select_hyperparameters`."""
    command = click.option(
        "--selection-seeds", metavar="COUNT", help="The seeds that --tune uses. Default: half."
    )(command)
    return click.option(
        "--tune",
        metavar="SETTINGS",
        help="Select the best values of these settings, or of all hyperparameters with 'all', on "
        "the first seeds, and report the other seeds.",
    )(command)


def setting_options[F: Callable[..., Any]](
    settings_class: type[SettingsBase], *names: str, without: tuple[str, ...] = ()
) -> Callable[[F], F]:
    """Return a decorator that adds an option for each field, or only for the fields in `names`.

    The command receives text, a flag's value, or None where the option was not given. The
    settings class parses these and fills in the defaults.
    """

    def decorate(command: F) -> F:
        for field in reversed(fields(settings_class)):
            if field.name in without or (names and field.name not in names):
                continue
            flag, help_text = format_flag(field.name), field.metadata["help"]
            if field.metadata["parse"] is not parse_boolean:
                help_text += "" if field.default is None else f" Default: {field.default}."
                option = click.option(flag, metavar=field.metadata["metavar"], help=help_text)
            elif field.default is None:
                option = click.option(f"{flag}/--no-{flag[2:]}", default=None, help=help_text)
            else:
                option = click.option(flag, is_flag=True, default=None, help=help_text)
            command = option(command)
        return command

    return decorate


def generate_output_name(model: str, suffix: str) -> str:
    """Return the default for -o: an unused file name made of the model's name and the time."""
    from fastac.storage.sweep_state import find_unused_name

    model = re.sub(r"[^\w-]+", "-", re.sub(r"(?i)\.(pomdpx?|gz|py)\b", "", Path(model).name))
    stem = f"{model}-{time.strftime('%Y%m%d-%H%M%S')}{suffix}"
    existing_stems = (path.name.partition(".")[0] for path in Path().glob(f"{stem}*"))
    return f"{find_unused_name(stem, existing_stems)}.h5"
