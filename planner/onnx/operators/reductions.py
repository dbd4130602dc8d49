"""Reductions. Unlike NumPy's, they keep their input's type, and an extreme of nothing exists."""

import math
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from kernels_cl.dtypes import is_float
from planner.ir import shapes
from planner.onnx.operators.arithmetic import divide
from planner.onnx.operators.registry import operator
from planner.onnx.operators.values import as_kernels, as_type, axes_of, integers, lowest, widened

_Axes = tuple[int, ...]
_Fold = Callable[[Any, _Axes], Any]
"""It keeps the reduced axes."""


def _sum(x: Any, axes: _Axes) -> Any:
    return np.sum(x, axes, x.dtype, keepdims=True)


def _mean(x: Any, axes: _Axes) -> Any:
    if is_float(x.dtype):
        return np.mean(x, axes, keepdims=True)
    total = np.sum(x, axes, keepdims=True)
    return divide(total, np.array(int(math.prod(x.shape[axis] for axis in axes)), total.dtype))


def _extreme(fold: Callable[..., Any], sign: int, x: Any, axes: _Axes) -> Any:
    if all(x.shape[axis] for axis in axes):
        return fold(x, axes, keepdims=True)
    shape = [1 if axis in axes else length for axis, length in enumerate(x.shape)]
    return np.full(shape, lowest(x.dtype, -sign), x.dtype)


def _log_sum_exp(x: Any, axes: _Axes) -> Any:
    greatest = _extreme(np.max, 1, x := widened(x), axes)
    shift = np.where(np.isinf(greatest), 0, greatest)
    return np.log(_sum(np.exp(x - shift), axes)) + shift


_FOLDS: dict[str, _Fold] = {
    "Sum": _sum,
    "Mean": _mean,
    "Prod": lambda x, axes: np.prod(x, axes, x.dtype, keepdims=True),
    "Max": partial(_extreme, np.max, 1),
    "Min": partial(_extreme, np.min, -1),
    "L1": lambda x, axes: _sum(np.abs(x), axes),
    "L2": lambda x, axes: np.sqrt(_sum(np.square(widened(x)), axes)),
    "SumSquare": lambda x, axes: _sum(np.square(widened(x) if is_float(x.dtype) else x), axes),
    "LogSum": lambda x, axes: np.log(_sum(widened(x), axes)),
    "LogSumExp": _log_sum_exp,
}


def _reduce(
    fold: _Fold, x: Any, axes: Any = None, *, keepdims: int = 1, noop_with_empty_axes: int = 0
) -> Any:
    chosen = () if noop_with_empty_axes and not integers(axes) else tuple(axes_of(axes, x.ndim))
    result = as_type(as_kernels(lambda x: fold(x, chosen), x), x.dtype)
    return result if keepdims else np.squeeze(result, chosen)


def _place(
    fold: Callable[..., Any],
    x: Any,
    *,
    axis: int = 0,
    keepdims: int = 1,
    select_last_index: int = 0,
) -> Any:
    axis = shapes.axis(axis, x.ndim)
    if select_last_index:
        return x.shape[axis] - 1 - fold(np.flip(x, axis), axis, keepdims=bool(keepdims))
    return fold(x, axis, keepdims=bool(keepdims))


def _over_planes(fold: _Fold, x: Any) -> Any:
    return as_kernels(lambda x: fold(x, tuple(range(2, x.ndim))), x)


for _name, _fold in _FOLDS.items():
    operator(f"Reduce{_name}", known="axes")(partial(_reduce, _fold))
operator("ArgMax")(partial(_place, np.argmax))
operator("ArgMin")(partial(_place, np.argmin))
operator("GlobalAveragePool")(partial(_over_planes, _mean))
operator("GlobalMaxPool")(partial(_over_planes, _FOLDS["Max"]))
