"""Computes what is written twice only once, and keeps one of equal constants."""

from collections.abc import Hashable

import numpy as np

from planner.ir.graph import Graph, Node, glimpse_of, same_bits
from planner.passes.base import OptimizationPass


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
    if node.value is not None:
        return glimpse_of(node.value)
    options = node.view, node.formula, node.attributes, node.epilogue
    return node.op, node.shape, node.inputs, node.addends, options
