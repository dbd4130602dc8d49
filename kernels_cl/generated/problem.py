"""The problems of generated kernels."""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from kernels_cl.algorithm import Problem
from kernels_cl.dtypes import FLOAT_TYPES
from kernels_cl.generated.evaluation import evaluate
from kernels_cl.generated.expression import Expression, Term, bounded, folds_of, stages
from kernels_cl.generated.functions import FUNCTIONS
from kernels_cl.operand import Operand, Shape

_NAMED = 4


@dataclass(frozen=True)
class Generated(Problem):
    """An expression at each point of `space`.

    Every input has that shape. One that a `take` reads has one more axis, which the index is for.
    """

    expression: Expression
    space: Shape
    inputs: tuple[Operand, ...]
    out: Operand

    @cached_property
    def operands(self) -> Mapping[str, Operand]:
        return {**{f"x{slot}": each for slot, each in enumerate(self.inputs)}, "out": self.out}

    @cached_property
    def dtype(self) -> str:
        """That of its coefficients."""
        types = {term.dtype for term in self.expression}
        return next(
            (name for name in ("float64", "bfloat16", "float16") if name in types), "float32"
        )

    @cached_property
    def may_fault(self) -> bool:  # type: ignore[override]
        return bool(bounded(self.expression))

    @cached_property
    def points(self) -> int:
        return math.prod(self.space)

    @property
    def per_row(self) -> bool:
        """Whether the result lacks the last axis."""
        return len(self.out.shape) < len(self.space)

    @property
    def flops(self) -> float:
        return self.points * len(self._computed)

    @property
    def unique_bytes(self) -> int:
        """A `take` may read little of its table."""
        operands = self.operands.values()
        return sum(min(each.unique_bytes, self.points * each.item_bytes) for each in operands)

    def compute(self, inputs: Mapping[str, NDArray[Any]], out: NDArray[Any]) -> NDArray[Any]:
        return self._result(inputs, wide=False)

    def reference(self, inputs: Mapping[str, NDArray[np.float64]]) -> NDArray[np.float64]:
        # NumPy sums pairwise only along a contiguous axis.
        rows = {name: np.array(values, order="C") for name, values in inputs.items()}
        return self._result(rows, wide=True).astype(np.float64)

    def shaped(self, result: NDArray[Any]) -> NDArray[Any]:
        """What `evaluate` gave, in the shape of `out`."""
        if self.per_row:
            return np.broadcast_to(result, (*self.out.shape, 1))[..., 0]
        return np.broadcast_to(result, self.space)

    def _result(self, inputs: Mapping[str, NDArray[Any]], wide: bool) -> NDArray[Any]:
        arrays = [inputs[f"x{slot}"] for slot in range(len(self.inputs))]
        return self.shaped(evaluate(self.expression, arrays, self.space, wide))

    def numpy_counts(self) -> tuple[float, ...]:
        """Each term is a call, and a pass over the space unless it is one for each row."""
        terms = [self.expression[n] for stage in stages(self.expression) for n in stage.inside]
        functions = [FUNCTIONS[term.op] for term in set(terms) if term.op in FUNCTIONS]
        folds = len(folds_of(self.expression))
        operands = (self.out, *self.inputs)
        rows = self.points / max(1, self.space[-1] if self.space else 1)
        return (
            len(self.expression),
            self.points * len(functions),
            self.points * sum(each.transcendental for each in functions),
            self.points * folds,
            self.points * any(abs(x.strides[-1]) > 1 for x in operands if x.size > 1),
            rows * len(functions),
            rows * folds,
        )

    def example(self, rng: np.random.Generator, name: str) -> NDArray[np.float64]:
        """Inside the domain of nearly every function."""
        operand = self.operands[name]
        return rng.integers(1, 8, operand.shape) / (8 if operand.dtype in FLOAT_TYPES else 1)

    def excerpt(self) -> None:
        """An expression may be ill-conditioned on made-up data, so a spot check proves nothing."""

    def __str__(self) -> str:
        names = list(dict.fromkeys(self._computed)) or ["copy"]
        shown = ",".join(names[:_NAMED]) + ",…" * (len(names) > _NAMED)
        return f"{'×'.join(map(str, self.space)) or 'scalar'} {self.out.dtype} {shown}"

    @property
    def _computed(self) -> list[str]:
        return [term.op for term in self.expression if term.op not in ("load", "scalar")]


@dataclass(frozen=True)
class Elementwise(Generated):
    """An expression without folds. `out` has the shape of the space."""

    op = "elementwise"

    @classmethod
    def copy(cls, source: Operand, target: Operand) -> Self:
        return cls((Term("load", source.dtype),), target.shape, (source,), target)


@dataclass(frozen=True)
class FusedReduce(Generated):
    """Its folds run along the last axis. `out` has that axis, as a softmax's does, or lacks it."""

    op = "fused_reduce"

    @property
    def kind(self) -> str:
        return "reduce"
