"""Convolutions and reductions in float32: the three efforts beside a peer, and which strategy wins.

Times are wall times of a call and the wait for it, with arguments and result on the device. Each
effort starts from an empty tuning cache. Picks are timed afresh, in two passes over all files.
"""

import math
import pickle
import sys
from pathlib import Path
from typing import Annotated, Literal

import numpy as np
import pandas as pd
import typer

import planner as pl
from benchmarks.contest import (
    TOLERANCES,
    contest,
    float32_rows,
    geometric_mean,
    plans_by_effort,
    speed_line,
    summarise,
)
from benchmarks.layer_peers import keep_freed_memory, rivals_for, versions
from calibration.accuracy import relative_error
from planner.reporting.text import as_text
from planner.workloads import Row

_OPS = ("conv2d", "conv_transpose2d", "reduce")
_EFFORTS = {"ours": "close_calls", "estimate": "estimate"}
_LARGE_BYTES = 256e6

Plans = dict[str, pl.Plan]


def main(
    workloads: Annotated[list[Path] | None, typer.Argument()] = None,
    device: str = "auto",
    precision: Literal["fp32", "tf32"] = "fp32",
    max_gflop: Annotated[float, typer.Option(help="Leave out larger rows.")] = math.inf,
    exhaustive: Annotated[bool, typer.Option(help="Compare with exhaustive search.")] = True,
    output: Annotated[Path | None, typer.Option(help="A CSV file for every timing.")] = None,
) -> None:
    keep_freed_memory()
    paths = workloads or [Path(__file__).with_suffix(".csv")]
    files = {path: float32_rows(path, max_gflop, _OPS) for path in paths}
    ops = sorted({row.op for rows in files.values() for row in rows})
    device = pl.calibrate(device, op=ops, dtype="float32").device()
    (info,) = (each for each in pl.devices() if each.id == device)
    print(info, info.driver, "|", versions())
    efforts = _EFFORTS | ({"exhaustive": "exhaustive"} if exhaustive else {})
    plans = {
        path: plans_by_effort(rows, efforts, device=device, precision=precision)
        for path, rows in files.items()
    }
    first, second = (
        {path: _timed(files[path], plans[path], info.kind, precision, check) for path in files}
        for check in (True, False)
    )
    frames = []
    for path, rows in files.items():
        print(f"\n{path.name}")
        frames.append(_report(rows, plans[path], first[path], second[path]).assign(file=path.name))
    if output:
        pd.concat(frames).to_csv(output, index=False)


def _timed(
    rows: list[Row], plans: list[Plans], kind: str, precision: str, check: bool
) -> pd.DataFrame:
    return pd.DataFrame(_time(*x, kind, precision, check) for x in zip(rows, plans, strict=True))


def _report(
    rows: list[Row], plans: list[Plans], first: pd.DataFrame, second: pd.DataFrame
) -> pd.DataFrame:
    frame = pd.concat([each["ours"].explain() for each in plans], ignore_index=True)
    frame = frame.join(np.minimum(first, second))
    frame["first_s"], frame["second_s"] = first["ours_s"], second["ours_s"]
    for name in list(plans[0])[1:]:
        frame[f"{name}_kernel"] = [each[name].explain()["kernel"][0] for each in plans]
    print(as_text(frame[["key", "kernel", "predicted_s", *first.columns]]))
    summarise(frame, [name for name in first.columns if name not in ("ours_s", "copy_s")])
    if "copy_s" in frame:
        large = frame[[4 * math.prod(row.specs[0].shape) >= _LARGE_BYTES for row in rows]]
        share = large["copy_s"] / large["ours_s"] / 2
        print(f"Bandwidth from 256 MB up against a copy's:\n{speed_line('read', share)}")
    if "exhaustive_s" in frame:
        print('The pick of "estimate" against:')
        print(speed_line("exhaustive", frame["exhaustive_s"] / frame["estimate_s"]))
        by_strategy = pd.DataFrame([_best_by_strategy(each["exhaustive"]) for each in plans])
        _strategies(by_strategy)
        frame = frame.join(by_strategy.add_prefix("best_").add_suffix("_s"))
    return frame


def _time(row: Row, plans: Plans, kind: str, precision: str, check: bool) -> dict[str, float]:
    """Copies of the plans run, so that their buffers go when the row is done."""
    arrays = row.arrays()
    rivals = rivals_for(row, arrays, kind, precision)
    copies = {name: pickle.loads(pickle.dumps(plan)) for name, plan in plans.items()}
    given = [copies["ours"].put(array) for array in arrays]
    out = copies["ours"](*given)
    limit = max(1e-3, TOLERANCES[precision])
    if check and rivals.result is not None and not relative_error(out.get(), rivals.result) < limit:
        sys.exit(f"The result for line {row.line} differs from the peer's:\n{plans['ours']}")
    ours = [
        (name, [lambda plan=plan: (plan(*given, out=out), plan.finish())], 0.0)
        for name, plan in copies.items()
    ]
    return contest([*ours, *rivals.contestants])


def _best_by_strategy(plan: pl.Plan) -> pd.Series:
    """From the timings of its exhaustive search, which doesn't time a lone candidate."""
    offered = plan.candidates()
    seconds = {event.name: event.duration_s for event in plan.events}
    seconds = seconds or {plan.explain()["kernel"][0]: plan.predicted_s}
    return offered["kernel"].map(seconds).groupby(offered["strategy"]).min()


def _strategies(seconds: pd.DataFrame) -> None:
    seconds = seconds.dropna(axis="columns", how="all")
    slowdown = seconds.div(seconds.min(axis="columns"), axis="index")
    table = {
        "applies": seconds.count(),
        "wins": (slowdown == 1).sum(),
        "time against the best, where it applies": slowdown.apply(geometric_mean).round(2),
    }
    print(pd.DataFrame(table).rename_axis(None).to_string())
    everywhere = slowdown.dropna(axis="columns").apply(geometric_mean)
    if len(everywhere):
        print(f"Always using {everywhere.idxmin()} takes {everywhere.min():.2f}× the time.")
    else:
        print("No strategy applies to every shape.")


if __name__ == "__main__":
    typer.run(main)
