"""A graph goes in, and a `Program` comes out: steps, which are problems on named buffers.

`operations` is the table of what a node may be. Views become strides here, and need no step.
"""

from collections.abc import Callable

from kernels_cl.operand import Operand
from planner.ir.graph import Graph, Node
from planner.ir.views import viewed
from planner.lowering.convolutions import lower_convolution, lower_pooling
from planner.lowering.destinations import destinations, pieces_of
from planner.lowering.formulas import lower_formula
from planner.lowering.products import lower_matmul
from planner.lowering.program import Builder, Program, Step, Value

__all__ = ["Builder", "Program", "Step", "Value", "lower", "lower_node"]


def lower(graph: Graph, in_place: bool = True, precision: str = "fp32") -> Program:
    """With `in_place`, the pieces of a concatenation are computed where they belong in it."""
    builder = Builder(precision)
    inputs = {f"input{n}": node.layout for n, node in enumerate(graph.inputs) if node.layout}
    values = dict(zip(graph.inputs, (Value(*item) for item in inputs.items()), strict=True))
    wanted = destinations(graph, builder, in_place)
    last, read_plainly = dict[Node, Value](), graph.read_plainly()
    for node in graph.nodes:
        sources = [values[source] for source in node.sources]
        if node.channels_last:
            sources = list(map(last.get, node.sources, sources))
        builder.names = node.names
        values[node] = lower_node(builder, node, sources, wanted.get(node))
        if node.channels_last:
            last[node] = values[node]
            if node in read_plainly:
                values[node] = builder.copy(last[node], wanted.get(node))

    outputs: dict[str, Operand] = {}
    for node in graph.outputs:
        value, builder.names = values[node], node.names
        dense = Operand.dense(node.dtype, node.shape)
        alone = (
            builder.sizes.get(value.buffer) == dense.buffer_bytes and value.buffer not in outputs
        )
        if not (alone and dense.size and value.operand.same_places(dense)):
            value = builder.copy(value)
        outputs[value.buffer] = dense
    return builder.program(inputs, outputs, graph.returns_tuple, graph.index_limits)


def lower_node(
    builder: Builder, node: Node, sources: list[Value], out: Value | None = None
) -> Value:
    """`out` is where the result is wanted. It may end up elsewhere."""
    if node.value is not None:
        return builder.constant(node.value)
    if 0 in node.shape:
        return builder.result(node.dtype, node.shape)
    if node.op == "view":
        return sources[0].as_(viewed(sources[0].operand, node.view, node.shape))
    if node.op == "reshape":
        return builder.reshaped(sources[0], node.shape)
    return _COMPUTATIONS[node.op](builder, node, sources, out)


def _lower_concatenate(
    builder: Builder, node: Node, sources: list[Value], out: Value | None
) -> Value:
    out, writers = out or builder.result(node.dtype, node.shape), set[int]()
    for source, piece in zip(sources, pieces_of(node, out), strict=True):
        there = source.buffer == piece.buffer and source.operand.same_places(piece.operand)
        writers.update((source if there else builder.copy(source, piece)).writers)
    return out._replace(writers=frozenset(writers))


_COMPUTATIONS: dict[str, Callable[[Builder, Node, list[Value], Value | None], Value]] = {
    "matmul": lower_matmul,
    "conv2d": lower_convolution,
    "conv_transpose2d": lower_convolution,
    "pool2d": lower_pooling,
    "formula": lower_formula,
    "concatenate": _lower_concatenate,
}
