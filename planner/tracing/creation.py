"""New arrays. NumPy hands most of these functions over when `like=` is a traced array."""

import operator
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from planner.ir import shapes
from planner.ir.graph import type_name
from planner.tracing.pointwise import arange, filled, result_type
from planner.tracing.refusals import unsupported
from planner.tracing.traced import Traced, implements, recorder_of, traced


@implements(np.full)
def _full(
    shape: Any, fill_value: Any, dtype: Any = None, order: str = "C", device: Any = None
) -> Traced:
    name = result_type(fill_value) if dtype is None else type_name(np.dtype(dtype))
    new = filled(recorder_of(), shapes.lengths(shape), fill_value, name)
    return new.copy(order)


def _same(
    value: int, shape: Any, dtype: Any = None, order: str = "C", device: Any = None
) -> Traced:
    return _full(shape, value, dtype or float, order)


@implements(np.identity)
def _identity(n: int, dtype: Any = None) -> Any:
    return _eye(n, dtype=dtype)


@implements(np.eye)
def _eye(
    N: int,
    M: int | None = None,
    k: int = 0,
    dtype: Any = None,
    order: str = "C",
    device: Any = None,
) -> Any:
    return _by_diagonals(operator.eq, N, M, k).astype(dtype or float).copy(order)


def _by_diagonals(test: Callable[..., Any], rows: int, columns: int | None, k: int) -> Any:
    return test(arange(rows)[:, None] + k, arange(rows if columns is None else columns))


@implements(np.asarray, np.asanyarray, views=True)
def as_array(
    a: Any, dtype: Any = None, order: Any = None, *, copy: Any = None, device: Any = None
) -> Any:
    if isinstance(a, list | tuple) and _has_traced(a):
        a = np.stack([as_array(each) for each in a])
    if not isinstance(a, Traced):
        # Nothing that is written into it could reach the NumPy array.
        values = traced(recorder_of(), np.asarray(a, dtype)).as_array()
        values.locked = "a NumPy array" * (isinstance(a, np.ndarray) and not copy)
        return values
    converted = a.astype(dtype or a.dtype, copy=bool(copy) or a.is_scalar)
    return converted if converted is a else converted.as_array()


@implements(np.array)
def _array(
    object: Any,
    dtype: Any = None,
    *,
    copy: Any = True,
    order: Any = "K",
    ndmin: int = 0,
    subok: bool = False,
) -> Any:
    new = as_array(object, dtype, copy=True)
    return new.reshape((1,) * (ndmin - new.ndim) + new.shape)


def _has_traced(value: Any) -> bool:
    return (
        any(map(_has_traced, value))
        if isinstance(value, list | tuple)
        else isinstance(value, Traced)
    )


@implements(np.linspace)
def _linspace(
    start: Any, stop: Any, num: int = 50, endpoint: bool = True, *, dtype: Any = None
) -> Any:
    """With NumPy's roundings."""
    if np.ndim(start) or np.ndim(stop):
        unsupported("np.linspace between arrays", "Broadcast start + step * np.arange(num).")
    places, kind = arange(num), result_type(start, stop, 1.0)
    start, stop = (filled(recorder_of(), (), each, kind) for each in (start, stop))
    values = places.astype(kind) * ((stop - start) / max(1, num - endpoint)) + start
    values = np.where(places == num - 1, stop, values) if endpoint and num > 1 else values
    return (np.floor(values) if np.dtype(dtype).kind in "iu" else values).astype(dtype or kind)


@implements(np.diag, views=True)
def _diag(v: Any, k: int = 0) -> Any:
    if v.ndim != 1:
        return v.diagonal(k)
    length = v.shape[0] + abs(k)
    row = np.pad(v, (max(k, 0), max(-k, 0)))
    return np.where(_by_diagonals(operator.eq, length, length, k), row, v.dtype.type(0))


def _triangle(test: Callable[..., Any], m: Any, k: int = 0) -> Any:
    rows, columns = (m.shape * 2)[-2:] if m.ndim == 1 else m.shape[-2:]
    return np.where(_by_diagonals(test, rows, columns, k), m, m.dtype.type(0))


@implements(np.meshgrid)
def _meshgrid(*xi: Any, copy: bool = True, sparse: bool = False, indexing: str = "xy") -> Any:
    if indexing not in ("xy", "ij"):
        unsupported(f"np.meshgrid with indexing={indexing!r}", 'Give "xy" or "ij".')
    axes = [1, 0, *range(2, len(xi))] if indexing == "xy" and xi[1:] else range(len(xi))
    lines = [
        traced(recorder_of(*xi), x).reshape([-1 if n == axis else 1 for n in range(len(xi))])
        for x, axis in zip(xi, axes, strict=True)
    ]
    return tuple(lines) if sparse else np.broadcast_arrays(*lines)


implements(np.zeros, np.empty)(partial(_same, 0))
implements(np.ones)(partial(_same, 1))
implements(np.triu)(partial(_triangle, operator.le))
implements(np.tril)(partial(_triangle, operator.ge))
