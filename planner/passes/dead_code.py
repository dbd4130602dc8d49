"""Drops the nodes that no output depends on."""

from dataclasses import replace

from planner.graph import Graph


def remove_dead_code(graph: Graph) -> Graph:
    needed = set(graph.outputs)
    for node in reversed(graph.nodes):
        if node in needed:
            needed.update(node.sources)
    return replace(graph, nodes=tuple(node for node in graph.nodes if node in needed))
