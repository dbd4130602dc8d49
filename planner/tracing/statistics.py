"""Quantiles, averages, covariances, histograms, and the reductions that pass over NaN."""

import math
import operator
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from costmodels import PlannerError
from kernels_cl.dtypes import is_float
from planner.ir import shapes
from planner.ir.conditions import agree
from planner.tracing.assignment import scattered
from planner.tracing.indices import checked, take
from planner.tracing.ordering import searchsorted
from planner.tracing.pointwise import filled, result_type
from planner.tracing.refusals import unsupported
from planner.tracing.traced import Traced, implements, recorder_of, traced


def _quantile(
    function: Callable[..., Any],
    a: Any,
    q: Any,
    axis: Any = None,
    *,
    method: str = "linear",
    keepdims: bool = False,
) -> Any:
    """For one of NumPy's four functions."""
    if method != "linear" or isinstance(q, Traced):
        unsupported(f"np.{function.__name__} with method={method!r}, or with a traced q")
    try:
        dtype = function(np.ones(2, a.dtype), q).dtype
    except (TypeError, ValueError) as error:
        raise PlannerError(f"np.{function.__name__}: {error}.") from error
    shares = np.ravel(q) / (100 if "percent" in function.__name__ else 1)
    axes = shapes.reduced_axes("max", a.shape, axis)
    kept = [n for each, n in enumerate(a.shape) if each not in axes]
    length = operator.index(math.prod(a.shape[each] for each in axes))
    rows = np.sort(np.moveaxis(a, axes, range(-len(axes), 0)).reshape((*kept, length)))
    passes_nan = function.__name__.startswith("nan") and is_float(a.dtype)
    last = np.maximum((rows == rows).sum(-1, keepdims=True) - 1, 0) if passes_nan else length - 1
    place = np.reshape(shares, (*[1] * len(kept), -1)) * last
    low = np.floor(place).astype(np.int64)
    weight = (place - low).astype(dtype)
    below, above = (
        np.take_along_axis(rows, each, -1).astype(dtype)
        for each in (low, np.minimum(low + 1, last))
    )
    gap = above - below
    result = np.where(weight < 0.5, below + gap * weight, above - gap * (1 - weight))
    if is_float(a.dtype) and not passes_nan:
        result = np.where(np.isnan(rows[..., -1:]), np.nan, result)
    shape = [1 if each in axes else n for each, n in enumerate(a.shape)] if keepdims else kept
    whole: Any = np.moveaxis(result, -1, 0).reshape((*np.shape(q), *shape))
    return whole.detached().as_array(False)


