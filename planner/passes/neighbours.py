"""Makes one launch of elementwise steps that do the same to neighbouring parts of their inputs,
as the rotary embeddings of queries and keys do after their products are joined."""

import itertools
import math
from collections.abc import Hashable
from dataclasses import replace

from kernels_cl.generated.expression import bounded
from kernels_cl.operand import Operand, Shape
from planner.ir.formulas import formula_of, is_map
from planner.ir.graph import (
    Access,
    Graph,
    Node,
    base_of,
    names_of,
    reshape_of,
    view_of,
    views_down_to_base,
    with_sources,
)
from planner.ir.layouts import seen_through
from planner.ir.sizes import bounds
from planner.ir.views import Pick, along, fixed, identity, viewed
from planner.passes.base import OptimizationPass
from planner.passes.matching import written_in_place


class NeighbourFusion(OptimizationPass):
    name = "neighbour_fusion"
    uses_model = True

    def apply(self, graph: Graph) -> Graph:
        if (prices := graph.estimator) is None or not graph.has("formula"):
            return graph
        alike, placed = dict[Hashable, list[Node]](), written_in_place(graph)
        for node in filter(is_map, graph.nodes):
            expression = formula_of(node).expression
            if node not in placed and 0 not in node.shape and not bounded(expression):
                key = expression, len(node.shape), *map(base_of, node.inputs)
                alike.setdefault(key, []).append(node)

        places: dict[Node, tuple[Node, int, int]] = {}
        for pair in (each for nodes in alike.values() for each in itertools.pairwise(nodes)):
            for axis in range(len(pair[0].shape)) if pair[0] not in places else ():
                whole = _joined(*pair, axis)
                if whole is not None and prices.seconds(whole) < prices.seconds(*pair):
                    places[pair[0]] = whole, axis, 0
                    places[pair[1]] = whole, axis, pair[0].shape[axis]
                    break
        made = {node: node for node in graph.inputs}

        def sliced(old: Node, node: Node) -> Node:
            if old in places:
                (whole, axis, start), view = places[old], list(identity(old.shape))
                view[axis] = along(axis, old.shape[axis], start)
                node = view_of(_following(whole, made), tuple(view), old.shape)
            made[old] = node
            return node

        return graph.rewritten(sliced).pruned() if places else graph


def _following(node: Node, made: dict[Node, Node]) -> Node:
    """On the nodes that have been made of its sources."""
    if node not in made:
        made[node] = with_sources(node, lambda source: _following(source, made))
    return made[node]


def _joined(first: Node, second: Node, axis: int) -> Node | None:
    """If along this axis, each input of the second goes on where that of the first ends."""
    shape, length = list(first.shape), first.shape[axis]
    shape[axis] = second.shape[axis]
    if tuple(shape) != second.shape:
        return None
    shape[axis] += length
    inputs = []
    for slot, source in enumerate(first.inputs):
        if (a := _read(first, slot)) is None or (b := _read(second, slot)) is None:
            return None
        strides = list(a.strides)
        strides[axis] = (b.offset - a.offset) // length
        whole = a.but(shape=tuple(shape), strides=tuple(strides))
        after = whole.but(shape=b.shape, offset=a.offset + length * strides[axis])
        goes_on = a.same_places(whole.but(shape=a.shape)) and b.same_places(after)
        if not goes_on or (read := _view_at(base_of(source), whole)) is None:
            return None
        inputs.append(read)
    accesses = (Access(identity(tuple(shape))),) * len(inputs)
    formula = formula_of(first)._replace(accesses=accesses, space=tuple(shape))
    names = names_of(first, second)
    return replace(first, shape=tuple(shape), inputs=tuple(inputs), formula=formula, names=names)


def _read(node: Node, slot: int) -> Operand | None:
    """Which elements of an input's base it reads, counted in C order."""
    base, *views = views_down_to_base(node.inputs[slot])
    operand: Operand | None = Operand.dense(base.dtype, base.shape)
    for each in views:
        operand = operand and seen_through(each, operand)
    return operand and viewed(operand, formula_of(node).accesses[slot].view, node.shape)


def _view_at(base: Node, wanted: Operand) -> Node | None:
    """Those elements, as a slice of a reshape that has an axis for each of their strides."""
    axes = [n for n, stride in enumerate(wanted.strides) if stride and wanted.shape[n] != 1]
    axes.sort(key=lambda n: wanted.strides[n], reverse=True)
    shape: Shape = ()
    picks, span, offset = list[Pick](), math.prod(base.shape), wanted.offset
    for axis in axes:
        stride = wanted.strides[axis]
        if bounds(stride)[0] < 0 or span % stride:
            return None
        (start, offset), length = (offset // stride, offset % stride), span // stride
        if bounds(start)[0] < 0 or bounds(length - start - wanted.shape[axis])[0] < 0:
            return None
        picks.append(along(axis, wanted.shape[axis], start))
        shape, span = (*shape, length), stride
    if base.layout and not base.layout.same_places(Operand.dense(base.dtype, base.shape)):
        return None
    return view_of(reshape_of(base, (*shape, span)), (*picks, fixed(offset)), wanted.shape)
