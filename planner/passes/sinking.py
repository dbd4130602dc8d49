"""Moves reshapes and transposes below the elementwise steps that follow a product, so that those
can become its epilogue."""

from planner.ir.formulas import formula_of, in_shape, seen_through, without_views
from planner.ir.graph import PRODUCTS, Graph, Node, reshape_of, view_of
from planner.ir.views import identity, inverse
from planner.passes.base import OptimizationPass
from planner.passes.matching import one_call


class ViewSinking(OptimizationPass):
    name = "view_sinking"

    def apply(self, graph: Graph) -> Graph:
        if not graph.has(*PRODUCTS) or not graph.has("formula"):
            return graph
        uses = graph.uses()
        trail: set[Node] = set()
        """Products, and what alone follows them, where nothing else reads them."""

        def sunk(old: Node, node: Node) -> Node:
            follows = [source for source in node.inputs if source in trail]
            if not (node.op in PRODUCTS or (follows and (node.is_view or one_call(node)))):
                return node
            if node.formula is not None and follows[0].is_view:
                node = _above_views(node, trail) or node
            if uses[old] == 1:
                below = node
                while below.is_view:
                    trail.add(below := below.inputs[0])
                trail.add(node)
            return node

        return graph.rewritten(sunk).pruned()


def _above_views(node: Node, trail: set[Node]) -> Node | None:
    """The same views, of the formula computed in the shape that it has before them. None if it
    can't get past them all."""
    node = without_views(node)
    pairs = zip(node.inputs, formula_of(node).accesses, strict=True)
    source, view = next(((x, access.view) for x, access in pairs if x in trail), (node, ()))
    undone = None if source is node else inverse(view, source.shape, node.shape)
    if undone is not None and view != identity(node.shape):
        moved = _above_views(seen_through(node, undone, source.shape), trail)
        return moved and view_of(moved, view, node.shape)
    if undone is None or source.op != "reshape":
        return node
    reshaped = in_shape(node, source.inputs[0].shape)
    moved = reshaped and _above_views(reshaped, trail)
    return moved and reshape_of(moved, node.shape)
