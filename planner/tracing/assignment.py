"""Assignment: to a view as an `update`, under a mask as a choice, and at indices as a `scatter`."""

import math
import operator
from typing import Any

import numpy as np

from costmodels import PlannerError
from kernels_cl.dtypes import TYPES
from planner.ir.graph import Node
from planner.ir.views import along
from planner.tracing.axes import broadcast_to, moveaxis
from planner.tracing.indices import (
    are_numbers,
    as_rows,
    basic_view,
    entries_of,
    first_axis,
    masked_view,
    picked,
)
from planner.tracing.pointwise import arange, cast, mapped, result_type, where
from planner.tracing.refusals import plain_target, unsupported
from planner.tracing.selections import Selection
from planner.tracing.traced import Traced, implements

FOLD_OF = {"add": "sum", "multiply": "prod", "minimum": "min", "maximum": "max"}


def as_elements(x: Traced, is_ordered: bool) -> Traced:
    """In a type that scans, sorts and scatters have. `from_elements` undoes it."""
    if is_ordered and x.dtype == np.uint64:
        x = x ^ np.uint64(2**63)
    kind = TYPES[x.node.dtype]
    return cast(x.recorder, x, kind.held if kind.kind == "float" else "int64")


def from_elements(x: Traced, dtype: str, is_ordered: bool) -> Traced:
    x = cast(x.recorder, x, dtype)
    return x ^ np.uint64(2**63) if is_ordered and dtype == "uint64" else x


def scattered(base: Traced, index: Traced, terms: Traced, fold: str) -> Traced:
    """`terms` has the axes of `index`, and then those of a row. An index outside is passed over."""
    rows, width, is_ordered = base.shape[0], math.prod(base.shape[1:]), fold in ("min", "max")
    table, rest = (as_elements(x, is_ordered) for x in (base, terms))
    inputs = table.reshape((rows, width)), index.ravel(), rest.reshape((index.size, width))
    sources = tuple(each.node for each in inputs)
    node = Node("scatter", (rows, width), table.node.dtype, sources, attributes=fold)
    return from_elements(base.recorder.add(node), base.node.dtype, is_ordered).reshape(base.shape)


@implements(operator.setitem)
def assign(a: Traced, index: Any, value: Any, fold: str = "last") -> None:
    if not isinstance(a, Traced):
        plain_target("an assignment")
    a.check_writable()
    given = entries_of(a, index)
    if fold == "last" and (masked := masked_view(a, given)) is not None:
        view, selection = masked[0], Selection.of(*masked)
        if (whole := selection.whole_of(value)) is not None:
            view.overwrite(where(selection.wide_mask, _fitted(view, whole, view.shape), view))
            return
    value = value.as_traced() if isinstance(value, Selection) else value
    given = entries_of(a, index, Traced)
    view, arrays = basic_view(a, given, True)
    if arrays:
        is_view = isinstance(value, Traced) and value.path and are_numbers(arrays)
        if is_view and fold == "last" and picked(view, arrays).is_view_of_same(value):
            return  # `u[i] += x` has written it already.
        _assign_at(view, arrays, first_axis(given, arrays), value, fold)
    elif fold != "last":
        ufunc = next(getattr(np, name) for name in FOLD_OF if FOLD_OF[name] == fold)
        ufunc(view, _fitted(view, value, view.shape), out=view)
    elif not view.is_view_of_same(value):  # `u[1:] += x` has written it already.
        view.overwrite(_fitted(view, value, view.shape))


def fold_at(name: str, a: Any, index: Any, value: Any) -> None:
    """A ufunc's `at`."""
    if name == "subtract":
        name, value = "add", np.negative(value, dtype=result_type(a, value))
    if name not in FOLD_OF:
        unsupported(f"np.{name}.at", "It has add, subtract, multiply, minimum and maximum.")
    if not np.can_cast(result_type(a, value), a.dtype, "same_kind"):
        unsupported(f"np.{name}.at from {result_type(a, value)} into {a.dtype}", "Use astype.")
    assign(a, index, value, FOLD_OF[name])


def _assign_at(view: Traced, arrays: dict[int, Any], first: int, value: Any, fold: str) -> None:
    rows, index = as_rows(view.detached(), arrays)
    rest, added = rows.shape[1:], range(index.ndim)
    terms = _fitted(view, value, (*rest[:first], *index.shape, *rest[first:]))
    terms = moveaxis(terms, [first + n for n in added], list(added))
    if fold == "last" and not index.ndim:
        is_chosen = (arange(rows.shape[0]) == index)[(..., *[None] * len(rest))]
        new = where(is_chosen, terms, rows)
    else:
        new = scattered(rows, index, terms, fold)
    new = new.reshape((*(view.shape[axis] for axis in arrays), *rest))
    view.overwrite(moveaxis(new, list(range(len(arrays))), list(arrays)))


def _fitted(target: Traced, value: Any, shape: tuple[int, ...]) -> Traced:
    """In the target's type, whatever that loses, and broadcast."""
    dtype = target.node.dtype
    if isinstance(value, list | tuple) and any(isinstance(each, Traced) for each in value):
        value = np.stack(value)
    if isinstance(value, Traced) or np.ndim(value):
        given = cast(target.recorder, value, dtype)
    else:
        given = mapped(target.recorder, [value], [dtype], lambda terms, x: x)
    while given.ndim > len(shape) and given.shape[0] == 1:
        given = given[0]
    try:
        return broadcast_to(given, shape)
    except PlannerError:
        raise PlannerError(
            f"Values of the shape {given.shape} can't be assigned to the shape {shape}. They must "
            "broadcast to it."
        ) from None


@implements(np.fill_diagonal)
def _fill_diagonal(a: Any, val: Any) -> None:
    if not isinstance(a, Traced):
        plain_target("np.fill_diagonal")
    if a.ndim < 2 or (a.ndim > 2 and len(set(a.shape)) > 1):
        raise PlannerError(f"np.fill_diagonal takes a matrix or a cube, not the shape {a.shape}.")
    length = min(map(operator.index, a.shape))
    diagonal = a.viewed((along(0, length),) * a.ndim, (length,))
    if np.size(val) > 1:
        val = np.tile(np.ravel(val), -(-length // np.size(val)))[:length]
    assign(diagonal, ..., val)


@implements(np.copyto)
def _copyto(dst: Any, src: Any, casting: Any = "same_kind", where: Any = True) -> None:
    if not np.can_cast(result_type(dst, src), dst.dtype, casting):
        raise PlannerError(f"np.copyto can't cast to {dst.dtype} as {casting!r}. Use astype.")
    assign(dst, ..., src if where is True else np.where(where, _fitted(dst, src, dst.shape), dst))


@implements(np.put_along_axis)
def put_along_axis(arr: Any, indices: Any, values: Any, axis: int, fold: str = "last") -> None:
    places: list[Any] = list(np.ogrid[tuple(slice(operator.index(n)) for n in arr.shape)])
    places[axis] = indices
    assign(arr, tuple(places), values, fold)
