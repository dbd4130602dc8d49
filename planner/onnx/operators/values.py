"""What operators do alike with known arrays and traced ones."""

from typing import Any

import numpy as np

from costmodels import PlannerError
from kernels_cl.operand import arithmetic_of
from planner import operations, shapes
from planner.tracing import Traced


def as_type(x: Any, dtype: Any) -> Any:
    return x.astype(dtype, copy=False)


def alike(values: tuple[Any, ...]) -> tuple[Any, ...]:
    """ONNX promotes no types, where NumPy would."""
    if len(types := dict.fromkeys(each.dtype.name for each in values)) > 1:
        raise PlannerError(f"its inputs must have one type, not {' and '.join(types)}")
    return values


def widened(x: Any) -> Any:
    """In the type that its sums are kept in. Integers become float64."""
    return as_type(x, arithmetic_of(x.dtype.name) if x.dtype.kind == "f" else "float64")


def integers(given: Any) -> list[int]:
    """Of an attribute or of a known input."""
    return [] if given is None else [int(each) for each in np.ravel(given)]


def axes_of(given: Any, rank: int) -> list[int]:
    """All of them, if none are given."""
    return [shapes.axis(each, rank) for each in integers(given)] or list(range(rank))


def sliced(x: Any, axis: int, part: slice | int) -> Any:
    return x[(*[slice(None)] * axis, part)]


def along(x: Any, axis: int, rank: int) -> Any:
    """A vector, shaped to broadcast along one axis."""
    return x.reshape(x.size, *[1] * (rank - axis - 1))


def take(x: Any, indices: Any, axis: int) -> Any:
    """Known indices that are evenly spaced make a view."""
    axis = shapes.axis(axis, x.ndim)
    if isinstance(indices, Traced):
        return operations.take(x, indices, axis)
    shapes.check_indices(indices, x.shape[axis])
    if indices.ndim == 0:
        return sliced(x, axis, indices.item())
    if indices.ndim == 1 and indices.size > 1 and indices[0] >= 0:
        first, step = int(indices[0]), int(indices[1] - indices[0])
        if step > 0 and np.all(np.diff(indices) == step):
            return sliced(x, axis, slice(first, int(indices[-1]) + 1, step))
    return np.take(x, indices, axis)


def lowest(dtype: np.dtype[Any], sign: int = -1) -> Any:
    """The least value of a type, or with a positive `sign`, its greatest."""
    if dtype.kind in "iu":
        return np.iinfo(dtype).max if sign > 0 else np.iinfo(dtype).min
    return sign > 0 if dtype.kind == "b" else sign * np.inf
