"""An array program as data: nodes in an order in which they can run."""

import operator
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from numpy.typing import DTypeLike, NDArray

from costmodels import PlannerError
from kernels_cl.conv2d.geometry import Geometry
from kernels_cl.epilogue import Epilogue
from kernels_cl.operand import FLOAT_TYPES, Shape

_FLOAT_NAMES = {np.dtype(name).char: name for name in FLOAT_TYPES}


@dataclass(frozen=True, init=False)
class Spec:
    """Stands in for an array in C order when planning."""

    shape: Shape
    dtype: str

    def __init__(self, shape: int | Iterable[int], dtype: DTypeLike = "float32") -> None:
        try:
            lengths = tuple(map(operator.index, shape if isinstance(shape, Iterable) else [shape]))
            name = float_name(np.dtype(dtype))
        except TypeError as error:
            raise PlannerError(
                f"Spec({shape!r}, {dtype!r}) isn't a shape and a type ({error}). "
                'Write it like Spec((64, 512), "float32").'
            ) from error
        if any(length < 0 for length in lengths):
            raise PlannerError(f"The shape {lengths} has a negative length. Give every size.")
        object.__setattr__(self, "shape", lengths)
        object.__setattr__(self, "dtype", name)


def float_name(dtype: np.dtype[Any]) -> str:
    if dtype.char not in _FLOAT_NAMES:
        raise PlannerError(
            f"clplan computes in {', '.join(FLOAT_TYPES)}, not in {dtype}. "
            "Convert the array first, with astype(np.float32) for example."
        )
    return _FLOAT_NAMES[dtype.char]


@dataclass(frozen=True, eq=False, slots=True)
class Node:
    """One value. Nodes compare by identity.

    `op` is `input`, `constant`, a view (`transpose`, `reshape`) or a computation (`matmul`,
    `conv2d`, `conv_transpose2d`, `reduce`, `elementwise`). All but a reduction end with `epilogue`,
    whose bias and residual are `addends`. A reduction keeps its `axes`, with a length of one.
    """

    op: str
    shape: Shape
    dtype: str
    inputs: tuple["Node", ...] = ()
    addends: tuple["Node", ...] = ()
    epilogue: Epilogue = field(default_factory=Epilogue)
    axes: Shape = ()
    value: NDArray[Any] | None = None
    geometry: Geometry | None = None
    reduction: str = ""

    @property
    def sources(self) -> tuple["Node", ...]:
        return self.inputs + self.addends


@dataclass(frozen=True)
class Graph:
    inputs: tuple[Node, ...]
    nodes: tuple[Node, ...]
    """Everything but the inputs."""
    outputs: tuple[Node, ...]
    returns_tuple: bool
