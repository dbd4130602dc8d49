"""NumPy's work on large weights, shared between the cores."""

import os
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import Any, TypeVar

from numpy.typing import NDArray

_T = TypeVar("_T")
_AT_ONCE = 2**18
_WORTH_THREADS = 2**22


def in_parts(
    function: Callable[..., _T], *arrays: NDArray[Any], axis: int | None = None
) -> list[_T]:
    """Of slices that fit a cache: along this axis, or else the first array's slowest."""
    first = arrays[0]
    if first.size <= _AT_ONCE:
        return [function(*arrays)]
    if axis is None:
        axis = max(range(first.ndim), key=lambda n: abs(first.strides[n]) * (first.shape[n] > 1))
    length = first.shape[axis]
    step = max(1, _AT_ONCE * length // first.size)
    cuts = [(*[slice(None)] * axis, slice(n, n + step)) for n in range(0, length, step)]
    with ThreadPoolExecutor(os.cpu_count() if first.size >= _WORTH_THREADS else 1) as pool:
        return list(pool.map(lambda cut: function(*(each[cut] for each in arrays)), cuts))
