"""Takes each `einsum` of many operands in the order that the model prices lowest."""

from dataclasses import replace
from functools import partial

import numpy as np

from planner.ir.contractions import orders
from planner.ir.graph import Contraction, Graph, Node, Prices
from planner.passes.base import OptimizationPass
from planner.passes.replacing import traced_in_place

_WORTH_CHANGING = 1.05


class ContractionOrder(OptimizationPass):
    name = "contraction_order"
    uses_model = True

    def apply(self, graph: Graph) -> Graph:
        if (prices := graph.estimator) is None or not graph.contractions:
            return graph
        made, wanted = {x: x for x in graph.inputs}, {x.nodes[-1]: x for x in graph.contractions}

        def ordered(old: Node, node: Node) -> Node:
            own = None if node.op == "constant" else wanted.get(old)
            if own and all(each in made for each in own.nodes[:-1]):
                now = (*map(made.__getitem__, own.nodes[:-1]), node)
                node = _cheapest(graph, Contraction(own.subscripts, now), prices)
            made[old] = node
            return node

        return replace(graph.rewritten(ordered).pruned(), contractions=())


def _cheapest(graph: Graph, contraction: Contraction, prices: Prices) -> Node:
    """The order that was traced has the least arithmetic."""
    subscripts, (*operands, result) = contraction

    def seconds(node: Node) -> float:
        own = Graph(tuple(dict.fromkeys(operands)), (), (), False).giving((node,))
        return prices.seconds(*own.nodes)

    _, *others = dict.fromkeys(orders(subscripts, [each.shape for each in operands]))
    ways = (partial(np.einsum, subscripts, optimize=["einsum_path", *path]) for path in others)
    nodes = (traced_in_place(graph, result, way, operands, operands) for way in ways)
    best = min(nodes, key=seconds, default=result)
    return best if _WORTH_CHANGING * seconds(best) < seconds(result) else result
