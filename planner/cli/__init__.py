"""The `clplan` command. Each subcommand imports what it needs as it runs, so help is quick."""

import io
import sys
import warnings
from typing import Annotated

import typer

from costmodels import PlannerError
from planner import __version__
from planner.cli import (
    cache,
    checkup,
    compare,
    demo,
    doctor,
    machine,
    manual,
    models,
    sweep,
    workloads,
)

__all__ = ["main"]

app = typer.Typer(
    help="Calibrate a machine, then predict, run and report array programs on its OpenCL devices.",
    no_args_is_help=True,
    add_completion=False,
    rich_markup_mode=None,
    pretty_exceptions_enable=False,
)
for _command in (
    demo.demo,
    machine.devices,
    doctor.doctor,
    machine.calibrate,
    machine.refresh,
    workloads.explain,
    sweep.sweep,
    models.run,
    workloads.report,
    compare.compare,
    machine.verify,
    checkup.checkup,
    manual.manual,
):
    app.command()(_command)
app.add_typer(cache.app, name="cache")


def _print_version(asked: bool) -> None:
    if asked:
        typer.echo(f"clplan {__version__}")
        raise typer.Exit


@app.callback()
def _options(
    version: Annotated[
        bool, typer.Option("--version", help="Print the version.", callback=_print_version)
    ] = False,
) -> None:
    """Those that come before a command."""


def main() -> None:
    """An error that was raised on purpose is one message, and a warning is one line."""
    warnings.showwarning = lambda message, *_, **__: print(f"warning: {message}", file=sys.stderr)
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="replace")
    try:
        app(prog_name="clplan")
    except PlannerError as error:
        sys.exit(f"error: {error}")
