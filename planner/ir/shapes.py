"""NumPy's rules for the shapes of results, with errors that say what to change."""

import math
import operator
from collections.abc import Sequence
from numbers import Integral
from typing import Any

import numpy as np

from costmodels import PlannerError
from kernels_cl.operand import Shape


def broadcast(a: Shape, b: Shape) -> Shape:
    if a == b or not b:
        return a
    if not a:
        return b
    try:
        return np.broadcast_shapes(a, b)
    except ValueError:
        raise PlannerError(
            f"The shapes {a} and {b} don't broadcast. Counted from the right, each pair of "
            "lengths must be equal or hold a 1."
        ) from None


def matmul(a: Shape, b: Shape) -> Shape:
    if not a or not b:
        raise PlannerError(f"matmul of {a} and {b}: a scalar has no matrix product. Use * instead.")
    k = b[-2] if len(b) > 1 else b[0]
    if a[-1] != k:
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
    if reduction.endswith(("min", "max")) and any(shape[each] == 0 for each in axes):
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


def lengths(given: Any) -> Shape:
    """One whole number, or several."""
    try:
        return tuple(map(operator.index, given if np.iterable(given) else [given]))
    except TypeError:
        raise PlannerError(f"{given!r} isn't a shape. Give whole numbers.") from None


def reshaped(old: Shape, wanted: Sequence[int]) -> Shape:
    size, known = math.prod(old), math.prod(length for length in wanted if length != -1)
    free = size // known if known > 0 and list(wanted).count(-1) == 1 else -1
    new = tuple(free if length == -1 else int(length) for length in wanted)
    if math.prod(new) != size or any(length < 0 for length in new):
        raise PlannerError(
            f"An array of shape {old} can't be reshaped to {tuple(wanted)}. The new lengths must "
            f"multiply to {size}, and only one may be -1."
        )
    return new
