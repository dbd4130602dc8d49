"""The functions that give another view of a traced value."""

import itertools
import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from costmodels import PlannerError
from planner.ir import shapes
from planner.ir.conditions import agree, at_least
from planner.ir.sizes import NumberNeeded, greatest, least
from planner.ir.templates import is_open
from planner.ir.views import along, broadcasting
from planner.tracing.refusals import unsupported
from planner.tracing.traced import BROADCAST, Traced, call, implements

implements(np.shape)(lambda a: a.shape)
implements(np.ndim)(lambda a: a.ndim)
implements(np.size)(lambda a, axis=None: a.size if axis is None else a.shape[axis])
implements(np.matrix_transpose, views=True)(lambda x: x.mT)


def _shape_by(function: Callable[..., Any], a: Traced, *args: Any) -> tuple[int, ...]:
    """What NumPy makes of an array of this shape that takes no memory. The function only moves
    lengths, so other numbers can stand in for the open ones."""
    unused = (n for n in itertools.count(2) if n not in a.shape)
    numbers = {n: next(unused) for n in dict.fromkeys(a.shape) if is_open(n)}
    try:
        shape = function(np.broadcast_to(False, [numbers.get(n, n) for n in a.shape]), *args).shape
    except (ValueError, TypeError) as error:
        raise PlannerError(f"np.{function.__name__} of the shape {a.shape}: {error}.") from error
    lengths = {number: n for n, number in numbers.items()}
    return tuple(lengths.get(n, n) for n in shape)


@implements(np.transpose, views=True)
def transpose(a: Traced, axes: Sequence[int] | None = None) -> Traced:
    order = shapes.permutation(axes, a.ndim)
    view = tuple(along(order.index(axis), length) for axis, length in enumerate(a.shape))
    a.recorder.has_turned = True
    return a.viewed(view, tuple(a.shape[axis] for axis in order))


@implements(np.swapaxes, views=True)
def _swapaxes(a: Traced, axis1: int, axis2: int) -> Traced:
    order = list(range(a.ndim))
    first, second = (shapes.axis(each, a.ndim) for each in (axis1, axis2))
    order[first], order[second] = second, first
    return transpose(a, order)


@implements(np.moveaxis, views=True)
def moveaxis(a: Traced, source: Any, destination: Any) -> Traced:
    _shape_by(np.moveaxis, a, source, destination)
    numbered = np.broadcast_to(False, range(a.ndim))
    return transpose(a, np.moveaxis(numbered, source, destination).shape)


@implements(np.reshape, views=True)
def reshape(a: Traced, shape: Any, order: str = "C") -> Traced:
    if order != "C":
        unsupported(f"a reshape with order={order!r}", "Transpose before and after it.")
    return a.reshaped(shapes.reshaped(a.shape, shapes.lengths(shape)))


@implements(np.ravel, views=True)
def _ravel(a: Traced, order: str = "C") -> Traced:
    return a.reshaped((a.size,), needs_dense=True) if order == "C" else reshape(a, a.size, order)


@implements(np.squeeze, views=True)
def _squeeze(a: Traced, axis: Any = None) -> Traced:
    if not is_open(a.shape):
        return reshape(a, _shape_by(np.squeeze, a, axis))
    if axis is None:
        raise NumberNeeded
    gone = shapes.reduced_axes("squeeze", a.shape, axis)
    if not all(agree(a.shape[each], 1, "squeeze an axis") for each in gone):
        raise PlannerError(f"np.squeeze of the shape {a.shape}: axis {axis} isn't of length one.")
    return a[(*(0 if each in gone else slice(None) for each in range(a.ndim)), ...)]


@implements(np.expand_dims, views=True)
def expand_dims(a: Traced, axis: Any) -> Traced:
    return reshape(a, _shape_by(np.expand_dims, a, axis))


