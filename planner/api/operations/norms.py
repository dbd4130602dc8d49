"""Softmax and the norms. They are written out of primitives, and fusion makes each one launch."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from costmodels import PlannerError
from kernels_cl.dtypes import arithmetic_of
from planner.api.operations.eager import trace_or_run
from planner.ir import shapes
from planner.ir.conditions import agree, collected
from planner.tracing.pointwise import cast, result_type
from planner.tracing.traced import recorder_of


def softmax(x: Any, axis: int | Sequence[int] | None = -1) -> Any:
    """`exp(x)` over its sum along `axis`. The greatest value is taken off first."""
    return trace_or_run(("softmax", repr(axis)), lambda x: _softmax(x, axis, log=False), x)


def log_softmax(x: Any, axis: int | Sequence[int] | None = -1) -> Any:
    """The logarithm of `softmax`, without its underflow."""
    return trace_or_run(("log_softmax", repr(axis)), lambda x: _softmax(x, axis, log=True), x)


def _softmax(x: Any, axis: Any, log: bool) -> Any:
    dtype = result_type(x, 1.0)
    if not x.size:
        return x.astype(dtype)
    x = x.astype(arithmetic_of(dtype))
    shifted = x - row_maxima(x, axis)
    raised = np.exp(shifted)
    if log:
        return (shifted - log_of_sum(raised, lambda y: y.sum(axis, keepdims=True))).astype(dtype)
    return (raised / raised.sum(axis, keepdims=True)).astype(dtype)


def row_maxima(x: Any, axis: Any) -> Any:
    """For a result of the shape of `x`, so that an open axis may be empty."""
    with collected():
        return x.max(axis, keepdims=True)


def log_of_sum(terms: Any, summed: Callable[[Any], Any]) -> Any:
    """The ones are summed apart, so that a softmax's greatest term doesn't swallow the others."""
    is_one = terms == 1
    rest, ones = summed(np.where(is_one, 0, terms)), summed(is_one.astype(terms.dtype))
    return np.where(ones > 0, np.log1p(rest + (ones - 1)), np.log(rest))


def layer_norm(
    x: Any,
    normalized_shape: int | Sequence[int] | None = None,
    weight: Any = None,
    bias: Any = None,
    eps: float = 1e-5,
) -> Any:
    """`(x - mean) / sqrt(variance + eps) * weight + bias`, as in PyTorch.

    `normalized_shape` is the shape of the last axes, which it works over: of the last by default.
    """
    if hasattr(normalized_shape, "dtype") and np.ndim(normalized_shape):  # type: ignore[arg-type]
        raise PlannerError("layer_norm got an array as normalized_shape. Pass weight= and bias=.")
    wanted = None if normalized_shape is None else shapes.lengths(normalized_shape)
    given = {name: each for name, each in (("weight", weight), ("bias", bias)) if each is not None}

    def record(*values: Any) -> Any:
        recorder, dtype = recorder_of(*values), result_type(*values, 1.0)
        y: Any
        y, *others = (cast(recorder, each, arithmetic_of(dtype)) for each in values)
        last = wanted or (others[0].shape if others else y.shape[-1:])
        given_shapes = (y.shape[-len(last) :], *map(np.shape, others))
        if not last or not all(agree(each, last, "form a layer norm") for each in given_shapes):
            raise PlannerError(
                f"layer_norm over {last} got x {y.shape} and {[each.shape for each in others]}. "
                "x must end in that shape, and the weight and the bias must have it."
            )
        y = standardised(y, tuple(range(-len(last), 0)), eps)[0]
        for name, other in zip(given, others, strict=True):
            y = y * other if name == "weight" else y + other
        return y.astype(dtype)

    return trace_or_run(("layer_norm", wanted, eps, *given), record, x, *given.values())


def rms_norm(x: Any, weight: Any = None, eps: float = 1e-6) -> Any:
    """`x / sqrt(mean(x²) + eps) * weight`, over the axes that `weight` has, or else the last."""

    def record(*values: Any) -> Any:
        recorder, dtype = recorder_of(*values), result_type(*values, 1.0)
        y: Any
        y, *weights = (cast(recorder, each, arithmetic_of(dtype)) for each in values)
        last = weights[0].shape if weights else y.shape[-1:]
        if not last or not agree(y.shape[-len(last) :], last, "form an RMS norm"):
            raise PlannerError(f"rms_norm got x {y.shape}, which must end in the axes {last}.")
        squares = np.square(y).mean(tuple(range(-len(last), 0)), keepdims=True)
        y = y * (1 / np.sqrt(squares + float(eps)))
        return (y * weights[0] if weights else y).astype(dtype)

    return trace_or_run(("rms_norm", eps), record, x, *[weight] * (weight is not None))


def standardised(x: Any, axes: tuple[int, ...], eps: float) -> tuple[Any, Any, Any]:
    """`x` with a mean of 0 and a variance of 1, the mean that was taken off, and the factor."""
    mean = x.mean(axes, keepdims=True)
    centred = x - mean
    factor = 1 / np.sqrt(np.square(centred).mean(axes, keepdims=True) + float(eps))
    return centred * factor, mean, factor
