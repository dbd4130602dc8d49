"""`clplan compare`."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from costmodels import PlannerError
from planner.cli.options import FormatOption, Output, OutputOption
from planner.common.paths import expanded
from planner.common.units import format_seconds

if TYPE_CHECKING:
    import pandas as pd

ReportArgument = Annotated[Path, typer.Argument(help="The JSON or CSV of `clplan report`.")]


def compare(
    before: ReportArgument,
    after: ReportArgument,
    fail_over: Annotated[
        float | None,
        typer.Option(help="Exit with 1 if a row is over so many percent slower, beyond its noise."),
    ] = None,
    form: FormatOption = None,
    output: OutputOption = None,
) -> None:
    """Compare two runs, versions or machines, row by row."""
    from planner.reporting import page
    from planner.reporting.comparing import compared, origin_of, steps_of

    if fail_over is not None and not fail_over >= 0:
        raise PlannerError(f"--fail-over {fail_over} isn't a percentage. Give one like 10.")
    destination = Output(form, output, takes_html=True)
    destination.check_apart([expanded(before), expanded(after)])
    old, new = steps_of(before), steps_of(after)
    frame = compared(old, new)
    alone = frame["before_s"].isna().map({True: "only after", False: "only before"})
    shown = frame.assign(verdict=frame["verdict"].fillna(alone))
    notes = [f"Before: {origin_of(old)}", f"After: {origin_of(new)}", _outcome(shown)]
    brief = shown.drop(
        columns=["before_kernel", "after_kernel", "op" if any(shown["name"]) else "name"]
    )

    def as_page() -> str:
        title = f"{before.name} against {after.name}"
        return page.page(title, [page.paragraphs(notes), page.table("", shown)])

    destination.write(frame, brief, "\n".join(notes), as_page)
    if fail_over is not None:
        if frame["verdict"].isna().all():
            raise PlannerError("No row has a partner. Compare reports of one workload or model.")
        if count := (frame["change"] > fail_over / 100 + frame["noise"]).sum():
            rows = f"{count} rows are" if count > 1 else "1 row is"
            typer.echo(f"{rows} over {fail_over:g}% slower, beyond the noise.", err=True)
            raise typer.Exit(1)


def _outcome(shown: "pd.DataFrame") -> str:
    counts = ", ".join(f"{n} {verdict}" for verdict, n in shown["verdict"].value_counts().items())
    before_s, after_s = shown[shown["change"].notna()][["before_s", "after_s"]].sum()
    if not before_s:
        return f"Rows: {counts}."
    return (
        f"Rows: {counts}. Those with a partner took {format_seconds(before_s)} in all, and now "
        f"take {format_seconds(after_s)} ({after_s / before_s - 1:+.0%})."
    )
