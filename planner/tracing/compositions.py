"""NumPy's functions that are a few calls of others."""

import operator
from collections.abc import Callable, Sequence
from functools import partial, reduce
from typing import Any

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from costmodels import PlannerError
from kernels_cl.dtypes import is_float
from planner.ir import shapes
from planner.tracing.axes import moveaxis
from planner.tracing.indices import take
from planner.tracing.pointwise import arange, result_type
from planner.tracing.traced import Traced, implements, recorder_of, traced

_MOST_SHIFTS = 8

COMPOSED: dict[str, Callable[..., Any]] = {
    "divmod": lambda a, b: (a // b, a % b),
    "modf": lambda x: (np.copysign(np.where(np.isinf(x), 0, x - np.trunc(x)), x), np.trunc(x)),
    **dict.fromkeys(("deg2rad", "radians"), lambda x: x * (np.pi / 180)),
    **dict.fromkeys(("rad2deg", "degrees"), lambda x: x * (180 / np.pi)),
}
"""Ufuncs, by their names."""


def _all(*values: Any) -> list[Any]:
    return [traced(recorder_of(*values), each) for each in values]


@implements(np.broadcast_arrays, views=True)
def _broadcast_arrays(*args: Any) -> tuple[Any, ...]:
    shape = reduce(shapes.broadcast, map(np.shape, args))
    return tuple(np.broadcast_to(each, shape) for each in _all(*args))


def _at_least(rank: int, a: Any) -> Any:
    return a.reshape((1,) * (rank - a.ndim) + a.shape)


@implements(np.column_stack)
def _column_stack(tup: Sequence[Any]) -> Any:
    return np.concatenate([x.reshape(-1, 1) if x.ndim < 2 else x for x in _all(*tup)], 1)


@implements(np.append)
def _append(arr: Any, values: Any, axis: int | None = None) -> Any:
    return np.concatenate(_all(arr, values), axis)


@implements(np.select)
def _select(condlist: Sequence[Any], choicelist: Sequence[Any], default: Any = 0) -> Any:
    if len(condlist) != len(choicelist):
        raise PlannerError("np.select takes as many choices as conditions.")
    (result,) = _all(
        np.asarray(default, result_type(*choicelist, default)) if np.isscalar(default) else default
    )
    for condition, choice in reversed(list(zip(condlist, choicelist, strict=True))):
        result = np.where(condition, choice, result)
    return result


@implements(np.isclose)
def _isclose(a: Any, b: Any, rtol: Any = 1e-5, atol: Any = 1e-8, equal_nan: bool = False) -> Any:
    b = b * 1.0
    close = ((np.abs(a - b) <= atol + rtol * abs(b)) & np.isfinite(b)) | (a == b)
    return close | (np.isnan(a) & np.isnan(b)) if equal_nan else close


@implements(np.allclose)
def _allclose(a: Any, b: Any, *args: Any, **options: Any) -> Any:
    return _isclose(a, b, *args, **options).all()


@implements(np.nan_to_num)
def _nan_to_num(x: Any, *, nan: Any = 0.0, posinf: Any = None, neginf: Any = None) -> Any:
    if not is_float(x.dtype):
        return x
    most = np.nextafter(x.dtype.type(np.inf), x.dtype.type(0))
    ends = np.where(
        x > 0, *(x.dtype.type(y if z is None else z) for y, z in ((most, posinf), (-most, neginf)))
    )
    return np.where(np.isnan(x), x.dtype.type(nan), np.where(np.isinf(x), ends, x))


@implements(np.polyval)
def _polyval(p: Any, x: Any) -> Any:
    p, x = _all(p, x)
    return reduce(lambda y, n: y * x + p[n], range(operator.index(p.shape[0])), np.zeros_like(x))


@implements(np.cross)
def _cross(a: Any, b: Any, *, axis: int = -1) -> Any:
    a, b = (np.moveaxis(each, axis, 0) for each in _all(a, b))
    if a.shape[0] != 3 or b.shape[0] != 3:
        raise PlannerError(f"np.cross takes vectors of 3, not of {a.shape[0]} and {b.shape[0]}.")
    return np.stack([a[i] * b[j] - a[j] * b[i] for i, j in ((1, 2), (2, 0), (0, 1))], axis)


@implements(np.kron)
def _kron(a: Any, b: Any) -> Any:
    a, b = (_at_least(max(np.ndim(a), np.ndim(b)), each) for each in _all(a, b))
    product = a[(slice(None), None) * a.ndim] * b[(None, slice(None)) * b.ndim]
    return product.reshape(tuple(map(operator.mul, a.shape, b.shape)))


@implements(sliding_window_view, views=True)
def _windows(x: Any, window_shape: Any, axis: Any = None) -> Traced:
    """A gather, which a later write to the array wouldn't reach."""
    windows, given = shapes.lengths(window_shape), x
    axes = range(x.ndim) if axis is None else [shapes.axis(n, x.ndim) for n in shapes.lengths(axis)]
    if len(windows) != len(axes):
        raise PlannerError(f"The window {windows} doesn't suit the axes {tuple(axes)}.")
    for own, window in zip(axes, windows, strict=True):
        x = moveaxis(take(x, _window_places(x.shape[own], window), own), own + 1, -1)
    return x.watching(given)  # type: ignore[no-any-return]


def _window_places(length: int, window: int) -> Any:
    if not 0 <= window <= length:
        raise PlannerError(f"A window of {window} doesn't fit an axis of length {length}.")
    return arange(length - window + 1)[:, None] + arange(window)


@implements(np.convolve)
def _convolve(a: Any, v: Any, mode: str = "full") -> Any:
    a, v = sorted((_at_least(1, x) for x in _all(a, v)), key=lambda x: -operator.index(x.size))
    taps, dtype = operator.index(v.size), result_type(a, v)
    margins = {"full": (taps - 1, taps - 1), "same": (taps // 2, (taps - 1) // 2), "valid": (0, 0)}
    if a.ndim > 1 or v.ndim > 1 or not taps or mode not in margins:
        raise PlannerError(f"np.convolve takes two vectors, and a mode of {', '.join(margins)}.")
    # A tap that is past the end counts for nothing, even if it is infinite.
    before, count = margins[mode][0], a.size + sum(margins[mode]) - taps + 1
    padded, zero = np.pad(a, margins[mode]), np.dtype(dtype).type(0)

    def term(values: Any, weights: Any, places: Any) -> Any:
        return np.where((places >= before) & (places < before + a.size), values * weights, zero)

    if taps <= _MOST_SHIFTS:
        shifted = (term(padded[n : n + count], v[~n], arange(count) + n) for n in range(taps))
        return reduce(operator.add, shifted)
    places = _window_places(padded.size, taps)
    return term(take(padded, places), v[::-1], places).sum(-1, dtype)


implements(np.atleast_1d, views=True)(partial(_at_least, 1))
implements(np.atleast_2d, views=True)(partial(_at_least, 2))
implements(np.real, views=True)(lambda val: val)
implements(np.imag)(lambda val: np.zeros_like(val))
