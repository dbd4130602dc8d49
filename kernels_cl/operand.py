"""An array as a kernel sees it: a type, a shape and a place in a buffer."""

import math
from collections.abc import Sequence
from typing import Any, Self

import numpy as np
from msgspec import Struct
from msgspec.structs import replace
from numpy.typing import NDArray

from kernels_cl.dtypes import HALF_TYPES, ITEM_BYTES

Shape = tuple[int, ...]


def widened(array: NDArray[Any]) -> NDArray[Any]:
    """In the type that its sums are kept in."""
    return array.astype(np.float32) if array.dtype in HALF_TYPES else array


def without_repeats(array: NDArray[Any]) -> NDArray[Any]:
    """With a length of one where it is broadcast."""
    return array[(..., *(slice(None if stride else 1) for stride in array.strides))]


def ceil_div(count: int, size: int) -> int:
    return -(-count // size)


def round_up(count: int, size: int) -> int:
    return -(-count // size) * size


class Operand(Struct, frozen=True, gc=False):
    """Strides and the offset count elements, not bytes. A stride may be zero or negative."""

    dtype: str
    shape: Shape
    strides: Shape
    offset: int = 0
    layout: str = "strided"
    """Another tag, such as `channels_last`, leaves its problem to the candidates that name it."""
    constant: bool = False
    """The values are the same at every call, so that they can be packed once."""

    def but(self, **changes: Any) -> Self:
        return replace(self, **changes)

    @property
    def in_c_order(self) -> bool:
        """From the start of its buffer, and without gaps."""
        return self.same_places(self.dense(self.dtype, self.shape))

    @classmethod
    def dense(cls, dtype: str, shape: Sequence[int], order: Sequence[int] | None = None) -> Self:
        """No gaps. `order` lists the axes from slowest to fastest, and is C's by default."""
        strides = [0] * len(shape)
        step = 1
        for axis in reversed(range(len(shape)) if order is None else order):
            strides[axis] = step
            step *= shape[axis] or 1
        return cls(dtype, tuple(shape), tuple(strides))

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def item_bytes(self) -> int:
        return ITEM_BYTES[self.dtype]

    @property
    def byte_strides(self) -> Shape:
        return tuple(stride * self.item_bytes for stride in self.strides)

    @property
    def unique_bytes(self) -> int:
        """What reading all of it touches, with broadcast axes counted once."""
        count = self.item_bytes
        for length, stride in zip(self.shape, self.strides, strict=True):
            if stride or not length:
                count *= length
        return count

    @property
    def buffer_bytes(self) -> int:
        """The size of the smallest buffer that holds it."""
        if 0 in self.shape:
            return 0
        last = self.offset
        for length, stride in zip(self.shape, self.strides, strict=True):
            if stride > 0:
                last += (length - 1) * stride
        return (last + 1) * self.item_bytes

    @property
    def start_bytes(self) -> int:
        """Where in the buffer its lowest element lies."""
        pairs = zip(self.shape, self.strides, strict=True)
        before = sum((length - 1) * stride for length, stride in pairs if stride < 0)
        return (self.offset + before) * self.item_bytes

    def transpose(self, axes: Sequence[int]) -> Self:
        return replace(
            self,
            shape=tuple(self.shape[axis] for axis in axes),
            strides=tuple(self.strides[axis] for axis in axes),
        )

    def broadcast_to(self, shape: Shape) -> Self:
        if shape == self.shape:
            return self
        added = len(shape) - len(self.shape)
        kept = (
            stride if length == wanted else 0
            for length, stride, wanted in zip(self.shape, self.strides, shape[added:], strict=True)
        )
        return replace(self, shape=shape, strides=(0,) * added + tuple(kept))

    def reshape(self, shape: Shape) -> Self | None:
        """The same elements in C order under another shape, or None if that takes a copy."""
        if self.size == 0:
            return replace(self, shape=shape, strides=Operand.dense(self.dtype, shape).strides)
        lengths, (steps,) = merge_axes(self.shape, [self.strides])
        strides = []
        left, step = 1, 1
        for length in reversed(shape):
            if left == 1 and length != 1:
                left, step = lengths.pop(), steps.pop()
            if left % length:
                return None
            strides.append(step)
            left, step = left // length, step * length
        return replace(self, shape=shape, strides=tuple(reversed(strides)))

    def every(self, picks: Sequence[range]) -> Self:
        """The view that takes the indices `picks[i]` of axis `i`."""
        pairs = list(zip(picks, self.strides, strict=True))
        return replace(
            self,
            shape=tuple(len(pick) for pick in picks),
            strides=tuple(pick.step * stride for pick, stride in pairs),
            offset=self.offset + sum(pick.start * stride for pick, stride in pairs),
        )

    def same_places(self, other: "Operand") -> bool:
        """Whether two operands of one shape keep each element at the same place."""
        return self.offset == other.offset and all(
            length == 1 or mine == theirs
            for length, mine, theirs in zip(self.shape, self.strides, other.strides, strict=True)
        )

    def view(self, buffer: NDArray[Any]) -> NDArray[Any]:
        """This operand as a NumPy view of `buffer`, a flat host copy of its buffer."""
        if self.size == 0:
            return np.empty(self.shape, self.dtype)
        offset = self.offset * self.item_bytes
        return np.ndarray(self.shape, self.dtype, buffer, offset, self.byte_strides)


def merge_axes(shape: Shape, strides: Sequence[Shape]) -> tuple[list[int], list[list[int]]]:
    """The fewest axes that visit the same elements of several operands in the same order."""
    lengths: list[int] = []
    merged: list[list[int]] = [[] for _ in strides]
    for axis, length in enumerate(shape):
        if length == 1:
            continue
        pairs = list(zip(merged, strides, strict=True))
        if lengths and all(done[-1] == given[axis] * length for done, given in pairs):
            lengths[-1] *= length
            for done, given in pairs:
                done[-1] = given[axis]
        else:
            lengths.append(length)
            for done, given in pairs:
                done.append(given[axis])
    return lengths, merged


def scattered(shape: Shape) -> list[range]:
    """A few indices of each axis of a non-empty shape: three of the last two, the last included."""
    picks = []
    for axis, length in enumerate(shape):
        count = min(length, 3 if axis >= len(shape) - 2 else 1)
        step = max(1, (length - 1) // max(1, count - 1))
        picks.append(range(length - 1 - step * (count - 1), length, step))
    return picks
