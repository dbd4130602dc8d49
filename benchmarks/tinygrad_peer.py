"""Our float32 matmul beside tinygrad's OpenCL back end: as it comes, and after its beam search.

Each side's time to plan runs from the shapes to the first result. tinygrad takes the first platform
of the system's OpenCL loader: OCL_ICD_VENDORS can name it.
"""

import math
import os
import sys
import time
from pathlib import Path
from typing import Annotated

import numpy as np
import pandas as pd
import typer

import planner as pl
from benchmarks.contest import contest, empty_tuning_cache, float32_rows, gflop_of, speed_line
from benchmarks.operands import OWN_WORKLOAD, Operands, matrices
from calibration.accuracy import relative_error
from calibration.timing import Run
from planner.reporting.text import as_text
from planner.workloads.rows import MatmulRow

_BEAM = 2


def main(
    workload: Annotated[Path, typer.Argument()] = OWN_WORKLOAD,
    device: str = "auto",
    max_gflop: Annotated[float, typer.Option(help="Leave out larger rows.")] = math.inf,
    searches: Annotated[int, typer.Option(help="Rows to search on, spread by size.")] = 3,
) -> None:
    os.environ.update(DEV="CL", CACHELEVEL="0")
    from tinygrad import Device

    rows = sorted(float32_rows(workload, max_gflop, {"matmul"}), key=gflop_of)
    info = pl.calibrate(device, op="matmul", dtype="float32").info()
    print(info, info.driver, "| tinygrad on", Device["CL"].device_name)
    data = Operands.of(rows, info.id)
    searched = {len(rows) * (2 * n + 1) // (2 * searches) for n in range(searches)}
    with empty_tuning_cache():
        frame = pd.DataFrame(_row(x, data, info.id, n in searched) for n, x in enumerate(rows))
    print(as_text(frame))
    print(f"\nOver {len(frame)} shapes, our speed against (geometric mean; worst; best):")
    print(speed_line("tinygrad", frame["tinygrad_s"] / frame["ours_s"]))
    if searches:
        print(speed_line(f"BEAM={_BEAM}", (frame["beam_s"] / frame["ours_s"]).dropna()))


def _row(row: MatmulRow, data: Operands, device: str, search: bool) -> dict[str, object]:
    start = time.perf_counter()
    plan = pl.plan(row.function, *row.specs, device=device)
    ours = data.checked_call(row, plan)
    planning = {"ours_planning_s": time.perf_counter() - start}
    contestants = [("ours", [ours], 0.0)]
    for name, beam in [("tinygrad", 0), ("beam", _BEAM)][: 1 + search]:
        run, planning[f"{name}_planning_s"] = _theirs(row, data, beam)
        contestants.append((name, [run], 0.0))
    return {"key": plan.explain()["key"][0], **contest(contestants), **planning}


def _theirs(row: MatmulRow, data: Operands, beam: int) -> tuple[Run, float]:
    """A replay of its captured kernels and the wait for it, and the seconds to its first result."""
    from tinygrad import Context, Device, Tensor, TinyJit

    left, right = matrices(row, data.host)
    a, b = (
        Tensor((x.T if turned else x).copy()).realize()
        for x, turned in ((left, row.trans_a), (right, row.trans_b))
    )
    product = TinyJit(lambda a, b: row.function(a, b).realize())

    def run() -> None:
        product(a, b)
        Device["CL"].synchronize()

    with Context(BEAM=beam):
        start = time.perf_counter()
        run()
        planning_s = time.perf_counter() - start
        run()
    expected = np.einsum("k,kn->n", left[-1].astype(float), right.astype(float))
    if not relative_error(np.append(product(a, b).numpy()[-1], 1), np.append(expected, 1)) < 1e-3:
        sys.exit(f"tinygrad's result for line {row.line} is wrong.")
    return run, planning_s


if __name__ == "__main__":
    typer.run(main)
