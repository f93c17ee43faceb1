"""`fastac diagnose`."""

import logging
import threading
from typing import Any

import click

import fastac
from fastac.diagnosis.options import CHOSEN_SETTINGS, EXECUTION_OPTIONS, DiagnosisOptions
from fastac.settings.execution import Execution
from fastac.settings.training import Settings
from fastac_cli.options import generate_output_name, json_option, out_option, setting_options
from fastac_cli.output.formatting import print_json

log = logging.getLogger("fastac")


@click.command()
@click.argument("model")
@click.option(
    "--memory",
    metavar="LIST",
    help="The memories to try, separated by commas. Default: from window:1 to auto, or to gru:n "
    "for a simulator or an environment.",
)
@setting_options(DiagnosisOptions)
@out_option
@click.option("--report", type=click.Path(), metavar="FILE.html", help="Also write an HTML page.")
@click.option(
    "--figure", type=click.Path(), metavar="FILE", help="Also draw the losses as PNG, PDF or SVG."
)
@json_option
@setting_options(Execution, *EXECUTION_OPTIONS)
@setting_options(Settings, without=CHOSEN_SETTINGS)
def diagnose(
    model: str,
    out: str | None,
    report: str | None,
    figure: str | None,
    as_json: bool,
    **options: Any,
) -> None:
    """Find out whether a critic that sees the state helps.

    Trains the critics with several memories, and adds seeds until each verdict is settled. For a
    finite model, it also says what limits each result and which agent states mislead the critic.
    With the same -o, the command resumes, and a longer --timeout adds seeds.

    \b
      fastac diagnose aliased-tiger
      fastac diagnose model.pomdp --memory window:1,history:2 --report model.html
    """
    from tqdm import tqdm

    from fastac.analysis.result_types import convert_to_plain

    tqdm.set_lock(threading.RLock())  # the default is a semaphore, which Ctrl-C would leak
    _check_outputs(report, figure)
    out = out or generate_output_name(model, "-diagnosis")
    diagnosis = fastac.diagnose_model(model, out=out, progress=True, **options)
    if as_json:
        print_json({"answer": diagnosis.answer, **convert_to_plain(diagnosis)})
    else:
        click.echo(str(diagnosis))
    if diagnosis.results is not None:
        log.info("The results are in %s (%.0f s)", out, diagnosis.seconds)
    if figure is not None:
        from matplotlib.figure import Figure

        fastac.plots.save(fastac.plots.diagnosis_figure(diagnosis, Figure()), figure)
        log.info("Wrote %s", figure)
    if report is not None:
        fastac.report(diagnosis, report)
        log.info("Wrote %s", report)


def _check_outputs(report: str | None, figure: str | None) -> None:
    """Refuse an output that cannot be written before the training, not after it."""
    from fastac.errors import require_extra
    from fastac.results.output_files import resolve_derived_path

    if report is not None:
        require_extra("A report", "matplotlib", "jinja2")
        resolve_derived_path(report, ".html", ".htm")
    if figure is not None:
        resolve_derived_path(figure, *fastac.plots.FORMATS)
