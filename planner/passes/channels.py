"""Keeps the channels last from convolution to convolution, through pools, elementwise steps and
concatenations, where the model says that it pays."""

import math
from collections import defaultdict
from collections.abc import Collection, Iterator
from dataclasses import replace

from costmodels import DeviceInfo
from kernels_cl.conv2d.problem import has_channels_last
from planner.ir.formulas import copy_of
from planner.ir.graph import Access, Graph, Node, Prices
from planner.ir.views import identity
from planner.passes.base import OptimizationPass


class ChannelsLast(OptimizationPass):
    name = "channels_last"
    uses_model = True

    def apply(self, graph: Graph) -> Graph:
        """It gives way to pins and limits: fewer kernels take that layout, and it needs copies."""
        graph, estimator = with_channels_last(graph, ()), graph.estimator
        if estimator is None or estimator.is_constrained:
            return graph
        runs = list(_runs(graph, estimator))
        trial = with_channels_last(graph, {node for run in runs for node in run})
        turned, plainly = dict(zip(graph.nodes, trial.nodes, strict=True)), trial.read_plainly()
        readers = defaultdict[Node, list[Node]](list)
        for node in (each for each in graph.nodes if each.formula):
            for source in node.inputs:
                readers[source].append(node)
        kept = set[Node]()
        for run in runs:
            # The pieces of a concatenation are written in place in either order.
            touched = dict.fromkeys(x for node in run for x in (node, *readers[node]))
            before = [node for node in touched if node.op != "concatenate"]
            copies = (copy_of(turned[node]) for node in run if turned[node] in plainly)
            if estimator.seconds(*map(turned.__getitem__, before), *copies) < estimator.seconds(
                *before
            ):
                kept.update(run)
        return with_channels_last(graph, kept)


def with_channels_last(graph: Graph, chosen: Collection[Node]) -> Graph:
    """For these nodes, and no others."""

    def marked(old: Node, node: Node) -> Node:
        wanted = old in chosen
        return node if node.channels_last == wanted else replace(node, channels_last=wanted)

    return graph.rewritten(marked)


def _may_turn(node: Node, device: DeviceInfo) -> bool:
    is_image = len(node.shape) == 4 and node.shape[2:] != (1, 1)
    is_image = is_image and has_channels_last(device, node.dtype)
    is_pointwise = node.formula is not None and node.formula.space == node.shape
    return is_image and (node.op in ("conv2d", "pool2d", "concatenate") or is_pointwise)


def _images_read(node: Node) -> Iterator[Node]:
    """A formula's are those that it reads whole, in their own order."""
    if node.formula is None:
        yield from node.sources[:1] + node.addends if node.op == "conv2d" else node.inputs
        return
    for source, access in zip(node.inputs, node.formula.accesses, strict=True):
        if source.shape == node.shape and access == Access(identity(node.shape)):
            yield source


def _runs(graph: Graph, estimator: Prices) -> Iterator[list[Node]]:
    """Sets of two or more images that follow from each other, with a convolution among them. Each
    has kernels for that layout."""
    nodes = graph.nodes if graph.has("conv2d") else ()
    images = {node for node in nodes if _may_turn(node, estimator.device)}
    images -= set(graph.outputs[len(graph.outputs) - graph.carried :])  # They may grow in place.
    links = [(x, y) for x in graph.nodes if x in images for y in _images_read(x) if y in images]
    runs = {
        node: [node]
        for node in dict.fromkeys(node for link in links for node in link)
        if node.op != "conv2d" or estimator.seconds(replace(node, channels_last=True)) < math.inf
    }
    for reader, source in links:
        if reader in runs and source in runs and runs[reader] is not runs[source]:
            short, long = sorted((runs[reader], runs[source]), key=len)
            long += short
            runs.update(dict.fromkeys(short, long))
    for run in {id(run): run for run in runs.values()}.values():
        if len(run) > 1 and any(node.op == "conv2d" for node in run):
            yield run
