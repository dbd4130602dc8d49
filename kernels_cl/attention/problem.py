"""The attention problem. `attention.h` is the other half."""

import math
import struct
from array import array
from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Literal, NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from kernels_cl.algorithm import Problem
from kernels_cl.keys import AutotuneKey
from kernels_cl.operand import Operand, Shape, scattered, widened

BATCH_AXES = 3
MAX_WIDTH = 256
MAX_LENGTH = 2**30
ERROR_BOUNDS = {"float16": 6e-4, "bfloat16": 5e-3, "float32": 1e-6, "float64": 2e-15}
_ZEROED = ("", "masked", "nan")


def takes_widths(*widths: object) -> bool:
    """Whether heads of these widths can be one step. A width that is left open can't."""
    return all(type(n) is int and 0 < n <= MAX_WIDTH for n in widths)


class Softmax(NamedTuple):
    """How scores become weights."""

    scale: float
    causal: Literal["", "first", "last"] = ""
    """Which query sees just as far as the key of that place: the first or the last."""
    fill: float = -math.inf
    """The score where a boolean mask is false."""
    zeroed: Literal["", "masked", "nan"] = ""
    """The rows whose weights are 0 and not NaN: those of only -inf, or all that would be NaN."""
    adds: bool = False
    """-inf is added to the scores that `causal` hides, so a NaN among them stays one."""
    rounds: bool = False
    """A score with a mask added is rounded to the operands' type."""


