"""A matmul as its kernels see it. `product.h` is the other half."""

import struct
from typing import Any, NamedTuple, Self

from msgspec import Struct
from msgspec.structs import replace

from costmodels import Work
from kernels_cl.dtypes import ITEM_BYTES, arithmetic_of
from kernels_cl.epilogue import Epilogue, addend_arguments
from kernels_cl.operand import Operand, ceil_div, round_up


class Matrix(NamedTuple):
    offset: int = 0
    outer: int = 0
    inner: int = 0
    down: int = 0
    across: int = 0

    @classmethod
    def of(cls, operand: Operand, transposed: bool) -> Self:
        """The stride of an axis of length one means nothing, so it is set to suit the kernels."""
        *_, rows, columns = operand.shape
        outer, inner, down, across = operand.strides
        if rows == 1:
            down = 0
        if columns == 1:
            across = 0 if down == 1 else 1
        if transposed:
            down, across = across, down
        return cls(operand.offset, outer, inner, down, across)

    def aligned(self, length: int, other_stride: int) -> bool:
        """Whether a contiguous axis of this length falls into aligned groups of four."""
        return not (length | other_stride | self.offset | self.outer | self.inner) % 4


class Product(Struct, frozen=True, gc=False):
    """`out = a b`, or when `swapped`, the same result as `outᵀ = bᵀ aᵀ`.

    Swapping moves no data. It lets a kernel that is built for few columns serve few rows.
    """

    dtype: str
    m: int
    n: int
    k: int
    batches: int
    inner_batches: int
    a: Matrix
    b: Matrix
    out: Matrix
    addends: tuple[Matrix, ...]
    epilogue: Epilogue
    swapped: bool
    b_constant: bool
    a_aligned: bool
    b_aligned: bool
    out_aligned: bool
    input_bytes: int

    @classmethod
    def of(
        cls,
        a: Operand,
        b: Operand,
        out: Operand,
        addends: tuple[Operand, ...],
        epilogue: Epilogue,
        swapped: bool,
    ) -> Self:
        outer, inner, m, n = out.shape
        k = a.shape[-1]
        if swapped:
            a, b, m, n = b, a, n, m
        left, right, result = (Matrix.of(operand, swapped) for operand in (a, b, out))
        a_aligned = (
            left.aligned(k, left.down)
            if left.across == 1
            else left.down == 1 and left.aligned(m, left.across)
        )
        b_aligned = (
            right.aligned(k, right.across)
            if right.down == 1
            else right.across == 1 and right.aligned(n, right.down)
        )
        return cls(
            dtype=out.dtype,
            m=m,
            n=n,
            k=k,
            batches=outer * inner,
            inner_batches=inner,
            a=left,
            b=right,
            out=result,
            addends=tuple(Matrix.of(addend, swapped) for addend in addends),
            epilogue=epilogue,
            swapped=swapped,
            b_constant=b.constant,
            a_aligned=a_aligned,
            b_aligned=b_aligned,
            out_aligned=result.across == 1 and result.aligned(n, result.down),
            input_bytes=sum(operand.unique_bytes for operand in (a, b, *addends)),
        )

    def but(self, **changes: Any) -> Self:
        return replace(self, **changes)

    @property
    def results(self) -> int:
        return self.batches * self.m * self.n

    @property
    def real_bytes(self) -> int:
        return 8 if self.dtype == "float64" else 4

    @property
    def bare(self) -> bool:
        """Whether its epilogue is a scale at most."""
        return not self.addends and self.epilogue.activation == "identity"

    @property
    def residuals(self) -> int:
        """The addends that have a value for each result, and so come from memory."""
        return sum(bool(each.down and each.across) for each in self.addends)

    @property
    def distinct_b(self) -> tuple[int, int]:
        """How many different matrices `b` has along each batch axis."""
        outer = self.batches // self.inner_batches
        return outer if self.b.outer else 1, self.inner_batches if self.b.inner else 1

    @property
    def b_name(self) -> str:
        return "a" if self.swapped else "b"

    def split_k(self, splits: int, step: int) -> int:
        """The terms in each of about `splits` parts, a whole number of steps."""
        return round_up(ceil_div(self.k, splits), step) or step

    def candidate_name(self, kernel: str, splits: int) -> str:
        return kernel + "_swapped" * self.swapped + (f"_split{splits}" if splits > 1 else "")

    def partial_bytes(self, splits: int) -> int:
        return splits * self.results * self.real_bytes

    def work(
        self,
        kernel: str,
        groups: int,
        per_group: tuple[float, ...],
        flops: float,
        loaded: float,
        splits: int,
    ) -> Work:
        """The work of a launch that loads `loaded` elements and writes results or partial sums."""
        item_bytes = ITEM_BYTES[self.dtype]
        written = self.partial_bytes(splits) if splits > 1 else self.results * item_bytes
        return Work(
            kernel,
            groups,
            per_group,
            flops,
            arithmetic_of(self.dtype),
            self.input_bytes + written,
            loaded * item_bytes + written,
        )

    def pack(self, splits: int = 1, split_k: int = 0) -> bytes:
        """The `Product` struct."""
        bias, residual = (*self.addends, Matrix(), Matrix())[:2]
        return struct.pack(
            "25q10i",
            *(*self.a, *self.b, *self.out, *bias, *residual),
            *(self.m, self.n, self.k, self.batches, self.inner_batches, splits, split_k),
            *(self.a_aligned, self.b_aligned, self.out_aligned),
        )

    def pack_of_b(self) -> bytes:
        """The struct with only the matrices of `b` that differ. So the launch that packs a constant
        is the same for every `a`, and sizes can share its result."""
        outer, inner = self.distinct_b
        b = self.b._replace(outer=self.b.outer * (outer > 1), inner=self.b.inner * (inner > 1))
        return struct.pack("40x5q120x4x4i20x", *b, self.n, self.k, outer * inner, inner)

    def arguments(self, splits: int, split_k: int) -> tuple[str | bytes | None, ...]:
        """What `PRODUCT_ARGUMENTS` declares."""
        return (
            *(("b", "a") if self.swapped else ("a", "b")),
            *addend_arguments(len(self.addends)),
            "out",
            "partial" if splits > 1 else None,
            self.pack(splits, split_k),
            self.epilogue.pack(self.dtype, len(self.addends)),
        )
