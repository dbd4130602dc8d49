"""Operators that are worked out while planning."""

import math
from typing import Any

import numpy as np

from kernels_cl.dtypes import is_float
from planner.ir.templates import is_open
from planner.onnx.operators.registry import operator
from planner.onnx.operators.values import integers
from planner.tracing.pointwise import arange, filled
from planner.tracing.traced import tracing


@operator("Constant", limit="not sparse")
def _constant(
    *,
    value: Any = None,
    value_float: Any = None,
    value_floats: Any = None,
    value_int: Any = None,
    value_ints: Any = None,
) -> Any:
    numbers = zip((value_float, value_floats, value_int, value_ints), "ffqq", strict=True)
    (result,) = [np.array(x, kind) for x, kind in numbers if x is not None] or [value[...]]
    return result


@operator("ConstantOfShape", known="shape")
def _constant_of_shape(shape: Any, *, value: Any = None) -> Any:
    one: Any = np.float32(0) if value is None else value.reshape(())
    if shape.dtype == object:
        return filled(tracing.get(), integers(shape), one, one.dtype.name)
    return np.broadcast_to(one, integers(shape))


@operator("Shape")
def _shape(x: Any, *, start: int = 0, end: int | None = None) -> Any:
    return np.array(x.shape[start:end], object)


@operator("Size")
def _size(x: Any) -> Any:
    return np.array(x.size, object)


@operator("Range", known="start limit delta")
def _range(start: Any, limit: Any, delta: Any, *, stash_type: int = 1) -> Any:
    first, last, step = start.item(), limit.item(), delta.item()
    if is_open((first, last, step)):
        return arange(first, last, step)
    count = math.ceil((last - first) / step) if is_float(start.dtype) else -((first - last) // step)
    return (first + np.arange(count) * step).astype(start.dtype)


@operator("EyeLike")
def _eye_like(x: Any, *, dtype: str | None = None, k: int = 0) -> Any:
    rows, columns = x.shape
    return np.eye(rows, columns, k, dtype or x.dtype)
