"""Reads a workload file, and tells from its columns which operation a row is."""

import csv
import io
from collections.abc import Collection
from pathlib import Path

from costmodels import PlannerError
from kernels_cl.operand import FLOAT_TYPES
from planner.workloads.cells import Cells
from planner.workloads.rows import Conv2dRow, ConvTranspose2dRow, MatmulRow, ReduceRow, Row

_KINDS: tuple[type[Row], ...] = (MatmulRow, Conv2dRow, ReduceRow)
_BY_OP = {kind.op: kind for kind in _KINDS} | {ConvTranspose2dRow.op: ConvTranspose2dRow}
_TRANSPOSED = {"output_pad_h", "output_pad_w"}
_COLUMNS = "; ".join(f"{', '.join(kind.required)} for {kind.op}" for kind in _KINDS)


def read_workload(path: Path) -> list[Row]:
    """Columns that mean nothing here are passed over."""
    try:
        reader = csv.reader(io.StringIO(path.read_text(encoding="utf-8-sig"), newline=""))
        lines = [(reader.line_num, cells) for cells in reader if any(map(str.strip, cells))]
    except OSError as error:
        raise PlannerError(f"Can't read {path}: {error.strerror}. Check the path.") from error
    except (UnicodeDecodeError, csv.Error) as error:
        raise PlannerError(f"{path} isn't a CSV file ({error}). Save it as UTF-8 CSV.") from error
    header = [name.strip().lower() for name in lines[0][1]] if lines else []
    if not _fitting([name for name in header if header.count(name) == 1]):
        raise PlannerError(
            f"{path} must start with a header that names the columns of an operation once each, "
            f"with commas between them: {_COLUMNS}. It has: {', '.join(header) or 'nothing'}."
        )
    if len(lines) == 1:
        raise PlannerError(f"{path} has a header and no rows. Add a row for each problem.")
    return [_row(path, line, header, cells) for line, cells in lines[1:]]


def _row(path: Path, line: int, header: list[str], texts: list[str]) -> Row:
    place = f"{path}, line {line}"
    if any(map(str.strip, texts[len(header) :])):
        raise PlannerError(
            f"{place}: there are {len(texts)} values for {len(header)} columns. "
            "Write numbers without thousands separators."
        )
    pairs = zip(header, map(str.strip, texts), strict=False)
    cells = Cells(place, {column: text for column, text in pairs if text})
    return _kind(header, cells).of(line, cells.one_of("dtype", FLOAT_TYPES), cells)


def _kind(header: list[str], cells: Cells) -> type[Row]:
    """In a file of several operations, the cells that a row fills tell them apart."""
    if "op" in cells.values:
        return _BY_OP[cells.one_of("op", _BY_OP)]
    kinds = _fitting(header)
    if len(kinds) > 1:
        kinds = _fitting(cells.values)
    if len(kinds) != 1:
        raise PlannerError(
            f"{cells.place}: the row must fill the columns of exactly one operation ({_COLUMNS}), "
            "or name its operation in a column `op`."
        )
    transposed = kinds[0] is Conv2dRow and _TRANSPOSED.intersection(cells.values)
    return ConvTranspose2dRow if transposed else kinds[0]


def _fitting(columns: Collection[str]) -> list[type[Row]]:
    return [kind for kind in _KINDS if set(kind.required).issubset(columns)]
