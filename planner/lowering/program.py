"""Steps on named buffers, and the builder that collects them."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

from numpy.typing import NDArray

from kernels_cl.algorithm import Problem
from kernels_cl.elementwise import Elementwise
from kernels_cl.operand import Operand, Shape
from planner.layouts import operand_like


class Value(NamedTuple):
    buffer: str
    operand: Operand

    def broadcast_to(self, shape: Shape) -> "Value":
        return Value(self.buffer, self.operand.broadcast_to(shape))


@dataclass(frozen=True)
class Step:
    number: int
    problem: Problem
    buffers: Mapping[str, str]
    """The buffer behind each of the problem's operands."""


@dataclass(frozen=True)
class Program:
    """Each output is in C order and alone in its buffer, so that the caller can own it."""

    inputs: Mapping[str, Operand]
    constants: Mapping[str, NDArray[Any]]
    """Flat, as they lie in their buffers."""
    steps: tuple[Step, ...]
    outputs: Mapping[str, Operand]
    returns_tuple: bool


class Builder:
    def __init__(self) -> None:
        self.constants: dict[str, NDArray[Any]] = {}
        self.steps: list[Step] = []
        self._results = 0

    def constant(self, array: NDArray[Any]) -> Value:
        name = f"constant{len(self.constants)}"
        self.constants[name] = array.ravel("K")
        return Value(name, replace(operand_like(array), constant=True))

    def result(self, dtype: str, shape: Shape) -> Value:
        self._results += 1
        return Value(f"result{self._results}", Operand.dense(dtype, shape))

    def add(self, problem: Problem, *values: Value) -> None:
        """`values` are in the order of the problem's operands."""
        buffers = dict(zip(problem.operands, (each.buffer for each in values), strict=True))
        self.steps.append(Step(len(self.steps), problem, buffers))

    def copy(self, value: Value) -> Value:
        out = self.result(value.operand.dtype, value.operand.shape)
        if out.operand.size:
            self.add(Elementwise(value.operand, out.operand), value, out)
        return out

    def in_c_order(self, value: Value) -> Value:
        """A constant is copied now, and anything else at each call, unless it lies so already."""
        operand = value.operand
        dense = Operand.dense(operand.dtype, operand.shape)
        if operand.same_places(replace(dense, offset=operand.offset)):
            return Value(value.buffer, replace(operand, strides=dense.strides))
        if operand.constant:
            return self.constant(operand.view(self.constants[value.buffer]).copy("C"))
        return self.copy(value)

    def reshaped(self, value: Value, shape: Shape) -> Value:
        operand = value.operand.reshape(shape)
        if operand is None:
            return self.reshaped(self.in_c_order(value), shape)
        return Value(value.buffer, operand)
