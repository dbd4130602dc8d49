"""One form for transposes, slices, broadcasts and diagonals, so that any two of them compose."""

import math
from functools import lru_cache
from typing import NamedTuple

from kernels_cl.operand import Operand, Shape
from planner.ir.sizes import is_unit

FIXED = -1
TAKEN = -2
"""The axis that a `take` indexes, which comes after those of the view."""


class Pick(NamedTuple):
    """An axis of the source is read at `start + step * i`, where `i` counts along `axis`."""

    axis: int
    start: int = 0
    step: int = 1


View = tuple[Pick, ...]
"""A pick for each axis of the source. Where there is one index, the pick is `fixed`."""


def fixed(index: int = 0) -> Pick:
    return Pick(FIXED, index, 0)


def along(axis: int, length: int, start: int = 0, step: int = 1) -> Pick:
    return fixed(start) if is_unit(length) else Pick(axis, start, step)


@lru_cache(4096)
def broadcasting(source: Shape, rank: int) -> View:
    """By NumPy's rule, which lines the last axes up."""
    added = rank - len(source)
    return tuple(along(added + axis, length) for axis, length in enumerate(source))


def identity(shape: Shape) -> View:
    return broadcasting(shape, len(shape))


def composed(first: View, then: View) -> View:
    """The view `then` of the view `first`."""
    picks = []
    for pick in first:
        if pick.axis >= 0:
            axis, start, step = then[pick.axis]
            pick = Pick(axis, pick.start + pick.step * start, pick.step * step)
        picks.append(pick)
    return tuple(picks)


def inverse(view: View, source: Shape, shape: Shape) -> View | None:
    """None unless the view only reorders axes, and adds or drops those of length one."""
    picks = [fixed()] * len(shape)
    for axis, (pick, length) in enumerate(zip(view, source, strict=True)):
        if length != 1:
            if pick.axis < 0 or pick[1:] != (0, 1) or picks[pick.axis].axis != FIXED:
                return None
            if shape[pick.axis] != length:
                return None
            picks[pick.axis] = Pick(axis)
    return tuple(picks) if math.prod(source) == math.prod(shape) > 0 else None


def unit_reshape(source: Shape, shape: Shape) -> View | None:
    """The view that a reshape is, if it only adds or drops axes of length one."""
    axes = [axis for axis, length in enumerate(shape) if length != 1]
    if [length for length in source if length != 1] != [shape[axis] for axis in axes]:
        return None
    return tuple(fixed() if length == 1 else Pick(axes.pop(0)) for length in source)


def viewed(operand: Operand, view: View, shape: Shape) -> Operand:
    strides, offset = [0] * len(shape), operand.offset
    for (axis, start, step), stride in zip(view, operand.strides, strict=True):
        offset += start * stride
        if axis != FIXED:
            strides[-1 if axis == TAKEN else axis] += step * stride
    if 0 in shape:
        offset = 0
    elif 1 in shape:
        # Kernels know a contiguous array by its strides, so these get the ones that it would have.
        span = 1
        for axis in reversed(range(len(shape))):
            if shape[axis] == 1:
                strides[axis] = span
            span = abs(strides[axis]) * shape[axis] or span
    return Operand(operand.dtype, shape, tuple(strides), offset, operand.layout, operand.constant)
