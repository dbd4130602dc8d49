"""Ten everyday programs, as a NumPy user writes them, beside NumPy and beside JAX."""

import importlib.util
import sys
import time
from collections.abc import Callable
from typing import Any

import pandas as pd
import typer

import planner as pl
from benchmarks.contest import contest, speed_line
from benchmarks.everyday_programs import programs
from calibration.accuracy import relative_error
from planner.reporting.text import as_text

_TOLERANCE = 2e-3
_SETTLING_S = 0.2


def main(device: str = "auto", only: str = "", scale: float = 1.0) -> None:
    """Calls take and return NumPy arrays. --scale shrinks the sizes."""
    chosen, rows = pl.calibrate(device, dtype="float32").device(), []
    for name, (function, arrays) in programs(scale).items():
        if only in name:
            rows.append(_timed(name, function, arrays, chosen))
    frame = pd.DataFrame(rows)
    print(as_text(frame))
    for peer in (each for each in ("numpy", "jax") if f"{each}_s" in frame):
        speed = frame[f"{peer}_s"] / frame["ours_s"]
        print(speed_line(peer, speed))
        if not frame["host"].all():
            print(speed_line(f"{peer}, with no host step", speed[~frame["host"]]))


def _timed(
    name: str, function: Callable[..., Any], arrays: list[Any], device: str
) -> dict[str, Any]:
    started = time.perf_counter()
    plan = pl.plan(function, *arrays, device=device)
    planning_s, runs = time.perf_counter() - started, {"ours": lambda: plan(*arrays)}
    runs["numpy"] = lambda: function(*arrays)
    if importlib.util.find_spec("jax"):
        from benchmarks import everyday_jax

        runs["jax"] = everyday_jax.runner(function.__name__, arrays, device.partition(":")[0])
    expected = runs["numpy"]()
    for who, run in runs.items():
        if not (error := relative_error(run(), expected)) < _TOLERANCE:
            sys.exit(f"{name}: the result of {who} is off by {error:.2g}.")
    seconds = contest([(who, [run], _SETTLING_S) for who, run in runs.items()])
    has_host = bool((plan.explain()["device"] == "host").any())
    return {"name": name, "host": has_host, "planning_s": planning_s, **seconds}


if __name__ == "__main__":
    typer.run(main)