@implements(np.broadcast_to, views=True)
def broadcast_to(array: Traced, shape: Any) -> Traced:
    new, purpose = shapes.lengths(shape), f"broadcast {array.shape} to {shape}"
    pairs = zip(array.shape[::-1], new[::-1], strict=False)
    fits = len(new) >= array.ndim and all(shapes.stretches(a, b, purpose) for a, b in pairs)
    if not (fits and all(at_least(n, 0, purpose) for n in new)):
        raise PlannerError(f"np.broadcast_to of the shape {array.shape}: it can't become {new}.")
    wide = array.viewed(broadcasting(array.shape, len(new)), new, True)
    wide.locked = BROADCAST
    return wide


@implements(np.flip, views=True)
def _flip(m: Traced, axis: Any = None) -> Traced:
    axes = shapes.reduced_axes("flip", (1,) * m.ndim, axis)
    return m[tuple(slice(None, None, -1 if each in axes else 1) for each in range(m.ndim))]


@implements(np.diagonal, views=True)
def diagonal(a: Traced, offset: int = 0, axis1: int = 0, axis2: int = 1) -> Traced:
    shape = _shape_by(np.diagonal, a, offset, axis1, axis2)[:-1]
    starts = {axis1 % a.ndim: max(0, -offset), axis2 % a.ndim: max(0, offset)}
    shape += (greatest(least(*(a.shape[axis] - start for axis, start in starts.items())), 0),)
    others = [axis for axis in range(a.ndim) if axis not in starts]
    view = tuple(
        along(len(others), shape[-1], starts[n]) if n in starts else along(others.index(n), length)
        for n, length in enumerate(a.shape)
    )
    part = a.viewed(view, shape)
    a.recorder.has_turned |= a.ndim > 2
    part.locked = "the result of np.diagonal"
    return part


@implements(np.array_split, views=True)
def _array_split(ary: Traced, indices_or_sections: Any, axis: int = 0) -> list[Traced]:
    axis = shapes.axis(axis, ary.ndim)
    cuts = shapes.lengths(indices_or_sections)
    if np.ndim(indices_or_sections) == 0:
        if cuts[0] < 1:
            raise PlannerError(f"An array can't be split into {cuts[0]} parts. Give 1 or more.")
        each, longer = ary.shape[axis] // cuts[0], ary.shape[axis] % cuts[0]
        cuts = tuple(part * each + least(part, longer) for part in range(1, cuts[0]))
    parts = map(slice, (0, *cuts), (*cuts, None))
    return [ary[(*[slice(None)] * axis, part)] for part in parts]


@implements(np.split, views=True)
def _split(ary: Traced, indices_or_sections: Any, axis: int = 0) -> list[Traced]:
    parts = _array_split(ary, indices_or_sections, axis)
    if np.ndim(indices_or_sections) == 0 and not agree(ary.shape[axis] % len(parts), 0, "split"):
        raise PlannerError(
            f"The {ary.shape[axis]} along axis {axis} don't split into {len(parts)} equal parts. "
            "Use np.array_split."
        )
    return parts


@implements(np.repeat)
def _repeat(a: Traced, repeats: Any, axis: int | None = None) -> Traced:
    if np.ndim(repeats):
        unsupported("np.repeat with an array of counts", "Use np.take.")
    a, axis = (_ravel(a), 0) if axis is None else (a, shapes.axis(axis, a.ndim))
    before, length, after = a.shape[:axis], a.shape[axis], a.shape[axis + 1 :]
    wide = broadcast_to(expand_dims(a, axis + 1), (*before, length, repeats, *after))
    return call(np.copy, reshape(wide, (*before, length * shapes.whole(repeats), *after)))


@implements(np.tile)
def _tile(A: Traced, reps: Any) -> Traced:
    counts = shapes.lengths(reps)
    rank = max(A.ndim, len(counts))
    pairs = list(zip(*((1,) * (rank - len(x)) + x for x in (counts, A.shape)), strict=True))
    spread = reshape(A, [n for _, length in pairs for n in (1, length)])
    wide = broadcast_to(spread, [n for pair in pairs for n in pair])
    return call(np.copy, reshape(wide, list(map(math.prod, pairs))))
