"""Computes what is written twice only once, and keeps one of equal constants."""

from collections.abc import Hashable
from dataclasses import replace

import numpy as np

from planner.ir.graph import Graph, Node, glimpse_of, same_bits
from planner.passes.base import OptimizationPass


class CommonSubexpressions(OptimizationPass):
    name = "common_subexpressions"

    def apply(self, graph: Graph) -> Graph:
        seen: dict[Hashable, Node] = {}
        starts: dict[Hashable, Node] = {}

        def first_of_its_kind(old: Node, node: Node) -> Node:
            if node.op == "concatenate":
                node = _with_known_start(node, starts)
            first = seen.setdefault(_key(node), node)
            if first is node or node.value is None:
                return first
            return first if same_bits(np.asarray(first.value), node.value) else node

        return graph.rewritten(first_of_its_kind)


def _with_known_start(node: Node, starts: dict[Hashable, Node]) -> Node:
    """A list of pieces that grows by one is joined again and again, as in a DenseNet. Each whole
    becomes a piece of the next, and is then written in its place there."""
    axis, (*others, last) = node.attributes, node.inputs
    if (start := starts.get((axis, *others))) is not None:
        node = replace(node, inputs=(start, last))
    return starts.setdefault((axis, *others, last), node)


def _key(node: Node) -> Hashable:
    if node.value is not None:
        return glimpse_of(node.value)
    options = node.view, node.formula, node.attributes, node.epilogue
    return node.op, node.shape, node.inputs, node.addends, options
