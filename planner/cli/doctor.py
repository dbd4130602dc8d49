"""`clplan doctor`."""

import typer

from planner.reporting.text import wrapped

_INDENT = " " * 9


def doctor() -> None:
    """Check the runtimes, the store and the profiles. Exits with 1 if something needs mending."""
    from calibration.health import findings

    found = findings()
    for status, subject, detail, remedy in found:
        line = f"{status:<{len(_INDENT)}}{subject}: {detail}"
        typer.echo(wrapped(line, _INDENT))
        if remedy:
            typer.echo(_INDENT + remedy.replace(": sudo", f":\n{_INDENT}sudo"))
    if any(each.status == "problem" for each in found):
        raise typer.Exit(1)
