"""Operators that pick values by index."""

import math
from typing import Any

import numpy as np

from planner.ir import shapes
from planner.ir.templates import is_open
from planner.onnx.operators.registry import operator
from planner.onnx.operators.values import along, as_type, counted, take
from planner.tracing.traced import traced, tracing


@operator("Gather")
def _gather(x: Any, indices: Any, *, axis: int = 0) -> Any:
    return take(x, indices, axis)


@operator("GatherElements")
def _gather_elements(x: Any, indices: Any, *, axis: int = 0) -> Any:
    """The indices may be shorter along the other axes, where NumPy would broadcast them."""
    axis = shapes.axis(axis, x.ndim)
    part = (slice(None if each == axis else n) for each, n in enumerate(indices.shape))
    return np.take_along_axis(x[tuple(part)], indices, axis)


@operator("GatherND")
def _gather_nd(x: Any, indices: Any, *, batch_dims: int = 0) -> Any:
    batch, depth = x.shape[:batch_dims], batch_dims + indices.shape[-1]
    count = math.prod(x.shape[:depth])
    place: Any = counted(math.prod(batch)).reshape(batch + (1,) * (indices.ndim - 1 - batch_dims))
    place = traced(tracing.get(), place) if is_open(x.shape) else place
    for position, length in enumerate(x.shape[batch_dims:depth]):
        # Taking from a range checks the index, and counts a negative one from the end.
        place = place * length + take(counted(length), indices[..., position], 0)
    return take(x.reshape(count, *x.shape[depth:]), place, 0)


@operator("OneHot", known="depth")
def _one_hot(indices: Any, depth: Any, values: Any, *, axis: int = -1) -> Any:
    axis, count = shapes.axis(axis, indices.ndim + 1), int(depth.item())
    index = np.expand_dims(as_type(indices, "int64"), axis)
    hot = np.where(index < 0, index + count, index) == along(np.arange(count), axis, index.ndim)
    return np.where(hot, values[1], values[0])


@operator("Trilu")
def _trilu(x: Any, k: Any = None, *, upper: int = 1) -> Any:
    rows, columns = map(counted, x.shape[-2:])
    diagonals = rows[:, None] + (0 if k is None else k.reshape(()))
    return np.where(columns >= diagonals if upper else columns <= diagonals, x, x.dtype.type(0))


@operator("NonZero")
def _non_zero(x: Any) -> Any:
    return np.argwhere(x).T


@operator("Compress")
def _compress(x: Any, condition: Any, *, axis: int | None = None) -> Any:
    return take(x.ravel() if axis is None else x, np.flatnonzero(condition), axis or 0)
