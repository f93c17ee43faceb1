"""The `fastac` command, and its handling of errors and signals."""

import io
import logging
import os
import signal
import sys
from importlib import import_module
from typing import Any

import click

import fastac
from fastac.errors import FastacError, use_flag_names

# Each is a click command of that name, in a module of that name.
COMMANDS = [
    "diagnose",
    "run",
    "solve",
    "evaluate",
    "analyze",
    "info",
    "compare",
    "plot",
    "report",
    "submit",
    "merge",
    "bench",
    "export",
]


class _CommandGroup(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return COMMANDS

    def invoke(self, ctx: click.Context) -> Any:
        log, handler = logging.getLogger("fastac"), logging.StreamHandler()
        if isinstance(sys.stdout, io.TextIOWrapper):  # a file name need not be valid Unicode
            sys.stdout.reconfigure(errors="backslashreplace")
        log.setLevel(logging.INFO)
        log.addHandler(handler)
        try:
            with use_flag_names():
                return super().invoke(ctx)
        except FastacError as error:
            raise click.ClickException(str(error)) from None
        except MemoryError as error:
            raise click.ClickException(f"out of memory. {error}") from None
        except KeyboardInterrupt as interrupt:
            click.echo(str(interrupt) or "Stopped.", err=True)
            sys.stdout.flush()
            # The results are saved. A normal exit would unload LLVM while a thread is compiling.
            os._exit(getattr(interrupt, "exit_status", 128 + signal.SIGINT))
        finally:
            log.removeHandler(handler)


@click.group(
    "fastac",
    cls=_CommandGroup,
    commands=[getattr(import_module(f"fastac_cli.commands.{name}"), name) for name in COMMANDS],
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100},
)
@click.version_option(fastac.__version__, prog_name="fastac")
def main() -> None:
    """Asymmetric and symmetric natural actor-critic for POMDPs."""
