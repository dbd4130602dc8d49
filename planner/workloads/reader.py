"""Reads a workload file as people save it, and tells from its columns which operation a row is."""

import csv
import io
import itertools
from collections.abc import Collection, Iterator
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

from calibration import files
from costmodels import PlannerError
from kernels_cl.dtypes import FLOAT_TYPES
from planner.common.units import format_bytes
from planner.ir import limits
from planner.workloads.cells import Cell, Cells
from planner.workloads.columns import columns_of, plain
from planner.workloads.rows import (
    OUTPUT_PADS,
    Conv2dRow,
    ConvTranspose2dRow,
    MatmulRow,
    ReduceRow,
    Row,
)
from planner.workloads.unread import check_unread

_KINDS: tuple[type[Row], ...] = (MatmulRow, Conv2dRow, ReduceRow)
_BY_OP = {kind.op: kind for kind in _KINDS} | {ConvTranspose2dRow.op: ConvTranspose2dRow}
_COLUMNS = "; ".join(f"{', '.join(kind.required)} for {kind.op}" for kind in _KINDS)
_DELIMITERS = ",;\t|"
_TITLE_LINES = 50
_TOTALS = ("total", "totals", "subtotal", "grandtotal")


class _Line(NamedTuple):
    number: int
    cells: list[str]
    is_comment: bool


def read_workload(path: Path) -> list[Row]:
    """Lines above the header, comments, and columns that mean nothing here are passed over."""
    text = _text(path)
    try:
        header, lines = _header(path, text)
        names = list(map(plain, header))
        kept = (x for x in lines if not x.is_comment and list(map(plain, x.cells)) != names)
        found = list(itertools.islice(kept, limits.WORKLOAD_ROWS + 1))
    except csv.Error as error:
        raise PlannerError(f"{path} isn't a CSV file ({error}). Save it as CSV.") from error
    if not found:
        raise PlannerError(f"{path} has a header and no rows. Add a row for each problem.")
    if len(found) > limits.WORKLOAD_ROWS:
        raise PlannerError(f"{path} has over {limits.WORKLOAD_ROWS:,} rows, the limit. Split it.")
    return [_row(path, each.number, header, each.cells) for each in found]


def _text(path: Path) -> str:
    try:
        with path.open("rb") as file:
            data = file.read(limits.WORKLOAD_BYTES + 1)
    except OSError as error:
        raise PlannerError(f"Can't read {path}: {error.strerror}. Check the path.") from error
    if len(data) > limits.WORKLOAD_BYTES:
        raise PlannerError(
            f"{path} is over {format_bytes(limits.WORKLOAD_BYTES)}, the limit for a workload. "
            "Split it. A model's name must end in .onnx."
        )
    if (text := files.text_of(data)) is None:
        raise PlannerError(f"{path} isn't a CSV file, or any other text. Save it as UTF-8 CSV.")
    return text


def _header(path: Path, text: str) -> tuple[list[str], Iterator[_Line]]:
    """The first line that names an operation's columns, under any delimiter, and those after it.

    A comment is the header, as `np.savetxt` writes it, only where rows follow it.
    """
    for delimiter in _DELIMITERS:
        lines, commented = _lines(text, delimiter), None
        for line in itertools.islice(lines, _TITLE_LINES):
            if _fitting(_columns(line.cells)):
                if not line.is_comment:
                    return line.cells, lines
                commented = line.cells
            elif commented and not line.is_comment:
                return commented, itertools.chain([line], lines)
    first = next((each.cells for each in _lines(text, ",") if not each.is_comment), ["nothing"])
    raise PlannerError(
        f"{path} needs a header that names the columns of an operation: {_COLUMNS}. "
        f"It has: {', '.join(first)[:200]}."
    )


def _lines(text: str, delimiter: str) -> Iterator[_Line]:
    """A quoted cell may go on over several lines, but not from a comment."""
    source = enumerate(io.StringIO(text, newline=""), 1)

    def continued(start: int) -> Iterator[str]:
        yield from (each for _, each in source)
        raise csv.Error(f"a quote in line {start} is never closed")

    for number, line in source:
        marked = line.lstrip(" ").startswith("#")
        parts = itertools.chain([line], () if marked else continued(number))
        record = next(csv.reader(parts, delimiter=delimiter, skipinitialspace=True))
        if any(cells := [each.strip() for each in record]):
            yield _Line(number, cells, marked or (cells[0][:1] == "#" and not any(cells[1:])))


def _columns(header: list[str]) -> list[str]:
    return [column for heading in header for column in columns_of(heading)]


def _row(path: Path, line: int, header: list[str], texts: list[str]) -> Row:
    place = f"{path}, line {line}"
    if any(texts[len(header) :]):
        raise PlannerError(
            f"{place}: there are {len(texts)} values for {len(header)} columns. "
            "Write numbers without thousands separators."
        )
    values: dict[str, list[Cell]] = {}
    for heading, text in zip(header, texts, strict=False):
        for column in columns_of(heading) if text else ():
            values.setdefault(column, []).append(Cell(heading, text))
    cells = Cells(place, values)
    if plain(cells.text("name")) in _TOTALS:
        cells.refuse("name", "a problem, but a sum of other rows. Remove the row, or rename it")
    row = _kind(header, cells).of(line, cells.one_of("dtype", FLOAT_TYPES), cells)
    check_unread(row, cells, _BY_OP.values())
    return replace(row, name=cells.text("name"))


def _kind(header: list[str], cells: Cells) -> type[Row]:
    """In a file of several operations, the cells that a row fills tell them apart."""
    if cells.has("op"):
        return _BY_OP[cells.one_of("op", _BY_OP)]
    kinds = _fitting(_columns(header))
    if len(kinds) > 1:
        kinds = _fitting(cells.values)
    if len(kinds) != 1:
        raise PlannerError(
            f"{cells.place}: the row must fill the columns of exactly one operation ({_COLUMNS}), "
            "or name its operation in a column `op`."
        )
    transposed = kinds[0] is Conv2dRow and any(map(cells.has, OUTPUT_PADS))
    return ConvTranspose2dRow if transposed else kinds[0]


def _fitting(columns: Collection[str]) -> list[type[Row]]:
    return [kind for kind in _KINDS if set(map(plain, kind.required)).issubset(columns)]
