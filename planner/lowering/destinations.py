"""Where results are wanted, so that outputs, concatenations and reshapes need no copy."""

from collections.abc import Iterator, Mapping

from kernels_cl.conv2d.problem import NHWC
from kernels_cl.operand import Operand
from planner.ir.graph import Graph, Node
from planner.ir.sizes import room
from planner.ir.views import inverse, viewed
from planner.lowering.program import Builder, Value


def appended(graph: Graph) -> Iterator[tuple[int, Node, Operand]]:
    """The carried outputs that only lengthen their inputs: each with the position of that input,
    and a layout in which they can both lie."""
    for back in range(-graph.carried, 0):
        node = graph.outputs[back]
        if node.op == "concatenate" and node.inputs[0] is graph.inputs[back] and all(node.shape):
            roomy = list(node.shape)
            roomy[node.attributes] = room(roomy[node.attributes])
            operand = Operand.dense(node.dtype, roomy).but(shape=node.shape)
            yield len(graph.inputs) + back, node, operand


def destinations(
    graph: Graph, builder: Builder, in_place: bool, given: Mapping[Node, Value]
) -> dict[Node, Value]:
    """The last user that wants a value somewhere gets its way, and an output goes first."""
    wanted = {node: builder.result(node.dtype, node.shape) for node in graph.outputs}
    wanted |= given
    for node in reversed(graph.nodes):
        if 0 in node.shape:
            continue
        joins = node.op == "concatenate"
        whole = wanted.get(node)
        if joins and node.channels_last and not (whole and has_channels_last(whole.operand)):
            wanted[node] = builder.result(node.dtype, node.shape, NHWC)
        elif node not in wanted and (
            joins or (node.op == "reshape" and node.inputs[0].op == "view")
        ):
            wanted[node] = builder.result(node.dtype, node.shape)
        if joins and in_place:
            for source, piece in zip(node.inputs, pieces_of(node, wanted[node]), strict=True):
                wanted.setdefault(source, piece)
        elif node.is_view and node in wanted:
            out, source = wanted[node], node.inputs[0]
            if (operand := _before(node, out.operand)) is not None:
                wanted.setdefault(source, out.as_(operand))
    return wanted


def pieces_of(node: Node, whole: Value) -> Iterator[Value]:
    offset, axis = whole.operand.offset, node.attributes
    for source in node.inputs:
        yield whole.as_(whole.operand.but(shape=source.shape, offset=offset))
        offset += source.shape[axis] * whole.operand.strides[axis]


def keeps_rows(out: Operand) -> bool:
    """Whether neighbours along its last axis are neighbours in memory, as tuned kernels like."""
    return not out.shape or out.strides[-1] == 1 or out.size == 1


def has_channels_last(out: Operand) -> bool:
    """And its pixels evenly spaced, as in a part of the channels of an image that has."""
    _, channel, row, column = out.strides
    return channel == 1 and row == out.shape[3] * column


def _before(view: Node, out: Operand) -> Operand | None:
    """Where a view's source has to lie for the view to lie at `out`."""
    source = view.inputs[0].shape
    if view.op == "reshape":
        return out.reshape(source)
    undone = inverse(view.view, source, view.shape)
    return None if undone is None else viewed(out, undone, source)
