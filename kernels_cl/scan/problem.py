"""The scan problem, with those to calibrate on and to verify on."""

import itertools
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any, cast

import numpy as np
from numpy.typing import NDArray

from kernels_cl.elements import FOLDS, OnElements, drawn_share, drawn_type, types_of
from kernels_cl.operand import Operand


@dataclass(frozen=True)
class Scan(OnElements):
    """Along the middle one of three axes. The result is in C order."""

    op = "scan"

    x: Operand
    fold: str

    @cached_property
    def operands(self) -> Mapping[str, Operand]:
        return {"x": self.x, "out": Operand.dense(self.x.dtype, self.x.shape)}

    @property
    def flops(self) -> float:
        return self.x.size

    def compute(self, inputs: Mapping[str, NDArray[Any]], out: NDArray[Any]) -> Any:
        return cast(np.ufunc, FOLDS[self.fold]).accumulate(inputs["x"], axis=1, out=out)

    def numpy_counts(self) -> tuple[float, ...]:
        return self.x.size, self.x.size / self.x.shape[1], self.x.size * (self.x.shape[2] > 1)

    def example(self, rng: np.random.Generator, name: str) -> NDArray[np.float64]:
        """A minimum or a maximum goes on changing."""
        if self.fold == "prod":
            return rng.choice([-1.0, 1.0], self.x.shape)
        trend = {"min": -1, "max": 1}.get(self.fold, 0) * np.arange(self.x.shape[1])[:, None]
        return np.asarray(rng.integers(-4, 5, self.x.shape) + trend // 8, float)

    def __str__(self) -> str:
        return f"{self.fold} {'×'.join(map(str, self.x.shape))} {self.x.dtype}"


def sample(rng: np.random.Generator, dtype: str, flops: float, size_bytes: float) -> Scan:
    elements = max(4.0, size_bytes / 64)
    length = 1 + drawn_share(rng, elements)
    inner = drawn_share(rng, elements / length) if rng.random() < 0.4 else 1
    shape = max(1, round(elements / length / inner)), length, inner
    return Scan(Operand.dense(drawn_type(rng, dtype), shape), "sum")


def cases(dtype: str) -> Iterator[Scan]:
    shapes = ((1, 1, 1), (37, 5, 1), (2, 5003, 1), (1, 300, 3), (2, 9, 150))
    for kind, shape in itertools.product(types_of(dtype), shapes):
        for fold in list(FOLDS)[:4]:
            yield Scan(Operand.dense(kind, shape), fold)
        backwards = (range(n - 1, -1, -1) for n in shape)
        yield Scan(Operand.dense(kind, shape, (1, 2, 0)).every(list(backwards)), "sum")
