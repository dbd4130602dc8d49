"""From a graph to steps: problems for kernels, on named buffers with known layouts."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

from numpy.typing import NDArray

from kernels_cl.algorithm import Problem
from kernels_cl.elementwise import Elementwise
from kernels_cl.matmul import Matmul
from kernels_cl.operand import Operand, Shape, merge_axes
from planner.graph import Graph, Node
from planner.layouts import operand_like


class Value(NamedTuple):
    buffer: str
    operand: Operand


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


def lower(graph: Graph, layouts: Sequence[Operand]) -> Program:
    """`layouts` are those of the graph's inputs."""
    builder = _Builder()
    inputs = {f"input{index}": layout for index, layout in enumerate(layouts)}
    values = dict(zip(graph.inputs, (Value(*item) for item in inputs.items()), strict=True))
    for node in graph.nodes:
        values[node] = builder.value_of(node, [values[source] for source in node.sources])

    outputs: dict[str, Operand] = {}
    for node in graph.outputs:
        value = values[node]
        dense = Operand.dense(node.dtype, node.shape)
        ours = value.buffer not in (*inputs, *builder.constants, *outputs)
        if not (ours and value.operand.same_places(dense)):
            value = builder.copy(value)
        outputs[value.buffer] = dense
    return Program(inputs, builder.constants, tuple(builder.steps), outputs, graph.returns_tuple)


class _Builder:
    def __init__(self) -> None:
        self.constants: dict[str, NDArray[Any]] = {}
        self.steps: list[Step] = []
        self._results = 0

    def value_of(self, node: Node, sources: list[Value]) -> Value:
        if node.value is not None:
            name = f"constant{len(self.constants)}"
            self.constants[name] = node.value.ravel("K")
            return Value(name, replace(operand_like(node.value), constant=True))
        first = sources[0]
        if node.op == "transpose":
            return Value(first.buffer, first.operand.transpose(node.axes))
        if node.op == "reshape":
            return self._reshaped(first, node.shape)
        out = self._result(node.dtype, node.shape)
        if out.operand.size == 0:
            return out
        if node.op == "matmul":
            self._matmul(node, sources, out)
        else:
            x, *addends = (each.operand.broadcast_to(node.shape) for each in sources)
            self._add(Elementwise(x, out.operand, tuple(addends), node.epilogue), *sources, out)
        return out

    def copy(self, value: Value) -> Value:
        out = self._result(value.operand.dtype, value.operand.shape)
        if out.operand.size:
            self._add(Elementwise(value.operand, out.operand), value, out)
        return out

    def _reshaped(self, value: Value, shape: Shape) -> Value:
        operand = value.operand.reshape(shape)
        return Value(value.buffer, operand) if operand else self._reshaped(self.copy(value), shape)

    def _matmul(self, node: Node, sources: list[Value], out: Value) -> None:
        a, b, *addends = sources
        results = [Value(each.buffer, each.operand.broadcast_to(node.shape)) for each in addends]
        results.append(out)
        # A vector is a matrix with one more axis, which the result has too.
        if len(b.operand.shape) == 1:
            b, *results = (_with_axis(each, 0) for each in (b, *results))
        if len(a.operand.shape) == 1:
            a, *results = (_with_axis(each, 1) for each in (a, *results))

        def problem_of(values: list[Value]) -> Matmul | None:
            left, right, *extras, result = (each.operand for each in values)
            return Matmul.of(left, right, result, tuple(extras), node.epilogue)

        values = [a, b, *results]
        problem = problem_of(values)
        if problem is None:
            batch = results[-1].operand.shape[:-2]
            for index, (buffer, operand) in enumerate(values[:-1]):
                whole = operand.broadcast_to(batch + operand.shape[-2:])
                if len(merge_axes(batch, [whole.strides[:-2]])[0]) > 1:
                    values[index] = self.copy(Value(buffer, whole))
            problem = problem_of(values)
        assert problem is not None, "dense batch axes merge into one"
        self._add(problem, *values)

    def _result(self, dtype: str, shape: Shape) -> Value:
        self._results += 1
        return Value(f"result{self._results}", Operand.dense(dtype, shape))

    def _add(self, problem: Problem, *values: Value) -> None:
        buffers = dict(zip(problem.operands, (each.buffer for each in values), strict=True))
        self.steps.append(Step(len(self.steps), problem, buffers))


def _with_axis(value: Value, from_end: int) -> Value:
    shape, strides = list(value.operand.shape), list(value.operand.strides)
    shape.insert(len(shape) - from_end, 1)
    strides.insert(len(strides) - from_end, 0)
    return Value(value.buffer, replace(value.operand, shape=tuple(shape), strides=tuple(strides)))
