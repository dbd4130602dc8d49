"""The three efforts side by side, each from an empty tuning cache.

It works in a copy of the store. All picks are timed afresh after all are made, in passes over the
whole workload. Exhaustive search's pick is timed twice, which shows what noise alone can do.
"""

import logging
import math
import subprocess
import sys
import time
from pathlib import Path
from typing import Annotated

import numpy as np
import pandas as pd
import typer

import planner as pl
from benchmarks.contest import best_of_passes, empty_tuning_cache, float32_rows
from benchmarks.operands import OWN_WORKLOAD, Operands
from planner.api.options import BUDGETS_S
from planner.reporting.text import as_text
from planner.workloads.rows import MatmulRow


def main(
    workload: Annotated[Path, typer.Argument()] = OWN_WORKLOAD,
    device: str = "auto",
    max_gflop: Annotated[float, typer.Option(help="Leave out larger rows.")] = math.inf,
    output: Annotated[Path | None, typer.Option(help="A CSV file for every timing.")] = None,
    second_process: Annotated[bool, typer.Option(hidden=True)] = False,
) -> None:
    rows = float32_rows(workload, max_gflop, {"matmul"})
    if second_process:
        _again(rows, device)
        return
    device = pl.calibrate(device, op="matmul", dtype="float32").device()
    print(next(each for each in pl.devices() if each.id == device))
    plans, planning_s, data = {}, {}, Operands.of(rows, device)
    for effort in BUDGETS_S:
        with empty_tuning_cache():
            started = time.perf_counter()
            plans[effort] = [_plan(row, device, effort) for row in rows]
            planning_s[effort] = time.perf_counter() - started
            if effort == "estimate":
                # Any plan loads its kernels, so that isn't charged to the effort that comes next.
                for row, plan in zip(rows, plans[effort], strict=True):
                    data.checked_call(row, plan)
            if effort == "close_calls":
                options = ["--device", device, "--max-gflop", str(max_gflop), "--second-process"]
                subprocess.run(
                    [sys.executable, "-m", __spec__.name, workload, *options], check=True
                )

    plans["again"] = plans["exhaustive"]
    calls = [
        [data.checked_call(row, each[index]) for each in plans.values()]
        for index, row in enumerate(rows)
    ]
    seconds = pd.DataFrame(best_of_passes(calls), columns=list(plans))
    table, details = {}, {}
    tuning_s = {effort: planning_s[effort] - planning_s["estimate"] for effort in BUDGETS_S}
    for effort in BUDGETS_S:
        speed = seconds["exhaustive"] / seconds[effort]
        steps = pd.concat([plan.explain() for plan in plans[effort]], ignore_index=True)
        measured = [_measured(plan) for plan in plans[effort]]
        details[effort] = steps.assign(effort=effort, measured_s=seconds[effort], measured=measured)
        table[effort] = {
            "speed against exhaustive's pick": f"{np.exp(np.log(speed).mean()):.3f}",
            "worst shape": f"{speed.min():.2f}",
            "candidates measured per shape": f"{np.mean(measured):.2f}",
            "shapes decided by the model": f"{(steps['decided_by'] == 'model').mean():.0%}",
            "planning, all shapes": f"{planning_s[effort]:.2f} s",
            "tuning, against exhaustive's": f"{tuning_s[effort] / tuning_s['exhaustive']:.1%}",
        }
    if output:
        pd.concat(details.values()).to_csv(output, index=False)
    print(f"Over {len(rows)} shapes:\n{pd.DataFrame(table).to_string()}")
    noise = abs(seconds["again"] / seconds["exhaustive"] - 1)
    print(f"Two timings of one plan differ by up to {noise.max():.1%}.")
    print(f"The worst close calls:\n{_worst(details['close_calls'], details['exhaustive'])}")


def _worst(ours: pd.DataFrame, best: pd.DataFrame) -> str:
    frame = ours[["key", "kernel", "decided_by", "predicted_s", "measured_s"]].assign(
        exhaustive_kernel=best["kernel"],
        exhaustive_s=best["measured_s"],
        speed=(best["measured_s"] / ours["measured_s"]).round(2),
    )
    return as_text(frame.nsmallest(3, "speed"))


def _plan(row: MatmulRow, device: str, effort: str) -> pl.Plan:
    return pl.plan(row.function, *row.specs, device=device, effort=effort)


def _measured(plan: pl.Plan) -> int:
    return sum(isinstance(event, pl.TuningStep) for event in plan.events)


def _again(rows: list[MatmulRow], device: str) -> None:
    compiled: list[logging.LogRecord] = []
    log = logging.getLogger("clplan.build")
    log.setLevel(logging.INFO)
    log.addFilter(compiled.append)
    data, measured = Operands.of(rows, device), 0
    for row in rows:
        plan = _plan(row, device, "close_calls")
        data.checked_call(row, plan)
        measured += _measured(plan)
    print(f"A second process measured {measured} candidates and compiled {len(compiled)} kernels.")


if __name__ == "__main__":
    typer.run(main)
