"""Keeps the channels last between neighbouring convolutions, where the model says that it pays."""

import math
from collections.abc import Collection, Iterator
from dataclasses import replace

from planner.ir.formulas import copy_of
from planner.ir.graph import Graph, Node, Prices
from planner.passes.base import OptimizationPass


class ChannelsLast(OptimizationPass):
    name = "channels_last"
    uses_model = True

    def apply(self, graph: Graph) -> Graph:
        """It gives way to pins and limits: fewer kernels take that layout, and it needs copies."""
        graph, estimator = with_channels_last(graph, ()), graph.estimator
        if estimator is None or estimator.device.kind != "cpu" or estimator.is_constrained:
            return graph
        runs = list(_runs(graph, estimator))
        trial = with_channels_last(graph, {node for run in runs for node in run})
        turned, plainly = dict(zip(graph.nodes, trial.nodes, strict=True)), trial.read_plainly()
        kept = set[Node]()
        for run in runs:
            nodes = [turned[node] for node in run]
            copies = (copy_of(node) for node in nodes if node in plainly)
            if estimator.seconds(*nodes, *copies) < estimator.seconds(*run):
                kept.update(run)
        return with_channels_last(graph, kept)


def with_channels_last(graph: Graph, chosen: Collection[Node]) -> Graph:
    """For these nodes, and no others."""

    def marked(old: Node, node: Node) -> Node:
        wanted = old in chosen
        return node if node.channels_last == wanted else replace(node, channels_last=wanted)

    return graph.rewritten(marked)


def _runs(graph: Graph, estimator: Prices) -> Iterator[list[Node]]:
    """Sets of two or more convolutions that read each other, and have kernels for that layout."""
    convolutions = {x for x in graph.nodes if x.op == "conv2d" and x.dtype == "float32"}
    links = [
        (x, y) for x in graph.nodes if x in convolutions for y in x.sources if y in convolutions
    ]
    runs = {
        node: [node]
        for node in dict.fromkeys(node for link in links for node in link)
        if estimator.seconds(replace(node, channels_last=True)) < math.inf
    }
    for reader, source in links:
        if reader in runs and source in runs and runs[reader] is not runs[source]:
            short, long = sorted((runs[reader], runs[source]), key=len)
            long += short
            runs.update(dict.fromkeys(short, long))
    yield from {id(run): run for run in runs.values() if len(run) > 1}.values()
