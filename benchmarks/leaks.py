"""The process's memory over many calls of one plan, and over many plans that are dropped."""

import gc
from collections.abc import Callable
from typing import Any

import numpy as np
import psutil
import typer

import planner as pl
from planner.common.units import format_bytes

_WARM_UP = 0.2


def growth_bytes(count: int, action: Callable[[int], Any]) -> int:
    """Of the resident memory, after the first fifth has filled caches and pools."""
    resident = []
    for turns in np.split(np.arange(count), [int(_WARM_UP * count)]):
        for turn in turns.tolist():
            action(turn)
        gc.collect()
        resident.append(psutil.Process().memory_info().rss)
    return resident[1] - resident[0]


def actions(device: str) -> dict[str, Callable[[int], Any]]:
    """Each makes 64 KiB or more that could be left behind."""
    x, w = np.ones((2, 128, 128), np.float32)

    def layer(x: Any) -> Any:
        return np.tanh(x @ w) @ w

    plan = pl.plan(layer, x, device=device, effort="estimate")
    given = plan.put(x)
    return {
        "calls on NumPy arrays": lambda _: plan(x),
        "calls on device arrays": lambda turn: (plan(given), turn % 16 or plan.finish()),
        "plans": lambda n: pl.plan(layer, x[: 1 + n % 128], device=device, effort="estimate")(
            x[: 1 + n % 128]
        ),
    }


def main(device: str = "auto", calls: int = 100_000, plans: int = 1000) -> None:
    device = pl.calibrate(device, op=["matmul", "elementwise"], dtype="float32").device()
    for name, action in actions(device).items():
        count = plans if name == "plans" else calls
        grown = growth_bytes(count, action)
        print(f"{count:,} {name}: {'-' if grown < 0 else '+'}{format_bytes(abs(grown))}")


if __name__ == "__main__":
    typer.run(main)