def _median(passes_nan: bool, a: Any, axis: Any = None, *, keepdims: bool = False) -> Any:
    """The mean of the middle two, which unlike a quantile keeps an infinity."""
    axes = shapes.reduced_axes("max", a.shape, axis)
    kept = [n for each, n in enumerate(a.shape) if each not in axes]
    length = math.prod(a.shape[each] for each in axes)
    rows = np.sort(np.moveaxis(a, axes, range(-len(axes), 0)).reshape((*kept, length)))
    rows = rows if is_float(a.dtype) else rows.astype(np.float64)
    is_number = rows == rows
    count = is_number.sum(-1, keepdims=True)
    low, high = (np.take_along_axis(rows, np.maximum(count - n, 0) // 2, -1) for n in (1, 0))
    middle = np.where(count % 2 == 1, low, np.concatenate([low, high], -1).mean(-1, keepdims=True))
    result: Any = middle if passes_nan else np.where(is_number[..., -1:], middle, np.nan)
    shape = [1 if each in axes else n for each, n in enumerate(a.shape)] if keepdims else kept
    return result.reshape(shape).detached().as_array(False)


@implements(np.average)
def _average(
    a: Any, axis: Any = None, weights: Any = None, returned: bool = False, *, keepdims: bool = False
) -> Any:
    a = traced(recorder_of(a, weights), a)
    if weights is None and not returned:
        return a.mean(axis, keepdims=keepdims)
    weights = np.ones_like(a) if weights is None else traced(a.recorder, weights)
    if weights.ndim == 1 < a.ndim and isinstance(axis, int):
        weights = weights.reshape((-1, *[1] * (a.ndim - 1 - shapes.axis(axis, a.ndim))))
    elif not agree(weights.shape, a.shape, "weight an average"):
        raise PlannerError(f"Weights of the shape {weights.shape} need an axis of {a.shape}.")
    dtype = np.result_type(a.dtype, weights.dtype, *["f8"] * (not is_float(a.dtype)))
    total = np.broadcast_to(weights, a.shape).sum(axis, dtype, keepdims=keepdims)
    mean = np.multiply(a, weights, dtype=dtype).sum(axis, keepdims=keepdims) / total
    return (mean, total) if returned else mean


@implements(np.ptp)
def _ptp(a: Any, axis: Any = None, *, keepdims: bool = False) -> Any:
    return a.max(axis, keepdims=keepdims) - a.min(axis, keepdims=keepdims)


@implements(np.cov)
def _cov(
    m: Any,
    y: Any = None,
    rowvar: bool = True,
    bias: bool = False,
    ddof: Any = None,
    *,
    dtype: Any = None,
) -> Any:
    given = [traced(recorder_of(m, y), each) for each in (m, y) if each is not None]
    if any(each.ndim not in (1, 2) for each in given):
        raise PlannerError("np.cov takes vectors and matrices.")
    dtype = dtype or np.result_type(*(each.dtype for each in given), np.float64)
    rows = [x[None] if x.ndim == 1 else x if rowvar else x.T for x in given]
    x = (np.concatenate(rows) if rows[1:] else rows[0]).astype(dtype)
    x = x - x.mean(1, keepdims=True)
    freedom = max(0, operator.index(x.shape[1]) - ((not bias) if ddof is None else ddof))
    return (x @ x.T / float(freedom)).squeeze()


@implements(np.corrcoef)
def _corrcoef(x: Any, y: Any = None, rowvar: bool = True, *, dtype: Any = None) -> Any:
    covariance = _cov(x, y, rowvar, dtype=dtype)
    if not covariance.ndim:
        return covariance / covariance
    deviation = np.sqrt(covariance.diagonal())
    return np.clip(covariance / deviation[:, None] / deviation, -1, 1)


@implements(np.bincount)
def _bincount(x: Any, weights: Any = None, minlength: int = 0) -> Any:
    x = traced(recorder_of(x, weights), x)
    if x.ndim != 1 or (weights is not None and not agree(np.shape(weights), x.shape, "count")):
        raise PlannerError("np.bincount takes a vector, and weights of its length.")
    x = x.astype(np.int64) if x.dtype.kind in "biu" else x
    if minlength == 0:
        last = np.concatenate([x, [-1]]).max()
        minlength = x.recorder.size_from(last + 1, "bins", x.size, is_bound=False)
    index = checked(x.recorder, np.where(x < 0, x - minlength, x), minlength)
    return _counts(index, minlength, weights, "float64")


def _counts(index: Any, bins: int, weights: Any, dtype: str) -> Any:
    recorder, dtype = index.recorder, "int64" if weights is None else dtype
    terms = filled(recorder, index.shape, 1 if weights is None else weights, dtype)
    return scattered(filled(recorder, (bins,), 0, dtype), index, terms, "sum")


@implements(np.histogram)
def _histogram(
    a: Any, bins: Any = 10, range: Any = None, density: Any = None, weights: Any = None
) -> Any:
    x = traced(recorder_of(a, bins, weights), a).ravel()
    if isinstance(bins, str):
        unsupported(f"np.histogram with bins={bins!r}", "Give their number, or their edges.")
    edges = traced(
        x.recorder, bins if isinstance(bins, Traced) and bins.ndim else _edges(x, bins, range)
    )
    count = operator.index(edges.shape[0]) - 1
    if np.ndim(bins):
        index = np.minimum(searchsorted(edges, x, "right") - 1, count - 1)
    else:  # A rounding may miss by one bin, which the edges then tell.
        x = x.astype(edges.dtype)
        share = (x - edges[0]) / (edges[-1] - edges[0])
        index = np.clip((share * count).astype(np.int32), 0, count - 1).astype(np.int64)
        is_past = (x >= take(edges, index + 1)) & (index < count - 1)
        index = index - (x < take(edges, index)) + is_past
    index = np.where((x >= edges[0]) & (x <= edges[-1]), index, -1)
    weights = None if weights is None else np.ravel(weights)
    counts = _counts(index, count, weights, "int64" if weights is None else result_type(weights))
    return counts / np.diff(edges).astype(np.float64) / counts.sum() if density else counts, edges


def _edges(x: Any, bins: Any, span: Any) -> Any:
    try:
        edges = np.histogram_bin_edges(np.zeros(0, x.dtype), bins, span)
    except (TypeError, ValueError) as error:
        raise PlannerError(f"np.histogram: {error}.") from error
    if np.ndim(bins) or span is not None or x.size == 0:
        return edges
    low, high = x.min().astype(edges.dtype), x.max().astype(edges.dtype)
    margin = (low == high).astype(edges.dtype) / 2
    return np.linspace(low - margin, high + margin, len(edges))


def _replacing_nan(
    function: Callable[..., Any], value: float, a: Any, *args: Any, **options: Any
) -> Any:
    return function(np.where(np.isnan(a), value, a) if is_float(a.dtype) else a, *args, **options)


def _without_nan(function: Callable[..., Any], a: Any, *args: Any, **options: Any) -> Any:
    return function(a, *args, **options, where=a == a)


def _extreme(
    function: Callable[..., Any], value: float, a: Any, axis: Any = None, *, keepdims: bool = False
) -> Any:
    """Where all are NaN, so is the result."""
    result = _replacing_nan(function, value, a, axis, keepdims=keepdims)
    if not is_float(result.dtype):
        return result
    chosen: Any = np.where((a == a).any(axis, keepdims=keepdims), result, np.nan)
    return chosen.as_array(False)


def _place_of(
    function: Callable[..., Any], value: float, a: Any, axis: Any = None, *, keepdims: bool = False
) -> Any:
    """Where all are NaN, NumPy raises, and so does an index that is out of range."""
    length = a.size if axis is None else a.shape[axis]
    place = _replacing_nan(function, value, a, axis, keepdims=keepdims)
    place = np.where((a == a).any(axis, keepdims=keepdims), place, length)
    return checked(a.recorder, place, length)


for _each in (np.quantile, np.percentile, np.nanquantile, np.nanpercentile):
    implements(_each)(partial(_quantile, _each))
implements(np.median)(partial(_median, False))
implements(np.nanmedian)(partial(_median, True))
for _name, _value in {"sum": 0, "prod": 1, "cumsum": 0, "cumprod": 1}.items():
    implements(getattr(np, f"nan{_name}"))(partial(_replacing_nan, getattr(np, _name), _value))
for _name in ("mean", "var", "std"):
    implements(getattr(np, f"nan{_name}"))(partial(_without_nan, getattr(np, _name)))
for _name, _end in {"min": np.inf, "max": -np.inf}.items():
    implements(getattr(np, f"nan{_name}"))(partial(_extreme, getattr(np, _name), _end))
    implements(getattr(np, f"nanarg{_name}"))(partial(_place_of, getattr(np, f"arg{_name}"), _end))
