"""Products of 8-bit integers. They are taken in float32, in parts so short that all is exact."""

import itertools
import math
from collections.abc import Iterator
from functools import reduce
from typing import Any

import numpy as np

from costmodels import PlannerError
from kernels_cl.narrow.packing import STEP
from kernels_cl.operand import ceil_div
from planner.ir import shapes
from planner.onnx.operators.quantised import Quantised, product, quantize
from planner.onnx.operators.registry import operator
from planner.onnx.operators.values import along, as_type
from planner.onnx.operators.windows import Numbers, auto_padded, sides_of, window_of
from planner.tracing import Traced

_MOST_SUM = 2**24 // 255
"""Of the magnitudes in a column, for float32 to hold every sum of its products."""
_ONE = np.ones((), np.float32)


def _zero_of(x: Any, zero: Any, axis: int) -> Any:
    """Shaped to broadcast. A vector has one for each place along the axis."""
    zero = np.zeros((), x.dtype) if zero is None else zero
    if x.dtype.name not in ("int8", "uint8") or zero.dtype != x.dtype:
        raise PlannerError(f"it takes 8-bit integers of one type, not {x.dtype} and {zero.dtype}")
    zero = _along(zero, axis, x.ndim)
    if shapes.broadcast(x.shape, zero.shape) != x.shape:
        raise PlannerError(f"zero points of {zero.shape} don't suit values of {x.shape}")
    return zero


def _along(x: Any, axis: int, rank: int) -> Any:
    if x.size == 1:
        return x.reshape(())
    return along(x, shapes.axis(axis, rank), rank) if x.ndim == 1 else x


def _centred(x: Any, zero: Any, axis: int) -> Any:
    return as_type(x, "float32") - as_type(_zero_of(x, zero, axis), "float32")


def _parts(b: Any) -> Iterator[slice]:
    """Of the terms, for a factor that is centred."""
    terms = b.shape[-2]
    length = _MOST_SUM // 255
    if not isinstance(b, Traced) and b.size:
        lengths = (ceil_div(terms, 2**n) for n in itertools.count())
        for length in lengths:
            if np.add.reduceat(np.abs(b), range(0, terms, length), -2, float).max() <= _MOST_SUM:
                break
    return (slice(start, start + length) for start in range(0, terms or 1, length))


def _exactly(a: Any, b: Any) -> Any:
    return reduce(np.add, (as_type(a[..., x] @ b[..., x, :], "int32") for x in _parts(b)))


@operator("MatMulInteger")
def _matmul_integer(a: Any, b: Any, a_zero_point: Any = None, b_zero_point: Any = None) -> Any:
    shape = shapes.matmul(a.shape, b.shape)
    b = b[:, None] if b.ndim == 1 else b
    left, right = _centred(a, a_zero_point, -2), _centred(b, b_zero_point, -1)
    zeros = _zero_of(b, b_zero_point, -1)
    if isinstance(right, Traced) or b.ndim > 2 or zeros.size not in (1, b.shape[1]) or not b.size:
        return _exactly(left, right).reshape(shape)
    zeros, sums = np.broadcast_to(zeros, b.shape)[0], []
    is_by_row = _zero_of(a, a_zero_point, -2).shape[-1:] in ((), (1,))
    for part in _parts(right):
        weights = Quantised(b[part].T, _ONE, zeros, 0, 0, _ONE.dtype).by_rows
        assert weights is not None, "they are known, and by channel"
        small = is_by_row and not weights.terms % STEP and bool(np.abs(right[part]).max() <= 64)
        weights = weights._replace(format=weights.format._replace(whole=True, small=small))
        sums.append(as_type(product(left[..., part], weights), "int32"))
    return reduce(np.add, sums).reshape(shape)


@operator("ConvInteger")
def _conv_integer(
    x: Any,
    w: Any,
    x_zero_point: Any = None,
    w_zero_point: Any = None,
    *,
    auto_pad: str = "NOTSET",
    dilations: Numbers = None,
    group: int = 1,
    kernel_shape: Numbers = None,
    pads: Numbers = None,
    strides: Numbers = None,
) -> Any:
    """As a product with the windows side by side, since some of `Conv`'s strategies round."""
    fits = x.ndim == w.ndim > 2 and group > 0 and not w.shape[0] % group
    if not fits or x.shape[1] != group * w.shape[1]:
        raise PlannerError(
            f"weights of {w.shape} in {group} groups don't suit an input of {x.shape}"
        )
    if x_zero_point is not None and x_zero_point.size != 1:
        raise PlannerError(f"its input has one zero point, not {x_zero_point.shape}")
    window = window_of(w, kernel_shape)
    sides = auto_padded(x, sides_of(x, window, strides, dilations, pads), auto_pad)
    x = np.pad(_centred(x, x_zero_point, 1), [(0, 0), (0, 0), *(side[3:] for side in sides)])
    lengths = [
        (n - each.span) // each.stride + 1 for n, each in zip(x.shape[2:], sides, strict=True)
    ]
    if min(lengths) < 1:
        raise PlannerError(f"its window of {w.shape[2:]} is larger than its padded input")
    picks = (
        [
            slice(start, start + (n - 1) * side.stride + 1, side.stride)
            for start in range(0, side.span, side.dilation)
        ]
        for n, side in zip(lengths, sides, strict=True)
    )
    windows = np.stack([x[..., *each] for each in itertools.product(*picks)], 2)
    terms = math.prod(w.shape[1:])
    windows = windows.reshape(x.shape[0], group, terms, math.prod(lengths))
    weights = _centred(w, w_zero_point, 0).reshape(group, w.shape[0] // group, terms)
    return _exactly(windows.mT, weights.mT).mT.reshape(x.shape[0], w.shape[0], *lengths)


def _requantised(sums: Any, scales: list[Any], y_scale: Any, zero: Any, axis: int) -> Any:
    first, second = (as_type(each, "float32") for each in scales)
    factor = first * second / as_type(_along(y_scale, axis, sums.ndim), "float32")
    return quantize(as_type(sums, "float32") * factor, _ONE, zero.reshape(()))


@operator("QLinearMatMul", limit="integers")
def _q_linear_matmul(
    a: Any,
    a_scale: Any,
    a_zero_point: Any,
    b: Any,
    b_scale: Any,
    b_zero_point: Any,
    y_scale: Any,
    y_zero_point: Any,
) -> Any:
    sums = _matmul_integer(a, b, a_zero_point, b_zero_point)
    scales = [_along(a_scale, -2, a.ndim), _along(b_scale, -1, b.ndim)]
    return _requantised(sums, scales, y_scale, y_zero_point, -2)


@operator("QLinearConv")
def _q_linear_conv(
    x: Any,
    x_scale: Any,
    x_zero_point: Any,
    w: Any,
    w_scale: Any,
    w_zero_point: Any,
    y_scale: Any,
    y_zero_point: Any,
    bias: Any = None,
    *,
    auto_pad: str = "NOTSET",
    dilations: Numbers = None,
    group: int = 1,
    kernel_shape: Numbers = None,
    pads: Numbers = None,
    strides: Numbers = None,
) -> Any:
    window: dict[str, Any] = {"dilations": dilations, "pads": pads, "strides": strides}
    window |= {"auto_pad": auto_pad, "group": group, "kernel_shape": kernel_shape}
    sums = _conv_integer(x, w, x_zero_point, w_zero_point, **window)
    sums = sums if bias is None else sums + along(bias.reshape(w.shape[0]), 1, x.ndim)
    scales = [x_scale.reshape(()), _along(w_scale, 1, x.ndim)]
    return _requantised(sums, scales, y_scale, y_zero_point, 1)
