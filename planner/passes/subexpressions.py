"""Computes what is written twice only once, and keeps one of equal constants."""

from collections.abc import Hashable

import numpy as np

from planner.ir.graph import Graph, Node, same_bits
from planner.passes.base import OptimizationPass

_GLIMPSE = 16


class CommonSubexpressions(OptimizationPass):
    name = "common_subexpressions"

    def apply(self, graph: Graph) -> Graph:
        seen: dict[Hashable, Node] = {}

        def first_of_its_kind(old: Node, node: Node) -> Node:
            first = seen.setdefault(_key(node), node)
            if first is node or node.value is None:
                return first
            return first if same_bits(np.asarray(first.value), node.value) else node

        return graph.rewritten(first_of_its_kind)


def _key(node: Node) -> Hashable:
    """For a constant, a few of its values: few of the weights that differ need comparing."""
    if node.value is not None:
        glimpse = node.value.flat[:: max(1, node.value.size // _GLIMPSE)]
        return node.shape, node.dtype, glimpse.tobytes()
    options = node.view, node.formula, node.attributes, node.epilogue
    return node.op, node.shape, node.inputs, node.addends, options
