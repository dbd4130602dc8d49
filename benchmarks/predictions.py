"""How well predictions hold on programs, operations and networks that no fit has seen.

With --like, the device isn't calibrated: it borrows that profile in an empty store, and is only
refreshed.
"""

import os
import tempfile
import time
import warnings
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Annotated, Any

import numpy as np
import pandas as pd
import typer

import planner as pl
from benchmarks import architectures, fused_programs
from calibration.timing import Run, measure
from planner.reporting.current import current
from planner.reporting.text import as_text
from planner.workloads import read_workload

_PARTS = ("fused", "operations", "networks", "sweep")
_PROGRAMS, _PASSES = 100, 10
_POINTS = {"cpu": (3e4, 3e6), "gpu": (1e5, 3e7)}
_BATCHES = [1, 2, 4, 8, 16, 32, 64]

Case = tuple[str, str, pl.Plan, Sequence[Any]]
"""Its group, its name, its plan and its arguments."""


def main(
    workloads: Annotated[list[Path] | None, typer.Argument(help="For the operations.")] = None,
    device: str = "auto",
    part: Annotated[list[str] | None, typer.Option(help=f"Only: {', '.join(_PARTS)}.")] = None,
    like: Annotated[str | None, typer.Option(help="A bundled profile or an export.")] = None,
    bandwidth: Annotated[float, typer.Option(help="Scales that profile's.")] = 1.0,
    models: Annotated[Path, typer.Option(help="Where networks are kept.")] = Path("build/models"),
    output: Annotated[Path | None, typer.Option(help="A CSV file for every row.")] = None,
) -> None:
    with tempfile.TemporaryDirectory() as folder:
        if like:
            os.environ["CLPLAN_HOME"] = folder
            pl.devices()
            started = time.perf_counter()
            info = pl.refresh(device, pl.cost_model(like).scaled(bandwidth=bandwidth)).info()
            print(
                f"The first refresh, which compiles, takes {time.perf_counter() - started:.2f} s."
            )
        else:
            info = pl.calibrate(device).info()
        print(info, info.driver)
        options, parts, frames = {"device": info.id, "effort": "estimate"}, part or _PARTS, []
        if "fused" in parts:
            frames.append(timed(fused(info.kind, options), info.id))
        if "operations" in parts:
            frames += (timed(operations(path, options), info.id) for path in workloads or ())
        if "networks" in parts:
            frames.append(timed(networks(models, options), info.id))
            print(as_text(frames[-1][["name", "predicted_s", "measured_s", "error", "source"]]))
        if frames:
            every = pd.concat(frames, ignore_index=True)
            print(summary(every))
            every.to_csv(output or os.devnull, index=False)
        if "sweep" in parts:
            sweep(info.id, Path(folder))


def fused(kind: str, options: dict[str, str], first_seed: int = 0) -> Iterable[Case]:
    for seed in range(first_seed, first_seed + _PROGRAMS):
        name, function, arrays = fused_programs.program(seed, *_POINTS[kind])
        yield "fused programs", name, pl.plan(function, *arrays, **options), arrays


def operations(path: Path, options: dict[str, str]) -> Iterable[Case]:
    for row in read_workload(path):
        plan = pl.plan(row.function, *row.specs, **options)
        yield row.op, plan.explain()["key"][0], plan, row.arrays()


def networks(folder: Path, options: dict[str, str]) -> Iterable[Case]:
    for name in architectures.NAMES:
        plan = pl.from_onnx(architectures.exported(name, folder), **options)
        yield "networks", name, plan, plan._signature.made_up()


def timed(cases: Iterable[Case], device: str) -> pd.DataFrame:
    """The cases take turns, with a refresh before each pass. So each timing has a prediction of its
    own, and a row has the median of each."""
    held = [(group, name, plan, _call(plan, arrays)) for group, name, plan, arrays in cases]
    passes = []
    for _ in range(_PASSES):
        started = time.perf_counter()
        now = [pl.refresh(device)]
        refresh_s = time.perf_counter() - started
        for number, (group, name, plan, call) in enumerate(held):
            predicted = current(plan._engine.schedule, now).prediction[:4]
            passes.append((number, group, name, *predicted, *measure([call]), refresh_s))
    columns = ["predicted_s", "low_s", "high_s", "source", "measured_s", "refresh_s"]
    frame = pd.DataFrame(passes, columns=["number", "group", "name", *columns])
    frame["held"] = frame["measured_s"].between(frame["low_s"], frame["high_s"])
    ways = dict.fromkeys(columns, "median") | {"source": "first", "held": "mean"}
    rows = frame.groupby(["number", "group", "name"], as_index=False).agg(ways)
    return rows.assign(error=rows["predicted_s"] / rows["measured_s"] - 1)


def summary(rows: pd.DataFrame) -> str:
    lines = [f"A refresh takes {rows['refresh_s'].median():.2f} s."]
    for group, own in rows.groupby("group", sort=False):
        errors, twice = own["error"].abs(), np.abs(np.log1p(own["error"])) > np.log(2)
        lines.append(
            f"{group}, {len(own)}: median error {errors.median():.1%}, worst {errors.max():.0%}, "
            f"{(errors <= 0.1).sum()} within 10%, {twice.sum()} off by over 2×, "
            f"{(own['source'] != 'calibrated').sum()} not calibrated; the interval holds "
            f"{own['held'].mean():.0%} of the timings."
        )
    return "\n".join(lines)


def sweep(device: str, folder: Path) -> None:
    from benchmarks.model_peers import resnet50

    with warnings.catch_warnings(action="ignore"):
        resnet50(path := folder / "resnet50.onnx")
    plan = pl.from_onnx(path, device=device)
    (name,) = plan._signature.open_axes
    started = time.perf_counter()
    table = plan.sweep({name: _BATCHES}, device=[device, "h100", "h200"])
    print(f"A sweep of ResNet-50 in {len(table)} rows takes {time.perf_counter() - started:.2f} s.")


def _call(plan: pl.Plan, arrays: Sequence[Any]) -> Run:
    given = [plan.put(array) for array in arrays]
    out = plan(*given)
    return lambda: (plan(*given, out=out), plan.finish())


if __name__ == "__main__":
    typer.run(main)
