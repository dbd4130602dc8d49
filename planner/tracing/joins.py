"""The functions that put traced values side by side."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from costmodels import PlannerError
from planner.ir import shapes
from planner.ir.conditions import agree
from planner.ir.graph import Node
from planner.tracing.axes import expand_dims, moveaxis, reshape
from planner.tracing.pointwise import cast, filled, result_type
from planner.tracing.refusals import unsupported
from planner.tracing.traced import Traced, implements, recorder_of, traced

_LISTED = 2**16
"""Up to this length, an axis is padded in one step, from a list of its places."""


def _all_traced(arrays: Sequence[Any], least_rank: int = 0) -> list[Traced]:
    recorder = recorder_of(*arrays)
    values = [traced(recorder, each) for each in arrays]
    return [reshape(x, (1,) * (least_rank - x.ndim) + x.shape) for x in values]


@implements(np.concatenate)
def concatenate(arrays: Sequence[Any], axis: int | None = 0) -> Traced:
    values = _all_traced(list(arrays))
    values = [each.ravel() for each in values] if axis is None else values
    recorder, first, dtype = values[0].recorder, values[0].shape, result_type(*values)
    axis = shapes.axis(axis or 0, len(first))
    before, after = first[:axis], first[axis + 1 :]
    for each in values:
        others = each.shape[:axis], each.shape[axis + 1 :], each.ndim
        if not agree(others, (before, after, len(first)), f"join {first} and {each.shape}"):
            raise PlannerError(
                f"The shapes {first} and {each.shape} can't be joined along axis {axis}. All their "
                "other lengths must be equal."
            )
    shape = (*before, sum(each.shape[axis] for each in values), *after)
    pieces = tuple(cast(recorder, each, dtype).node for each in values)
    return recorder.add(Node("concatenate", shape, dtype, pieces, attributes=axis))


@implements(np.stack)
def _stack(arrays: Sequence[Any], axis: int = 0) -> Traced:
    return concatenate([expand_dims(each, axis) for each in _all_traced(list(arrays))], axis)


@implements(np.hstack)
def _hstack(tup: Sequence[Any]) -> Traced:
    values = _all_traced(list(tup), 1)
    return concatenate(values, int(values[0].ndim > 1))


@implements(np.vstack)
def _vstack(tup: Sequence[Any]) -> Traced:
    return concatenate(_all_traced(list(tup), 2))


@implements(np.roll)
def _roll(a: Traced, shift: Any, axis: Any = None) -> Traced:
    if np.ndim(shift) or np.ndim(axis):
        for each, own in np.broadcast(shift, 0 if axis is None else axis):
            a = _roll(a, int(each), None if axis is None else int(own))
        return a
    if axis is None:
        return reshape(_roll(a.ravel(), shift, 0), a.shape)
    axis = shapes.axis(axis, a.ndim)
    cut = -shift % (a.shape[axis] or 1)
    parts = (slice(cut, None), slice(cut))
    return concatenate([a[(*[slice(None)] * axis, part)] for part in parts], axis)


@implements(np.pad)
def _pad(array: Traced, pad_width: Any, mode: str = "constant", constant_values: Any = 0) -> Traced:
    if mode not in ("constant", "edge", "reflect", "symmetric", "wrap") or np.ndim(constant_values):
        unsupported(f"np.pad with mode={mode!r} and constant_values={constant_values!r}")
    try:
        widths = np.broadcast_to(pad_width, (array.ndim, 2))
        valid = widths.dtype.kind in "iu" and np.all(widths >= 0)
    except ValueError:
        valid = False
    if not valid:
        raise PlannerError(f"pad_width={pad_width!r} isn't two counts for each of {array.shape}.")
    for axis, sides in enumerate(widths.tolist()):
        if any(sides) and mode == "constant":
            ends = [(*array.shape[:axis], side, *array.shape[axis + 1 :]) for side in sides]
            first, last = (
                filled(array.recorder, x, constant_values, array.node.dtype) for x in ends
            )
            array = concatenate([first, array, last], axis)
        elif any(sides) and not array.shape[axis]:
            raise PlannerError(f"np.pad with mode={mode!r} can't extend an empty axis.")
        elif any(sides) and array.shape[axis] + sum(sides) > _LISTED:
            array = moveaxis(_continued(moveaxis(array, axis, 0), sides, mode), 0, axis)
        elif any(sides):
            places = np.pad(np.arange(array.shape[axis]), sides, mode)  # type: ignore[call-overload]
            array = array.take(places, axis)
    return Traced(array.recorder, array.node)


def _continued(x: Any, sides: Sequence[int], mode: str) -> Traced:
    """Padded along its first axis, by repeating what follows each of its ends."""
    forwards, backwards = {
        "edge": ([x[-1:]], [x[:1]]),
        "wrap": ([x], [x[::-1]]),
        "symmetric": ([x[::-1], x], [x, x[::-1]]),
        "reflect": ([x[-2::-1], x[1:]], [x[1:], x[-2::-1]]) if len(x) > 1 else ([x], [x]),
    }[mode]

    def following(pieces: list[Any], count: int) -> Any:
        if count <= len(pieces[0]):
            return pieces[0][:count]
        period = concatenate(pieces)
        return np.tile(period, (-(-count // len(period)), *[1] * (x.ndim - 1)))[:count]

    return concatenate([following(backwards, sides[0])[::-1], x, following(forwards, sides[1])])
