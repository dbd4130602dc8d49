"""What operators do alike with known arrays and traced ones."""

from collections.abc import Callable
from functools import wraps
from typing import Any

import numpy as np

from costmodels import PlannerError
from kernels_cl.dtypes import HALF_TYPES, arithmetic_of, is_float
from kernels_cl.faults import index_bounds
from planner.api.operations import basic
from planner.api.operations.eager import trace_or_run
from planner.ir import shapes
from planner.ir.templates import is_open
from planner.tracing import Traced
from planner.tracing.pointwise import arange


def as_type(x: Any, dtype: Any) -> Any:
    if is_float(x.dtype) and np.dtype(dtype).kind in "iu":
        return as_kernels(lambda each: each.astype(dtype), x)
    return x.astype(dtype, copy=False)


def as_kernels(function: Callable[..., Any], *values: Any) -> Any:
    """Computes known floats as it would traced ones. NumPy has other rules: it sums float16 in
    float16, and what it makes of a float that no integer holds depends on the processor."""
    if is_float(values[0].dtype):
        return trace_or_run(function, function, *values)
    return function(*values)


def alike(values: tuple[Any, ...]) -> tuple[Any, ...]:
    """ONNX promotes no types, where NumPy would."""
    if len(types := dict.fromkeys(each.dtype.name for each in values)) > 1:
        raise PlannerError(f"its inputs must have one type, not {' and '.join(types)}")
    return values


def widened(x: Any) -> Any:
    """In the type that its sums are kept in. Integers become float64."""
    return as_type(x, arithmetic_of(x.dtype.name) if is_float(x.dtype) else "float64")


def rounded_once(function: Callable[..., Any]) -> Callable[..., Any]:
    """For an operator of several steps. In float16, they would overflow or vanish where its result
    doesn't, and so would its attributes, which are float32."""

    @wraps(function)
    def wide(*values: Any, **attributes: Any) -> Any:
        if values[0].dtype not in HALF_TYPES:
            return function(*values, **attributes)
        wider = (each if each is None else widened(each) for each in values)
        return as_type(function(*wider, **attributes), values[0].dtype)

    return wide


def integers(given: Any) -> list[int]:
    """Of an attribute or of a known input."""
    return [] if given is None else [x if is_open(x) else int(x) for x in np.ravel(given)]


def axes_of(given: Any, rank: int) -> list[int]:
    """All of them, if none are given."""
    return [shapes.axis(each, rank) for each in integers(given)] or list(range(rank))


def sliced(x: Any, axis: int, part: slice | int) -> Any:
    return x[(*[slice(None)] * axis, part)]


def along(x: Any, axis: int, rank: int) -> Any:
    """A vector, shaped to broadcast along one axis."""
    return x.reshape(x.size, *[1] * (rank - axis - 1))


def take(x: Any, indices: Any, axis: int) -> Any:
    """Known indices that are evenly spaced make a view."""
    axis = shapes.axis(axis, x.ndim)
    if isinstance(indices, Traced) or (indices.ndim and is_open(x.shape[axis])):
        return basic.take(x, indices, axis)
    if is_open(x.shape[axis]):
        return sliced(x, axis, indices.item())
    index_bounds(x.shape[axis]).check(indices)
    if indices.ndim == 0:
        return sliced(x, axis, indices.item())
    if indices.ndim == 1 and indices.size > 1 and indices[0] >= 0:
        first, step = int(indices[0]), int(indices[1] - indices[0])
        if step > 0 and np.all(np.diff(indices) == step):
            return sliced(x, axis, slice(first, int(indices[-1]) + 1, step))
    return np.take(x, indices, axis)


def counted(length: int) -> Any:
    """`np.arange`, also of an open size."""
    return arange(length) if is_open(length) else np.arange(length)


def lowest(dtype: np.dtype[Any], sign: int = -1) -> Any:
    """The least value of a type, or with a positive `sign`, its greatest."""
    if dtype.kind in "iu":
        return np.iinfo(dtype).max if sign > 0 else np.iinfo(dtype).min
    return sign > 0 if dtype.kind == "b" else sign * np.inf
