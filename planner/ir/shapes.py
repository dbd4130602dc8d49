"""NumPy's rules for the shapes of results, with errors that say what to change."""

import itertools
import math
import operator
from collections.abc import Sequence
from numbers import Integral
from typing import Any

import numpy as np

from costmodels import PlannerError
from kernels_cl.operand import Shape
from planner.ir.conditions import agree, at_least, simplest
from planner.ir.sizes import Size, bounds, greatest, is_unit, least


def broadcast(a: Shape, b: Shape) -> Shape:
    """An open size is never taken for a 1, unless it can't be more."""
    if a == b or not b:
        return a
    if not a:
        return b
    shape = []
    for x, y in itertools.zip_longest(a[::-1], b[::-1], fillvalue=1):
        x, y = (y, x) if y == 1 or (is_unit(y) and x != 1) else (x, y)
        if not (x == 1 or x == y or stretches(x, y, f"broadcast {a} and {b}")):
            raise PlannerError(
                f"The shapes {a} and {b} don't broadcast. Counted from the right, each pair of "
                "lengths must be equal or hold a 1."
            )
        shape.append(y if x == y or is_unit(x) else simplest(x, y))
    return tuple(shape[::-1])


def stretches(length: Any, wanted: Any, purpose: str) -> bool:
    """Whether one length can broadcast to another. From now on it has to."""
    if is_unit(length):
        return at_least(length, least(wanted, 1), purpose)
    return agree(length, wanted, purpose)


def matmul(a: Shape, b: Shape) -> Shape:
    if not a or not b:
        raise PlannerError(f"matmul of {a} and {b}: a scalar has no matrix product. Use * instead.")
    k = b[-2] if len(b) > 1 else b[0]
    if a[-1] != k and not agree(a[-1], k, f"multiply {a} by {b}"):
        raise PlannerError(
            f"matmul of {a} and {b}: the first has {a[-1]} columns and the second has {k} rows. "
            "They must be equal; is a transpose missing?"
        )
    try:
        batch = broadcast(a[:-2], b[:-2])
    except PlannerError as error:
        raise PlannerError(f"matmul of {a} and {b}, in their batch axes: {error}") from None
    return (*batch, *a[-2:-1], *(b[-1:] if len(b) > 1 else ()))


def axis(given: int, rank: int) -> int:
    if not -rank <= given < rank:
        raise PlannerError(f"There is no axis {given} in an array of {rank} axes. Check its shape.")
    return given % rank


def reduced_axes(reduction: str, shape: Shape, given: Any) -> Shape:
    """In order. There is no least or greatest of no terms."""
    one = reduction.startswith("arg")
    if not shape and reduction != "mean" and isinstance(given, Integral) and given in (0, -1):
        return ()  # NumPy lets a scalar pass for one term.
    listed: Sequence[Any] = given if isinstance(given, Sequence) and not one else [given]
    if given is None:
        listed = range(len(shape))
    elif not all(isinstance(n, int | np.integer) and not isinstance(n, bool) for n in listed):
        several = "" if one else ", a tuple of them"
        raise PlannerError(f"{reduction} got axis={given!r}. Give a whole number{several} or None.")
    axes = sorted(axis(int(each), len(shape)) for each in listed)
    if len(set(axes)) < len(axes):
        raise PlannerError(f"{reduction} of {shape} got axis={given!r}. Name each axis once.")
    filled = (at_least(shape[each], 1, f"find the {reduction}") for each in axes)
    if reduction.endswith(("min", "max")) and not all(filled):
        raise PlannerError(
            f"{reduction} of {shape} over the axes {tuple(axes)} has no values to choose from. "
            "Handle empty arrays before it."
        )
    return tuple(axes)


def permutation(axes: Sequence[int] | None, rank: int) -> Shape:
    order = tuple(reversed(range(rank))) if axes is None else tuple(axis(a, rank) for a in axes)
    if sorted(order) != list(range(rank)):
        raise PlannerError(f"A transpose by {axes} must name each of the {rank} axes once.")
    return order


def whole(given: Any) -> Any:
    return given if type(given) is Size else operator.index(given)


def lengths(given: Any) -> Shape:
    """One whole number, or several."""
    try:
        return tuple(map(whole, given if np.iterable(given) else [given]))
    except TypeError:
        raise PlannerError(f"{given!r} isn't a shape. Give whole numbers.") from None


def reshaped(old: Shape, wanted: Sequence[int]) -> Shape:
    size, known = math.prod(old), math.prod(length for length in wanted if length != -1)
    free = size // known if bounds(known)[1] > 0 and list(wanted).count(-1) == 1 else -1
    new = tuple(free if length == -1 else whole(length) for length in wanted)
    purpose = f"reshape {old} to {tuple(wanted)}"
    if not (agree(math.prod(new), size, purpose) and all(at_least(n, 0, purpose) for n in new)):
        raise PlannerError(
            f"An array of shape {old} can't be reshaped to {tuple(wanted)}. The new lengths must "
            f"multiply to {size}, and only one may be -1."
        )
    return new


def picked(length: Any, index: Any) -> tuple[Any, Any, int]:
    """The start, the count and the step of a slice, or with None for a count, a single place.
    It raises as a list does."""
    parts = (index.start, index.stop) if isinstance(index, slice) else (index,)
    if Size not in map(type, (length, *parts)):
        chosen = range(length)[index]
        if isinstance(chosen, range):
            return chosen.start, len(chosen), chosen.step
        return chosen, None, 0
    if not isinstance(index, slice):
        place, purpose = _from_start(whole(index), length), f"take the index {index!r}"
        if not (at_least(place, 0, purpose) and at_least(length, place + 1, purpose)):
            raise IndexError
        return place, None, 0
    step = range(1)[:: index.step].step
    first, last = (0, length) if step > 0 else (length - 1, -1)
    start, stop = (
        end if given is None else _from_start(whole(given), length)
        for given, end in zip(parts, (first, last), strict=True)
    )
    # The other two ends need no limit, since past them the slice is empty.
    inner, outer = (greatest, least) if step > 0 else (least, greatest)
    start, stop = inner(start, first), outer(stop, last)
    span = greatest(stop - start if step > 0 else start - stop, 0)
    given = [whole(each) for each in parts if each is not None]
    if step > 0 and index.stop is None and type(parts[0]) is int and parts[0] < 0:
        span = least(length, -parts[0])
    elif step > 0 and len(given) == 2 and type(most := given[1] - given[0]) is int and most >= 0:
        span = least(span, most)  # It changes no value, and tells a bound.
    return start, (span + abs(step) - 1) // abs(step), step


def _from_start(index: Any, length: Any) -> Any:
    return index + length * least(greatest(-index, 0), 1)
