"""Exporters merge axes, transpose, and part them again. Merging takes a copy where the axes lie
apart, so this transposes them unmerged."""

from planner.ir.graph import Graph, Node, reshape_of, view_of
from planner.ir.sizes import bounds
from planner.ir.views import along, inverse
from planner.passes.base import OptimizationPass


class ReshapeCancelling(OptimizationPass):
    name = "reshape_cancelling"

    def apply(self, graph: Graph) -> Graph:
        if not graph.has("reshape"):
            return graph
        result = graph.rewritten(lambda _, node: _unmerged(node) or node)
        return graph if result is graph else result.pruned()


def _unmerged(node: Node) -> Node | None:
    """For a reshape of a transpose of a reshape, if only parting axes gives the same."""
    if node.op != "reshape" or (turned := node.inputs[0]).op != "view":
        return None
    merged = turned.inputs[0]
    if merged.op != "reshape" or inverse(turned.view, merged.shape, turned.shape) is None:
        return None
    parts = _parts(merged.shape, merged.inputs[0].shape)
    if parts is None or all(len(each) < 2 for each in parts):
        return None
    fine = [(axis, length) for axis, own in enumerate(parts) for length in own]
    order = sorted(range(len(fine)), key=lambda n: turned.view[fine[n][0]].axis)
    shape = tuple(fine[n][1] for n in order)
    if (last := _parts(node.shape, shape)) is None or any(len(each) > 1 for each in last):
        return None
    view = tuple(along(order.index(n), length) for n, (_, length) in enumerate(fine))
    parted = reshape_of(merged.inputs[0], tuple(length for _, length in fine))
    return reshape_of(view_of(parted, view, shape), node.shape)


def _parts(shape: tuple[int, ...], other: tuple[int, ...]) -> list[list[int]] | None:
    """Of each axis, cut where the other shape's axes end. None unless that holds at every size."""
    parts, rest = list[list[int]](), [length for length in other if length != 1]
    for length in reversed(shape):
        parts.insert(0, [])
        while length != 1:
            if not rest:
                return None
            part = length if bounds(rest[-1] % length) == (0, 0) else rest[-1]
            if bounds(length % part) != (0, 0):
                return None
            parts[0].insert(0, part)
            length, left = length // part, rest.pop() // part
            rest += [left] * (left != 1)
    return parts
