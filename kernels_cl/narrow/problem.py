"""The problem of a product with narrow weights."""

import struct
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from kernels_cl.algorithm import Problem
from kernels_cl.epilogue import ADDENDS, Epilogue, addend_arguments
from kernels_cl.kernel import Kernel, kernel_at
from kernels_cl.keys import AutotuneKey
from kernels_cl.matmul import Matmul
from kernels_cl.narrow.packing import PANEL, Format, Narrow
from kernels_cl.operand import Operand, scattered, widened


@dataclass(frozen=True)
class NarrowMatmul(Problem):
    """`out = epilogue(a @ weights, *addends)`, for matrices. `a` and the parts of the weights are
    in C order from the start of their buffers."""

    op = "narrow_matmul"

    a: Operand
    codes: Operand
    scales: Operand
    zeros: Operand
    out: Operand
    format: Format
    addends: tuple[Operand, ...] = ()
    epilogue: Epilogue = field(default_factory=Epilogue)
    precision: str = "fp32"

    @cached_property
    def operands(self) -> Mapping[str, Operand]:
        weights = {"codes": self.codes, "scales": self.scales, "zeros": self.zeros}
        addends = dict(zip(ADDENDS, self.addends, strict=False))
        return {self.factor: self.a, **weights, **addends, "out": self.out}

    @property
    def factor(self) -> str:
        """The name of `a`, which tells whoever makes up values what they may be."""
        return "whole" if self.format.whole else "a"

    @cached_property
    def wide(self) -> Matmul:
        """The same product on weights that were widened, in whole panels."""
        k, n = self.a.shape[1], self.out.shape[1]
        b = Operand.dense(self.dtype, (k, self.codes.shape[0] * PANEL)).but(shape=(k, n))
        problem = Matmul.of(self.a, b, self.out, self.addends, self.epilogue)
        assert problem is not None, "it has no batches"
        return problem.at(self.precision)

    @property
    def kind(self) -> str:
        return Matmul.op

    @property
    def storage(self) -> str:
        return str(self.format)

    @property
    def flops(self) -> float:
        return 2.0 * self.out.size * self.a.shape[1]

    @property
    def weight_bytes(self) -> int:
        return sum(each.unique_bytes for each in (self.codes, self.scales, self.zeros))

    def compute(self, inputs: Mapping[str, NDArray[Any]], out: NDArray[Any]) -> NDArray[Any]:
        return self.epilogue.compute(widened(inputs[self.factor]) @ self._weights(inputs).T, inputs)

    def numpy_counts(self) -> tuple[float, ...]:
        ending = self.epilogue.numpy_counts(self.out.size, len(self.addends))
        return self.codes.size * self.format.per_word, self.flops, self.out.size, *ending

    def reference(self, inputs: Mapping[str, NDArray[np.float64]]) -> NDArray[np.float64]:
        product = np.einsum("ik,jk->ij", inputs[self.factor], self._weights(inputs))
        return self.epilogue.compute(product, inputs)

    def example(self, rng: np.random.Generator, name: str) -> NDArray[Any]:
        shape: tuple[int, ...] = self.operands[name].shape
        bits = self.format.bits
        if name == "zeros" and shape != self.scales.shape:
            return np.full(shape, 2 ** (bits - 1))
        if self.format.small and name == "whole":
            return (rng.integers(0, 256, shape) - rng.integers(0, 256, (shape[0], 1))).astype(float)
        if self.format.small and name in ("codes", "zeros"):
            octets = rng.choice(np.array([96, 97, 128, 131, 160], np.uint8), (*shape, 4))
            return octets.view(np.uint32)[..., 0] if name == "codes" else octets[..., 0]
        if name in ("codes", "zeros"):
            return rng.integers(0, 2 ** (32 if name == "codes" else bits), shape)
        if name == "whole":
            return rng.integers(-255, 256, shape).astype(float)
        if name == "scales":
            return np.asarray(rng.choice([-1, 1, 2], shape) / 2**bits)
        return super().example(rng, name)

    def excerpt(self) -> Self:
        """A few rows of the last panel."""
        (m, n), last = self.out.shape, self.codes.shape[0] - 1
        rows, columns = scattered((m,))[0], range(last * PANEL, n)

        def panel(x: Operand) -> Operand:
            return x.every([range(x.shape[0])[-1:], *map(range, x.shape[1:])])

        return replace(
            self,
            a=self.a.every((rows, range(self.a.shape[1]))),
            codes=panel(self.codes),
            scales=panel(self.scales),
            zeros=panel(self.zeros),
            out=self.out.every((rows, columns)),
            addends=tuple(each.every((rows, columns)) for each in self.addends),
        )

    def at(self, precision: str) -> Self:
        return replace(self, precision=precision) if self.dtype == "float32" else self

    def autotune_key(self) -> AutotuneKey:
        (m, k), n = self.a.shape, self.out.shape[1]
        return AutotuneKey.Matmul(m, n, k, 1, self.dtype, self.storage, precision=self.precision)

    def kernel(self, path: Path, name: str, **defines: int) -> Kernel:
        bits = self.format.bits
        return kernel_at(path, f"{name}_int{bits}", self.dtype, BITS=bits, **defines)

    def arguments(self) -> tuple[str | bytes | None, ...]:
        """What `NARROW_ARGUMENTS` declares."""
        p, addends = self.wide.straight, len(self.addends)
        product = self.factor, "scales", *addend_arguments(addends), "out", None, p.pack(1, p.k)
        return *product, self.epilogue.pack(self.dtype, addends), "codes", "zeros", self.layout()

    def layout(self) -> bytes:
        """The `Layout` struct."""
        has_zeros = self.zeros.shape == self.scales.shape
        lengths = *self.codes.shape[:2], self.scales.shape[1]
        return struct.pack("5i", *lengths, self.format.block // self.format.per_word, has_zeros)

    def __str__(self) -> str:
        (m, k), n = self.a.shape, self.out.shape[1]
        ending = self.epilogue.describe(len(self.addends))
        return f"m{m} n{n} k{k} {self.type_label}, {self.format}{ending}"

    def _weights(self, inputs: Mapping[str, NDArray[Any]]) -> NDArray[Any]:
        parts = inputs["codes"], inputs["scales"], inputs["zeros"]
        return Narrow(*parts, self.format, self.out.shape[1], self.a.shape[1]).widened()
