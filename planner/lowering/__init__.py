"""From a graph to steps: problems for kernels, on named buffers with known layouts."""

from collections.abc import Callable, Sequence

from kernels_cl.elementwise import Elementwise
from kernels_cl.operand import Operand
from planner.graph import Graph, Node
from planner.lowering.convolutions import lower_convolution
from planner.lowering.products import lower_matmul
from planner.lowering.program import Builder, Program, Step, Value
from planner.lowering.reductions import lower_reduction

__all__ = ["Program", "Step", "lower"]


def lower(graph: Graph, layouts: Sequence[Operand]) -> Program:
    """`layouts` are those of the graph's inputs."""
    builder = Builder()
    inputs = {f"input{index}": layout for index, layout in enumerate(layouts)}
    values = dict(zip(graph.inputs, (Value(*item) for item in inputs.items()), strict=True))
    for node in graph.nodes:
        values[node] = _value_of(builder, node, [values[source] for source in node.sources])

    outputs: dict[str, Operand] = {}
    for node in graph.outputs:
        value = values[node]
        dense = Operand.dense(node.dtype, node.shape)
        ours = value.buffer not in (*inputs, *builder.constants, *outputs)
        if not (ours and value.operand.same_places(dense)):
            value = builder.copy(value)
        outputs[value.buffer] = dense
    return Program(inputs, builder.constants, tuple(builder.steps), outputs, graph.returns_tuple)


def _value_of(builder: Builder, node: Node, sources: list[Value]) -> Value:
    if node.value is not None:
        return builder.constant(node.value)
    if node.op == "transpose":
        return Value(sources[0].buffer, sources[0].operand.transpose(node.axes))
    if node.op == "reshape":
        return builder.reshaped(sources[0], node.shape)
    if 0 in node.shape:
        return builder.result(node.dtype, node.shape)
    return _COMPUTATIONS[node.op](builder, node, sources)


def _lower_elementwise(builder: Builder, node: Node, sources: list[Value]) -> Value:
    out = builder.result(node.dtype, node.shape)
    x, *addends = (each.operand.broadcast_to(node.shape) for each in sources)
    builder.add(Elementwise(x, out.operand, tuple(addends), node.epilogue), *sources, out)
    return out


_COMPUTATIONS: dict[str, Callable[[Builder, Node, list[Value]], Value]] = {
    "matmul": lower_matmul,
    "conv2d": lower_convolution,
    "conv_transpose2d": lower_convolution,
    "reduce": lower_reduction,
    "elementwise": _lower_elementwise,
}
