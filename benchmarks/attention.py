"""`pl.attention` against the fastest back end of PyTorch's `scaled_dot_product_attention`."""

import contextlib
import itertools
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import torch
import typer
from torch.nn.attention import SDPBackend, sdpa_kernel

import planner as pl
from benchmarks.contest import contest, speed_line
from benchmarks.layer_peers import keep_freed_memory, versions
from benchmarks.model_peers import tensor_of
from benchmarks.predictions import timed
from calibration.accuracy import relative_error
from calibration.timing import Run
from planner.reporting.text import as_text

_CPU = (8, 12, 128, 32), (4, 12, 197, 64), (1, 12, 512, 64), (1, 8, 1024, 128), (1, 4, 4096, 64)
_GPU = (
    (8, 12, 512, 64),
    (4, 16, 1024, 128),
    (2, 32, 2048, 64),
    (1, 16, 4096, 64),
    (1, 16, 8192, 128),
)
_BACK_ENDS = SDPBackend.FLASH_ATTENTION, SDPBackend.CUDNN_ATTENTION, SDPBackend.EFFICIENT_ATTENTION
_TURNS = 3
_SPIN_S = 0.05
_attend = torch.nn.functional.scaled_dot_product_attention


def main(device: str = "cpu", dtype: str = "float32", output: Path | None = None) -> None:
    """`output` gets the time of every candidate. Predictions are timed as `predictions` has it."""
    keep_freed_memory()
    info = pl.calibrate(device, dtype=dtype, progress=False).info()
    print(info, versions())
    cases = itertools.product(_CPU if info.kind == "cpu" else _GPU, (False, True))
    rows, plans = zip(*(_row(info.id, info.kind == "cpu", dtype, *x) for x in cases), strict=True)
    every = pd.DataFrame(rows).assign(
        speed=lambda x: x["torch_s"] / x["ours_s"], error=timed(plans, info.id)["error"]
    )
    if output:
        every.to_csv(output, index=False)
    shown = ["shape", "kernel", "ours_s", "speed", "pick", "error", "error_ratio"]
    print(as_text(every[shown]), speed_line("PyTorch", every["speed"]), sep="\n")
    print(speed_line("the fastest candidate", every["pick"]))
    print(f"Median error of the predicted time: {every['error'].abs().median():.1%}")
    specs = [pl.Spec((1, 16, 16384, 64), dtype)] * 3
    held = pl.plan(pl.attention, *specs, device=info.id, effort="estimate").peak_bytes
    ratio = held / (4 * specs[0].size * np.dtype(dtype).itemsize)
    print(f"At 16,384 tokens, it holds {ratio:.2f} times its operands and result.")


def _row(device: str, on_cpu: bool, dtype: str, shape: tuple[int, ...], causal: bool) -> Any:
    rng = np.random.default_rng(0)
    arrays = [rng.standard_normal(shape, np.float32).astype(dtype) for _ in range(3)]
    function = partial(pl.attention, causal=causal)
    planned = partial(pl.plan, function, *arrays, device=device, effort="estimate")
    plan = planned()
    given = list(map(plan.put, arrays))
    tensors = [tensor_of(each).to("cpu" if on_cpu else "cuda") for each in arrays]
    out = plan(*given)
    exact = _attend(*(x[:1, :1].double() for x in tensors), is_causal=causal).cpu().numpy()
    results = out.get(), _attend(*tensors, is_causal=causal).float().cpu().numpy()
    errors = [relative_error(each[:1, :1], exact) for each in results]

    def run(each: pl.Plan) -> list[Run]:
        return [lambda: (each(*given, out=out), each.finish())]

    offered = planned(pin={"attention": "tiled"}).candidates()
    offered = offered[offered["predicted_s"] < 4 * offered["predicted_s"].min()]
    entrants = [(x, run(planned(pin={"attention": x})), 0.0) for x in offered["kernel"]]
    entrants.append(("ours", run(plan), 0.0))
    entrants.append(("torch", _back_ends(tensors, causal, on_cpu), _SPIN_S * on_cpu))
    times = pd.DataFrame([contest(entrants) for _ in range(_TURNS)]).min()
    row = {
        "shape": f"{'×'.join(map(str, shape))}{' causal' * causal}",
        "kernel": " ".join(plan.explain()["kernel"]),
        "predicted_s": plan.predicted_s,
        "pick": times.drop(["ours_s", "torch_s"]).min() / times["ours_s"],
        "error_ratio": errors[0] / errors[1],
        **times,
    }
    return row, ("attention", row["shape"], plan, arrays)


def _back_ends(tensors: list[Any], causal: bool, on_cpu: bool) -> list[Run]:
    """Those that take these operands. On a GPU each is a CUDA graph, which needs no switch."""
    if on_cpu:
        return [partial(_attend, *tensors, is_causal=causal)]
    runs = []
    for each in _BACK_ENDS:
        with contextlib.suppress(RuntimeError), sdpa_kernel(each):
            _attend(*tensors, is_causal=causal)
            with torch.cuda.graph(graph := torch.cuda.CUDAGraph()):
                _attend(*tensors, is_causal=causal)
            runs.append(lambda graph=graph: (graph.replay(), torch.cuda.synchronize()))
    return runs


if __name__ == "__main__":
    typer.run(main)
