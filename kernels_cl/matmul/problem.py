"""The matmul problem."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from costmodels.errors import TooLargeError
from kernels_cl.algorithm import Problem
from kernels_cl.epilogue import ADDENDS, Epilogue
from kernels_cl.keys import AutotuneKey
from kernels_cl.matmul.product import Product
from kernels_cl.operand import Operand, merge_axes, scattered, widened

MAX_LENGTH = 2**31 - 2**20
"""Kernels count rows, columns, terms and batches in 32 bits, and round them up to tiles."""
_LONG_SUM = 2**16
"""The host takes longer over a few sums of more terms than a device does over all of them."""


@dataclass(frozen=True)
class Matmul(Problem):
    """`out = epilogue(a @ b, *addends)`. Every operand has the same two batch axes in front."""

    op = "matmul"

    a: Operand
    b: Operand
    out: Operand
    addends: tuple[Operand, ...] = ()
    epilogue: Epilogue = field(default_factory=Epilogue)
    precision: str = "fp32"

    @classmethod
    def of(
        cls,
        a: Operand,
        b: Operand,
        out: Operand,
        addends: tuple[Operand, ...] = (),
        epilogue: Epilogue | None = None,
    ) -> Self | None:
        """Broadcast matrices with any batch axes, or None if those won't merge into two."""
        *batch, m, n = out.shape
        k = a.shape[-1]
        a, b = a.broadcast_to((*batch, m, k)), b.broadcast_to((*batch, k, n))
        operands = [a, b, out, *(addend.broadcast_to(out.shape) for addend in addends)]
        lengths, strides = merge_axes(tuple(batch), [each.strides[:-2] for each in operands])
        rows = [each.strides[-2] for each in operands]

        # A batch of matrices against one `b` is one tall product.
        if lengths and strides[1][-1] == 0:
            others = [index for index in range(len(operands)) if index != 1]
            if m == 1 or all(strides[i][-1] == rows[i] * m for i in others):
                for index in others if m == 1 else ():
                    rows[index] = strides[index][-1]
                m *= lengths.pop()
                strides = [each[:-1] for each in strides]
            elif lengths[-1] > m:  # The longer of the two axes makes the better rows.
                m, lengths[-1] = lengths[-1], m
                for index in others:
                    rows[index], strides[index][-1] = strides[index][-1], rows[index]
        if len(lengths) > 2:
            return None

        missing = 2 - len(lengths)
        outer, inner = [1] * missing + lengths
        if any(length > MAX_LENGTH for length in (m, n, k, outer * inner)):
            raise TooLargeError(
                f"A product with m={m:,}, n={n:,}, k={k:,} and {outer * inner:,} batches is past "
                f"the limit of {MAX_LENGTH:,} for each. Compute it in parts."
            )
        shapes = [(m, k), (k, n)] + [(m, n)] * (1 + len(addends))
        a, b, out, *rest = (
            operand.but(
                shape=(outer, inner, *shape),
                strides=(*[0] * missing, *steps, row, operand.strides[-1]),
            )
            for operand, shape, steps, row in zip(operands, shapes, strides, rows, strict=True)
        )
        return cls(a, b, out, tuple(rest), epilogue or Epilogue())

    @cached_property
    def operands(self) -> Mapping[str, Operand]:
        addends = dict(zip(ADDENDS, self.addends, strict=False))
        return {"a": self.a, "b": self.b, **addends, "out": self.out}

    @cached_property
    def straight(self) -> Product:
        return Product.of(self.a, self.b, self.out, self.addends, self.epilogue, swapped=False)

    @cached_property
    def swapped(self) -> Product:
        return Product.of(self.a, self.b, self.out, self.addends, self.epilogue, swapped=True)

    @property
    def tall(self) -> Product:
        """The orientation with at least as many rows as columns."""
        return self.straight if self.out.shape[2] >= self.out.shape[3] else self.swapped

    @property
    def flops(self) -> float:
        return 2.0 * self.out.size * self.a.shape[-1]

    def compute(self, inputs: Mapping[str, NDArray[Any]], out: NDArray[Any]) -> NDArray[Any]:
        a, b = widened(inputs["a"]), widened(inputs["b"])
        product = np.matmul(a, b, out=out if out.dtype == a.dtype else None)
        return self.epilogue.compute(product, inputs)

    def numpy_counts(self) -> tuple[float, ...]:
        p = self.straight
        thin = min(p.m, p.n) == 1
        read = p.batches * p.k * (p.m + p.n)
        ending = self.epilogue.numpy_counts(self.out.size, len(self.addends))
        return self.flops, read * thin, read * (not thin), self.out.size, p.batches, *ending

    def reference(self, inputs: Mapping[str, NDArray[np.float64]]) -> NDArray[np.float64]:
        # Not BLAS: its threads spin on after a product, and slow whatever is timed next.
        product = np.einsum("...ik,...kj->...ij", inputs["a"], inputs["b"])
        return self.epilogue.compute(product, inputs)

    def excerpt(self) -> Self:
        outer, inner, rows, columns = scattered(self.out.shape)
        terms = range(self.a.shape[-1])
        if len(terms) > _LONG_SUM:
            rows, columns = rows[-1:], columns[-1:]
        picks = (outer, inner, rows, columns)
        return replace(
            self,
            a=self.a.every((outer, inner, rows, terms)),
            b=self.b.every((outer, inner, terms, columns)),
            out=self.out.every(picks),
            addends=tuple(addend.every(picks) for addend in self.addends),
        )

    def at(self, precision: str) -> Self:
        wanted = precision != self.precision and self.dtype == "float32"
        return replace(self, precision=precision) if wanted else self

    def autotune_key(self) -> AutotuneKey:
        p = self.straight
        matrices = (p.a, p.b, p.out)
        layout = "".join("N" if x.across == 1 else "T" if x.down == 1 else "S" for x in matrices)
        aligned = (p.a_aligned, p.b_aligned, p.out_aligned)
        constant = (self.a.constant, self.b.constant)
        sizes = (p.m, p.n, p.k, p.batches)
        return AutotuneKey.Matmul(*sizes, p.dtype, layout, aligned, constant, self.precision)

    def __str__(self) -> str:
        p = self.straight
        batches = f"{p.batches}×" if p.batches != 1 else ""
        a = "T" if p.a.down == 1 and p.k > 1 else "N"
        b = "T" if p.b.down == 1 and p.n > 1 else "N"
        epilogue = self.epilogue.describe(len(self.addends))
        return f"{batches}m{p.m} n{p.n} k{p.k} {a}{b} {self.type_label}{epilogue}"
