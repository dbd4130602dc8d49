"""The activations and special functions that NumPy lacks, on NumPy arrays."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import NDArray

Function = Callable[..., NDArray[Any]]


def by_numpy(name: str) -> Function:
    """A ufunc of NumPy's or SciPy's, or an activation."""
    function: Function = getattr(np, name, None) or _ACTIVATIONS.get(name) or _special(name)
    return function


def _special(name: str) -> Function:
    from scipy import special  # Slow to import.

    function: Function = getattr(special, name)
    return function


_ACTIVATIONS: dict[str, Function] = {
    "silu": lambda x: x * _special("expit")(x),
    "gelu": lambda x: x / 2 * (1 + _special("erf")(x / math.sqrt(2))),
    "hardswish": lambda x: x * (np.clip(x + 3, 0, 6) / 6),
    "leaky_relu": lambda x, slope: np.where(x < 0, x * slope, x),
}
