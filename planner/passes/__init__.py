"""Rewrites of a graph that keep its results."""

from planner.graph import Graph
from planner.passes.dead_code import remove_dead_code
from planner.passes.epilogues import fuse_epilogues

__all__: list[str] = []


def optimise(graph: Graph) -> Graph:
    return fuse_epilogues(remove_dead_code(graph))
