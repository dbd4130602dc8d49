"""The data of a workload: two pools of random numbers, of which each row uses the start."""

import math
import sys
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray
from pyopencl.array import Array

import planner as pl
from benchmarks.contest import TOLERANCES
from calibration.accuracy import relative_error
from calibration.timing import Run
from planner.workloads.rows import MatmulRow

OWN_WORKLOAD = Path(__file__).with_name("matmul.csv")

Pools = tuple[NDArray[Any], NDArray[Any]]


def matrices(row: MatmulRow, pools: Any) -> tuple[Any, Any]:
    """A and B, as views of NumPy arrays or of tensors."""
    shapes = [spec.shape for spec in row.specs]
    a, b = (pool[: r * c].reshape(r, c) for pool, (r, c) in zip(pools, shapes, strict=True))
    return a.T if row.trans_a else a, b.T if row.trans_b else b


@dataclass(frozen=True)
class Operands:
    host: Pools
    on_device: list[Array]
    """Both pools, and room for a result."""

    @classmethod
    def of(cls, rows: list[MatmulRow], device: str) -> Self:
        rng = np.random.default_rng(0)
        sizes = [max(math.prod(row.specs[side].shape) for row in rows) for side in (0, 1)]
        a, b = ((rng.random(size, np.float32) - 0.5).astype(rows[0].dtype) for size in sizes)
        results = np.zeros(max(row.m * row.n for row in rows), a.dtype)
        uploader = pl.plan(lambda x: x, pl.Spec(0), device=device)
        return cls((a, b), [uploader.put(pool) for pool in (a, b, results)])

    def arrays(self, row: MatmulRow) -> list[Array]:
        """A, B and the result on the device, as they are stored."""
        shapes = [*(spec.shape for spec in row.specs), (row.m, row.n)]
        return [
            Array(pool.queue, shape, pool.dtype, data=pool.base_data)
            for pool, shape in zip(self.on_device, shapes, strict=True)
        ]

    def checked_call(self, row: MatmulRow, plan: pl.Plan, precision: str = "fp32") -> Run:
        """A call and its wait, once the end of its last row has been held to float64."""
        a, b, out = self.arrays(row)
        out[row.m - 1].set(np.full(row.n, np.nan, row.dtype))
        got = plan(a, b, out=out)[row.m - 1].get()[-64:]
        left, right = matrices(row, self.host)
        expected = np.einsum("k,kn->n", left[-1].astype(float), right[:, -64:].astype(float))
        typical = math.sqrt(row.k) / 12
        error = relative_error(np.append(got, typical), np.append(expected, typical))
        if not error < TOLERANCES[precision]:
            sys.exit(f"The result for line {row.line} is wrong:\n{plan}")
        return lambda: (plan(a, b, out=out), plan.finish())
