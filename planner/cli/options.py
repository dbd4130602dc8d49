"""Options that several commands share, and the output that they control."""

import enum
import os
from collections.abc import Callable, Iterable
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
    HTML = "html"


Text = Callable[[], str]
_ENDINGS = {f".{each}": each for each in Format} | {".htm": Format.HTML}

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
        implied = _ENDINGS.get(path.suffix.lower() if path else "", Format.TABLE)
        self._form = form or (implied if takes_html or implied is not Format.HTML else Format.TABLE)
        self._path = None if path is None else writable(path)
        if self._form is Format.HTML:
            if not takes_html:
                raise PlannerError(
                    "Only explain, report, compare and sweep write a page. Use table, csv or json."
                )
            from planner.reporting.page import require_matplotlib

            require_matplotlib()

    @property
    def is_data(self) -> bool:
        return self._form in (Format.CSV, Format.JSON)

    def check_apart(self, inputs: Iterable[Path], *devices: str) -> None:
        """A device may be given as a file."""
        from calibration.machines import path_of

        check_apart("--output ", self._path, [*inputs, *map(path_of, devices)])

    def write(
        self, frame: "pd.DataFrame", shown: "pd.DataFrame", closing: str = "", page: Text = str
    ) -> None:
        """Programs get `frame`. People get `shown`, and a closing line."""
        lines = map(wrapped, closing.splitlines())
        self._write(frame, lambda: "\n".join([as_text(shown), *lines]), page)

    def write_sweep(self, frame: "pd.DataFrame", title: str) -> None:
        from planner.reporting import sweeps

        self._write(frame, lambda: sweeps.as_table(frame), lambda: sweeps.as_page(frame, title))

    def write_report(self, report: "Report") -> None:
        is_printed = (self._form, self._path is None) in (
            (Format.TABLE, True),
            (Format.HTML, False),
        )
        if report.drift and not is_printed:
            typer.echo(f"warning: {report.drift}", err=True)
        self._write(report.steps, report.__repr__, report._html)

    def _write(self, frame: "pd.DataFrame", for_people: Text, page: Text) -> None:
        from calibration import files

        if self._form is Format.CSV:
            text = as_csv(frame)
        elif self._form is Format.JSON:
            text = frame.to_json(orient="records", double_precision=15, force_ascii=False) + "\n"
        elif self._form is Format.HTML:
            if self._path is not None and files.descriptor_of(self._path) is None:
                typer.echo(for_people())
            # With these, it reads the same whatever the terminal's encoding.
            text = page().encode("ascii", "xmlcharrefreplace").decode()
        else:
            text = f"{for_people()}\n"
        if self._path is None:
            typer.echo(text, nl=False)
            return
        try:
            files.write(self._path, text.encode(errors="replace"))
        except PlannerError as error:
            if self._form is not Format.HTML:
                typer.echo(text, nl=False)
            raise PlannerError(f"{error} The results are printed above.") from error
