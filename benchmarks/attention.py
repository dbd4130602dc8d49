"""`pl.attention` against PyTorch's `scaled_dot_product_attention`, on the CPU, in float32."""

import itertools
from functools import partial

import numpy as np
import pandas as pd
import torch
import typer

import planner as pl
from benchmarks.contest import contest, speed_line
from benchmarks.layer_peers import keep_freed_memory, versions
from calibration.accuracy import relative_error
from planner.reporting.text import as_text

_SHAPES = (
    (8, 12, 128, 32),
    (4, 12, 197, 64),
    (1, 12, 512, 64),
    (1, 8, 1024, 128),
    (1, 4, 4096, 64),
)
_TURNS = 3
_SPIN_S = 0.05


def main() -> None:
    keep_freed_memory()
    print(pl.calibrate("cpu", dtype="float32", progress=False).info(), versions())
    rows, rng = [], np.random.default_rng(0)
    for shape, causal in itertools.product(_SHAPES, (False, True)):
        arrays = [rng.standard_normal(shape, np.float32) for _ in range(3)]
        plan = pl.plan(partial(pl.attention, causal=causal), *arrays, device="cpu")
        given, tensors = list(map(plan.put, arrays)), list(map(torch.from_numpy, arrays))
        theirs = partial(torch.nn.functional.scaled_dot_product_attention, is_causal=causal)
        exact, out = theirs(*(each.double() for each in tensors)).numpy(), plan(*given)

        def ours(plan=plan, given=given, out=out):
            plan(*given, out=out)
            plan.finish()

        entrants = [("ours", [ours], 0.0), ("torch", [partial(theirs, *tensors)], _SPIN_S)]
        times = pd.DataFrame([contest(entrants) for _ in range(_TURNS)]).min()
        errors = [relative_error(np.asarray(x), exact) for x in (out, theirs(*tensors))]
        rows.append(
            {"shape": f"{'×'.join(map(str, shape))}{' causal' * causal}"}
            | {"kernel": " ".join(plan.explain()["kernel"]), **times}
            | {"speed": times["torch_s"] / times["ours_s"], "error_ratio": errors[0] / errors[1]}
        )
    frame = pd.DataFrame(rows)
    print(as_text(frame), speed_line("PyTorch", frame["speed"]), sep="\n")
    specs = [pl.Spec((1, 16, 16384, 64))] * 3
    ratio = pl.plan(pl.attention, *specs, device="cpu", effort="estimate").peak_bytes / 16
    print(f"At 16,384 tokens, it holds {ratio / specs[0].size:.2f} times its operands and result.")


if __name__ == "__main__":
    typer.run(main)
