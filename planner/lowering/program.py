"""Steps on named buffers, and the builder that collects them."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple

from msgspec import Struct
from numpy.typing import NDArray

from kernels_cl.algorithm import Problem
from kernels_cl.generated import Elementwise
from kernels_cl.operand import Operand, Shape
from planner.ir.layouts import operand_like
from planner.ir.templates import is_open


class Value(NamedTuple):
    buffer: str
    operand: Operand
    writers: frozenset[int] = frozenset()
    """The steps that compute it."""

    def as_(self, operand: Operand) -> "Value":
        return Value(self.buffer, operand, self.writers)

    def broadcast_to(self, shape: Shape) -> "Value":
        return self.as_(self.operand.broadcast_to(shape))


class Step(Struct, frozen=True):
    number: int
    problem: Problem
    buffers: Mapping[str, str]
    """The buffer behind each of the problem's operands."""
    after: tuple[int, ...] = ()
    """The steps whose results it reads, or whose memory it writes over."""
    names: tuple[str, ...] = ()
    """Of the nodes of a model that it does the work of."""

    @property
    def reads(self) -> list[str]:
        return [name for role, name in self.buffers.items() if role not in self.problem.written]

    @property
    def writes(self) -> list[str]:
        return [self.buffers[role] for role in self.problem.written]

    def __str__(self) -> str:
        return f"Step {self.number} ({' + '.join(self.names) or self.problem})"


@dataclass(frozen=True)
class Program:
    """Each output is in C order and alone in its buffer, so that the caller can own it. Only one
    that is appended to a carried input isn't: it has that input's buffer, with room to spare."""

    inputs: Mapping[str, Operand]
    constants: Mapping[str, NDArray[Any]]
    """Flat, as they lie in their buffers."""
    steps: tuple[Step, ...]
    """By number. Changes of layout come after the graph's own operations."""
    order: tuple[int, ...]
    """One in which the steps can run."""
    sizes: Mapping[str, int]
    """The bytes of each buffer that holds results."""
    outputs: Mapping[str, Operand]
    index_limits: tuple[tuple[int, int], ...]
    carried: int

    @property
    def after(self) -> list[tuple[int, ...]]:
        return [step.after for step in self.steps]

    @property
    def ports(self) -> int:
        return len(self.inputs) + len(self.outputs)


class Builder:
    def __init__(self, precision: str = "fp32") -> None:
        self._precision = precision
        self.constants: dict[str, NDArray[Any]] = {}
        self.steps: list[Step] = []
        self.sizes: dict[str, int] = {}
        self.names: tuple[str, ...] = ()
        """For the steps that are added next."""
        self.updates: dict[int, Value] = {}
        """The steps that copy a value for the next to write into, each with that value."""
        self.started: dict[object, Value] = {}
        """The results of the updates whose values have been written."""
        self._copies: set[int] = set()
        self._reordered: dict[tuple[Value, Shape], Value] = {}

    def constant(self, array: NDArray[Any]) -> Value:
        name = f"constant{len(self.constants)}"
        self.constants[name] = array.ravel("K")
        return Value(name, operand_like(array).but(constant=True))

    def result(self, dtype: str, shape: Shape, order: Shape | None = None) -> Value:
        value = Value(f"result{len(self.sizes)}", Operand.dense(dtype, shape, order))
        self.sizes[value.buffer] = value.operand.buffer_bytes
        return value

    def add(self, problem: Problem, *values: Value) -> Value:
        """`values` are in the order of the problem's operands. Gives the last, now written."""
        return self.add_several(problem, *values)[-1]

    def add_several(self, problem: Problem, *values: Value) -> list[Value]:
        """Gives each of the results."""
        buffers = dict(zip(problem.operands, (each.buffer for each in values), strict=True))
        reads, number = len(values) - len(problem.written), len(self.steps)
        after = tuple({writer for each in values for writer in each.writers})
        self.steps.append(Step(number, problem.at(self._precision), buffers, after, self.names))
        return [Value(each.buffer, each.operand, frozenset([number])) for each in values[reads:]]

    def copy(self, value: Value, out: Value | None = None) -> Value:
        out = out or self.result(value.operand.dtype, value.operand.shape)
        if not out.operand.size:
            return out
        self._copies.add(len(self.steps))
        return self.add(Elementwise.copy(value.operand, out.operand), value, out)

    def in_c_order(self, value: Value) -> Value:
        """A constant is copied now, and anything else at each call, unless it lies so already."""
        operand = value.operand
        dense = Operand.dense(operand.dtype, operand.shape)
        if operand.same_places(dense.but(offset=operand.offset)):
            return value.as_(operand.but(strides=dense.strides))
        if operand.constant and value.buffer in self.constants and not is_open(operand):
            return self.constant(operand.view(self.constants[value.buffer]).copy("C"))
        return self.copy(value)

    def from_its_start(self, value: Value) -> Value:
        """In C order, at the start of a buffer."""
        value = self.in_c_order(value)
        return value if value.operand.offset == 0 else self.copy(value)

    def in_order(self, value: Value, order: Shape) -> Value:
        """With the last axis of `order` contiguous. Readers that need a copy share it."""
        operand = value.operand
        if operand.strides[order[-1]] == 1:
            return value
        if (value, order) not in self._reordered:
            out = self.result(operand.dtype, operand.shape, order)
            self._reordered[value, order] = self.copy(value, out)
        return self._reordered[value, order]

    def reshaped(self, value: Value, shape: Shape) -> Value:
        operand = value.operand.reshape(shape)
        if operand is None:
            return self.reshaped(self.in_c_order(value), shape)
        return value.as_(operand)

    def program(
        self,
        inputs: Mapping[str, Operand],
        outputs: Mapping[str, Operand],
        index_limits: tuple[tuple[int, int], ...],
        carried: int,
    ) -> Program:
        ranked = sorted(self.steps, key=lambda step: step.number in self._copies)
        numbers = {step.number: number for number, step in enumerate(ranked)}
        steps = tuple(
            Step(n, x.problem, x.buffers, tuple(sorted(map(numbers.__getitem__, x.after))), x.names)
            for n, x in enumerate(ranked)
        )
        used = {name for step in steps for name in step.buffers.values()}.union(outputs)
        constants = {name: values for name, values in self.constants.items() if name in used}
        sizes = {name: size_bytes for name, size_bytes in self.sizes.items() if name in used}
        order = tuple(numbers[step.number] for step in self.steps)
        return Program(inputs, constants, steps, order, sizes, outputs, index_limits, carried)
