"""Functions whose results have lengths that depend on values."""

from typing import Any

import numpy as np

from costmodels import PlannerError
from kernels_cl.dtypes import is_float
from planner.ir import shapes
from planner.ir.sizes import least
from planner.tracing.assignment import scattered
from planner.tracing.indices import take
from planner.tracing.pointwise import arange, cast, filled
from planner.tracing.refusals import unsupported
from planner.tracing.selections import is_same
from planner.tracing.traced import Traced, implements, traced


@implements(np.flatnonzero)
def _flatnonzero(a: Traced, what: str = "selected") -> Traced:
    """Masks that are written alike have one length, and one wait."""
    recorder, mask = a.recorder, cast(a.recorder, a, "bool").ravel()
    for other, indices in () if recorder.is_in_body else recorder.indices_of.items():
        if is_same(other, mask.node):
            return Traced(recorder, indices)
    length = recorder.size_from(mask.sum(), what, mask.size)
    places: Any = np.where(mask, np.cumsum(mask) - 1, -1)
    found = scattered(filled(recorder, (length,), 0, "int64"), places, arange(mask.size), "last")
    recorder.indices_of[mask.node] = found.node
    return found


@implements(np.nonzero)
def _nonzero(a: Traced) -> tuple[Any, ...]:
    if not a.ndim:
        raise PlannerError("np.nonzero takes an array with axes. Use np.atleast_1d first.")
    rest, found = _flatnonzero(a), []
    for length in a.shape[:0:-1]:
        rest, place = rest // length, rest % length
        found.append(place)
    return rest, *found[::-1]


@implements(np.argwhere)
def _argwhere(a: Traced) -> Any:
    return np.stack(_nonzero(a), 1) if a.ndim else _flatnonzero(a)[:, None][:, :0]


@implements(np.compress)
def _compress(condition: Any, a: Any, axis: int | None = None) -> Traced:
    if np.ndim(condition) != 1:
        raise PlannerError(f"np.compress takes a vector, not the shape {np.shape(condition)}.")
    return take(a, np.flatnonzero(condition), axis)


@implements(np.extract)
def _extract(condition: Any, arr: Any) -> Traced:
    return take(arr, np.flatnonzero(condition))


@implements(np.unique)
def _unique(
    ar: Traced,
    return_index: bool = False,
    return_inverse: bool = False,
    return_counts: bool = False,
    axis: int | None = None,
    *,
    equal_nan: bool = True,
    sorted: bool = True,
) -> Any:
    if axis is not None and (shapes.axis(axis, ar.ndim) or ar.ndim > 1):
        unsupported("np.unique along an axis", "Give each row one integer key.")
    recorder, order = ar.recorder, np.argsort(flat := ar.ravel())
    values = take(flat, order)
    differs = values[1:] != values[:-1]
    if equal_nan and is_float(ar.dtype):
        differs &= ~np.isnan(values[:-1])
    is_first: Any = np.concatenate([filled(recorder, (least(flat.size, 1),), 1, "bool"), differs])
    starts = _flatnonzero(is_first, "unique")
    results: list[Any] = [take(values, starts)]
    if return_index:
        results.append(take(order, starts))
    if return_inverse:
        zeros, groups = filled(recorder, flat.shape, 0, "int64"), np.cumsum(is_first) - 1
        results.append(scattered(zeros, traced(recorder, order), groups, "last").reshape(ar.shape))
    if return_counts:
        edges = np.concatenate([starts, filled(recorder, (1,), flat.size, "int64")])
        results.append(edges[1:] - edges[:-1])
    return tuple(results) if results[1:] else results[0]
