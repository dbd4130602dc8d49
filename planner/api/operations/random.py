"""Random numbers for planned functions. Each element follows from the key and its place alone,
by arithmetic that rounds alike everywhere. So a key gives the same bits on each device."""

import math
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from costmodels import PlannerError
from planner.api.operations.eager import trace_or_run
from planner.ir import shapes
from planner.ir.graph import Spec
from planner.tracing import is_tracing
from planner.tracing.pointwise import arange, cast, kind_of
from planner.tracing.traced import recorder_of

__all__ = ["normal", "uniform"]

_GOLDEN = 0x9E3779B97F4A7C15
_DIGITS = {"float32": 24, "float64": 53, "float16": 11, "bfloat16": 8}


def uniform(key: Any, shape: Any = (), dtype: Any = "float32") -> Any:
    """From 0 up to 1, without it. `key` is an integer, which may be traced."""
    return _drawn(_uniform, key, shape, dtype)


def normal(key: Any, shape: Any = (), dtype: Any = "float32") -> Any:
    """With a mean of 0 and a deviation of 1. `key` is an integer, which may be traced."""
    return _drawn(_normal, key, shape, dtype)


def _drawn(way: Callable[..., Any], key: Any, shape: Any, dtype: Any) -> Any:
    name = Spec((), dtype).dtype
    if name not in _DIGITS or np.ndim(key) or np.result_type(kind_of(key)).kind not in "iu":
        raise PlannerError(f"A draw takes one integer and a float type, not {key!r} and {name}.")
    key = np.uint64(key % 2**64) if type(key) is int else key

    def draw(key: Any, shape: Any) -> Any:
        lengths = shapes.lengths(shape)
        if any(type(each) is int and each < 0 for each in lengths):
            raise PlannerError(f"The shape {lengths} has a negative length.")
        return way(cast(recorder_of(), key, "int64").astype(np.uint64), lengths, name)

    if is_tracing():
        lengths = shape if isinstance(shape, tuple | list) else [shape]
        plain = [getattr(each, "as_length", lambda each=each: each)() for each in lengths]
        return recorder_of().ruled(draw, key, plain).detached().as_array()
    return trace_or_run((way.__name__, shape, name), partial(draw, shape=shape), key)


def _mixed(x: Any) -> Any:
    """The finaliser of SplitMix64 (Steele, Lea and Flood, 2014)."""
    x = (x ^ (x >> 30)) * 0xBF58476D1CE4E5B9
    x = (x ^ (x >> 27)) * 0x94D049BB133111EB
    return x ^ (x >> 31)


def _bits(key: Any, shape: tuple[int, ...], stream: int) -> Any:
    state = _mixed(_mixed(key + _GOLDEN) + stream)
    count: Any = 1
    for axis in reversed(range(len(shape))):
        places = (arange(shape[axis]) * count).astype(np.uint64)
        state = state + (places * _GOLDEN)[(..., *[None] * (len(shape) - 1 - axis))]
        count = count * shape[axis]
    return _mixed(state)


def _fraction(bits: Any, digits: int, dtype: str) -> Any:
    whole = (bits >> (64 - digits)).astype(np.int32 if digits < 32 else np.int64)
    return whole.astype(dtype) * 2.0**-digits


def _uniform(key: Any, shape: tuple[int, ...], dtype: str) -> Any:
    held = "float64" if dtype == "float64" else "float32"
    return _fraction(_bits(key, shape, 0), _DIGITS[dtype], held).astype(dtype)


def _normal(key: Any, shape: tuple[int, ...], dtype: str) -> Any:
    """By Box and Muller. Drivers' own logarithms and sines differ, so these are series."""
    held, terms = ("float64", 11) if dtype == "float64" else ("float32", 6)
    bits, digits = _bits(key, shape, 1), _DIGITS[held]
    others = _bits(key, shape, 2) if held == "float64" else bits << 32
    x, halvings = 1 - _fraction(bits, digits, held), np.dtype(held).type(0)
    for count in (32, 16, 8, 4, 2, 1)[held == "float32" :]:
        is_small = x < 2.0 ** (0.5 - count)
        x, halvings = (
            np.where(is_small, x * 2.0**count, x),
            np.where(is_small, halvings + count, halvings),
        )
    ratio = (1 - x) / (1 + x)
    square = ratio * _series(ratio * ratio, [4 / (2 * n + 1) for n in range(terms)])
    angle = (_fraction(others, digits, held) - 0.5) * math.pi
    sine = _series(angle * angle, [(-1) ** n / math.factorial(2 * n + 1) for n in range(terms)])
    return (np.sqrt(square + halvings * math.log(4)) * (angle * sine)).astype(dtype)


def _series(x: Any, coefficients: list[float]) -> Any:
    total: Any = coefficients[-1]
    for each in reversed(coefficients[:-1]):
        total = total * x + each
    return total
