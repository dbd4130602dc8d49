"""Our matmul beside each installed peer, exhaustive search's pick and its own prediction.

Times are wall times of a call and the wait for it, with operands and result on the device.
The whole workload is timed twice, so that the gap between two measurements is known.
"""

import math
from dataclasses import replace
from pathlib import Path
from typing import Annotated, Literal

import numpy as np
import pandas as pd
import typer

import planner as pl
from benchmarks.contest import contest, float32_rows, plans_by_effort, summarise
from benchmarks.operands import OWN_WORKLOAD, Operands
from benchmarks.peers import Peer, installed_peers
from planner.reporting.text import as_text
from planner.workloads.rows import MatmulRow


def main(
    workload: Annotated[Path, typer.Argument()] = OWN_WORKLOAD,
    device: str = "auto",
    precision: Literal["fp32", "tf32", "float16"] = "fp32",
    effort: Literal["estimate", "close_calls"] = "estimate",
    max_gflop: Annotated[float, typer.Option(help="Leave out larger rows.")] = math.inf,
    exhaustive: Annotated[bool, typer.Option(help="Compare with exhaustive search.")] = True,
    output: Annotated[Path | None, typer.Option(help="A CSV file for every timing.")] = None,
) -> None:
    dtype, option = ("float16", "fp32") if precision == "float16" else ("float32", precision)
    rows = [replace(row, dtype=dtype) for row in float32_rows(workload, max_gflop, {"matmul"})]
    device = pl.calibrate(device, op="matmul", dtype=dtype).device()
    (info,) = (each for each in pl.devices() if each.id == device)
    data = Operands.of(rows, device)
    peers = installed_peers(info.kind, data.host, precision)
    print(info, info.driver, *(f"| {peer.name}: {peer.version}" for peer in peers))

    efforts = {"ours": effort} | ({"exhaustive": "exhaustive"} if exhaustive else {})
    plans = plans_by_effort(rows, efforts, device=device, precision=option)
    first, second = (
        pd.DataFrame(_time_row(*x, peers, data, precision) for x in zip(rows, plans, strict=True))
        for _ in range(2)
    )
    frame = pd.concat([each["ours"].explain() for each in plans], ignore_index=True)
    frame = frame.join(np.minimum(first, second))
    frame["first_s"], frame["second_s"] = first["ours_s"], second["ours_s"]
    if exhaustive:
        frame["exhaustive_kernel"] = [each["exhaustive"].explain()["kernel"][0] for each in plans]
    if output:
        frame.to_csv(output, index=False)
    print(as_text(frame[["key", "kernel", "predicted_s", *first.columns]]))
    summarise(frame, [name for name in first.columns if name != "ours_s"])


def _time_row(
    row: MatmulRow, plans: dict[str, pl.Plan], peers: list[Peer], data: Operands, precision: str
) -> dict[str, float]:
    contestants = [
        (name, [data.checked_call(row, plan, precision)], 0.0) for name, plan in plans.items()
    ]
    for peer in peers:
        contestants.append((peer.name, peer.prepare(row, *data.arrays(row)), peer.settle_s))
    return contest(contestants)


if __name__ == "__main__":
    typer.run(main)
