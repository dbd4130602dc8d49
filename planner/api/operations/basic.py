"""The matrix product, the activations, and NumPy's functions that real arrays can't hand over."""

from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np

from planner.api.operations.eager import trace_or_run
from planner.tracing import Traced
from planner.tracing.indices import take as traced_take
from planner.tracing.ordering import first_places
from planner.tracing.pointwise import applied, result_type


def matmul(a: Any, b: Any) -> Any:
    """`a @ b`, with NumPy's rules for batches, broadcasting, vectors and types."""
    return trace_or_run("matmul", np.matmul, a, b)


def take(a: Any, indices: Any, axis: int | None = None) -> Any:
    """`np.take`, also where `a` is a constant and `indices` are traced, as in an embedding."""
    return trace_or_run(("take", axis), partial(traced_take, axis=axis), a, indices)


def top_k(x: Any, k: int, axis: int = -1) -> Any:
    """The `k` largest along an axis, largest first, and their indices. NaN counts as the largest,
    and of equal values the earlier comes first."""

    def record(traced: Traced) -> tuple[Any, Any]:
        places: Any = first_places(traced, axis, k, descending=True)
        return np.take_along_axis(traced, places, axis), places

    return trace_or_run(("top_k", k, axis), record, x)


def concatenate(arrays: Sequence[Any], axis: int | None = 0) -> Any:
    """`np.concatenate`."""
    return trace_or_run(("concatenate", axis), lambda *each: np.concatenate(each, axis), *arrays)


def relu(x: Any) -> Any:
    """`max(x, 0)`."""
    return trace_or_run("relu", lambda traced: np.maximum(traced, 0), x)


def leaky_relu(x: Any, negative_slope: float = 0.01) -> Any:
    """`x`, times `negative_slope` where it is negative."""
    return _activation("leaky_relu", x, float(negative_slope))


def gelu(x: Any) -> Any:
    """`x` times the normal distribution function of `x`: the exact form, with `erf`."""
    return _activation("gelu", x)


def silu(x: Any) -> Any:
    """`x / (1 + exp(-x))`."""
    return _activation("silu", x)


def hardswish(x: Any) -> Any:
    """`x * clip(x + 3, 0, 6) / 6`."""
    return _activation("hardswish", x)


def sigmoid(x: Any) -> Any:
    """`1 / (1 + exp(-x))`."""
    return _activation("expit", x)


def erf(x: Any) -> Any:
    """The error function."""
    return _activation("erf", x)


def _activation(op: str, x: Any, *scalars: float) -> Any:
    def record(traced: Traced) -> Traced:
        return applied(op, result_type(traced, 1.0), traced, *scalars)

    return trace_or_run((op, *scalars), record, x)
