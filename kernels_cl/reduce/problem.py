"""The reduction problem."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from kernels_cl.algorithm import Problem
from kernels_cl.keys import AutotuneKey
from kernels_cl.operand import Operand, scattered, widened

REDUCTIONS = ("sum", "mean", "prod", "min", "max", "argmin", "argmax")


@dataclass(frozen=True)
class Reduce(Problem):
    """`x` is (outer, length, inner), and contiguous along `inner`. It is reduced along `length`.

    `out` is (outer, inner) without gaps. It is int64 for `argmin` and `argmax`. Otherwise a 16-bit
    type and float32 may stand for each other, so that a reduction in several steps rounds once.
    """

    op = "reduce"

    x: Operand
    out: Operand
    reduction: str

    @classmethod
    def dense(cls, dtype: str, reduction: str, outer: int, length: int, inner: int) -> Self:
        out = Operand.dense("int64" if reduction.startswith("arg") else dtype, (outer, inner))
        return cls(Operand.dense(dtype, (outer, length, inner)), out, reduction)

    @cached_property
    def operands(self) -> Mapping[str, Operand]:
        return {"x": self.x, "out": self.out}

    @property
    def dtype(self) -> str:
        return self.x.dtype

    @property
    def flops(self) -> float:
        return self.x.size

    def compute(self, inputs: Mapping[str, NDArray[Any]], out: NDArray[Any]) -> NDArray[Any]:
        x = widened(inputs["x"])
        if self.reduction == "mean":
            return np.asarray(x.sum(axis=1) / x.shape[1])
        return np.asarray(getattr(x, self.reduction)(axis=1))

    def numpy_counts(self) -> tuple[float, ...]:
        outer, length, inner = self.x.shape
        size, places = self.x.size, self.reduction.startswith("arg")
        in_turn = self.reduction == "prod" and inner == 1
        calls = outer * (inner if places or inner == 1 else length)
        return size, calls, size * places, size * places * (inner > 1), size * in_turn

    def example(self, rng: np.random.Generator, name: str) -> NDArray[np.float64]:
        """A product stays near one, and an extreme is rare but may come twice."""
        shape = self.x.shape
        if self.reduction == "prod":
            scaled = rng.random(shape) < 4 / max(4, shape[1])
            powers = rng.integers(-1, 2, shape) * scaled
            return np.asarray(np.ldexp(rng.choice([-1.0, 1.0], shape), powers))
        if self.reduction in ("sum", "mean"):
            return super().example(rng, name)
        return np.round(rng.standard_normal(shape) * 3)

    def excerpt(self) -> Self:
        outer, inner = scattered(self.out.shape)
        x = self.x.every((outer, range(self.x.shape[1]), inner))
        return replace(self, x=x, out=self.out.every((outer, inner)))

    def autotune_key(self) -> AutotuneKey:
        outer, length, inner = self.x.shape
        return AutotuneKey.ReduceDim(
            *(outer, length, inner, self.reduction, self.dtype),
            layout="contiguous" if along_rows(self.x) else "strided",
            aligned=in_fours(self.x),
        )

    def __str__(self) -> str:
        return f"{self.reduction} {'×'.join(map(str, self.x.shape))} {self.dtype}"


def along_rows(x: Operand) -> bool:
    """Whether the terms of each output are neighbours."""
    return x.shape[2] == 1 and (x.strides[1] == 1 or x.shape[1] <= 1)


def in_fours(x: Operand) -> bool:
    """Whether the contiguous axis falls into aligned groups of four."""
    outer, length, inner = x.shape
    across = length if along_rows(x) else inner | x.strides[1]
    return not (x.offset | across | x.strides[0] * (outer > 1)) % 4
