"""The elementwise problem."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Self

import numpy as np
from numpy.typing import NDArray

from kernels_cl.algorithm import Problem
from kernels_cl.epilogue import ADDENDS, Epilogue
from kernels_cl.operand import Operand, scattered


@dataclass(frozen=True)
class Elementwise(Problem):
    """`out = epilogue(x, *addends)`, all of one shape. `x` may be of a narrower type.

    int64 is only copied, which the float32 kernel does too.
    """

    op = "elementwise"

    x: Operand
    out: Operand
    addends: tuple[Operand, ...] = ()
    epilogue: Epilogue = field(default_factory=Epilogue)

    @cached_property
    def operands(self) -> Mapping[str, Operand]:
        return {"x": self.x, **dict(zip(ADDENDS, self.addends, strict=False)), "out": self.out}

    @property
    def dtype(self) -> str:
        return "float32" if self.out.dtype == "int64" else self.out.dtype

    @property
    def flops(self) -> float:
        steps = (self.epilogue.alpha != 1) + (self.epilogue.activation != "identity")
        return self.out.size * (steps + len(self.addends))

    def reference(self, inputs: Mapping[str, NDArray[np.float64]]) -> NDArray[np.float64]:
        return self.epilogue.reference(inputs["x"], inputs)

    def example(self, rng: np.random.Generator, name: str) -> NDArray[np.float64]:
        values = super().example(rng, name)
        return (values + 2) * 2**40 if self.out.dtype == "int64" else values

    def excerpt(self) -> Self:
        picks = scattered(self.out.shape)
        addends = tuple(addend.every(picks) for addend in self.addends)
        return replace(self, x=self.x.every(picks), out=self.out.every(picks), addends=addends)

    def __str__(self) -> str:
        shape = "×".join(map(str, self.out.shape)) or "scalar"
        return f"{shape} {self.out.dtype}{self.epilogue.describe(len(self.addends)) or ' copy'}"
