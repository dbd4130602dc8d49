"""Reductions, with NumPy's semantics. Some of the names hide Python's own in this module."""

from collections.abc import Sequence
from typing import Any

from planner.api.operations.eager import trace_or_run
from planner.tracing.reductions import reduced

Axes = int | Sequence[int] | None


def sum(x: Any, axis: Axes = None, keepdims: bool = False) -> Any:
    """The sum over one axis, several or all. Its error doesn't grow with the number of terms."""
    return _reduce("sum", x, axis, keepdims)


def mean(x: Any, axis: Axes = None, keepdims: bool = False) -> Any:
    """The mean over one axis, several or all."""
    return _reduce("mean", x, axis, keepdims)


def prod(x: Any, axis: Axes = None, keepdims: bool = False) -> Any:
    """The product over one axis, several or all."""
    return _reduce("prod", x, axis, keepdims)


def min(x: Any, axis: Axes = None, keepdims: bool = False) -> Any:
    """The least value, or NaN if there is one."""
    return _reduce("min", x, axis, keepdims)


def max(x: Any, axis: Axes = None, keepdims: bool = False) -> Any:
    """The greatest value, or NaN if there is one."""
    return _reduce("max", x, axis, keepdims)


def argmin(x: Any, axis: int | None = None, keepdims: bool = False) -> Any:
    """The int64 index of the first NaN, or else of the first least value."""
    return _reduce("argmin", x, axis, keepdims)


def argmax(x: Any, axis: int | None = None, keepdims: bool = False) -> Any:
    """The int64 index of the first NaN, or else of the first greatest value."""
    return _reduce("argmax", x, axis, keepdims)


def _reduce(reduction: str, x: Any, axis: Axes, keepdims: bool) -> Any:
    name = (reduction, repr(axis), bool(keepdims))
    return trace_or_run(name, lambda traced: reduced(reduction, traced, axis, keepdims), x)
