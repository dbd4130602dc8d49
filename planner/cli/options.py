"""Options that several commands share, and the output that they control."""

import enum
import os
from collections.abc import Iterable
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from costmodels import PlannerError
from planner.common.paths import check_apart, expanded
from planner.reporting.text import as_csv, as_text, wrapped

if TYPE_CHECKING:
    import pandas as pd

    from planner.reporting.report import Report


class Format(enum.StrEnum):
    TABLE = "table"
    CSV = "csv"
    JSON = "json"


DeviceOption = Annotated[
    str,
    typer.Option(
        help="auto, cpu, gpu, host, or an id from `clplan devices`. To predict only: h100, h200, "
        "an export or a data sheet."
    ),
]
EffortOption = Annotated[str, typer.Option(help="estimate, close_calls or exhaustive.")]
PrecisionOption = Annotated[str, typer.Option(help="fp32, or tf32 to let tensor cores round.")]
OpOption = Annotated[list[str] | None, typer.Option(help="Only this operation. May be repeated.")]
DtypeOption = Annotated[list[str] | None, typer.Option(help="Only this type. May be repeated.")]
FormatOption = Annotated[
    Format | None,
    typer.Option("--format", help="By default a table, or what the --output file's ending says."),
]
OutputOption = Annotated[Path | None, typer.Option(help="Write to this file, not standard output.")]


def writable(path: Path) -> Path:
    """With `~` expanded."""
    path = expanded(path)
    target = Path(os.path.realpath(path))
    if os.path.isdir(path) or not all(map(os.path.isdir, (path.parent, target.parent))):
        raise PlannerError(f"Can't write to {path}. Name a file in a folder that exists.")
    if not os.access(path if os.path.exists(path) else target.parent, os.W_OK):
        raise PlannerError(f"Can't write to {path}: there is no permission. Name another file.")
    return path


class Output:
    """Made before the work starts, so that a bad path doesn't cost the results."""

    def __init__(self, form: Format | None, path: Path | None, takes_html: bool = False) -> None:
        ending = path.suffix[1:].lower() if path else ""
        self._form = form or (Format(ending) if ending in tuple(Format) else Format.TABLE)
        self._path = None if path is None else writable(path)
        self._html = takes_html and form is None and ending in ("html", "htm")
        if self._html:
            from planner.reporting.page import require_matplotlib

            require_matplotlib()

    def check_apart(self, inputs: Iterable[Path], *devices: str) -> None:
        """A device may be given as a file."""
        from calibration.machines import path_of

        check_apart("--output ", self._path, [*inputs, *map(path_of, devices)])

    def write(self, frame: "pd.DataFrame", shown: "pd.DataFrame", closing: str = "") -> None:
        """Programs get `frame`. People get `shown`, and a closing line."""
        lines = map(wrapped, closing.splitlines())
        self._write(frame, "\n".join([as_text(shown), *lines]))

    def write_sweep(self, frame: "pd.DataFrame", title: str) -> None:
        from planner.reporting import sweeps

        if self._html and self._path is not None:
            typer.echo(sweeps.as_table(frame))
            sweeps.save_page(frame, title, self._path)
        else:
            self._write(frame, sweeps.as_table(frame))

    def write_report(self, report: "Report") -> None:
        if self._html and self._path is not None:
            typer.echo(report)
            report.save_html(self._path)
            return
        if report.drift and (self._form is not Format.TABLE or self._path is not None):
            typer.echo(f"warning: {report.drift}", err=True)
        self._write(report.steps, str(report))

    def _write(self, frame: "pd.DataFrame", for_people: str) -> None:
        from calibration import files

        if self._form is Format.CSV:
            text = as_csv(frame)
        elif self._form is Format.JSON:
            text = frame.to_json(orient="records", double_precision=15, force_ascii=False) + "\n"
        else:
            text = f"{for_people}\n"
        if self._path is None:
            typer.echo(text, nl=False)
            return
        try:
            files.write(self._path, text.encode(errors="replace"))
        except PlannerError as error:
            typer.echo(text, nl=False)
            raise PlannerError(f"{error} The results are printed above.") from error
