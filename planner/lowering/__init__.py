"""A graph goes in, and a `Program` comes out: steps, which are problems on named buffers.

`operations` is the table of what a node may be. Views become strides here, and need no step.
"""

from kernels_cl.operand import Operand
from planner.ir.formulas import is_map
from planner.ir.graph import Graph, Node
from planner.lowering.destinations import appended, destinations
from planner.lowering.operations import lower_node
from planner.lowering.program import Builder, Program, Step, Value
from planner.lowering.updates import drop_copies, place_for

__all__ = ["Builder", "Program", "Step", "Value", "lower", "lower_node"]


def lower(graph: Graph, in_place: bool = True, precision: str = "fp32") -> Program:
    """With `in_place`, the pieces of a concatenation are computed where they belong in it, and an
    assignment writes over a value that nothing needs any more."""
    builder = Builder(precision)
    inputs = {f"input{n}": node.layout for n, node in enumerate(graph.inputs) if node.layout}
    longer, buffers = {}, {}
    for position, node, operand in appended(graph) if in_place else ():
        longer[node] = Value(name := f"input{position}", operand)
        inputs[name], buffers[position - len(graph.inputs)] = (
            operand.but(shape=inputs[name].shape),
            name,
        )
    values = {node: [Value(*item)] for node, item in zip(graph.inputs, inputs.items(), strict=True)}
    wanted = destinations(graph, builder, in_place, longer)
    last, read_plainly = dict[Node, list[Value]](), graph.read_plainly()
    updates = (node for node in graph.nodes if in_place and node.op == "update")
    filling = {x.inputs[1]: x for x in updates if _is_plain_map(x.inputs[1]) and all(x.shape)}
    for node in graph.nodes:
        own = last if node.channels_last or node.formula else values
        sources = [each for source in node.sources for each in own.get(source) or values[source]]
        builder.names, out = node.names, wanted.get(node)
        if (update := filling.get(node)) and out is None and update.inputs[0] in values:
            out = place_for(
                builder, update, values[update.inputs[0]][0], sources, wanted.get(update)
            )
        values[node] = lower_node(builder, node, sources, out)
        if node.channels_last:
            last[node] = values[node]
            if node in read_plainly:
                out = wanted.get(node)
                out = None if out and out.buffer == last[node][0].buffer else out
                values[node] = [builder.copy(last[node][0], out)]

    outputs: dict[str, Operand] = {}
    for back, node in enumerate(graph.outputs, -len(graph.outputs)):
        (value,), builder.names = values[node], node.names
        if back in buffers:
            outputs[buffers[back]] = value.operand
            continue
        dense = Operand.dense(node.dtype, node.shape)
        alone = (
            builder.sizes.get(value.buffer) == dense.buffer_bytes and value.buffer not in outputs
        )
        if not (alone and dense.size and value.operand.same_places(dense)):
            value = builder.copy(value)
        outputs[value.buffer] = dense
    if in_place and builder.updates:
        twins = list(zip(outputs, inputs, strict=False))[: graph.alternating]
        drop_copies(builder, outputs, dict(twins))
    return builder.program(inputs, outputs, graph.index_limits, graph.carried)


def _is_plain_map(node: Node) -> bool:
    return is_map(node) and not node.channels_last and all(node.shape)
