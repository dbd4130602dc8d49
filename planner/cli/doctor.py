"""`clplan doctor`."""

import typer

from planner.reporting.text import wrapped

_INDENT = " " * 9


def doctor() -> None:
    """Check the runtimes, the store and the profiles. Exits with 1 if something needs mending."""
    from calibration.health import findings

    found = findings()
    for status, subject, detail, remedy in found:
        typer.echo(wrapped(f"{status:<{len(_INDENT)}}{subject}: {detail}", _INDENT))
        for line in remedy.splitlines():
            # A command stays on one line, to be copied.
            is_sentence = line.endswith((".", ":"))
            typer.echo(wrapped(_INDENT + line, _INDENT) if is_sentence else _INDENT + line)
    if any(each.status == "problem" for each in found):
        raise typer.Exit(1)
