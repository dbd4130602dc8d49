"""What an operation and an algorithm tell the rest of clplan."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, ClassVar, Self

import numpy as np
from numpy.typing import NDArray

from costmodels import DeviceInfo, Work
from kernels_cl.dtypes import arithmetic_of
from kernels_cl.kernel import Launch
from kernels_cl.keys import AutotuneKey
from kernels_cl.operand import Operand

GPU_KINDS = ("gpu", "accelerator")
PRECISIONS = ("fp32", "tf32")


class Problem(ABC):
    """One operation on operands of known types, shapes and layouts. Frozen and hashable."""

    op: ClassVar[str]
    precision = "fp32"
    """With `tf32`, its factors may be rounded to that type."""
    written: tuple[str, ...] = ("out",)
    """The operands that are its results. They come last, and the others are only read."""
    may_fault = False
    """Whether its kernels check values, such as indices, and note those that are out of bounds."""
    has_exact_examples = True
    """Whether only its last rounding can move a result on the values of `example`."""

    @property
    @abstractmethod
    def operands(self) -> Mapping[str, Operand]:
        """By the names that launches use."""

    @property
    @abstractmethod
    def flops(self) -> float:
        """The useful floating-point operations."""

    @abstractmethod
    def compute(self, inputs: Mapping[str, NDArray[Any]], out: Any) -> Any:
        """The result by NumPy, for the host. It may be written into `out`, or be a new array.
        With several results, both are tuples, as for a ufunc."""

    @abstractmethod
    def numpy_counts(self) -> tuple[float, ...]:
        """What `compute` does, as the counts of a `Work`."""

    def reference(self, inputs: Mapping[str, NDArray[np.float64]]) -> Any:
        """What `compute` gives, in float64."""
        outs = [np.empty(self.operands[name].shape) for name in self.written]
        with np.errstate(all="ignore"):
            return self.compute(inputs, tuple(outs) if outs[1:] else outs[0])

    def by_name(self, results: Any) -> dict[str, NDArray[Any]]:
        """What `compute` or `reference` gave."""
        each: Sequence[NDArray[Any]] = results if self.written[1:] else [results]
        return dict(zip(self.written, each, strict=True))

    def excerpt(self) -> Self | None:
        """A problem on the same buffers whose result is a few scattered elements of this one's."""
        return None

    @abstractmethod
    def __str__(self) -> str:
        """A short description for tables."""

    def example(self, rng: np.random.Generator, name: str) -> NDArray[np.float64]:
        """Values of an input to verify on. Sums of their products are exact in any order."""
        return rng.integers(-4, 5, self.operands[name].shape) / 4

    def values(self) -> Mapping[str, NDArray[Any]]:
        """Of dense inputs, to verify and to time on, where not just any will do."""
        return {}

    @property
    def variant(self) -> str:
        """A check of a kernel from outside vouches only for problems with the same."""
        return ""

    @property
    def float_type(self) -> str | None:
        """What a kernel must be built for, where no algorithm is expected to ask."""
        return None

    def autotune_key(self) -> AutotuneKey | None:
        """What similar problems share. With None, a measured decision holds for this one alone."""
        return None

    def at(self, precision: str) -> Self:
        """At this precision, if that can make a difference to it."""
        return self

    def twins(self, device: DeviceInfo) -> Iterator[Self]:
        """Its other forms for which this device has kernels of their own."""
        if device.tensor_cores and (rounded := self.at("tf32")) is not self:
            yield rounded

    @property
    def kind(self) -> str:
        """Its operation as tables and pins name it."""
        return self.op

    @property
    def dtype(self) -> str:
        """The type that its kernels are built for."""
        return self.operands[self.written[0]].dtype

    @property
    def storage(self) -> str:
        """How its weights are stored."""
        return self.dtype

    @property
    def type_label(self) -> str:
        return self.dtype if self.precision == "fp32" else self.precision

    @property
    def unique_bytes(self) -> int:
        return sum(operand.unique_bytes for operand in self.operands.values())

    def work(self, kernel: str, groups: int, counts: Any, flops: float) -> Work:
        """Of a launch that moves each byte once."""
        size_bytes, arithmetic = self.unique_bytes, arithmetic_of(self.dtype)
        each = tuple(counts) if hasattr(counts, "__iter__") else (counts,)
        return Work(kernel, groups, each, flops, arithmetic, size_bytes, size_bytes)


class Candidate(ABC):
    """One way to run one problem on one device. Subclasses are frozen dataclasses."""

    __slots__ = ()

    strategy: ClassVar[str]
    layouts: ClassVar[tuple[str, ...]] = ("strided",)
    """The layout tags that it reads and writes."""
    error_bounds: ClassVar[Mapping[str, float]] = {}
    """By type, its relative error in norm, if it rounds more than a plain loop does."""

    @property
    def name(self) -> str:
        """Unique among a problem's candidates. `pin` takes it."""
        return self.strategy

    def rejected(self) -> str | None:
        """Why it doesn't apply. The other methods are called only when this gives None."""
        return None

    def scratch(self) -> Mapping[str, int]:
        """The bytes of each buffer that its launches use beside the operands."""
        return {}

    def held_bytes(self) -> int:
        """The memory that it allocates for itself, and keeps."""
        return 0

    def streams(self) -> bool:
        """Whether it reads its larger operand in a few long runs, which main memory serves best."""
        return False

    def within(self, scratch_bytes: int) -> Self | None:
        """A form of it that needs no more scratch memory than this, if it has one."""
        return None

    def resized(self, problem: Any) -> Self | None:
        """For its problem at another size, if that is quicker than looking through all offers."""
        return None

    def moved(self, problem: Any, launches: Sequence[Launch]) -> list[Launch] | None:
        """Its launches, if they need only new offsets to solve this problem instead."""
        return None

    def shortened(self) -> "tuple[Problem, Candidate] | None":
        """The same kernels on less of the same buffers, where even one result is slow to check."""
        return None

    def miniatures(self) -> Iterable[Problem]:
        """Small problems that its kernels solve, where they were written for this one."""
        return ()

    @abstractmethod
    def work(self) -> tuple[Work, ...]:
        """What each launch does, in order, leaving out those that run once."""

    @abstractmethod
    def launches(self) -> tuple[Launch, ...]:
        """How to run it."""


@dataclass(frozen=True)
class Algorithm:
    """A family of candidates for one operation."""

    op: str
    strategy: str
    device_kinds: tuple[str, ...]
    candidates: Callable[[Any, DeviceInfo], Iterable[Candidate]]
    """What it offers for a problem, with a good default first."""

    @cached_property
    def is_from_outside(self) -> bool:
        return not getattr(self.candidates, "__module__", "").startswith("kernels_cl.")


@dataclass(frozen=True)
class Operation:
    """The problems on which an operation's algorithms are calibrated and verified."""

    name: str
    sample: Callable[[np.random.Generator, str, float, float], Problem]
    """Draws a problem of a type, at about a number of FLOPs or of bytes, whichever binds."""
    cases: Callable[[str], Iterable[Problem]]
    """Small awkward problems of a type that between them take every path of every kernel."""
    uses: tuple[str, ...] = ()
    """The operations whose kernels its candidates launch too."""
    checks: Callable[[str], Iterable[Problem]] = lambda dtype: ()
    """More problems to verify on, whose kernels calibration has no need of."""
    generated: bool = False
    """Its kernels are written for each expression. They need more samples, and the speeds of the
    functions that they call."""
    is_from_outside: bool = False
