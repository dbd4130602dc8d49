"""Reads a workload file as people save it, and tells from its columns which operation a row is."""

import csv
import io
import itertools
from collections.abc import Collection, Iterator
from dataclasses import replace
from pathlib import Path

from costmodels import PlannerError
from kernels_cl.operand import FLOAT_TYPES
from planner import limits
from planner.units import format_bytes
from planner.workloads.cells import Cells, plain
from planner.workloads.rows import Conv2dRow, ConvTranspose2dRow, MatmulRow, ReduceRow, Row

_KINDS: tuple[type[Row], ...] = (MatmulRow, Conv2dRow, ReduceRow)
_BY_OP = {kind.op: kind for kind in _KINDS} | {ConvTranspose2dRow.op: ConvTranspose2dRow}
_TRANSPOSED = ("output_pad_h", "output_pad_w")
_COLUMNS = "; ".join(f"{', '.join(kind.required)} for {kind.op}" for kind in _KINDS)
_ENCODINGS = ["utf_8", "utf_16", "utf_16_le", "utf_16_be", "utf_32", "cp1252"]
_DELIMITERS = ",;\t|"
_TITLE_LINES = 50
_TOTALS = ("total", "totals", "subtotal", "grandtotal")

_Lines = Iterator[tuple[int, list[str]]]


def read_workload(path: Path) -> list[Row]:
    """Lines above the header, comments, and columns that mean nothing here are passed over."""
    text = _text(path)
    try:
        header, lines = _header(path, text)
        kept = (each for each in lines if list(map(plain, each[1])) != header)
        found = list(itertools.islice(kept, limits.WORKLOAD_ROWS + 1))
    except csv.Error as error:
        raise PlannerError(f"{path} isn't a CSV file ({error}). Save it as CSV.") from error
    if not found:
        raise PlannerError(f"{path} has a header and no rows. Add a row for each problem.")
    if len(found) > limits.WORKLOAD_ROWS:
        raise PlannerError(f"{path} has over {limits.WORKLOAD_ROWS:,} rows, the limit. Split it.")
    return [_row(path, line, header, cells) for line, cells in found]


def _text(path: Path) -> str:
    from charset_normalizer import from_bytes  # Slow to import.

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
    best = from_bytes(data, cp_isolation=_ENCODINGS, threshold=1).best()
    if best is None or "\0" in str(best):
        raise PlannerError(f"{path} isn't a CSV file, or any other text. Save it as UTF-8 CSV.")
    return str(best).lstrip("\ufeff")


def _header(path: Path, text: str) -> tuple[list[str], _Lines]:
    """The first line that names an operation's columns, under any delimiter, and those after it."""
    for delimiter in _DELIMITERS:
        lines = _lines(text, delimiter)
        for _, cells in itertools.islice(lines, _TITLE_LINES):
            if _fitting(header := list(map(plain, cells))):
                return header, lines
    _, first = next(_lines(text, ","), (0, ["nothing"]))
    raise PlannerError(
        f"{path} needs a header that names the columns of an operation: {_COLUMNS}. "
        f"It has: {', '.join(first)[:200]}."
    )


def _lines(text: str, delimiter: str) -> _Lines:
    reader = csv.reader(io.StringIO(text, newline=""), delimiter=delimiter, skipinitialspace=True)
    for cells in ([cell.strip() for cell in each] for each in reader):
        if any(cells) and not (cells[0].startswith("#") and not any(cells[1:])):
            yield reader.line_num, cells


def _row(path: Path, line: int, header: list[str], texts: list[str]) -> Row:
    place = f"{path}, line {line}"
    if any(texts[len(header) :]):
        raise PlannerError(
            f"{place}: there are {len(texts)} values for {len(header)} columns. "
            "Write numbers without thousands separators."
        )
    values: dict[str, list[str]] = {}
    for column, text in zip(header, texts, strict=False):
        if text:
            values.setdefault(column, []).append(text)
    cells = Cells(place, values)
    if plain(cells.text("name")) in _TOTALS:
        cells.refuse("name", "a problem, but a sum of other rows. Remove the row, or rename it")
    row = _kind(header, cells).of(line, cells.one_of("dtype", FLOAT_TYPES), cells)
    return replace(row, name=cells.text("name"))


def _kind(header: list[str], cells: Cells) -> type[Row]:
    """In a file of several operations, the cells that a row fills tell them apart."""
    if cells.has("op"):
        return _BY_OP[cells.one_of("op", _BY_OP)]
    kinds = _fitting(header)
    if len(kinds) > 1:
        kinds = _fitting(cells.values)
    if len(kinds) != 1:
        raise PlannerError(
            f"{cells.place}: the row must fill the columns of exactly one operation ({_COLUMNS}), "
            "or name its operation in a column `op`."
        )
    transposed = kinds[0] is Conv2dRow and any(map(cells.has, _TRANSPOSED))
    return ConvTranspose2dRow if transposed else kinds[0]


def _fitting(columns: Collection[str]) -> list[type[Row]]:
    return [kind for kind in _KINDS if set(map(plain, kind.required)).issubset(columns)]
