"""Pools of any rank. A maximum and a mean are separable, so they are two-dimensional ones."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from planner.api.operations.pools import pool
from planner.onnx.model import UnsupportedError
from planner.onnx.operators.registry import operator
from planner.onnx.operators.values import as_type, take
from planner.onnx.operators.windows import Numbers, Side, auto_padded, options_2d, sides_of


@operator(
    "AveragePool",
    limit="pads less than the window, and stated if `count_include_pad` meets an overhang",
)
def _average_pool(
    x: Any,
    *,
    kernel_shape: Sequence[int],
    auto_pad: str = "NOTSET",
    ceil_mode: int = 0,
    count_include_pad: int = 0,
    dilations: Numbers = None,
    pads: Numbers = None,
    strides: Numbers = None,
) -> Any:
    sides = auto_padded(x, sides_of(x, kernel_shape, strides, dilations, pads), auto_pad)
    kind = "mean_with_padding" if count_include_pad else "mean"
    rounds_up = bool(ceil_mode) and auto_pad == "NOTSET"
    y = _pooled(kind, x, sides, rounds_up)
    lengths = zip(sides, x.shape[2:], y.shape[2:], strict=True)
    overhangs = any((count - 1) * side.stride + side.span > n for side, n, count in lengths)
    if rounds_up and count_include_pad and pads is None and overhangs:
        raise UnsupportedError(
            "ceil_mode with count_include_pad needs pads to be stated, even as zeros. Without "
            "them, ONNX's reference counts the overhang of the last window and onnxruntime doesn't"
        )
    return y


@operator("MaxPool", limit="pads less than the window")
def _max_pool(
    x: Any,
    *,
    kernel_shape: Sequence[int],
    auto_pad: str = "NOTSET",
    ceil_mode: int = 0,
    dilations: Numbers = None,
    pads: Numbers = None,
    storage_order: int = 0,
    strides: Numbers = None,
    outputs: Sequence[str],
) -> Any:
    """Its integers have eight bits, which float32 holds exactly."""
    sides = auto_padded(x, sides_of(x, kernel_shape, strides, dilations, pads), auto_pad)
    floats = as_type(x, "float32") if x.dtype.itemsize == 1 else x
    y = as_type(_pooled("max", floats, sides, bool(ceil_mode) and auto_pad == "NOTSET"), x.dtype)
    return (y, _places_of_maxima(x, y.shape, sides, storage_order)) if any(outputs[1:]) else y


def _pooled(kind: str, x: Any, sides: Sequence[Side], ceil_mode: bool) -> Any:
    def planes(x: Any, rows: Side, columns: Side) -> Any:
        options = {"kernel_size": (rows.taps, columns.taps), "ceil_mode": ceil_mode}
        return pool("pooling", kind, x, options | options_2d(rows, columns))

    if len(sides) == 1:
        return planes(x[:, :, None], Side(), *sides)[:, :, 0]
    y = planes(x.reshape(x.shape[0], math.prod(x.shape[1:-2]), *x.shape[-2:]), *sides[-2:])
    shape = [*x.shape[:-2], *y.shape[2:]]
    for axis, side in enumerate(sides[:-2], 2):
        layers = (x.shape[0], math.prod(shape[1:axis]), shape[axis], math.prod(shape[axis + 1 :]))
        y = planes(y.reshape(layers), side, Side())
        shape[axis] = y.shape[2]
    return y.reshape(shape)


def _places_of_maxima(x: Any, shape: Sequence[int], sides: Sequence[Side], order: int) -> Any:
    """In all of `x`. With an `order` of 1, each plane is counted in Fortran's."""
    rank, plane = len(sides), x.shape[2:]
    grids = []
    for axis, side in enumerate(sides):
        starts = np.arange(shape[2 + axis]) * side.stride - side.before
        at = starts[:, None] + np.arange(side.taps) * side.dilation
        # A tap in the padding repeats the window's first real one.
        first = np.take_along_axis(at, np.argmax(at >= 0, 1, keepdims=True), 1)
        at = np.where((at >= 0) & (at < plane[axis]), at, first)
        grids.append(np.expand_dims(at, [n for n in range(2 * rank) if n % rank != axis]))
    read, reported = (
        np.ravel_multi_index(grids, plane, "clip", way).reshape(math.prod(shape[2:]), -1)
        for way in ("C", "F" if order else "C")
    )
    planes = x.reshape(math.prod(shape[:2]), math.prod(plane))
    taps = np.argmax(take(planes, read, 1), 2) + np.arange(len(read)) * read.shape[1]
    places = take(reported.ravel(), taps, 0) + np.arange(len(planes))[:, None] * planes.shape[1]
    return places.reshape(shape)
