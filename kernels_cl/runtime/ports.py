"""The buffers that a call supplies to an executable."""

from functools import lru_cache
from typing import Any

import numpy as np
import pyopencl as cl
from pyopencl.array import Array

from kernels_cl.operand import Operand
from kernels_cl.runtime.results import DeviceArray, Spares

_ARRAYS = (DeviceArray, Array)


class Port:
    """A buffer that the caller supplies: the layout that it must have, and who reads it."""

    def __init__(self, operand: Operand, uses: list[tuple[cl.Kernel, int]], number: int) -> None:
        self.operand = operand
        self.uses, self.number = uses, number
        self.spares: tuple[Spares, int] | None = None
        self.kept: DeviceArray | None = None
        self.mark: object = ()
        """That of the array which its kernels were given last."""
        self.shape, self.dtype = operand.shape, np.dtype(operand.dtype)
        self.size, self.size_bytes, self.strides, self.offset, self._plain = _in_bytes(operand)

    def takes(self, array: Any, context: cl.Context | None) -> bool:
        """Whether it is such a buffer as it lies: in this context, or with None, on the host."""
        if context is None:
            placed = type(array) is np.ndarray and self._plain and array.flags.aligned
        else:
            placed = type(array) in _ARRAYS and array.offset == self.offset
            placed = placed and (array.context is context or array.context == context)
        return (
            placed
            and array.shape == self.shape
            and array.strides == self.strides
            and array.dtype == self.dtype
        )


@lru_cache(256)
def _in_bytes(operand: Operand) -> tuple[int, int, tuple[int, ...], int, bool]:
    size, size_bytes, strides = operand.size, operand.buffer_bytes, operand.byte_strides
    plain = size_bytes == size * operand.item_bytes > 0 and min(strides, default=1) > 0
    return size, size_bytes, strides, operand.offset * operand.item_bytes, plain
