"""What the comparisons share: their rows, their turns and their summary."""

import contextlib
import math
import os
import shutil
import sys
import tempfile
import time
from collections.abc import Collection, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

import planner as pl
from calibration.timing import Run, measure
from kernels_cl.home import home
from kernels_cl.operand import Operand
from planner.lowering import lower
from planner.tracing import trace
from planner.workloads import Row, read_workload

Contestant = tuple[str, Sequence[Run], float]
"""A name, its ways to run of which the fastest counts, and how long its threads spin after one."""

TOLERANCES = {"fp32": 1e-4, "tf32": 5e-3, "float16": 5e-3}
"""By precision. They catch a wrong result, not an inexact one."""

_ROUNDS = 2


def gflop_of(row: Row) -> float:
    graph = trace(row.function, [Operand.dense(each.dtype, each.shape) for each in row.specs])
    return 1e-9 * sum(step.problem.flops for step in lower(graph).steps)


def float32_rows(workload: Path, max_gflop: float, ops: Collection[str]) -> list[Any]:
    rows = [row for row in read_workload(workload) if gflop_of(row) <= max_gflop]
    if not rows or any(row.dtype != "float32" or row.op not in ops for row in rows):
        sys.exit(f"The benchmark needs a row at least, and only float32 {' or '.join(ops)}.")
    return rows


@contextlib.contextmanager
def empty_tuning_cache() -> Iterator[None]:
    """Works in a copy of the store that has no decisions."""
    store = home()
    with tempfile.TemporaryDirectory() as folder:
        os.environ["CLPLAN_HOME"] = copy = f"{folder}/store"
        try:
            shutil.copytree(store, copy, ignore=shutil.ignore_patterns("tuning.*"))
            yield
        finally:
            os.environ["CLPLAN_HOME"] = str(store)


def plans_by_effort(
    rows: Sequence[Row], efforts: Mapping[str, str], **options: str
) -> list[dict[str, pl.Plan]]:
    """For each row, a plan under each name. No effort sees the decisions of another."""
    plans: list[dict[str, pl.Plan]] = [{} for _ in rows]
    for name, effort in efforts.items():
        with empty_tuning_cache():
            for row, each in zip(rows, plans, strict=True):
                each[name] = pl.plan(row.function, *row.specs, effort=effort, **options)
    return plans


def contest(contestants: Sequence[Contestant]) -> dict[str, float]:
    """Each one's seconds, as `NAME_s`. They take turns, after a run that may tune or build.

    The order reverses in each round, since whoever follows a peer finds the caches cold.
    """
    for _, runs, settle_s in contestants:
        for run in runs:
            run()
        time.sleep(settle_s)
    best = {f"{name}_s": math.inf for name, _, _ in contestants}
    for turn in range(_ROUNDS):
        for name, runs, settle_s in contestants[:: (-1) ** turn]:
            best[f"{name}_s"] = min(best[f"{name}_s"], *measure(runs, rounds=2))
            time.sleep(settle_s)
    return best


def best_of_passes(groups: Sequence[Sequence[Run]], passes: int = 5) -> list[list[float]]:
    """A shared host is slow for seconds on end, so the groups take turns."""
    timings = [[measure(runs, rounds=3, burst_s=0.005) for runs in groups] for _ in range(passes)]
    return [np.min(each, axis=0).tolist() for each in zip(*timings, strict=True)]


def geometric_mean(ratios: pd.Series) -> float:
    return float(np.exp(np.log(ratios).mean()))


def speed_line(name: str, speed: pd.Series) -> str:
    return f"  {name:<32}{geometric_mean(speed):6.3f}×; {speed.min():.2f}×; {speed.max():.2f}×"


def summarise(frame: pd.DataFrame, others: Sequence[str]) -> None:
    """`first_s` and `second_s` are two measurements of what `predicted_s` is for."""
    print(f"\nOver {len(frame)} shapes, our speed against (geometric mean; worst; best):")
    for name in others:
        print(speed_line(name[:-2], frame[name] / frame["ours_s"]))
    measured = frame[["first_s", "second_s"]].to_numpy().T
    predicted, low, high = (frame[name].to_numpy() for name in ("predicted_s", "low_s", "high_s"))
    error, gap = (np.median(abs(each - 1)) for each in (predicted / measured, np.divide(*measured)))
    inside = np.mean((low <= measured) & (measured <= high))
    print(f"Median error of the predicted time: {error:.1%}")
    print(f"Median gap between two measurements: {gap:.1%}")
    print(f"Measurements inside the 90% interval: {inside:.1%}")
