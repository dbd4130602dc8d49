"""What `clplan demo` runs: the matrix products of one BERT-base layer, and a small network."""

from collections.abc import Callable
from typing import Any

import numpy as np
import pandas as pd

from calibration.accuracy import relative_error
from costmodels import PlannerError
from planner.api.entry_points import plan
from planner.api.machine import calibrate
from planner.api.operations.convolutions import conv2d
from planner.api.operations.pools import max_pool2d
from planner.ir.layouts import operand_like
from planner.lowering.evaluation import evaluate
from planner.reporting.summaries import summary
from planner.tracing import trace

_BATCH_SIZES = (1, 4, 16)
_TOKENS, _HIDDEN, _HEADS, _INNER = 128, 768, 12, 3072
_TOLERANCE = 2e-6
_NETWORK_TOLERANCE = 2e-5
_IMAGES = (4, 3, 64, 64)
_OPS = ["matmul", "conv2d", "pool2d", "reduce"]

Product = tuple[Callable[..., Any], list[tuple[int, ...]]]


def demonstrate(device: str) -> tuple[str, pd.DataFrame, str]:
    """A heading, every step's profile, and the closing lines. A wrong result is an error."""
    chosen = calibrate(device, op=_OPS, dtype="float32").device()
    rng = np.random.default_rng(0)
    frames, runs = [], []
    for batch in _BATCH_SIZES:
        for name, (function, shapes) in _products(batch, rng).items():
            arrays = [rng.standard_normal(shape, np.float32) for shape in shapes]
            planned = plan(function, *arrays, device=chosen)
            frames.append(planned.profile(*arrays).assign(product=name, batch=batch))
            runs.append((f"{name} at batch size {batch}", function, arrays, planned(*arrays)))

    network, images = _small_resnet(rng), rng.standard_normal(_IMAGES, np.float32)
    whole = plan(network, images, device=chosen)
    measured = whole.report(images)
    steps = measured.steps
    frames.append(steps.assign(product="ResNet " + steps["op"], batch=len(images)))
    call = f"The ResNet has {len(steps)} steps. {measured._breakdown.call}"

    # NumPy comes last, because its threads spin on and would slow the timings.
    wide = images.astype(np.float64)
    (expected,) = evaluate(trace(network, [operand_like(wide)]), [wide])
    if not (worst := relative_error(whole(images), expected)) < _NETWORK_TOLERANCE:
        raise PlannerError(f"The ResNet's result is off by {worst:.2g}. Run `clplan verify`.")
    for name, function, arrays, result in runs:
        error = relative_error(result, function(*(each.astype(np.float64) for each in arrays)))
        if not error < _TOLERANCE:
            raise PlannerError(f"The {name} product is off by {error:.2g}. Run `clplan verify`.")
        worst = max(worst, error)

    frame = pd.concat(frames, ignore_index=True)
    heading = f"A BERT-base layer of {_TOKENS} tokens and a small ResNet, float32, on {chosen}"
    checked = f"All {len(runs) + 1} results match NumPy's float64 to {worst:.1e}."
    total = summary(frame).iloc[-1]
    accuracy = (
        f"Median error {total['median_error']:.1%}. {total['interval_held']:.0%} of the "
        "measurements are inside their 90% interval."
    )
    return heading, frame, f"{accuracy}\n{call}\n{checked}"


def _small_resnet(rng: np.random.Generator) -> Callable[[Any], Any]:
    """With random weights, and a batch norm after each convolution."""

    def layer(inputs: int, outputs: int, taps: int, stride: int = 1) -> Callable[[Any], Any]:
        w = rng.standard_normal((outputs, inputs, taps, taps), np.float32) / taps / inputs**0.5
        scale, shift = rng.uniform(0.5, 1.5, (2, outputs, 1, 1)).astype(np.float32)
        return lambda x: conv2d(x, w, stride=stride, padding=taps // 2) * scale + (shift - 1)

    stem, classes = layer(3, 32, 5, 2), rng.standard_normal((128, 10), np.float32)
    blocks = [
        (layer(n, 2 * n, 3, 2), layer(2 * n, 2 * n, 3), layer(n, 2 * n, 1, 2)) for n in (32, 64)
    ]

    def network(x: Any) -> Any:
        x = max_pool2d(np.maximum(stem(x), 0), 2)
        for first, second, shortcut in blocks:
            x = np.maximum(second(np.maximum(first(x), 0)) + shortcut(x), 0)
        return x.mean((2, 3)) @ classes

    return network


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
