"""With NumPy arrays in and out: `"auto"` against each device, and a split against the best one."""

import sys
from collections.abc import Callable, Iterator
from functools import partial
from typing import Annotated, Any

import numpy as np
import pandas as pd
import typer

import planner as pl
from benchmarks.contest import speed_line
from benchmarks.networks import normal, weights
from calibration.accuracy import relative_error
from calibration.timing import measure
from planner.reporting.text import as_text

Case = tuple[str, Callable[..., Any], list[np.ndarray]]


def main(max_gflop: Annotated[float, typer.Option(help="The largest size.")] = 100) -> None:
    pl.calibrate(op=["matmul", "elementwise", "fused_reduce", "reduce"], dtype="float32")
    ids = [each.id for each in pl.devices() if each.kind != "simulator"]
    frame = pd.DataFrame(_row(case, ids, "auto") for case in _sizes(max_gflop))
    print(as_text(frame.round({"speed": 2})))
    print("Geometric mean; worst; best:\n" + speed_line("auto against the best", frame["speed"]))
    frame = pd.DataFrame(_row(case, ids, ids) for case in _mixed(max_gflop))
    print(as_text(frame.round({"speed": 2})))


def _sizes(max_gflop: float) -> Iterator[Case]:
    """From 10³ FLOP up, with much and with little work for each byte."""
    for exponent in range(3, 1 + round(np.log10(max_gflop)) + 9):
        flops = 10.0**exponent
        side = round((flops / 2) ** (1 / 3))
        yield f"product 1e{exponent}", np.matmul, [normal(side, side), normal(side, side)]
        width = min(max(4, 2 * side), 1024)
        w, rows = weights(width, width), max(1, round(flops / 4 / width**2))
        yield f"MLP 1e{exponent}", partial(_two_layers, w), [normal(rows, width)]
        if exponent <= 8:
            values = normal(max(1, round(flops / 5e3)), min(1000, round(flops / 5)))
            yield f"softmax 1e{exponent}", pl.softmax, [values]


def _two_layers(w: np.ndarray, x: Any) -> Any:
    return pl.relu(x @ w) @ w


def _mixed(max_gflop: float) -> Iterator[Case]:
    """A long product, which suits a GPU, beside a pass over much data, which needn't go there."""

    def both(a: Any, data: Any) -> Any:
        return (a @ a @ a @ a).sum(0), data.max(1)

    for side, rows in ((256, 256), (1024, 4096), (2048, 16384)):
        if 6e-9 * side**3 <= max_gflop:
            yield f"{side}³ beside {rows}×4096", both, [weights(side, side), normal(rows, 4096)]


def _row(case: Case, ids: list[str], device: Any) -> dict[str, Any]:
    name, function, arrays = case
    *singles, ours = (pl.plan(function, *arrays, device=each) for each in (*ids, device))
    first = [np.concatenate(plan(*arrays), axis=None) for plan in (singles[0], ours)]
    if not relative_error(first[1], first[0].astype(float)) < 1e-4:
        sys.exit(f"{name} gives other results on other devices:\n{ours}")
    *singles_s, ours_s = measure([partial(plan, *arrays) for plan in (*singles, ours)], rounds=4)
    row: dict[str, Any] = {"case": name}
    for each, seconds in zip(ids, singles_s, strict=True):
        estimate_s = pl.estimate_graph_cost(function, *arrays, device=each)
        row |= {f"{each} estimate_s": estimate_s, f"{each}_s": seconds}
    row["estimate_s"] = pl.estimate_graph_cost(function, *arrays, device=device)
    chosen = "+".join(ours.explain()["device"].unique())
    return row | {"ours_s": ours_s, "on": chosen, "speed": min(singles_s) / ours_s}


if __name__ == "__main__":
    typer.run(main)
