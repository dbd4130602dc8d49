"""Folds scales, sums and activations into the epilogue of the computation before them."""

from collections import Counter
from dataclasses import replace

from kernels_cl.epilogue import ADDENDS, Epilogue
from planner.graph import Graph, Node


def fuse_epilogues(graph: Graph) -> Graph:
    """The fused node takes the place of the later one, where all of its addends are ready."""
    if not any(node.op == "elementwise" for node in graph.nodes):
        return graph
    uses = Counter(source for node in graph.nodes for source in node.sources)
    uses.update(graph.outputs)
    new = {node: node for node in graph.inputs}
    kept: dict[Node, None] = {}
    for old in graph.nodes:
        inputs = tuple(new[source] for source in old.inputs)
        node = replace(old, inputs=inputs, addends=tuple(new[source] for source in old.addends))
        if node.op == "elementwise":
            # Where nothing is scaled the terms commute, so any of them may be the one to ride on.
            terms = node.sources if node.epilogue.alpha == 1 else node.inputs
            for index, before in enumerate(terms):
                others = node.sources[:index] + node.sources[index + 1 :]
                fused = _fused(before, node, others) if uses[before] == 1 else None
                if fused is not None:
                    del kept[before]
                    node = fused
                    break
        new[old], uses[node], kept[node] = node, uses[old], None
    return replace(graph, nodes=tuple(kept), outputs=tuple(new[node] for node in graph.outputs))


def _fused(before: Node, after: Node, addends: tuple[Node, ...]) -> Node | None:
    if before.op not in ("matmul", "conv2d", "conv_transpose2d", "elementwise"):
        return None
    if (before.shape, before.dtype) != (after.shape, after.dtype):
        return None
    epilogue = _composed(before.epilogue, after.epilogue, len(before.addends), len(addends))
    if epilogue is None:
        return None
    return replace(before, addends=before.addends + addends, epilogue=epilogue)


def _composed(first: Epilogue, second: Epilogue, early: int, late: int) -> Epilogue | None:
    """One epilogue for both, which have `early` and `late` addends, if the closed form has one."""
    if first.activation == "identity":
        if early + late > len(ADDENDS) or (early and second.alpha != 1):
            return None
        return replace(second, alpha=first.alpha * second.alpha)
    if first.activation == second.activation == "clip" and second.alpha == 1 and not late:
        low, high = (min(max(bound, second.low), second.high) for bound in (first.low, first.high))
        return replace(first, low=low, high=high)
    return None
