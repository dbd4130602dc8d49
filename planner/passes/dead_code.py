"""Drops the nodes that no output depends on."""

from planner.ir.graph import Graph
from planner.passes.base import OptimizationPass


class DeadCodeElimination(OptimizationPass):
    name = "dead_code"

    def apply(self, graph: Graph) -> Graph:
        return graph.pruned()
