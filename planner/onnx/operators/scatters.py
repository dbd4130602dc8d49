"""Operators that scan, sort and scatter."""

from typing import Any

import numpy as np

from kernels_cl.dtypes import arithmetic_of, is_float
from planner.ir import shapes
from planner.onnx.operators.registry import one_of, operator
from planner.onnx.operators.values import counted
from planner.tracing.assignment import assign
from planner.tracing.ordering import first_places
from planner.tracing.scans import accumulated
from planner.tracing.traced import Traced, traced, tracing

_FOLDS = {"none": "last", "add": "sum", "mul": "prod", "min": "min", "max": "max"}


def _running(ufunc: np.ufunc, x: Any, axis: Any, exclusive: int, reverse: int) -> Any:
    axis = shapes.axis(int(axis.item()), x.ndim)
    lines = np.moveaxis(x, axis, 0)[:: -1 if reverse else 1]
    if exclusive:
        lines = np.concatenate([np.full_like(lines[:1], ufunc.identity), lines[:-1]])
    run: Any = accumulated if isinstance(lines, Traced) else np.ufunc.accumulate
    return np.moveaxis(run(ufunc, lines, 0, x.dtype)[:: -1 if reverse else 1], 0, axis)


@operator("CumSum", known="axis")
def _cumsum(x: Any, axis: Any, *, exclusive: int = 0, reverse: int = 0) -> Any:
    return _running(np.add, x, axis, exclusive, reverse)


@operator("CumProd", known="axis")
def _cumprod(x: Any, axis: Any, *, exclusive: int = 0, reverse: int = 0) -> Any:
    return _running(np.multiply, x, axis, exclusive, reverse)


@operator("TopK", known="k")
def _top_k(x: Any, k: Any, *, axis: int = -1, largest: int = 1, sorted: int = 1) -> Any:
    x = traced(tracing.get(), x)
    places: Any = first_places(x, axis, np.asarray(k).item(), bool(largest))
    return np.take_along_axis(x, places, axis), places


def _with(x: Any, index: Any, updates: Any, reduction: str) -> Any:
    one_of("reduction", reduction, [*_FOLDS, "mean"])
    if reduction == "mean":
        wide = arithmetic_of(x.dtype.name) if is_float(x.dtype) else "int64"
        total = _with(x.astype(wide), index, updates, "add")
        count = _with(np.ones_like(x, wide), index, 1, "add")
        return (total / count if is_float(x.dtype) else total // count).astype(x.dtype)
    result = traced(tracing.get(), x).copy()
    assign(result, index, updates, _FOLDS[reduction])
    return result


@operator("ScatterElements", "Scatter")
def _scatter_elements(
    x: Any, indices: Any, updates: Any, *, axis: int = 0, reduction: str = "none"
) -> Any:
    places = [
        counted(n)[(..., *[None] * (x.ndim - 1 - own))] for own, n in enumerate(indices.shape)
    ]
    places[shapes.axis(axis, x.ndim)] = indices
    return _with(x, tuple(places), updates, reduction)


@operator("ScatterND")
def _scatter_nd(x: Any, indices: Any, updates: Any, *, reduction: str = "none") -> Any:
    return _with(x, tuple(indices[..., n] for n in range(indices.shape[-1])), updates, reduction)