@dataclass(frozen=True)
class Attention(Problem):
    """`out = softmax(scale * q @ k.T + mask) @ v`, with any strides.

    Every operand has the same three batch axes in front. Then `q` is (queries, width), `k` (keys,
    width), `v` (keys, out width), and `mask` (queries, keys). It is boolean, or is added.
    """

    op = "attention"

    q: Operand
    k: Operand
    v: Operand
    mask: Operand | None
    out: Operand
    softmax: Softmax
    reach: int | None = None
    """Query i sees the keys up to i + reach. With None, it sees all."""

    @cached_property
    def operands(self) -> Mapping[str, Operand]:
        masks = {} if self.mask is None else {"mask": self.mask}
        return {"q": self.q, "k": self.k, "v": self.v, **masks, "out": self.out}

    @property
    def batches(self) -> int:
        return math.prod(self.q.shape[:BATCH_AXES])

    @property
    def queries(self) -> int:
        return self.q.shape[-2]

    @property
    def keys(self) -> int:
        return self.k.shape[-2]

    @property
    def widths(self) -> tuple[int, int]:
        return self.q.shape[-1], self.v.shape[-1]

    def seen(self, block: int = 1) -> float:
        """The keys that a block of so many queries has to read, on average."""
        if self.reach is None:
            return self.keys

        def area(end: float) -> float:
            """Under the count of keys, for the queries that see up to `end` of them."""
            rising = min(max(end, 0), self.keys)
            return rising**2 / 2 + self.keys * max(end - self.keys, 0)

        first = self.reach + min(block, self.queries) / 2
        return (area(first + self.queries) - area(first)) / self.queries

    @property
    def flops(self) -> float:
        return 2.0 * self.batches * self.queries * self.seen() * sum(self.widths)

    def too_large(self) -> str | None:
        if max(self.widths) > MAX_WIDTH:
            return f"takes heads up to {MAX_WIDTH} wide, not {max(self.widths)}"
        if max(self.keys, self.queries) > MAX_LENGTH:
            return f"takes up to {MAX_LENGTH:,} queries and keys"
        return None

    @property
    def unaligned_width(self) -> int:
        """Of the keys and the values, where a GPU has to load them one element at a time."""
        return sum(each.shape[-1] for each in (self.k, self.v) if not _is_aligned(each))

    @property
    def is_aligned(self) -> bool:
        return all(map(_is_aligned, (self.q, self.k, self.v, self.out)))

    def arguments(self) -> tuple[str | bytes | None, ...]:
        """Those of `ATTENTION_ARGUMENTS`."""
        mask = None if self.mask is None else "mask"
        return "q", "k", "v", mask, "out", self.packed(self.q.shape[:BATCH_AXES])

    def packed(self, batch: Shape) -> bytes:
        """The struct, for so many of the batches."""
        mask, softmax = self.mask or self.out, self.softmax
        operands = (self.q, self.k, self.v, mask, self.out)
        places = (n for each in operands for n in (each.offset, *each.strides))
        masking = 0 if self.mask is None else 1 if mask.dtype == "bool" else 2
        sizes = (
            self.queries,
            self.keys,
            *self.widths,
            self.keys if self.reach is None else self.reach,
        )
        aligned = sum(_is_aligned(x) << n for n, x in enumerate((self.q, self.k, self.v, self.out)))
        flags = masking, _ZEROED.index(softmax.zeroed), softmax.adds, softmax.rounds, aligned
        packed = struct.pack("33q10i", *places, math.prod(batch), *batch[1:], *sizes, *flags)
        scalars = softmax.scale, softmax.fill
        return packed + array("d" if self.dtype == "float64" else "f", scalars).tobytes()

    def compute(self, inputs: Mapping[str, NDArray[Any]], out: Any) -> NDArray[Any]:
        return self._by(np.matmul, inputs)

    def reference(self, inputs: Mapping[str, NDArray[np.float64]]) -> NDArray[np.float64]:
        # Not BLAS: its threads spin on after a product, and slow whatever is timed next.
        with np.errstate(all="ignore"):
            return self._by(lambda a, b: np.einsum("...ik,...kj->...ij", a, b), inputs)

    def numpy_counts(self) -> tuple[float, ...]:
        scores = self.batches * self.queries * self.keys
        masks = (self.mask is not None) + (self.reach is not None)
        return scores * sum(self.widths), scores, scores * masks, self.batches

    def example(self, rng: np.random.Generator, name: str) -> NDArray[np.float64]:
        """A mask hides a third of the keys, and all from the first query."""
        values = super().example(rng, name)
        if name == "mask":
            hidden = rng.random(values.shape) < 1 / 3
            hidden[..., :1, :] |= bool(self.operands[name].strides[-2]) and self.queries > 1
            is_boolean = self.operands[name].dtype == "bool"
            return np.where(hidden, 0.0, 1.0) if is_boolean else np.where(hidden, -np.inf, values)
        return values

    def excerpt(self) -> Self:
        """The last query of one head."""
        *batch, _, _ = scattered(self.out.shape)
        last, keys = range(self.queries - 1, self.queries), range(self.keys)
        widths, out_widths = map(range, self.widths)
        return replace(
            self,
            q=self.q.every((*batch, last, widths)),
            k=self.k.every((*batch, keys, widths)),
            v=self.v.every((*batch, keys, out_widths[-3:])),
            mask=self.mask and self.mask.every((*batch, last, keys)),
            out=self.out.every((*batch, last, out_widths[-3:])),
            reach=None if self.reach is None else self.reach + last.start,
        )

    def autotune_key(self) -> AutotuneKey:
        mask = "" if self.mask is None else "rows" if self.mask.strides[-2] else "keys"
        sizes = self.batches, self.queries, self.keys, *self.widths
        return AutotuneKey.Attention(*sizes, self.dtype, self.reach is not None, mask)

    def __str__(self) -> str:
        batches = f"{self.batches}×" * (self.batches != 1)
        widths = ",".join(map(str, dict.fromkeys(self.widths)))
        extras = " causal" * (self.reach is not None) + " +mask" * (self.mask is not None)
        return f"{batches}q{self.queries} k{self.keys} d{widths} {self.dtype}{extras}"

    def _by(self, product: Any, inputs: Mapping[str, NDArray[Any]]) -> NDArray[Any]:
        q, k, v = (widened(inputs[name]) for name in "qkv")
        scores = product(q * self.softmax.scale, k.swapaxes(-1, -2))
        if self.mask is not None and self.mask.dtype == "bool":
            np.copyto(scores, self.softmax.fill, where=inputs["mask"] == 0)
        elif self.mask is not None:
            scores += inputs["mask"]
            if self.softmax.rounds:
                scores[...] = scores.astype(self.dtype)
        if self.reach is not None:
            hidden = ~np.tri(self.queries, self.keys, self.reach, bool)
            np.copyto(scores, scores - np.inf if self.softmax.adds else -np.inf, where=hidden)
        scores -= (top := scores.max(-1, keepdims=True, initial=-np.inf))
        weights = np.exp(scores, out=scores)
        weights /= weights.sum(-1, keepdims=True)
        if self.softmax.zeroed:
            zeroed = np.isnan(weights) if self.softmax.zeroed == "nan" else top == -np.inf
            np.copyto(weights, 0, where=zeroed)
        return np.asarray(product(weights, v))


def _is_aligned(x: Operand) -> bool:
    steps = (step for length, step in zip(x.shape[:-1], x.strides, strict=False) if length > 1)
    run = max(4, 16 // x.item_bytes)
    return x.strides[-1] == 1 and math.gcd(x.offset, x.shape[-1], *steps) % run == 0
