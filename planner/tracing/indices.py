"""Indexing of traced values: basic indexing as a view, and arrays of indices as a `take`."""

import math
import operator
from collections.abc import Mapping
from typing import Any

import numpy as np

from costmodels import PlannerError
from kernels_cl.generated.expression import Term, Terms
from planner.ir import shapes
from planner.ir.conditions import agree, at_least
from planner.ir.graph import Access, Formula, Node
from planner.ir.sizes import least
from planner.ir.templates import is_open
from planner.ir.views import TAKEN, Pick, View, along, broadcasting, fixed
from planner.tracing.axes import broadcast_to, moveaxis
from planner.tracing.memory import Picked
from planner.tracing.refusals import unsupported
from planner.tracing.selections import Selection
from planner.tracing.traced import Recorder, Traced, implements, recorder_of, traced


@implements(operator.getitem, views=True)
def _getitem(a: Traced, index: Any) -> Any:
    given = entries_of(a, index)
    if (masked := masked_view(a, given)) is not None:
        return Selection.of(*masked)
    given = entries_of(a, index, Traced)
    dotted = any(each is ... for each in given)
    view, arrays = basic_view(a, given, dotted)
    if not arrays:
        return view
    if are_numbers(arrays) and (dotted or view.ndim > len(arrays)):
        return picked(view, arrays)
    return _gathered(view, arrays, first_axis(given, arrays)).as_array(dotted)


def are_numbers(arrays: Mapping[int, Any]) -> bool:
    """NumPy takes such indices as it does ints, and gives a view."""
    return all(isinstance(x, Traced) and x.is_scalar for x in arrays.values())


def picked(view: Traced, arrays: Mapping[int, Traced]) -> Traced:
    recorder, rest = view.recorder, [n for n in range(view.ndim) if n not in arrays]

    def write(whole: Node, part: Node) -> Node:
        index = tuple(arrays.get(n, slice(None)) for n in range(len(whole.shape)))
        (target := Traced(recorder, whole))[index] = Traced(recorder, part)
        return target.node

    def read(whole: Node) -> Node:
        return recorder.ruled(_gathered, Traced(recorder, whole), arrays, 0).node  # type: ignore[no-any-return]

    first = (along(rest.index(n), m) if n in rest else fixed(0) for n, m in enumerate(view.shape))
    shape, indices = tuple(view.shape[n] for n in rest), tuple(x.node for x in arrays.values())
    return view.picked(Picked(tuple(first), shape, indices=indices, read=read, write=write))


def _gathered(view: Traced, arrays: Mapping[int, Any], first: int) -> Traced:
    view.recorder.has_turned = True
    if len(arrays) == 1:
        ((axis, indices),) = arrays.items()
        result = take(view, indices, axis)
    else:
        rows, indices = as_rows(view, arrays)
        result, axis = take(rows, indices, 0), 0
    added = range(np.ndim(indices))
    moved = moveaxis(result, [axis + n for n in added], [first + n for n in added])
    return moved.detached()


def entries_of(a: Traced, index: Any, others: Any = ()) -> list[Any]:
    """A mask that is known becomes its indices, and so does one of the type `others`."""
    given = list(index) if isinstance(index, tuple) else [index]
    given = [x.as_traced() if isinstance(x, Selection) else x for x in given]
    given = [np.asarray(x) if type(x) is list and x and type(x[0]) is bool else x for x in given]
    entries: list[Any] = []
    for position, entry in enumerate(given):
        if isinstance(entry, (np.ndarray, others)) and entry.dtype == bool and entry.ndim:
            _check_mask(a, entry, given[:position], given[position + 1 :])
            entries += np.nonzero(entry)
        else:
            entries.append(entry)
    return entries


def masked_view(a: Traced, given: list[Any]) -> tuple[Traced, Traced] | None:
    """If the index starts with a traced mask and has no other array: the view that the rest gives,
    and the mask."""
    mask, *rest = given or [None]
    if not (isinstance(mask, Traced) and mask.dtype == bool and mask.ndim):
        return None
    _check_mask(a, mask, [], rest)
    if any(map(_is_array, rest)):
        return None
    return basic_view(a, [*[slice(None)] * mask.ndim, *rest], True)[0], mask


def basic_view(a: Traced, given: list[Any], as_array: bool) -> tuple[Traced, dict[int, Any]]:
    """By an index's slices and numbers. With the index's arrays, by their axes in that view."""
    shape, picks, arrays = list[int](), list[Pick](), dict[int, Any]()
    for entry in _filled(given, a):
        if entry is None:
            shape.append(1)
            continue
        length = a.shape[len(picks)]
        if _is_array(entry):
            arrays[len(shape)], entry = entry, slice(None)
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
    return a.viewed(tuple(picks), tuple(shape), as_array), arrays


def first_axis(given: list[Any], arrays: Mapping[int, Any]) -> int:
    """Where the arrays' axes start in the result. Numbers count as arrays beside one, and where
    those lie apart, their axes come first."""
    fancy = [n for n, x in enumerate(given) if not (x is None or x is ... or isinstance(x, slice))]
    return min(arrays) if fancy[-1] - fancy[0] < len(fancy) else 0


def as_rows(view: Traced, arrays: Mapping[int, Any]) -> tuple[Traced, Traced]:
    """The view with the indexed axes as its first one, and the index along that."""
    index: Any = None
    for axis, indices in arrays.items():
        own = checked(view.recorder, indices, view.shape[axis])
        index = own if index is None else index * view.shape[axis] + own
    turned = moveaxis(view, list(arrays), list(range(len(arrays))))
    rows = math.prod(turned.shape[: len(arrays)])
    return turned.reshape((rows, *turned.shape[len(arrays) :])), index


def checked(recorder: Recorder, indices: Any, length: int) -> Any:
    """From 0 on, as int64. A gather from a table of zeros raises for one that is out of range."""
    zeros = broadcast_to(traced(recorder, np.int64(0)), (length,))
    _, index, _ = _operands(zeros, indices, 0)
    if index.node.value is not None and not is_open(length):
        return traced(recorder, index.node.value.astype(np.int64) % (length or 1))
    wide = index.astype(np.int64)
    return np.where(wide < 0, wide + length, wide) + take(zeros, index, 0)


def _check_mask(a: Traced, mask: Any, before: list[Any], after: list[Any]) -> None:
    def rank(entries: list[Any]) -> int:
        masks = (x.ndim - 1 for x in entries if getattr(x, "dtype", None) == np.bool_)
        return sum(x is not None and x is not ... for x in entries) + sum(masks)

    start = a.ndim - rank(after) - mask.ndim if any(x is ... for x in before) else rank(before)
    if not agree(a.shape[max(start, 0) :][: mask.ndim], mask.shape, "index with a mask"):
        raise PlannerError(
            f"A mask of the shape {mask.shape} doesn't suit the shape {a.shape} from axis {start} "
            "on. Their lengths must be equal."
        )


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
        unsupported("a single truth as an index", "Use np.where.")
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
