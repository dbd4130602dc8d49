"""Softmax and the norms. float16 is computed in float32, even if `stash_type` asks for less."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
from onnx import TensorProto

from planner.api.operations import norms
from planner.api.operations.norms import standardised
from planner.api.operations.pools import avg_pool2d
from planner.ir import shapes
from planner.onnx.model import type_of
from planner.onnx.operators.axes import flatten
from planner.onnx.operators.registry import one_of, operator
from planner.onnx.operators.values import along, as_type, widened


def _in_rows(
    function: Callable[[Any, int], Any], x: Any, *, axis: int | None = None, opset: int
) -> Any:
    """Before opset 13, a row is all the axes from `axis` on."""
    if opset >= 13:
        return function(x, -1 if axis is None else axis)
    axis = shapes.axis(1 if axis is None else axis, x.ndim)
    if axis == x.ndim - 1:
        return function(x, -1)
    return function(flatten(x, axis=axis), -1).reshape(x.shape)


def _softmax(x: Any, axis: int) -> Any:
    """ONNX defines it by operators that each round. So in float16, the terms and their sum keep
    only that type's digits, but float32's range, which a long row needs."""
    if x.dtype != np.float16 or not x.size:
        return norms.softmax(x, axis)

    def shortened(y: Any) -> Any:
        split = y * (2**13 + 1)  # Veltkamp's, which leaves 11 of float32's 24 bits.
        return split - (split - y)

    raised = shortened(np.exp((x - norms.row_maxima(x, axis)).astype(np.float32)))
    return (raised / shortened(raised.sum(axis, keepdims=True))).astype(np.float16)


def _hardmax(x: Any, axis: int) -> Any:
    axis = shapes.axis(axis, x.ndim)
    places = along(np.arange(x.shape[axis]), axis, x.ndim)
    return as_type(np.argmax(x, axis, keepdims=True) == places, x.dtype) if x.size else x


operator("Softmax")(partial(_in_rows, _softmax))
operator("LogSoftmax")(partial(_in_rows, norms.log_softmax))
operator("Hardmax")(partial(_in_rows, _hardmax))


def _last_axes(x: Any, axis: int) -> tuple[int, ...]:
    return tuple(range(shapes.axis(axis, x.ndim), x.ndim))


def _stashed(x: Any, stash_type: int) -> Any:
    return as_type(x, "float64") if stash_type == TensorProto.DOUBLE else widened(x)


@operator("LayerNormalization")
def layer_norm(
    x: Any,
    scale: Any,
    bias: Any = None,
    *,
    axis: int = -1,
    epsilon: float = 1e-5,
    stash_type: int = 1,
) -> Any:
    y, *statistics = standardised(_stashed(x, stash_type), _last_axes(x, axis), epsilon)
    y = y * scale if bias is None else y * scale + bias
    return as_type(y, x.dtype), *(as_type(each, type_of(stash_type)) for each in statistics)


@operator("RMSNormalization")
def rms_norm(
    x: Any, scale: Any, *, axis: int = -1, epsilon: float = 1e-5, stash_type: int = 1
) -> Any:
    square = np.square(wide := _stashed(x, stash_type)).mean(_last_axes(x, axis), keepdims=True)
    return as_type(wide * (1 / np.sqrt(square + epsilon)) * scale, scale.dtype)


@operator("GroupNormalization")
def _group_norm(
    x: Any, scale: Any, bias: Any, *, num_groups: int, epsilon: float = 1e-5, stash_type: int = 1
) -> Any:
    """Before opset 21, the scale and the bias are for each group and not for each channel."""
    grouped = _stashed(x, stash_type).reshape(x.shape[0], num_groups, x.shape[1] // num_groups, -1)
    y = standardised(grouped, (2, 3), epsilon)[0]
    y = y * scale.reshape(num_groups, -1, 1) + bias.reshape(num_groups, -1, 1)
    return as_type(y, x.dtype).reshape(x.shape)


@operator("InstanceNormalization")
def _instance_norm(x: Any, scale: Any, bias: Any, *, epsilon: float = 1e-5) -> Any:
    return _group_norm(x, scale, bias, num_groups=x.shape[1], epsilon=epsilon)


@operator("BatchNormalization", limit="training's outputs from opset 14 on")
def _batch_norm(
    x: Any,
    scale: Any,
    bias: Any,
    mean: Any,
    variance: Any,
    *,
    epsilon: float = 1e-5,
    momentum: float = 0.9,
    training_mode: int = 0,
) -> Any:
    """As one scale and one shift, which fold into the weights before them."""
    wide, running = widened(x), []
    if training_mode:
        axes = (0, *range(2, x.ndim))
        for before, now in (
            (mean, mean := wide.mean(axes)),
            (variance, variance := wide.var(axes)),
        ):
            running.append(as_type(widened(before) * momentum + now * (1 - momentum), before.dtype))
    factor = widened(scale) / np.sqrt(widened(variance) + epsilon)
    factor, shift = (
        along(as_type(each, wide.dtype), 1, x.ndim) for each in (factor, bias - mean * factor)
    )
    return as_type(wide * factor + shift, x.dtype), *running


@operator("LpNormalization")
def _lp_norm(x: Any, *, axis: int = -1, p: int = 2) -> Any:
    one_of("p", p, (1, 2))
    norm = np.linalg.norm(widened(x), p, axis, keepdims=True)
    return as_type(np.where(norm == 0, 0, x / norm), x.dtype)


@operator("LRN")
def _lrn(x: Any, *, size: int, alpha: float = 1e-4, beta: float = 0.75, bias: float = 1.0) -> Any:
    """Channels take the place of rows in a pooling. Two roots are faster than the usual power."""
    squares = np.square(widened(x)).reshape(x.shape[0], 1, x.shape[1], -1)
    means = avg_pool2d(squares, (size, 1), 1, ((size - 1) // 2, size // 2, 0, 0))
    base = bias + alpha * means.reshape(x.shape)
    return as_type(x / (np.sqrt(base * np.sqrt(base)) if beta == 0.75 else base**beta), x.dtype)
