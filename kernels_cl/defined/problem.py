"""The problem of an operation that a user has defined."""

import itertools
import json
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, NamedTuple, NoReturn

import numpy as np
from numpy.typing import NDArray

from kernels_cl.algorithm import Problem
from kernels_cl.dtypes import FLOAT_TYPES, is_float
from kernels_cl.errors import DefinitionError
from kernels_cl.operand import Operand, Shape

Arrays = Sequence[NDArray[Any]]
Operands = tuple[Operand, ...]

_SMALL_SAMPLE = 1024


class Draw(NamedTuple):
    """A sample's arrays are made again from this, since a calibration's wouldn't fit in memory."""

    seed: int
    size: int


class Definition:
    """Each function takes the keywords of a call too."""

    def __init__(
        self,
        name: str,
        reference: Callable[..., Any],
        result: Callable[[Operands, "Keywords"], Operands],
        sample: Callable[[Draw], tuple[Arrays, str]],
        flops: Callable[[Operands, "Keywords"], float] | None,
    ) -> None:
        """`sample` gives its keywords as JSON."""
        self.name, self.reference, self.result, self.flops = name, reference, result, flops
        self.drawn = sample

    @cached_property
    def typical(self) -> Arrays:
        """Of one small sample. They show the number of its arguments and their types."""
        return self.drawn(Draw(0, _SMALL_SAMPLE))[0]

    def is_like_its_samples(self, shapes: Sequence[Shape]) -> bool:
        """Whether it has their ranks, and each length, or gap between two, that all share."""
        alike = [each for each in self._shapes if list(map(len, each)) == list(map(len, shapes))]
        lengths = np.array([[0, *itertools.chain(*each)] for each in (shapes, *alike)])
        own, *gaps = lengths[:, :, None] - lengths[:, None, :]
        return bool(gaps) and not np.any((np.ptp(gaps, axis=0) == 0) & (own != gaps[0]))

    @cached_property
    def _shapes(self) -> list[list[Shape]]:
        draws = (Draw(seed, 64 + 3**seed % 4000) for seed in range(16))
        return [[each.shape for each in self.drawn(draw)[0]] for draw in draws]

    def types_in(self, dtype: str) -> list[str]:
        """Of its arguments, where `dtype` takes the place of the first float's type."""
        types = [each.dtype.name for each in self.typical]
        lead = lead_of(types) if dtype in FLOAT_TYPES else None
        return [dtype if each == lead else each for each in types]

    def __repr__(self) -> str:
        """Stored decisions are found by it."""
        return self.name


class Keywords(dict[str, Any]):
    """Of a call. They are kept as JSON, which can be hashed and saved, and tells 0 from -0."""

    def __init__(self, text: str) -> None:
        super().__init__({name: _frozen(value) for name, value in json.loads(text).items()})

    def __missing__(self, name: str) -> NoReturn:
        raise MissingKeywordError(
            f"The problem has no keyword {name!r}. It has those of its call, or of the dict that "
            "ends the tuple from `sample`. Read one that has a default with `attributes.get`."
        )


class MissingKeywordError(DefinitionError, KeyError):
    __str__ = DefinitionError.__str__


@dataclass(frozen=True)
class Defined(Problem):
    """Its operands are dense and in C order, each from the start of its buffer."""

    has_exact_examples = False

    definition: Definition
    inputs: Operands
    outputs: Operands
    keywords: str
    draw: Draw | None = field(default=None, compare=False, repr=False)

    @property
    def op(self) -> str:  # type: ignore[override]
        return self.definition.name

    @cached_property
    def written(self) -> tuple[str, ...]:  # type: ignore[override]
        return tuple(f"out{n}" for n in range(len(self.outputs)))

    @cached_property
    def operands(self) -> Mapping[str, Operand]:
        read = {f"in{n}": each for n, each in enumerate(self.inputs)}
        return read | dict(zip(self.written, self.outputs, strict=True))

    @property
    def attributes(self) -> Keywords:
        return Keywords(self.keywords)

    @cached_property
    def dtype(self) -> str:
        return self.float_type or "float32"

    @property
    def float_type(self) -> str | None:
        return lead_of([each.dtype for each in self.operands.values()])

    @cached_property
    def flops(self) -> float:
        if count := self.definition.flops:
            return count(self.inputs, self.attributes)
        return max(each.size for each in self.operands.values())

    @cached_property
    def variant(self) -> str:
        shapes = [each.shape for each in self.inputs]
        is_usual = self.draw or self.definition.is_like_its_samples(shapes)
        return f"{self.op} {list(map(len, shapes)) if is_usual else shapes} {self.keywords}"

    def compute(self, inputs: Mapping[str, NDArray[Any]], out: Any = None) -> Any:
        views = [each.view() for each in inputs.values()]
        for view in views:
            view.flags.writeable = False  # They may be the caller's own.
        given = self.definition.reference(*views, **self.attributes)
        several = isinstance(given, tuple) or (self.outputs[1:] and isinstance(given, list))
        results = tuple(map(np.asarray, given if several else [given]))
        shapes, wanted = ([each.shape for each in x] for x in (results, self.outputs))
        if shapes != wanted or not all(x.dtype.kind in "biu" or is_float(x.dtype) for x in results):
            found = ", ".join(f"{each.shape} {each.dtype}" for each in results)
            raise DefinitionError(
                f"For {self}, the `reference` of {self.op} gives {found}, and its `result` says "
                f"{', '.join(f'{x.shape} {x.dtype}' for x in self.outputs)}. Make them agree."
            )
        return results if results[1:] else results[0]

    def reference(self, inputs: Mapping[str, NDArray[np.float64]]) -> Any:
        try:
            with np.errstate(all="ignore"):
                return self.compute(inputs)
        except (ValueError, IndexError) as error:
            raise DefinitionError(
                f"The `reference` of {self.op} fails on {self}: {error}. Check those shapes."
            ) from error

    def numpy_counts(self) -> tuple[float, ...]:
        return self.flops, *(sum(x.size for x in each) for each in (self.inputs, self.outputs))

    def values(self) -> Mapping[str, NDArray[Any]]:
        """Those of its sample. Without one, integers are zeros, since they may be indices."""
        arrays = self.definition.drawn(self.draw)[0] if self.draw else self.definition.typical
        found = {}
        for (name, operand), array in zip(self.operands.items(), arrays, strict=False):
            if not self.draw:
                array = np.resize(0 if array.dtype.kind in "iu" else array, operand.shape)
            with np.errstate(all="ignore"):
                found[name] = np.asarray(array, operand.dtype, "C")
        return found

    def __str__(self) -> str:
        shapes = " ".join("×".join(map(str, each.shape)) or "()" for each in self.inputs)
        keywords = "".join(f" {name}={value!r}" for name, value in self.attributes.items())
        return f"{shapes} {self.float_type or self.inputs[0].dtype}{keywords}"


def lead_of(types: Sequence[str]) -> str | None:
    return next((each for each in types if each in FLOAT_TYPES), None)


def _frozen(value: Any) -> Any:
    return tuple(map(_frozen, value)) if isinstance(value, list) else value
