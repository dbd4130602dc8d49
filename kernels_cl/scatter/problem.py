"""The scatter problem, with those to calibrate on and to verify on."""

import itertools
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from kernels_cl.elements import FOLDS, OnElements, drawn_share, drawn_type, types_of
from kernels_cl.operand import Operand


@dataclass(frozen=True)
class Scatter(OnElements):
    """`base`, into whose row `index[i]` row `i` of `terms` is folded. The result is in C order.

    An index that is no row's, such as a negative one, is passed over.
    """

    op = "scatter"

    base: Operand
    index: Operand
    terms: Operand
    fold: str

    @cached_property
    def operands(self) -> Mapping[str, Operand]:
        out = Operand.dense(self.base.dtype, self.base.shape)
        return {"base": self.base, "index": self.index, "terms": self.terms, "out": out}

    @property
    def flops(self) -> float:
        return self.terms.size

    def compute(self, inputs: Mapping[str, NDArray[Any]], out: NDArray[Any]) -> NDArray[Any]:
        index, out[...] = inputs["index"], inputs["base"]
        inside = (index >= 0) & (index < len(out))
        if (ufunc := FOLDS[self.fold]) is None:
            out[index[inside]] = inputs["terms"][inside]
        else:
            ufunc.at(out, index[inside], inputs["terms"][inside])
        return out

    def numpy_counts(self) -> tuple[float, ...]:
        return self.terms.size, self.index.size, self.base.size, self.flops * (self.fold == "last")

    def example(self, rng: np.random.Generator, name: str) -> NDArray[np.float64]:
        shape = self.operands[name].shape
        if name == "index":
            return rng.integers(-1, self.base.shape[0] + 1, shape).astype(float)
        return rng.choice([-1.0, 1.0] if self.fold == "prod" else np.arange(-50.0, 51), shape)

    def values(self) -> Mapping[str, NDArray[Any]]:
        """Scratch indices would all be 0."""
        rng, is_dense = np.random.default_rng(0), self.index.in_c_order and self.index.size > 0
        return {"index": self.example(rng, "index").astype(np.int64)} if is_dense else {}

    def __str__(self) -> str:
        rows, width = self.base.shape
        return f"{self.fold} {self.index.size}×{width} into {rows} {self.base.dtype}"


def _dense(dtype: str, rows: int, count: int, width: int, fold: str) -> Scatter:
    base, terms = (Operand.dense(dtype, (n, width)) for n in (rows, count))
    return Scatter(base, Operand.dense("int64", (count,)), terms, fold)


def sample(rng: np.random.Generator, dtype: str, flops: float, size_bytes: float) -> Scatter:
    elements = max(4.0, size_bytes / 256)
    width = drawn_share(rng, min(elements, 256)) if rng.random() < 0.4 else 1
    count = max(1, round(elements / width))
    return _dense(drawn_type(rng, dtype), drawn_share(rng, 4 * count), count, width, "sum")


def cases(dtype: str) -> Iterator[Scatter]:
    sizes = ((1, 1, 1), (7, 3001, 1), (900, 200, 1), (11, 500, 19))
    for kind, (rows, count, width) in itertools.product(types_of(dtype), sizes):
        yield from (_dense(kind, rows, count, width, fold) for fold in FOLDS)
        dense = _dense(kind, rows, count, width, "sum")
        yield replace(
            dense,
            base=Operand.dense(kind, (rows, width), (1, 0)),
            index=Operand("int64", (count,), (-2,), 2 * count),
            terms=Operand.dense(kind, (width,)).broadcast_to((count, width)),
        )
