"""Computes two equal halves of a concatenation in one kernel, along with what reads it.

So a rotary embedding is one launch, however it is spelt.
"""

import math
from collections import Counter
from dataclasses import replace

import numpy as np

from kernels_cl.generated.expression import Terms, bounded
from planner.ir.formulas import copy_of, formula_of, inlined, is_map, without_views
from planner.ir.graph import (
    Access,
    Formula,
    Graph,
    Node,
    base_of,
    constant,
    reshape_of,
    view_of,
)
from planner.ir.layouts import layout_of
from planner.ir.views import Pick, along, identity
from planner.passes.base import OptimizationPass


class ConcatenationFusion(OptimizationPass):
    name = "concatenation_fusion"
    uses_model = True

    def apply(self, graph: Graph) -> Graph:
        if (prices := graph.estimator) is None or not graph.has("concatenate"):
            return graph
        uses, is_first = graph.uses(), constant(np.array([True, False]))
        chosen: dict[Node, Node] = {}
        """The maps that stand for concatenations, where nothing else reads them."""

        def fused(old: Node, node: Node) -> Node:
            if _has_halves(old, uses):
                both = _chosen(node, is_first)
                apart = (base_of(x) if is_map(base_of(x)) else copy_of(x) for x in node.inputs)
                if both is not None and prices.seconds(both) < prices.seconds(*apart):
                    node = reshape_of(both, node.shape)
                    chosen.update({node: both} if uses[old] == 1 else {})
            elif node.op == "reshape" and node.inputs[0] in chosen and uses[old] == 1:
                both = chosen[node.inputs[0]]
                chosen[node := reshape_of(both, node.shape)] = both
            elif is_map(node):
                both = next((chosen[each] for each in node.inputs if each in chosen), None)
                whole = both and _with_inside(node, both)
                if both and whole and prices.seconds(whole) < prices.seconds(both, node):
                    node = reshape_of(whole, node.shape)
            return node

        return graph.rewritten(fused).pruned()


def _has_halves(node: Node, uses: Counter[Node]) -> bool:
    """Each is an elementwise step that nothing else reads, or has to be copied to its place."""
    if node.op != "concatenate" or len(node.inputs) != 2 or 0 in node.shape:
        return False

    def takes_a_launch(piece: Node) -> bool:
        if not is_map(base := base_of(piece)):
            return piece.op == "view" and piece.shape != base.shape and uses[base] > 1
        return uses[base] == uses[piece] == 1 and not bounded(formula_of(base).expression)

    first, second = node.inputs
    return first.shape == second.shape and all(map(takes_a_launch, node.inputs))


def _chosen(node: Node, is_first: Node) -> Node | None:
    """A map with a further axis, along which it gives the one half and then the other."""
    axis, half = node.attributes, node.inputs[0].shape
    shape = (*half[:axis], 2, *half[axis:])
    spread = Access(tuple(along(n + (n >= axis), length) for n, length in enumerate(half)))
    terms = Terms()
    loads = [terms.load(slot, dtype) for slot, dtype in enumerate(["bool", *[node.dtype] * 2])]
    expression = terms.expression(terms.call("where", *loads))
    formula = Formula(expression, (Access((Pick(axis),)), spread, spread), shape)
    inputs = (is_first, *node.inputs)
    both: Node | None = without_views(
        Node("formula", shape, node.dtype, inputs, formula=formula, names=node.names)
    )
    for piece in filter(is_map, map(base_of, node.inputs)):
        both = both and inlined(both, piece)
    return both


def _with_inside(reader: Node, both: Node) -> Node | None:
    """The reader in that shape, which only cuts its axes, so that no input needs a copy."""
    formula, inputs = formula_of(reader), []
    if math.prod(reader.shape) != math.prod(both.shape):
        return None
    for source, (view, taken) in zip(reader.inputs, formula.accesses, strict=True):
        read = view_of(source, view, reader.shape)
        if taken or layout_of(read).reshape(both.shape) is None:
            return None
        inputs.append(reshape_of(read, both.shape))
    if any(x is not both and base_of(x) is both for x in inputs):
        return None
    accesses = (Access(identity(both.shape)),) * len(inputs)
    formula = Formula(formula.expression, accesses, both.shape)
    cut = replace(reader, shape=both.shape, inputs=tuple(inputs), formula=formula)
    return inlined(cut, both)
