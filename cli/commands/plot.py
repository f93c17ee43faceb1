"""`fastac plot`."""

import logging
import re
from pathlib import Path
from typing import Any

import click

import fastac
from fastac.errors import InputError, format_option
from fastac.settings.training import Settings
from fastac_cli.options import (
    against_option,
    reference_option,
    setting_options,
    tuning_options,
    where_option,
)
from fastac_cli.selection import load_evaluations, load_results, parse_baseline, parse_references

log = logging.getLogger("fastac")
_MODEL_SETTINGS = ("memory", "td_steps", "bootstrap", "radius", "discount", "first_observation")
_TUNING = ("tune", "selection_seeds")
_CURVE_OPTIONS = ("quantity", "x", "log_x", "y_min", "smooth", "statistic", "band", "group")
_CURVE_AXES = ("iterations", "samples")
_AGGREGATE_KINDS = {
    "aggregate": (*_TUNING, "reference"),
    "profile": (*_TUNING, "reference"),
    "improvement": (*_TUNING, "reference", "against"),
}
_APPEARANCE_OPTIONS = ("size", "font", "font_size", "title", "x_label", "y_label", "rename")
# For each kind of source: its kinds of figure, the default first, with the options of each.
_KINDS: dict[str, dict[str, tuple[str, ...]]] = {
    "training": {
        "curves": (*_TUNING, *_CURVE_OPTIONS),
        "returns": (*_TUNING, "statistic"),
        "sensitivity": (*_TUNING, "x", "log_x", "statistic", "group"),
        **_AGGREGATE_KINDS,
        "policy": (*_TUNING, "seed"),
        "controller": (*_TUNING, "seed"),
        "bound": (*_TUNING, "seed"),
    },
    "evaluation": {"error": ("group",), "bound": ()},
    "model": {"bound": _MODEL_SETTINGS},
}
_ALL_KINDS = list({kind: None for kinds in _KINDS.values() for kind in kinds})


def _create_choice(*values: str) -> click.Choice[str]:
    return click.Choice(values, case_sensitive=False)


