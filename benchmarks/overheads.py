"""What the planner itself costs: planning a new shape, and a call above a bare launch."""

import time
from pathlib import Path
from typing import Annotated

import numpy as np
import pyopencl as cl
import typer

import planner as pl
from benchmarks.operands import OWN_WORKLOAD
from calibration.timing import Run, measure
from planner.common.units import format_seconds
from planner.workloads import Row, read_workload

_CALLS = 200
_PASSES = 7


def main(
    workload: Annotated[Path, typer.Argument()] = OWN_WORKLOAD,
    device: str = "auto",
) -> None:
    chosen = pl.calibrate(device, op="matmul", dtype="float32").device()
    _planning(workload, device)
    _calls(chosen)


def _planning(workload: Path, device: str) -> None:
    """After one other plan has loaded the profile. Nothing is kept from one plan of a shape to the
    next, so further passes only give a shared host the chance to be quiet."""
    pl.plan(np.matmul, pl.Spec((3, 5)), pl.Spec((5, 7)), device=device)

    def seconds(row: Row) -> float:
        specs, started = row.specs, time.perf_counter()
        pl.plan(row.function, *specs, device=device, effort="estimate")
        return time.perf_counter() - started

    rows = read_workload(workload)
    passes = np.array([list(map(seconds, rows)) for _ in range(_PASSES)])
    for name, each in (("the first pass", passes[0]), (f"the best of {_PASSES}", passes.min(0))):
        mean, high = np.exp(np.mean(np.log(each))), np.quantile(each, 0.95)
        print(
            f"Planning a new shape with device={device!r}, {name}: {format_seconds(mean)} "
            f"(geometric mean), {format_seconds(high)} (95th percentile)"
        )


def _calls(device: str) -> None:
    x = np.ones((8, 8), np.float32)
    offered = (
        pl.plan(np.matmul, x, x, device=device, effort="estimate")
        .candidates()
        .dropna(subset="predicted_s")
    )
    one_launch = offered[~offered["kernel"].str.contains("packed|split")]["kernel"].iloc[0]
    plan = pl.plan(np.matmul, x, x, device=device, pin={0: one_launch})
    a, b, out = (plan.put(x) for _ in range(3))
    queue = a.queue
    program = cl.Program(queue.context, "kernel void bare(global float *x) { x[0] = 1; }").build(
        "-w"
    )
    kernel = cl.Kernel(program, "bare")
    kernel.set_args(out.base_data)

    def stream(call: Run) -> Run:
        def run() -> None:
            for _ in range(_CALLS):
                call()
            queue.finish()

        return run

    calls = [
        lambda: cl.enqueue_nd_range_kernel(queue, kernel, (1,), (1,)),
        lambda: plan(a, b, out=out),
        lambda: plan(a, b),
    ]
    bare, given, fresh = np.array(measure(list(map(stream, calls)), rounds=20)) / _CALLS
    print(
        f"A bare launch: {format_seconds(bare)}. A one-launch call above that: "
        f"{format_seconds(given - bare)} with out=, {format_seconds(fresh - bare)} without"
    )


if __name__ == "__main__":
    typer.run(main)
