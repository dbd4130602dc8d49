"""Whole programs: predicted against measured time, and several queues against one."""

import sys
import time
import warnings
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Annotated, Any

import numpy as np
import pandas as pd
import typer

import planner as pl
from benchmarks import networks
from benchmarks.contest import best_of_passes
from calibration.accuracy import relative_error
from calibration.timing import Run
from planner.reporting.text import as_text

_BLAS_SPINS_S = 0.2


def main(
    device: str = "auto",
    size: Annotated[list[int] | None, typer.Option(help="Scales batches. May be repeated.")] = None,
    effort: str = "close_calls",
    only: Annotated[str, typer.Option(help="A part of the programs' names.")] = "",
    traces: Annotated[Path | None, typer.Option(help="A folder for traces and profiles.")] = None,
) -> None:
    warnings.filterwarnings("ignore", "host isn't calibrated")
    device = pl.calibrate(device, dtype="float32").device()
    row = partial(_planned, device=device, effort=effort, traces=traces)
    programs = [
        row(f"{name}, size {each}", partial(make, each))
        for each in size or [1]
        for name, make in networks.PROGRAMS.items()
        if only in name and (each == (size or [1])[0] or make is not networks.inception)
    ]
    branches = [row(name, make) for name, make in networks.BRANCHES.items() if only in name]
    rows, calls = zip(*programs, *branches, strict=True)
    time.sleep(_BLAS_SPINS_S)
    frame = pd.DataFrame(rows)
    measured_s, serial_s, again_s = np.transpose(best_of_passes(calls))
    frame = frame.assign(
        measured_s=measured_s,
        error=frame["predicted_s"] / measured_s - 1,
        serial_s=serial_s,
        speed=serial_s / measured_s,
        noise=abs(again_s / measured_s - 1),
    )
    print(as_text(frame.round({"speed": 2, "noise": 3})))

    errors = frame["error"][: len(programs)].abs()
    print(
        f"\nOver {len(errors)} programs, the median error of the predicted time is "
        f"{errors.median():.1%}, and {(errors <= 0.15).mean():.0%} are within 15%."
    )
    parallel = frame[frame["queues"] > 1]
    if len(parallel):
        print(
            f"{len(parallel)} run on several queues, at worst {parallel['speed'].min():.2f}× as "
            "fast as with parallel=False."
        )
    print(f"Two runs of one plan differ by up to {frame['noise'].max():.1%}.")


def _planned(
    name: str, make: Callable[[], networks.Program], device: str, effort: str, traces: Path | None
) -> tuple[dict[str, Any], list[Run]]:
    """Its row so far, and calls of the plan, of the plan on one queue, and of the plan again."""
    (function, arrays), plans = make(), []
    function = networks.seeded(function)
    for options in (
        {},
        {"parallel": False},
        {"device": "host", "effort": "estimate", "passes": []},
    ):
        plans.append(pl.plan(function, *arrays, **{"device": device, "effort": effort} | options))
    ours, serial, reference = plans
    expected = _flat(reference(*arrays))
    for plan in (ours, serial):
        if not relative_error(_flat(plan(*arrays)), expected) < 2e-3:
            sys.exit(f"{name} differs from NumPy's result:\n{plan}")
    given = [ours.put(array) for array in arrays]
    calls = [_call(plan, given) for plan in (ours, serial, ours)]
    if traces is not None:
        path = traces / name.replace(",", "").replace(" ", "_")
        ours.trace(path.with_suffix(".json"), *given)
        ours.profile(*given).to_csv(path.with_suffix(".csv"), index=False)
    table = ours.explain()
    return {
        "program": name,
        "steps": len(table),
        "queues": table["queue"].nunique(),
        "predicted_s": ours.predicted_s,
        "serial_predicted_s": serial.predicted_s,
    }, calls


def _call(plan: pl.Plan, given: list[Any]) -> Run:
    out = plan(*given)
    return lambda: (plan(*given, out=out), plan.finish())


def _flat(results: Any) -> np.ndarray:
    several = results if isinstance(results, tuple) else [results]
    return np.concatenate([each.ravel() for each in several]).astype(float)


if __name__ == "__main__":
    typer.run(main)
