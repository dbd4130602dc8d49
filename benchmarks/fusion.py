"""A chain of ten elementwise operations, beside NumPy on a CPU and eager PyTorch on a GPU."""

import sys
from typing import Any

import numpy as np
import typer

import planner as pl
from calibration.accuracy import relative_error
from calibration.timing import Run, measure
from planner.common.units import format_seconds


def chain(x: Any, library: Any = np) -> Any:
    y = library.sqrt(library.abs(x * 1.5 + 0.25))
    return library.tanh(library.exp(-y) * x - 0.5) / 3


def main(device: str = "auto", megabytes: int = 64) -> None:
    model = pl.calibrate(device, op="elementwise", dtype="float32")
    x = np.random.default_rng(0).standard_normal(megabytes * 2**18, np.float32)
    plan = pl.plan(chain, x, device=model.device())
    if not relative_error(plan(x), chain(x.astype(float))) < 1e-6:
        sys.exit(f"The result is wrong:\n{plan}")
    given = plan.put(x)
    name, peer = ("NumPy", lambda: chain(x)) if model.info().kind == "cpu" else _torch(x)
    runs = [lambda: (plan(given), plan.finish()), lambda: plan(x), peer]
    ours_s, hosted_s, peer_s = measure(runs, rounds=7)
    print(
        f"{plan}\nOn the device: {format_seconds(ours_s)}. {name}: {format_seconds(peer_s)}, which "
        f"is {peer_s / ours_s:.1f}× as long. With NumPy arrays in and out: "
        f"{format_seconds(hosted_s)}."
    )


def _torch(x: np.ndarray) -> tuple[str, Run]:
    import torch

    tensor = torch.from_numpy(x).cuda()
    return "PyTorch", lambda: (chain(tensor, torch), torch.cuda.synchronize())


if __name__ == "__main__":
    typer.run(main)