@click.command()
@click.argument("source", metavar="RESULTS_OR_MODEL")
@click.option(
    "-o",
    "--out",
    type=click.Path(),
    help="A .png, .pdf or .svg file. Default: SOURCE-KIND.png, in the current directory.",
)
@click.option(
    "--kind",
    type=_create_choice(*_ALL_KINDS),
    help="Default: curves for the results of run, error for those of evaluate, bound for a model.",
)
@where_option
@click.option("--quantity", metavar="CURVE", help="Such as td_error. Default: expected_return.")
@tuning_options
@click.option(
    "--x",
    metavar="AXIS",
    help="iterations (default) or samples. A setting such as policy_rate gives a sensitivity plot.",
)
@click.option("--log-x/--no-log-x", default=None, help="A logarithmic x axis.")
@click.option("--y-min", type=float, metavar="Y", help="The lower limit of the y axis.")
@click.option("--smooth", metavar="COUNT", help="Average this many recorded points into one.")
@click.option("--statistic", type=_create_choice("mean", "iqm"), help="Over seeds. Default: mean.")
@click.option(
    "--band",
    type=_create_choice("interval", "range", "seeds", "none"),
    help="Default: interval, which for few seeds is their range.",
)
@click.option(
    "--group",
    metavar="SETTINGS",
    help="The settings that vary within a panel; the others make panels. Default: the critic, or "
    "else the last setting that varies.",
)
@click.option("--seed", type=int, help="The run whose policy, controller or bound is drawn.")
@against_option
@reference_option
@click.option("--size", metavar="WIDTHxHEIGHT", help="The size in inches, such as 3.25x2.5.")
@click.option("--font", metavar="FAMILY", help="serif, monospace or an installed font.")
@click.option("--font-size", metavar="POINTS", help="Of labels and legends. Default: 9.")
@click.option("--title", metavar="TEXT", help="The title. An empty one removes the panels' titles.")
@click.option("--x-label", metavar="TEXT", help="The label of the x axes.")
@click.option("--y-label", metavar="TEXT", help="The label of the y axes.")
@click.option(
    "--rename",
    multiple=True,
    metavar="OLD=NEW",
    help="Rename an item of the legend, titles or ticks, such as asymmetric=Ours. Repeatable.",
)
@click.option("--dpi", type=click.IntRange(30, 600), default=150, help="Default: 150.")
@setting_options(Settings, *_MODEL_SETTINGS)
def plot(
    source: str, out: str | None, kind: str | None, where: tuple[str, ...], dpi: int, **options: Any
) -> None:
    """Draw curves, returns, sensitivity, aggregates, policies, TD error or a bound's terms.

    The settings from --memory on are for a model's bound. --where selects configurations.

    \b
      fastac plot tiger.h5 --x samples -o tiger.pdf
      fastac plot tiger.h5 --kind policy --where critic=symmetric
      fastac plot sweep.h5 --x policy_rate --size 6.75x2.5 --font serif -o rates.pdf
    """
    from fastac import plots  # first, because its error names the missing extra

    from matplotlib.figure import Figure  # isort: skip

    from fastac.results.output_files import resolve_derived_path
    from fastac.storage.source_kind import detect_source_kind
    from fastac.utils.files import check_not_input
    from fastac.utils.sources import split_config_suffix

    source_kind = detect_source_kind(split_config_suffix(source)[0])
    kinds = _KINDS[source_kind]
    appearance = _parse_appearance({name: options.pop(name) for name in _APPEARANCE_OPTIONS})
    is_setting_axis = options["x"] and options["x"].strip().lower() not in _CURVE_AXES
    if kind is None and is_setting_axis and source_kind == "training":
        kind = "sensitivity"
    kind = kind or next(iter(kinds))
    if kind not in kinds:
        command = "evaluate" if kind == "error" else "run"
        raise InputError(
            f"--kind {kind} needs the file of fastac {command}; "
            f"{source} supports {', '.join(kinds)}"
        )
    figure_options = {name: value for name, value in options.items() if value not in (None, ())}
    unsupported = [name for name in figure_options if name not in kinds[kind]]
    if where and source_kind == "model":
        unsupported.append("where")
    if unsupported:
        option = format_option(unsupported[0])
        raise InputError(f"{option} does not apply to the {kind} of {source}")
    out = out or re.sub(r"[^\w.-]+", "-", f"{Path(source).stem}-{kind}.png")
    resolve_derived_path(out, *plots.FORMATS)
    check_not_input(out, [source, options["memory"]])

    subject: Any
    if source_kind == "model":
        subject, figure_options = fastac.analyze(source, **figure_options), {}
    elif source_kind == "evaluation":
        subject = load_evaluations(source, where)
    else:
        subject = _load_training_subject(source, where, kind, figure_options)
    figure = getattr(plots, f"{kind}_figure")(subject, Figure(), **figure_options)
    plots.save(plots.customize_figure(figure, **appearance) if appearance else figure, out, dpi)
    log.info("Wrote %s", out)


def _load_training_subject(
    source: str, where: tuple[str, ...], kind: str, options: dict[str, Any]
) -> Any:
    """Return what a figure of `kind` draws, and remove the `options` that this used."""
    tune, selection_seeds = (options.pop(name, None) for name in _TUNING)
    results = load_results(source, where, tune, selection_seeds)
    if kind == "bound":
        return fastac.analyze(results, policy_seed=options.pop("seed", None))
    if kind in _AGGREGATE_KINDS:
        baseline = parse_baseline(options.pop("against", ()))
        reference = parse_references(options.pop("reference", ()))
        return fastac.aggregate_results(results, baseline, reference=reference)
    return results


def _parse_appearance(options: dict[str, Any]) -> dict[str, Any]:
    """Convert the given options to the arguments of `customize_figure`."""
    appearance = {name: value for name, value in options.items() if value not in (None, ())}
    if "size" in appearance:
        appearance["size"] = re.split(r"[xX×,]", appearance["size"])
    if "rename" in appearance:
        pairs = [text.partition("=") for text in appearance["rename"]]
        if invalid := [old for old, separator, _ in pairs if not separator]:
            raise InputError(f"--rename {invalid[0]}: write OLD=NEW, such as asymmetric=Ours")
        appearance["rename"] = {old.strip(): new.strip() for old, _, new in pairs}
    return appearance
