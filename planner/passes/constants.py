"""Computes while planning what depends on no argument."""

import math

from planner.ir.graph import Graph, Node, base_of, constant
from planner.ir.layouts import is_known
from planner.ir.templates import is_open
from planner.lowering.evaluation import value_of
from planner.passes.base import OptimizationPass

_SMALL = 2**16
"""A result of more elements than this and than its sources, such as an outer product, is left."""


class ConstantFolding(OptimizationPass):
    name = "constant_folding"

    def apply(self, graph: Graph) -> Graph:
        return graph.rewritten(folded).pruned()


def folded(old: Node, node: Node) -> Node:
    if node.is_view or node.value is not None:
        return node
    sources = (node.inputs[0] if node.op == "result" else node).sources
    if node.op == "result" and node.inputs[0].op in ("loop", "wait"):
        return node
    if node.results or not all(map(is_known, sources)) or is_open((node.shape, node.formula)):
        return node
    bases = map(base_of, sources)
    if math.prod(node.shape) > max(_SMALL, sum(math.prod(each.shape) for each in bases)):
        return node
    return constant(value_of(node))
