"""`clplan demo`: the matrix products of one BERT-base layer."""

from collections.abc import Callable
from typing import Any

import numpy as np
import typer

from calibration.accuracy import relative_error
from costmodels import PlannerError
from planner import machine
from planner.api import plan
from planner.cli.options import DeviceOption, FormatOption, Output, OutputOption
from planner.cli.workloads import accuracy

_BATCH_SIZES = (1, 4, 16)
_TOKENS, _HIDDEN, _HEADS, _INNER = 128, 768, 12, 3072
_TOLERANCE = 2e-6

Product = tuple[Callable[..., Any], list[tuple[int, ...]]]


def demo(
    device: DeviceOption = "auto", form: FormatOption = None, output: OutputOption = None
) -> None:
    """Calibrate what is needed, then plan, run and check the products of a BERT-base layer."""
    import pandas as pd

    destination = Output(form, output)
    chosen = machine.calibrate(device, op="matmul", dtype="float32").device()
    rng = np.random.default_rng(0)
    frames, runs = [], []
    for batch in _BATCH_SIZES:
        for name, (function, shapes) in _products(batch, rng).items():
            arrays = [rng.standard_normal(shape, np.float32) for shape in shapes]
            planned = plan(function, *arrays, device=chosen)
            frames.append(planned.profile(*arrays).assign(product=name, batch=batch))
            runs.append((f"{name} at batch size {batch}", function, arrays, planned(*arrays)))

    # NumPy comes last, because its threads spin on and would slow the timings.
    worst = 0.0
    for name, function, arrays, result in runs:
        error = relative_error(result, function(*(each.astype(np.float64) for each in arrays)))
        if not error < _TOLERANCE:
            raise PlannerError(f"The {name} product is off by {error:.2g}. Run `clplan verify`.")
        worst = max(worst, error)

    frame = pd.concat(frames, ignore_index=True)
    typer.echo(f"One BERT-base layer, {_TOKENS} tokens, float32, on {chosen}", err=True)
    shown = ["batch", "product", "kernel", "predicted_s", "measured_s", "error", "gflops"]
    checked = f"All {len(runs)} results match NumPy's float64 to {worst:.1e}."
    destination.write(frame, shown, f"{accuracy(frame)}\n{checked}")


def _products(batch: int, rng: np.random.Generator) -> dict[str, Product]:
    def linear(inputs: int, outputs: int) -> Product:
        weights = rng.standard_normal((inputs, outputs), np.float32) / inputs**0.5
        bias = rng.standard_normal(outputs, np.float32)
        return (lambda x: x @ weights + bias), [(batch, _TOKENS, inputs)]

    def heads(x: Any) -> Any:
        return x.reshape(batch, _TOKENS, _HEADS, -1).transpose(0, 2, 1, 3)

    tokens, scale = (batch, _TOKENS, _HIDDEN), (_HIDDEN / _HEADS) ** -0.5
    return {
        "query, key, value": linear(_HIDDEN, 3 * _HIDDEN),
        "attention scores": (lambda q, k: heads(q) @ heads(k).mT * scale, [tokens, tokens]),
        "attention context": (
            lambda p, v: p @ heads(v),
            [(batch, _HEADS, _TOKENS, _TOKENS), tokens],
        ),
        "attention output": linear(_HIDDEN, _HIDDEN),
        "feed-forward up": linear(_HIDDEN, _INNER),
        "feed-forward down": linear(_INNER, _HIDDEN),
    }
