"""Our float32 matmul beside each installed peer, exhaustive search's pick and its own prediction.

Times are wall times of a call and the wait for it, with operands and result on the device.
The whole workload is timed twice, so that the gap between two measurements is known.
"""

import math
import sys
import time
from pathlib import Path
from typing import Annotated, Any

import numpy as np
import pandas as pd
import typer
from pyopencl.array import Array

import planner as pl
from benchmarks.peers import Peer, Pools, installed_peers, operands
from calibration.accuracy import relative_error
from calibration.timing import Run, measure
from planner.reports import as_text
from planner.workloads import Row, read_workload

OWN_WORKLOAD = Path(__file__).with_suffix(".csv")
_ROUNDS = 2


def main(
    workload: Annotated[Path, typer.Argument()] = OWN_WORKLOAD,
    device: str = "auto",
    max_gflop: Annotated[float, typer.Option(help="Leave out larger rows.")] = math.inf,
    exhaustive: Annotated[bool, typer.Option(help="Compare with exhaustive search.")] = True,
    output: Annotated[Path | None, typer.Option(help="A CSV file for every timing.")] = None,
) -> None:
    rows = [row for row in read_workload(workload) if row.gflop <= max_gflop]
    if any(row.dtype != "float32" for row in rows):
        sys.exit("The peers are set up for float32 only.")
    device = pl.calibrate(device, op="matmul", dtype="float32").device()
    (info,) = (each for each in pl.devices() if each.id == device)
    rng = np.random.default_rng(0)
    sizes = [max(math.prod(row.specs[side].shape) for row in rows) for side in (0, 1)]
    a, b = (rng.random(size, np.float32) - np.float32(0.5) for size in sizes)
    peers = installed_peers(info.kind, (a, b))
    print(info, info.driver, *(f"| {peer.name}: {peer.version}" for peer in peers))

    efforts = {"ours": "estimate"} | ({"exhaustive": "exhaustive"} if exhaustive else {})
    uploader = pl.plan(lambda x: x, pl.Spec(0), device=device)
    results = np.zeros(max(row.m * row.n for row in rows), np.float32)
    on_device = [uploader.put(pool) for pool in (a, b, results)]
    plans = [
        {
            name: pl.plan(row.function, *row.specs, device=device, effort=effort)
            for name, effort in efforts.items()
        }
        for row in rows
    ]
    first, second = (
        pd.DataFrame(
            [_time_row(*pair, peers, (a, b), on_device) for pair in zip(rows, plans, strict=True)]
        )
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
    _summarise(frame, [name for name in first.columns if name != "ours_s"])


def _time_row(
    row: Row, plans: dict[str, pl.Plan], peers: list[Peer], pools: Pools, on_device: list[Array]
) -> dict[str, float]:
    shapes = [*(spec.shape for spec in row.specs), (row.m, row.n)]
    a, b, out = (
        Array(pool.queue, shape, np.float32, data=pool.base_data)
        for pool, shape in zip(on_device, shapes, strict=True)
    )

    def call(plan: pl.Plan) -> Run:
        return lambda: (plan(a, b, out=out), plan.finish())

    contestants = [(name, [call(plan)], 0.0) for name, plan in plans.items()]
    for name, (run,), _ in contestants:
        out[row.m - 1].set(np.full(row.n, np.nan, np.float32))
        run()
        _check(name, row, pools, out)
    for peer in peers:
        runs = peer.prepare(row, a, b, out)
        for run in runs:
            run()
        time.sleep(peer.settle_s)
        contestants.append((peer.name, runs, peer.settle_s))

    best = {f"{name}_s": math.inf for name, _, _ in contestants}
    for _ in range(_ROUNDS):
        for name, runs, settle_s in contestants:
            best[f"{name}_s"] = min(best[f"{name}_s"], *measure(runs, rounds=2))
            time.sleep(settle_s)
    return best


def _check(name: str, row: Row, pools: Any, out: Array) -> None:
    """The end of the last row, against float64."""
    a, b = operands(row, pools)
    left, right = (a.T if row.trans_a else a)[-1], (b.T if row.trans_b else b)[:, -64:]
    expected = np.einsum("k,kn->n", left.astype(np.float64), right.astype(np.float64))
    typical = math.sqrt(row.k) / 12
    got = out[row.m - 1].get()[-64:]
    if not relative_error(np.append(got, typical), np.append(expected, typical)) < 1e-4:
        sys.exit(f"The result of {name} is wrong on line {row.line}.")


def _summarise(frame: pd.DataFrame, others: list[str]) -> None:
    print(f"\nOver {len(frame)} shapes, our speed against (geometric mean; worst; best):")
    for name in others:
        speed = frame[name] / frame["ours_s"]
        mean = np.exp(np.log(speed).mean())
        print(f"  {name[:-2]:<12}{mean:6.3f}×; {speed.min():.2f}×; {speed.max():.2f}×")
    measured = frame[["first_s", "second_s"]].to_numpy().T
    predicted, low, high = (frame[name].to_numpy() for name in ("predicted_s", "low_s", "high_s"))
    error, gap = (np.median(abs(each - 1)) for each in (predicted / measured, np.divide(*measured)))
    inside = np.mean((low <= measured) & (measured <= high))
    print(f"Median error of the predicted time: {error:.1%}")
    print(f"Median gap between two measurements: {gap:.1%}")
    print(f"Measurements inside the 90% interval: {inside:.1%}")


if __name__ == "__main__":
    typer.run(main)
