"""Scans, sorts, top-k and scatter-add on the device, against PyTorch in its deterministic mode."""

import os
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import torch
import typer

import planner as pl
from benchmarks.contest import contest, empty_tuning_cache, speed_line
from benchmarks.layer_peers import versions
from calibration.accuracy import relative_error
from calibration.timing import Run
from planner.reporting.text import as_text

_SCANS = ((2**20,), 0), ((2**24,), 0), ((4096, 4096), 1), ((4096, 4096), 0), ((100_000, 100), 1)
_SORTS = (100_000,), (2**20,), (2**24,), (64, 50_000), (4096, 1024), (100_000, 32)
_TOPS = ((1, 128_256), 50), ((64, 128_256), 50), ((4096, 1024), 8), ((100_000, 64), 2)
_TOPS += (((1, 2**24), 100), ((256, 10_000), 1000))
_SCATTERS = (2**22, 1, 256), (2**22, 1, 2**20), (100_000, 1, 5000), (200_000, 64, 10_000)
_SCATTERS += ((8192, 768, 30_000),)
"""The indices, the width of a row, and the rows."""

Case = tuple[str, str, Callable[..., Any], Callable[..., Any], list[np.ndarray]]


def main(device: str = "gpu", output: Path | None = None) -> None:
    os.environ["CUBLAS_WORKSPACE_CONFIG"] = ":4096:8"
    torch.use_deterministic_algorithms(True)
    torch.utils.deterministic.fill_uninitialized_memory = False
    info = pl.calibrate(device, dtype="float32", progress=False).info()
    print(info, versions())
    with empty_tuning_cache():
        frame = pd.DataFrame(_row(info.id, *case) for case in _cases())
    if output:
        frame.to_csv(output, index=False)
    print(as_text(frame))
    for op, own in frame.groupby("op", sort=False):
        print(speed_line(f"{op}: PyTorch", own["torch_s"] / own["ours_s"]))
        print(speed_line(f"{op}: exhaustive", own["exhaustive_s"] / own["ours_s"]))


def _cases() -> Iterator[Case]:
    rng = np.random.default_rng(0)
    normal = partial(rng.standard_normal, dtype=np.float32)
    for shape, axis in _SCANS:
        both = partial(np.cumsum, axis=axis), partial(torch.cumsum, dim=axis)
        yield "scan", f"{shape} along {axis}", *both, [normal(shape)]
    for shape in _SORTS:
        yield "sort", str(shape), np.sort, lambda x: torch.sort(x, stable=True)[0], [normal(shape)]
    for shape, k in _TOPS:
        both = partial(pl.top_k, k=k), partial(torch.topk, k=k)
        yield "top-k", f"{k} of {shape}", *both, [normal(shape)]
    for count, width, rows in _SCATTERS:
        base, terms = (normal((n, width) if width > 1 else n) for n in (rows, count))
        both = _added, lambda base, index, terms: base.index_add(0, index, terms)
        given = [base, rng.integers(rows, size=count), terms]
        yield "scatter-add", f"{count}×{width} into {rows}", *both, given


def _added(base: Any, index: Any, terms: Any) -> Any:
    np.add.at(base := base.copy(), index, terms)
    return base


def _row(
    device: str, op: str, name: str, ours: Any, theirs: Any, arrays: list[np.ndarray]
) -> dict[str, Any]:
    on_cpu = device.startswith("cpu")
    efforts = {"ours": "estimate", "exhaustive": "exhaustive"}
    plans = {x: pl.plan(ours, *arrays, device=device, effort=y) for x, y in efforts.items()}
    given = list(map(plans["ours"].put, arrays))
    tensors = [torch.from_numpy(x).to("cpu" if on_cpu else "cuda") for x in arrays]
    out = plans["ours"](*given)
    got, expected = (x[0] if op == "top-k" else x for x in (out, theirs(*tensors)))
    if not (error := relative_error(got.get(), expected.cpu().numpy())) < 1e-3:
        raise SystemExit(f"{op} {name} differs from PyTorch's result by {error:.1e}.")

    def run(plan: pl.Plan) -> list[Run]:
        return [lambda: (plan(*given, out=out), plan.finish())]

    peer = [lambda: (theirs(*tensors), on_cpu or torch.cuda.synchronize())]
    times = contest([*((x, run(plan), 0.0) for x, plan in plans.items()), ("torch", peer, 0.0)])
    kernels = {f"{x} kernels": " ".join(plan.explain()["kernel"]) for x, plan in plans.items()}
    return {"op": op, "case": name, **times, **kernels}


if __name__ == "__main__":
    typer.run(main)
