"""Sorting, and searching in what is sorted."""

import math
import operator
from typing import Any

import numpy as np

from costmodels import PlannerError
from kernels_cl.dtypes import is_float
from planner.ir import shapes
from planner.ir.conditions import at_least
from planner.ir.graph import Node
from planner.tracing.assignment import as_elements
from planner.tracing.axes import moveaxis
from planner.tracing.indices import take
from planner.tracing.pointwise import cast, filled, result_type
from planner.tracing.refusals import unsupported
from planner.tracing.traced import Traced, call, implements, recorder_of, traced

_MOST_COMPARED = 16


def first_places(a: Traced, axis: int, keep: Any = None, descending: bool = False) -> Traced:
    """The places of the first few along an axis, or of all, in a stable order."""
    x = moveaxis(as_elements(a, is_ordered=True), shapes.axis(axis, a.ndim), -1)
    rows, length = math.prod(x.shape[:-1]), x.shape[-1]
    keep = length if keep is None else shapes.whole(keep)
    if not (
        at_least(keep, 0, "take the first few") and at_least(length, keep, "take the first few")
    ):
        raise PlannerError(f"k={keep} doesn't suit an axis of length {length}. Give 0 to {length}.")
    source = x.reshape((rows, length)).node
    places = a.recorder.add(Node("sort", (rows, keep), "int64", (source,), attributes=descending))
    return moveaxis(places.reshape((*x.shape[:-1], keep)), -1, axis)


@implements(np.argsort)
def _argsort(a: Traced, axis: int | None = -1, kind: Any = None, *, stable: Any = None) -> Traced:
    return first_places(a.ravel(), 0) if axis is None else first_places(a, axis)


@implements(np.sort)
def _sort(a: Traced, axis: int | None = -1, kind: Any = None, *, stable: Any = None) -> Traced:
    return call(np.take_along_axis, a, _argsort(a, axis), axis)


@implements(np.argpartition)
def _argpartition(a: Traced, kth: Any, axis: int | None = -1, kind: Any = None) -> Traced:
    """A sorted array is partitioned at every place."""
    length = a.size if axis is None else a.shape[shapes.axis(axis, a.ndim)]
    if not all(-length <= each < length for each in shapes.lengths(kth)):
        raise PlannerError(f"kth={kth!r} is out of range for an axis of length {length}.")
    return _argsort(a, axis)


@implements(np.partition)
def _partition(a: Traced, kth: Any, axis: int | None = -1, kind: Any = None) -> Traced:
    return call(np.take_along_axis, a, _argpartition(a, kth, axis), axis)


@implements(np.searchsorted)
def searchsorted(a: Any, v: Any, side: str = "left", sorter: Any = None) -> Any:
    recorder = recorder_of(a, v, sorter)
    a, v = traced(recorder, a), traced(recorder, v)
    if a.ndim != 1 or side not in ("left", "right"):
        raise PlannerError('np.searchsorted takes a vector, and "left" or "right" for its side.')
    dtype = result_type(a, v)
    a, v = (cast(recorder, x, dtype) for x in (a if sorter is None else take(a, sorter), v))

    def is_before(entry: Any, value: Any) -> Any:
        return _is_less(entry, value) if side == "left" else ~_is_less(value, entry)

    if (length := operator.index(a.shape[0])) <= _MOST_COMPARED:
        return is_before(a, v[..., None]).sum(-1)
    first: Any = filled(recorder, v.shape, 0, "int64")
    while length > 1:
        half, length = length // 2, length - length // 2
        first = first + half * is_before(take(a, first + (half - 1)), v)
    return (first + is_before(take(a, first), v)).as_array(False)


def _is_less(a: Any, b: Any) -> Any:
    """NaN comes last."""
    return (a < b) | (np.isnan(b) & ~np.isnan(a)) if is_float(a.dtype) else a < b


@implements(np.digitize)
def _digitize(x: Any, bins: Any, right: bool = False) -> Any:
    side = "left" if right else "right"
    if isinstance(bins, Traced):
        falling = bins.shape[0] - searchsorted(bins[::-1], x, side)
        return np.where(bins[0] > bins[-1], falling, searchsorted(bins, x, side))
    try:
        np.digitize(0, bins := np.asarray(bins))
    except ValueError as error:
        raise PlannerError(f"np.digitize: {error}.") from error
    if bins.size and bins[0] > bins[-1]:
        return len(bins) - searchsorted(bins[::-1], x, side)
    return searchsorted(bins, x, side)


@implements(np.interp)
def _interp(
    x: Any, xp: Any, fp: Any, left: Any = None, right: Any = None, period: Any = None
) -> Any:
    if period is not None:
        unsupported("np.interp with a period", "Wrap x with %, and extend xp and fp by a point.")
    x, xp, fp = (cast(recorder_of(x, xp, fp), each, "float64") for each in (x, xp, fp))
    if xp.ndim != 1 or xp.shape != fp.shape or xp.shape[0] == 0:
        raise PlannerError(
            f"np.interp takes two vectors of one length, not {xp.shape} and {fp.shape}."
        )
    low = np.maximum(searchsorted(xp, x, "right") - 1, 0)
    high = np.minimum(low + 1, xp.shape[0] - 1)
    x0, x1, y0, y1 = (take(table, place) for table in (xp, fp) for place in (low, high))
    slope = (y1 - y0) / (x1 - x0)
    inside = np.where(np.isnan(from_low := slope * (x - x0) + y0), slope * (x - x1) + y1, from_low)
    inside = np.where((x == x0) | (np.isnan(inside) & (y0 == y1) & ~np.isnan(x)), y0, inside)
    inside = np.where(x > xp[-1], fp[-1] if right is None else right, inside)
    result: Any = np.where(x < xp[0], fp[0] if left is None else left, inside)
    return result.as_array(False)


@implements(np.isin)
def _isin(
    element: Any, test_elements: Any, assume_unique: bool = False, invert: bool = False
) -> Any:
    recorder = recorder_of(element, test_elements)
    x, tests = traced(recorder, element), traced(recorder, test_elements).ravel()
    if tests.shape[0] <= _MOST_COMPARED:
        found = (x[..., None] == tests).any(-1)
    else:
        tests = _sort(tests)
        found = take(tests, np.minimum(searchsorted(tests, x), tests.shape[0] - 1)) == x
    return (~found if invert else found).as_array()
