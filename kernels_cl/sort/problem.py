"""The sorting problem, with those to calibrate on and to verify on."""

import itertools
import math
import struct
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from kernels_cl.elements import OnElements, drawn_share, drawn_type, types_of
from kernels_cl.operand import Operand

RUN_BUFFERS = ("even_runs", "odd_runs")
"""Launches write their runs to these in turn."""


@dataclass(frozen=True)
class Sort(OnElements):
    """Of each row, the places of the first `keep` in order. Ties go by their places, either way,
    and NaN is the largest."""

    op = "sort"

    x: Operand
    keep: int
    descending: bool = False

    @cached_property
    def operands(self) -> Mapping[str, Operand]:
        return {"x": self.x, "out": Operand.dense("int64", (self.x.shape[0], self.keep))}

    @property
    def flops(self) -> float:
        return self.x.size * math.log2(1 + self.keep)

    def too_long(self) -> str | None:
        length = self.x.shape[1]
        return f"takes rows of under 2³² elements, not {length:,}" if length >= 2**32 else None

    def pack(self, length: int, *runs: int) -> bytes:
        """The `Sorting` struct, for rows of this length."""
        x, order = self.x, (self.keep, self.descending)
        return struct.pack("12q", x.offset, *x.strides, x.shape[0], length, *order, *runs)

    def compute(self, inputs: Mapping[str, NDArray[Any]], out: NDArray[Any]) -> NDArray[Any]:
        x, step = inputs["x"], -1 if self.descending else 1
        places = np.argsort(x[:, ::step], kind="stable")[:, ::step][:, : self.keep]
        return np.asarray(x.shape[1] - 1 - places if self.descending else places)

    def numpy_counts(self) -> tuple[float, ...]:
        return self.x.size * math.log2(1 + self.x.shape[1]), self.x.size, self.x.shape[0]

    def example(self, rng: np.random.Generator, name: str) -> NDArray[np.float64]:
        """Of every magnitude, with ties."""
        values = rng.standard_normal(self.x.shape) * 2.0 ** rng.integers(0, 60, self.x.shape)
        special = [0.0, -0.0, 3.0, *[np.nan, -np.nan, np.inf, -np.inf] * (self.x.dtype != "int64")]
        return np.where(rng.random(values.shape) < 0.3, rng.choice(special, values.shape), values)

    def values(self) -> Mapping[str, NDArray[Any]]:
        """Scratch integers would all be 0."""
        if self.x.dtype != "int64" or not self.x.in_c_order or self.x.size < 2**10:
            return {}
        return {"x": np.random.default_rng(0).integers(0, self.x.shape[1], self.x.shape)}

    def __str__(self) -> str:
        first = f" first {self.keep}" * (self.keep < self.x.shape[1])
        shape = "×".join(map(str, self.x.shape))
        return f"{shape}{' descending' * self.descending}{first} {self.x.dtype}"


def sample(rng: np.random.Generator, dtype: str, flops: float, size_bytes: float) -> Sort:
    elements = max(4.0, size_bytes / 256)
    length = 1 + drawn_share(rng, elements)
    keep = length if rng.random() < 0.5 else drawn_share(rng, min(length, 200))
    shape = max(1, round(elements / length)), length
    return Sort(Operand.dense(drawn_type(rng, dtype), shape), keep)


def cases(dtype: str) -> Iterator[Sort]:
    sizes = ((1, 1, 1), (70, 13, 13), (3, 300, 300), (2, 900, 7), (1, 5003, 5003), (1, 4500, 700))
    selections = (1, 9001, 3), (1, 50_000, 120), (3, 90, 60)
    for kind, (rows, length, keep) in itertools.product(types_of(dtype), (*sizes, *selections)):
        yield Sort(Operand.dense(kind, (rows, length)), keep)
        turned = Operand.dense(kind, (rows, length + 1), (1, 0))
        yield Sort(turned.every([range(rows), range(length, 0, -1)]), keep, descending=True)
