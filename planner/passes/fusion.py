"""Joins formulas, so that a chain of them, with its reductions, is one generated kernel."""

import math
from collections.abc import Callable, Hashable, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

from kernels_cl.operand import Operand
from planner.ir.formulas import (
    accesses_to,
    copy_of,
    formula_of,
    in_shape,
    inlined,
    is_map,
    without_views,
)
from planner.ir.graph import Graph, Node, Prices, with_sources
from planner.ir.layouts import layout_of
from planner.ir.views import inverse
from planner.passes.base import OptimizationPass

_MOST_COPIES = 4
_CLEARLY = 1.15
"""Where nothing is computed twice, separate launches must be predicted this much faster to stay."""
_CLEARLY_FOR_ROWS = 1.5
"""A result at each point of a row is fused piece by piece, and the gain comes with the last."""
_SHORT_ROW = 2**13
_FEW_TERMS = 6
"""A short row stays in cache between its passes, so its folds and small formulas always join it,
and gathers never. A softmax or a norm is then the same kernel at every batch size."""

_Decide = Callable[[Node, Sequence[Node]], Sequence[Node] | None]


class Fusion(OptimizationPass):
    """First what can only gain is fused. The model decides on the rest: on reductions, which may
    have a faster kernel of their own, and on computing a value again rather than storing it."""

    name = "fusion"
    uses_model = True

    def apply(self, graph: Graph) -> Graph:
        if not graph.has("formula"):
            return graph
        graph = _with_copies(graph)
        graph = graph.rewritten(lambda _, node: without_views(node) if node.formula else node)
        graph = _through_reshapes(_swept(graph.pruned(), partial(_if_free, {})))
        # What follows a reduction joins it first. Alone, it would be computed at every point.
        for repeating in (False, True):
            graph = _swept(graph, partial(_if_faster, graph.estimator, repeating))
        return graph


def _with_copies(graph: Graph) -> Graph:
    """A slice or a broadcast that is returned has to be copied, and that copy can be fused too."""

    def is_copied(node: Node) -> bool:
        return node.op == "view" and inverse(node.view, node.inputs[0].shape, node.shape) is None

    copies = {node: copy_of(node) for node in graph.outputs if is_copied(node)}
    outputs = tuple(copies.get(node, node) for node in graph.outputs)
    return replace(graph, nodes=(*graph.nodes, *copies.values()), outputs=outputs)


def _swept(graph: Graph, decide: _Decide) -> Graph:
    """From the last node back, so that the branches of a diamond have met when its top comes up.

    `decide` takes a producer and its readers, and gives those with the producer in them, or None.
    """
    current = {node: node for node in graph.nodes}
    readers: dict[Node, dict[Node, None]] = {node: {} for node in (*graph.inputs, *graph.nodes)}
    for node in graph.nodes:
        for source in node.sources:
            readers[source][node] = None
    returned = set(graph.outputs)
    for producer in reversed(graph.nodes):
        users = readers[producer]
        if producer.formula is None or producer in returned or len(users) > _MOST_COPIES:
            continue
        before = [current[user] for user in users]
        if all(each.formula for each in before) and (after := decide(producer, before)):
            current.update(zip(users, after, strict=True))
            del current[producer]
            for source in set(producer.inputs):
                del readers[source][producer]
                readers[source].update(users)

    made = {node: node for node in graph.inputs}
    for old, node in current.items():
        made[old] = with_sources(node, made.__getitem__)
    nodes, outputs = (
        tuple(map(made.__getitem__, current)),
        tuple(map(made.__getitem__, graph.outputs)),
    )
    return replace(graph, nodes=nodes, outputs=outputs)


def _repeats(producer: Node, users: Sequence[Node]) -> bool:
    """Whether one of the producer's values would be computed more than once."""
    first, *others = users
    if others or len(accesses_to(first, producer)) > 1:
        return True
    return is_map(producer) and math.prod(formula_of(first).space) > math.prod(producer.shape)


def _if_free(
    known: dict[Hashable, Any], producer: Node, users: Sequence[Node]
) -> Sequence[Node] | None:
    if not (is_map(producer) and is_map(users[0])) or _repeats(producer, users):
        return None
    fused = inlined(users[0], producer, known)
    return None if fused is None else [fused]


def _if_faster(
    estimator: Prices | None, repeating: bool, producer: Node, users: Sequence[Node]
) -> Sequence[Node] | None:
    repeats = _repeats(producer, users)
    if repeats and not repeating:
        return None
    fused = list(filter(None, (inlined(user, producer) for user in users)))
    if len(fused) < len(users):
        return None
    small = math.prod(formula_of(fused[0]).space) <= _SHORT_ROW
    if estimator is None or ((small or is_map(fused[0])) and not repeats):
        return None if repeats else fused
    in_rows = any(not is_map(each) and formula_of(each).space == each.shape for each in fused)
    in_rows &= len(users) == 1
    # A fold of a formula won't be a tuned kernel anyway, so what follows it has nothing to lose.
    follows = not (repeats or is_map(producer)) and any(map(is_map, producer.inputs))
    if (in_rows or follows) and _row_length(fused[0]) <= _SHORT_ROW:
        expression = formula_of(producer).expression
        if any(term.op == "take" for term in expression):
            return None
        if not is_map(producer) or len(expression) <= _FEW_TERMS:
            return fused
    margin = _CLEARLY_FOR_ROWS if in_rows else 1 if repeats else _CLEARLY
    return (
        fused if estimator.seconds(*fused) <= margin * estimator.seconds(producer, *users) else None
    )


def _row_length(node: Node) -> int:
    formula = formula_of(node)
    return math.prod(formula.space[axis] for axis in formula.reduced)


def _through_reshapes(graph: Graph) -> Graph:
    """A map is computed in the shape in which formulas read it, if its inputs reshape for free."""
    uses = graph.uses()
    stored = {x for node in graph.nodes if node.formula is None for x in node.sources}
    stored.update(graph.outputs)

    def is_dense(node: Node) -> bool:
        return layout_of(node).same_places(Operand.dense(node.dtype, node.shape))

    def moved(old: Node, node: Node) -> Node:
        if node.op != "reshape" or old in stored or uses[old.inputs[0]] > 1:
            return node
        (source,) = node.inputs
        free = is_map(source) and all(map(is_dense, source.inputs))
        return (in_shape(source, node.shape) if free else None) or node

    return graph.rewritten(moved).pruned()
