"""Convolutions of any rank, as two-dimensional ones.

One axis gets a second of length one. With more than two, each tap of the first axis is a
convolution of its own, which takes that axis as part of the batch.
"""

from collections.abc import Callable, Sequence
from functools import reduce
from typing import Any

import numpy as np

from costmodels import PlannerError
from kernels_cl.dtypes import HALF_TYPES
from planner.api.operations.convolutions import conv2d, conv_transpose2d
from planner.onnx.operators.registry import one_of, operator
from planner.onnx.operators.values import along, sliced, take
from planner.onnx.operators.windows import (
    Numbers,
    Side,
    auto_padded,
    conflicting_pads,
    options_2d,
    sides_of,
    window_of,
)

_Convolve = Callable[[Any, Any, Any, Sequence[Side], int], Any]


@operator("Conv")
def _conv(
    x: Any,
    w: Any,
    bias: Any = None,
    *,
    auto_pad: str = "NOTSET",
    dilations: Numbers = None,
    group: int = 1,
    kernel_shape: Numbers = None,
    pads: Numbers = None,
    strides: Numbers = None,
) -> Any:
    sides = auto_padded(
        x, sides_of(x, window_of(w, kernel_shape), strides, dilations, pads), auto_pad
    )
    return _convolved(x, w, bias, sides, group)


@operator("ConvTranspose")
def _conv_transpose(
    x: Any,
    w: Any,
    bias: Any = None,
    *,
    auto_pad: str = "NOTSET",
    dilations: Numbers = None,
    group: int = 1,
    kernel_shape: Numbers = None,
    output_padding: Numbers = None,
    output_shape: Numbers = None,
    pads: Numbers = None,
    strides: Numbers = None,
) -> Any:
    """Here a side's `after` counts the output padding off, and may be negative."""
    one_of("auto_pad", auto_pad, ("NOTSET", "VALID", "SAME_UPPER", "SAME_LOWER"))
    sides = sides_of(x, window_of(w, kernel_shape), strides, dilations, pads)
    for axis, (side, length) in enumerate(zip(sides, x.shape[2:], strict=True)):
        extra = output_padding[axis] if output_padding else 0
        if output_shape or auto_pad.startswith("SAME"):
            wanted = output_shape[axis - len(sides)] if output_shape else length * side.stride
            total = (length - 1) * side.stride + side.span + extra - wanted
            side, extra = side.padded(max(0, total), auto_pad), extra + max(0, -total)
        elif auto_pad == "VALID":
            side = side.padded(0, auto_pad)
        if any(pads or ()) and not output_shape and side != sides[axis]:
            raise conflicting_pads(auto_pad)
        sides[axis] = side._replace(after=side.after - extra)
    return _spread(x, w, bias, sides, group)


def _convolved(x: Any, w: Any, bias: Any, sides: Sequence[Side], groups: int) -> Any:
    first, *rest = sides
    if not rest:
        return _in_one_row(_convolved, x, w, bias, first, groups)
    if len(rest) == 1:
        return conv2d(x, w, bias, **options_2d(*sides), groups=groups)
    if x.dtype in HALF_TYPES:
        return _in_float32(_convolved, x, w, bias, sides, groups)
    x = np.pad(x, [(0, 0), (0, 0), (first.before, first.after), *[(0, 0)] * len(rest)])
    starts = x.shape[2] - first.span + 1
    if starts < 1:
        raise PlannerError(f"the window spans {first.span}, and the padded input {x.shape[2]}")

    def part(tap: int) -> Any:
        start = tap * first.dilation
        layers = sliced(x, 2, slice(start, start + starts, first.stride))
        return _by_layer(_convolved, layers, w[:, :, tap], rest, groups)

    return _with_bias(reduce(np.add, map(part, range(first.taps))), bias)


def _spread(x: Any, w: Any, bias: Any, sides: Sequence[Side], groups: int) -> Any:
    first, *rest = sides
    if not rest:
        return _in_one_row(_spread, x, w, bias, first, groups)
    if len(rest) == 1:
        options = options_2d(*(side._replace(after=max(0, side.after)) for side in sides))
        extras = [max(0, -side.after) for side in sides]
        if all(n < max(side.stride, side.dilation) for n, side in zip(extras, sides, strict=True)):
            return conv_transpose2d(x, w, bias, **options, groups=groups, output_padding=extras)
        y = conv_transpose2d(x, w, **options, groups=groups)
        return _with_bias(np.pad(y, [(0, n) for n in (0, 0, *extras)]), bias)
    if x.dtype in HALF_TYPES:
        return _in_float32(_spread, x, w, bias, sides, groups)
    length = x.shape[2]
    places = np.arange(first.before, (length - 1) * first.stride + first.span - first.after)

    def part(tap: int) -> Any:
        layer, between = divmod(places - tap * first.dilation, first.stride)
        reached = (between == 0) & (layer >= 0) & (layer < length)
        y = take(_by_layer(_spread, x, w[:, :, tap], rest, groups), layer.clip(0, length - 1), 2)
        return np.where(along(reached, 2, x.ndim), y, 0)

    return _with_bias(reduce(np.add, map(part, range(first.taps))), bias)


def _in_float32(
    convolve: _Convolve, x: Any, w: Any, bias: Any, sides: Sequence[Side], groups: int
) -> Any:
    """Each tap's part of the sum is an array, which float16 would round or overflow."""
    wide, w, bias = (None if each is None else each.astype(np.float32) for each in (x, w, bias))
    return convolve(wide, w, bias, sides, groups).astype(x.dtype)


def _in_one_row(convolve: _Convolve, x: Any, w: Any, bias: Any, side: Side, groups: int) -> Any:
    return convolve(x[:, :, None], w[:, :, None], bias, (Side(), side), groups)[:, :, 0]


def _by_layer(convolve: _Convolve, x: Any, w: Any, sides: Sequence[Side], groups: int) -> Any:
    images, channels, layers, *plane = x.shape
    y = convolve(
        x.swapaxes(1, 2).reshape(images * layers, channels, *plane), w, None, sides, groups
    )
    return y.reshape(images, layers, *y.shape[1:]).swapaxes(1, 2)


def _with_bias(y: Any, bias: Any) -> Any:
    return y if bias is None else y + along(bias, 1, y.ndim)
