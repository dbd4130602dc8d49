"""How narrow weights lie in memory, on every device. `narrow.h` is the other half."""

from typing import Annotated, Any, Literal, NamedTuple, Self

import numpy as np
from msgspec import Meta
from numpy.typing import NDArray

from kernels_cl.operand import ceil_div, round_up, widened

PANEL = 16
"""So many columns lie side by side."""
STEP = 16
"""The number of terms is a multiple of this, and so is a block."""


class Format(NamedTuple):
    bits: Literal[4, 8]
    block: Annotated[int, Meta(ge=STEP, multiple_of=STEP)]
    """The terms of a column that share a scale and a zero point. The last may have fewer."""
    whole: bool = False
    """The other factor holds only integers within ±255, and no sum passes 2**24."""
    small: bool = False
    """Beside that, each of its rows spans 255 at most, and `code - zero` is within ±64."""

    @property
    def per_word(self) -> int:
        return 32 // self.bits

    def __str__(self) -> str:
        other = ", times bytes" if self.small else ", times integers" * self.whole
        return f"int{self.bits} by {self.block}{other}"


class Narrow(NamedTuple):
    """A matrix whose weights are `(code - zero) * scale`."""

    codes: NDArray[np.uint32]
    """[panel][word][column]. A word has terms that follow each other, from its low bits up."""
    scales: NDArray[Any]
    """[panel][block][column]"""
    zeros: NDArray[np.uint8]
    """Likewise, or one panel's columns if all are the same."""
    format: Format
    columns: int
    terms: int

    @classmethod
    def of(
        cls, codes: NDArray[Any], scales: NDArray[Any], zeros: NDArray[Any], format: Format
    ) -> Self:
        """From a row for each column: of unsigned codes, and of each block's scale and zero."""
        columns, terms = codes.shape
        codes = np.pad(codes.astype(np.uint8, copy=False), [(0, 0), (0, -terms % STEP)])
        octets = codes[:, ::2] | codes[:, 1::2] << 4 if format.bits == 4 else codes
        words = np.ascontiguousarray(octets).view("<u4")
        shape = columns, ceil_div(terms, format.block)
        is_even = (zeros == zeros.flat[0]).all()
        zeros = np.full((PANEL, 1), zeros.flat[0]) if is_even else np.broadcast_to(zeros, shape)
        parts = words, np.broadcast_to(scales, shape), zeros.astype(np.uint8)
        words, scales, zeros = map(_in_panels, parts)
        return cls(words, scales, zeros, format, columns, terms)

    def widened(self) -> NDArray[Any]:
        """A row for each column, in the type that sums are kept in."""
        bits, block, *_ = self.format
        shifts = np.arange(0, 32, bits, dtype=np.uint32)[:, None]
        codes = self.codes.astype(np.uint32, copy=False)[:, :, None] >> shifts & (2**bits - 1)
        codes = codes.reshape(len(codes), -1, PANEL)[:, : self.terms]
        scales, blocks = widened(self.scales), np.arange(self.terms) // block
        zeros = np.broadcast_to(self.zeros, scales.shape)
        weights = (codes.astype(scales.dtype) - zeros[:, blocks]) * scales[:, blocks]
        return np.asarray(weights.transpose(0, 2, 1).reshape(-1, self.terms)[: self.columns])


def _in_panels(rows: NDArray[Any]) -> NDArray[Any]:
    padded = np.zeros((round_up(len(rows), PANEL), rows.shape[1]), rows.dtype)
    padded[: len(rows)] = rows
    return padded.reshape(-1, PANEL, rows.shape[1]).transpose(0, 2, 1).copy()
