"""Running folds along an axis, and their opposites: differences and gradients."""

import math
from functools import partial
from typing import Any

import numpy as np

from costmodels import PlannerError
from planner.ir import shapes
from planner.ir.graph import Node, type_name
from planner.tracing.assignment import FOLD_OF, as_elements, from_elements
from planner.tracing.pointwise import cast
from planner.tracing.refusals import unsupported
from planner.tracing.traced import Traced, implements, recorder_of, traced

_FOLDS = FOLD_OF | {"logical_or": "max", "logical_and": "min"}


def accumulated(ufunc: np.ufunc, a: Traced, axis: Any = 0, dtype: Any = None) -> Traced:
    """With None for an axis, along all elements in C order."""
    a, axis = (a.ravel(), 0) if axis is None else (a, shapes.axis(axis, a.ndim))
    wanted = type_name(ufunc.accumulate(np.ones(1, a.dtype), dtype=dtype).dtype)
    fold = _FOLDS[ufunc.__name__]
    is_ordered = fold in ("min", "max")
    x = as_elements(cast(a.recorder, a, wanted), is_ordered)
    lines = math.prod(a.shape[:axis]), a.shape[axis], math.prod(a.shape[axis + 1 :])
    node = Node("scan", lines, x.node.dtype, (x.reshape(lines).node,), attributes=fold)
    return from_elements(a.recorder.add(node).reshape(a.shape), wanted, is_ordered).detached()


def _running(ufunc: np.ufunc, a: Traced, axis: Any = None, dtype: Any = None) -> Traced:
    return accumulated(ufunc, a, axis, dtype)


def _cumulative(
    ufunc: np.ufunc, x: Any, *, axis: Any = None, dtype: Any = None, include_initial: bool = False
) -> Any:
    if axis is None and x.ndim > 1:
        raise PlannerError(f"A cumulative function of the shape {x.shape} needs an axis.")
    result = accumulated(ufunc, x, axis, dtype)
    widths = [(int(each == (axis or 0) % result.ndim), 0) for each in range(result.ndim)]
    return np.pad(result, widths, constant_values=ufunc.identity) if include_initial else result


def _part(x: Any, axis: int, start: int | None, stop: int | None) -> Any:
    return x[(*[slice(None)] * shapes.axis(axis, np.ndim(x)), slice(start, stop))]


@implements(np.diff, views=True)
def _diff(a: Any, n: int = 1, axis: int = -1, prepend: Any = None, append: Any = None) -> Any:
    if n < 0:
        raise PlannerError(f"np.diff takes an order of 0 or more, not {n}.")
    a = traced(recorder_of(a, prepend, append), a)
    axis = shapes.axis(axis, a.ndim)
    end = (*a.shape[:axis], 1, *a.shape[axis + 1 :])
    pieces = [
        x if np.ndim(x) else np.broadcast_to(x, end) for x in (prepend, a, append) if x is not None
    ]
    a = np.concatenate(pieces, axis) if pieces[1:] and n else a
    for _ in range(n):
        later, earlier = _part(a, axis, 1, None), _part(a, axis, None, -1)
        a = later != earlier if a.dtype == bool else later - earlier
    return a


@implements(np.gradient)
def _gradient(f: Any, *spacings: Any, axis: Any = None, edge_order: int = 1) -> Any:
    f = traced(recorder_of(f, *spacings), f)
    axes = range(f.ndim) if axis is None else [shapes.axis(n, f.ndim) for n in shapes.lengths(axis)]
    if len(spacings) < 2 and not np.ndim(spacings[0] if spacings else 1):
        spacings = (spacings or (1.0,)) * len(axes)
    if edge_order != 1 or len(spacings) != len(axes):
        unsupported(f"np.gradient with edge_order={edge_order} and {len(spacings)} spacings")
    f = f.astype(np.float64) if f.dtype.kind in "iu" else f
    results = [_slopes(f, *each).astype(f.dtype) for each in zip(axes, spacings, strict=True)]
    return tuple(results) if results[1:] else results[0]


def _slopes(f: Any, axis: int, spacing: Any) -> Any:
    if f.shape[axis] < 2:
        raise PlannerError(f"np.gradient needs two elements along axis {axis} of {f.shape}.")
    part = partial(_part, axis=axis)
    if not np.ndim(spacing):
        inner = (part(f, start=2, stop=None) - part(f, start=None, stop=-2)) / (2 * spacing)
        ends = np.diff(f, axis=axis) / spacing
    else:
        steps = np.diff(spacing).reshape((-1, *[1] * (f.ndim - 1 - axis)))
        ends, left, right = np.diff(f, axis=axis) / steps, steps[:-1], steps[1:]
        weighted = part(ends, start=None, stop=-1) * right + part(ends, start=1, stop=None) * left
        inner = weighted / (left + right)
    return np.concatenate([_part(ends, axis, 0, 1), inner, _part(ends, axis, -1, None)], axis)


@implements(np.trapezoid)
def _trapezoid(y: Any, x: Any = None, dx: Any = 1.0, axis: int = -1) -> Any:
    y = traced(recorder_of(y, x, dx), y)
    if x is not None:
        after = [1] * (y.ndim - 1 - shapes.axis(axis, y.ndim))
        dx = np.diff(x).reshape((-1, *after)) if np.ndim(x) == 1 else np.diff(x, axis=axis)
    return (dx * (_part(y, axis, 1, None) + _part(y, axis, None, -1)) / 2.0).sum(axis)


implements(np.cumsum)(partial(_running, np.add))
implements(np.cumprod)(partial(_running, np.multiply))
if hasattr(np, "cumulative_sum"):  # From NumPy 2.1 on.
    implements(np.cumulative_sum)(partial(_cumulative, np.add))
    implements(np.cumulative_prod)(partial(_cumulative, np.multiply))
