"""One launch of a reduction, and the candidates that are made of one or two."""

import struct
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import ClassVar, Self

from costmodels import DeviceInfo, Work
from kernels_cl.algorithm import Candidate
from kernels_cl.dtypes import HALF_TYPES, ITEM_BYTES, arithmetic_of
from kernels_cl.kernel import Kernel, Launch, kernel_at
from kernels_cl.operand import Operand, ceil_div, round_up
from kernels_cl.parts import MAX_PART
from kernels_cl.reduce.problem import Reduce

FOLDS = ("sum", "prod", "max", "argmax")
_FOLD_OF = {"mean": "sum", "min": "max", "argmin": "argmax"}

_CHECKED_TERMS = 2**14


@dataclass(frozen=True, slots=True)
class Pass(ABC):
    """A launch that reduces `x`, or each of `parts` parts of it. `fold.h` is the other half."""

    source: ClassVar[Path]

    x: Operand
    reduction: str
    device: DeviceInfo
    parts: int

    @property
    @abstractmethod
    def name(self) -> str:
        """Its way to share the work out, without the parts."""

    @abstractmethod
    def defines(self) -> Mapping[str, int]:
        """Its kernel's options, beside the fold."""

    @abstractmethod
    def grid(self) -> tuple[int, int, Sequence[bytes]]:
        """Its work-groups, their size, and its arguments after `REDUCE_ARGUMENTS`."""

    @abstractmethod
    def counts(self, groups: int) -> tuple[str, Sequence[float], float]:
        """What tells its coefficients apart, a group's counts, and the terms that a group folds."""

    def rejected(self) -> str | None:
        if self.part_length > MAX_PART:
            return f"takes {MAX_PART:,} terms in one pass, not {self.part_length:,}"
        return None

    @property
    def fold(self) -> str:
        return _FOLD_OF.get(self.reduction, self.reduction)

    @property
    def part_length(self) -> int:
        length = self.x.shape[1]
        return length if self.parts == 1 else round_up(ceil_div(length, self.parts), 16)

    @property
    def results(self) -> int:
        return self.x.shape[0] * self.parts * self.x.shape[2]

    def kernel(self) -> Kernel:
        name, fold = f"{self.source.stem}_{self.fold}", FOLDS.index(self.fold)
        return kernel_at(self.source, name, self.x.dtype, FOLD=fold, **self.defines())

    def work(self) -> Work:
        groups = self.grid()[0]
        form, counts, terms = self.counts(groups)
        moved = self.x.size * self.x.item_bytes + self.results * (8 if self.fold == "argmax" else 4)
        key, arithmetic = self.kernel().key + form, arithmetic_of(self.x.dtype)
        return Work(key, groups, tuple(counts), 2 * groups * terms, arithmetic, moved, moved)

    def launch(self, buffers: Sequence[str | None], divisor: int = 1, out: str = "") -> Launch:
        """`buffers` are the first four of `REDUCE_ARGUMENTS`. `out` is a last result's type."""
        x, (outer_stride, length_stride, inner_stride) = self.x, self.x.strides
        strides = (outer_stride, length_stride, inner_stride if x.shape[2] > 1 else 1)
        reduction = struct.pack(
            "9q4i",
            *(x.offset, *strides, *x.shape, x.buffer_bytes // x.item_bytes, divisor),
            *(self.parts, self.part_length, self.reduction.endswith("min"), out in HALF_TYPES),
        )
        groups, items, more = self.grid()
        kernel = self.kernel()
        if out == "bfloat16" != x.dtype:
            kernel = replace(kernel, narrow=out)
        return Launch(kernel, groups, items, (*buffers, reduction, *more))


@dataclass(frozen=True, slots=True)
class OnePass(Candidate):
    problem: Reduce
    first: Pass

    @property
    def name(self) -> str:
        return self.first.name

    def rejected(self) -> str | None:
        return self.first.rejected()

    def shortened(self) -> tuple[Reduce, Self] | None:
        """Every part keeps its place, and a few terms."""
        first = self.first
        length = first.parts * round_up(ceil_div(_CHECKED_TERMS, first.parts), 16)
        if length >= first.x.shape[1]:
            return None

        def cut(x: Operand) -> Operand:
            return x.but(shape=(x.shape[0], length, x.shape[2]))

        problem = replace(self.problem, x=cut(self.problem.x))
        return problem, replace(self, problem=problem, first=replace(first, x=cut(first.x)))

    def work(self) -> tuple[Work, ...]:
        return (self.first.work(),)

    def launches(self) -> tuple[Launch, ...]:
        return (self._last_launch(self.first, "x", None),)

    def _last_launch(self, last: Pass, x: str, earlier: str | None) -> Launch:
        problem = self.problem
        results = (None, "out") if last.fold == "argmax" else ("out", None)
        divisor = problem.x.shape[1] if problem.reduction == "mean" else 1
        return last.launch((x, earlier, *results), divisor, problem.out.dtype)


@dataclass(frozen=True, slots=True)
class Item(OnePass):
    strategy = "item"


@dataclass(frozen=True, slots=True)
class Group(OnePass):
    strategy = "group"


@dataclass(frozen=True, slots=True)
class TwoPass(OnePass):
    """For few long rows: parts of each are reduced side by side, and then their results."""

    strategy = "two_pass"

    second: Pass

    @classmethod
    def of(cls, problem: Reduce, first: Pass, second: Callable[[Operand], Pass]) -> Self:
        outer, _, inner = first.x.shape
        partial = Operand.dense(arithmetic_of(problem.dtype), (outer, first.parts, inner))
        return cls(problem, first, second(partial))

    @property
    def name(self) -> str:
        return f"two_pass_{self.first.name}_split{self.first.parts}"

    def scratch(self) -> Mapping[str, int]:
        places = {"places": self.first.results * ITEM_BYTES["int64"]}
        return {"partial": self.second.x.buffer_bytes} | (places if self._places else {})

    def work(self) -> tuple[Work, ...]:
        return (self.first.work(), self.second.work())

    def launches(self) -> tuple[Launch, ...]:
        first = self.first.launch(("x", None, "partial", self._places))
        return (first, self._last_launch(self.second, "partial", self._places))

    @property
    def _places(self) -> str | None:
        return "places" if self.first.fold == "argmax" else None
