"""Indexing of traced values: basic indexing as a view, and one array of indices as a `take`."""

import operator
from typing import Any

import numpy as np

from costmodels import PlannerError
from kernels_cl.generated.expression import Term, Terms
from planner.ir import shapes
from planner.ir.conditions import at_least
from planner.ir.graph import Access, Formula, Node, view_of
from planner.ir.sizes import least
from planner.ir.views import TAKEN, Pick, View, along, broadcasting, fixed
from planner.tracing.axes import moveaxis
from planner.tracing.refusals import unsupported
from planner.tracing.traced import Traced, implements, recorder_of, traced


@implements(operator.getitem)
def _getitem(a: Traced, index: Any) -> Traced:
    given = list(index) if isinstance(index, tuple) else [index]
    arrays = [each for each in given if _is_array(each)]
    if len(arrays) > 1:
        unsupported("indexing with several arrays", "Use np.take or np.take_along_axis.")
    shape: list[int] = []
    picks: list[Pick] = []
    taken = 0
    for entry in _filled(given, a):
        if entry is None:
            shape.append(1)
            continue
        length = a.shape[len(picks)]
        if _is_array(entry):
            entry, taken = slice(None), len(shape)
        try:
            start, count, step = shapes.picked(length, entry)
        except (IndexError, TypeError, ValueError) as error:
            raise PlannerError(
                f"The index {entry!r} doesn't suit axis {len(picks)} of the shape {a.shape}. "
                f"Give a slice, or a whole number from {-length} to {length - 1}."
            ) from error
        if count is None:
            picks.append(fixed(start))
        else:
            picks.append(along(len(shape), count, start, step))
            shape.append(count)
    dotted = any(each is ... for each in given)
    view = a.viewed(view_of(a.node, tuple(picks), tuple(shape)), dotted)
    if not arrays:
        return view

    # Numbers count as arrays beside one, and where those lie apart, their axes come first.
    result = take(view, arrays[0], taken).as_array(dotted)
    fancy = [n for n, x in enumerate(given) if not (x is None or x is ... or isinstance(x, slice))]
    added = range(result.ndim - view.ndim + 1)
    if fancy[-1] - fancy[0] < len(fancy):
        return result
    return moveaxis(result, [taken + each for each in added], list(added))


def _is_array(entry: Any) -> bool:
    return isinstance(entry, Traced | list | tuple | range | np.ndarray | bool | np.bool_)


def _filled(given: list[Any], a: Traced) -> list[Any]:
    """With a slice for each axis that the index passes over."""
    dots = [position for position, entry in enumerate(given) if entry is ...] or [len(given)]
    missing = a.ndim - sum(entry is not None and entry is not ... for entry in given)
    if missing < 0 or len(dots) > 1:
        raise PlannerError(
            f"The index has too many entries for the shape {a.shape}. Give at most one for each "
            "axis, and at most one `...`."
        )
    return [*given[: dots[0]], *[slice(None)] * missing, *given[dots[0] + 1 :]]


@implements(np.take)
def take(a: Any, indices: Any, axis: int | None = None) -> Traced:
    table, index, axis = _operands(a, indices, axis)
    shape = (*table.shape[:axis], *index.shape, *table.shape[axis + 1 :])
    places = (each if each < axis else each + index.ndim - 1 for each in range(table.ndim))
    view = tuple(map(along, places, table.shape))
    return _taken(table, view, axis, index, broadcasting(index.shape, axis + index.ndim), shape)


@implements(np.take_along_axis)
def _take_along_axis(arr: Any, indices: Any, axis: int | None = -1) -> Traced:
    table, index, axis = _operands(arr, indices, axis)
    if table.ndim != index.ndim:
        raise PlannerError(
            f"take_along_axis of {table.shape} got indices of {index.shape}. Give as many axes."
        )
    shape = shapes.broadcast((*table.shape[:axis], 1, *table.shape[axis + 1 :]), index.shape)
    views = [broadcasting(each.shape, len(shape)) for each in (table, index)]
    return _taken(table, views[0], axis, index, views[1], shape)


def _operands(a: Any, indices: Any, axis: int | None) -> tuple[Traced, Traced, int]:
    recorder = recorder_of(a, indices)
    if isinstance(indices, list | tuple | range) and not indices:
        indices = np.zeros(0, np.int64)
    table, index = traced(recorder, a), traced(recorder, indices)
    if index.dtype.kind == "b":
        unsupported("indexing with a mask, whose result has no fixed shape", "Use np.where.")
    if index.dtype.kind not in "iu":
        raise PlannerError(
            f"Indices must be integers, not {index.dtype}. Convert them with astype."
        )
    table, axis = (table.ravel(), 0) if axis is None else (table, shapes.axis(axis, table.ndim))
    if not at_least(table.shape[axis], least(index.size, 1), "take from an axis"):
        raise PlannerError(f"Axis {axis} of the shape {table.shape} has nothing to take.")
    recorder.indexes(index.node, table.shape[axis])
    return table, index, axis


def _taken(
    table: Traced, view: View, axis: int, index: Traced, places: View, shape: tuple[int, ...]
) -> Traced:
    terms, dtype = Terms(), table.node.dtype
    wide = terms.cast(terms.load(1, index.node.dtype), "int64")
    expression = terms.expression(terms.add(Term("take", dtype, (wide,))))
    access = Access((*view[:axis], Pick(TAKEN), *view[axis + 1 :]), table.shape[axis])
    formula = Formula(expression, (access, Access(places)), shape)
    return table.recorder.add(
        Node("formula", shape, dtype, (table.node, index.node), formula=formula)
    )
