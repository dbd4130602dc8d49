"""Workload files: a CSV with one matrix product in each row."""

import csv
import io
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from costmodels import PlannerError
from kernels_cl.operand import FLOAT_TYPES
from planner.graph import Spec

_SIZES = ("m", "n", "k")
_FLAGS = {"": False, "0": False, "false": False, "1": True, "true": True}
_PERIOD = 1_000_003


@dataclass(frozen=True)
class Row:
    """C (m × n) = A (m × k) times B (k × n). A transposed operand is stored transposed."""

    line: int
    m: int
    n: int
    k: int
    trans_a: bool = False
    trans_b: bool = False
    dtype: str = "float32"

    @property
    def gflop(self) -> float:
        return 2e-9 * self.m * self.n * self.k

    @property
    def specs(self) -> tuple[Spec, Spec]:
        a = (self.k, self.m) if self.trans_a else (self.m, self.k)
        b = (self.n, self.k) if self.trans_b else (self.k, self.n)
        return Spec(a, self.dtype), Spec(b, self.dtype)

    def function(self, a: Any, b: Any) -> Any:
        return (a.T if self.trans_a else a) @ (b.T if self.trans_b else b)

    def arrays(self) -> list[NDArray[Any]]:
        """Random operands. Large ones repeat, since drawing them would outlast the products."""
        rng = np.random.default_rng(self.line)
        sizes = [min(_PERIOD, spec.shape[0] * spec.shape[1]) for spec in self.specs]
        periods = [(rng.random(size, np.float32) - 0.5).astype(self.dtype) for size in sizes]
        return [np.resize(each, spec.shape) for each, spec in zip(periods, self.specs, strict=True)]


def read_workload(path: Path) -> list[Row]:
    """Only `m`, `n` and `k` are required. Columns that mean nothing here are passed over."""
    try:
        reader = csv.reader(io.StringIO(path.read_text(encoding="utf-8-sig"), newline=""))
        lines = [(reader.line_num, cells) for cells in reader if any(map(str.strip, cells))]
    except OSError as error:
        raise PlannerError(f"Can't read {path}: {error.strerror}. Check the path.") from error
    except (UnicodeDecodeError, csv.Error) as error:
        raise PlannerError(f"{path} isn't a CSV file ({error}). Save it as UTF-8 CSV.") from error
    header = [name.strip().lower() for name in lines[0][1]] if lines else []
    if any(header.count(name) != 1 for name in _SIZES):
        raise PlannerError(
            f"{path} must start with a header that names the columns m, n and k once each, "
            f"with commas between them. It has: {', '.join(header) or 'nothing'}."
        )
    if len(lines) == 1:
        raise PlannerError(f"{path} has a header and no rows. Add a row for each product.")
    return [_row(path, line, header, cells) for line, cells in lines[1:]]


def _row(path: Path, line: int, header: list[str], cells: list[str]) -> Row:
    if any(map(str.strip, cells[len(header) :])):
        raise PlannerError(
            f"{path}, line {line}: there are {len(cells)} values for {len(header)} columns. "
            "Write numbers without thousands separators."
        )
    values = dict(zip(header, map(str.strip, cells), strict=False))

    def checked(column: str, valid: bool, expected: str) -> str:
        if not valid:
            found = values.get(column, "")
            raise PlannerError(f"{path}, line {line}, column {column}: {found!r} isn't {expected}.")
        return values.get(column, "")

    def size(column: str) -> int:
        text = values.get(column, "")
        valid = text.isdecimal() and len(text) < 19 and int(text) > 0
        return int(checked(column, valid, "a whole number of 1 or more"))

    def flag(column: str) -> bool:
        return _FLAGS[checked(column, values.get(column, "").lower() in _FLAGS, "0 or 1").lower()]

    known = values.get("dtype", "") in ("", *FLOAT_TYPES)
    dtype = checked("dtype", known, f"one of {', '.join(FLOAT_TYPES)}") or "float32"
    return Row(line, size("m"), size("n"), size("k"), flag("trans_a"), flag("trans_b"), dtype)
