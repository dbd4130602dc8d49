"""Runs independent branches side by side, on several in-order queues of one device."""

from dataclasses import replace

from planner.ir.graph import Graph
from planner.passes.base import OptimizationPass


class AutoParallelization(OptimizationPass):
    """It changes how the graph may run, and not what it computes. The scheduler does the work."""

    name = "auto_parallelization"

    def apply(self, graph: Graph) -> Graph:
        return replace(graph, parallel=True)
