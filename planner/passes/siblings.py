"""Makes one product of several that multiply one value by constants, as attention's three do."""

import itertools
from collections.abc import Hashable, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from kernels_cl.narrow.packing import PANEL
from planner.ir.graph import (
    Graph,
    Node,
    base_of,
    constant,
    names_of,
    same_bits,
    view_of,
    with_sources,
)
from planner.ir.layouts import aligned_copy, is_known, view_of_constant
from planner.ir.views import along, identity
from planner.passes.base import OptimizationPass
from planner.passes.matching import compact, written_in_place

_MOST_TRIES, _TELLING = 2, 16
"""Of places whose first so many values are the same."""
_OPS = ("matmul", "narrow_matmul")


class SiblingProducts(OptimizationPass):
    name = "sibling_products"
    uses_model = True

    def apply(self, graph: Graph) -> Graph:
        estimator = graph.estimator
        if estimator is None or sum(node.op in _OPS for node in graph.nodes) < 2:
            return graph
        uses, placed = graph.uses(), written_in_place(graph, by_products=True)
        alike: dict[Hashable, list[Node]] = {}
        for node in graph.nodes:
            if _joinable(node) and node not in placed and uses[base_of(node.inputs[1])] == 1:
                key = node.inputs[0], node.epilogue, len(node.addends), node.attributes
                alike.setdefault(key, []).append(node)

        places: dict[Node, tuple[Node, int]] = {}
        for siblings in (each for each in alike.values() if len(each) > 1):
            whole = _joined(siblings)
            if estimator.seconds(whole) < estimator.seconds(*siblings):
                starts = itertools.accumulate((node.shape[-1] for node in siblings), initial=0)
                places.update((node, (whole, n)) for node, n in zip(siblings, starts, strict=False))
        made: dict[Node, Node] = {}

        def sliced(old: Node, node: Node) -> Node:
            if old not in places:
                return node
            whole, start = places[old]
            if whole not in made:
                made[whole] = with_sources(
                    whole, lambda x: node.inputs[0] if x is old.inputs[0] else x
                )
            last = along(len(node.shape) - 1, node.shape[-1], start)
            return view_of(made[whole], (*identity(node.shape)[:-1], last), node.shape)

        return graph.rewritten(sliced).pruned() if places else graph


def _joinable(node: Node) -> bool:
    """Its weights are a constant matrix, and its addends are constant rows."""
    if node.op not in _OPS or 0 in node.shape:
        return False
    if len(node.inputs[1].shape) != 2 if node.op == "matmul" else node.shape[-1] % PANEL:
        return False
    rows = map(compact, node.addends)
    return is_known(node.inputs[1]) and all(
        values is not None and values.size == (values.shape or (1,))[-1] for values in rows
    )


def _joined(siblings: Sequence[Node]) -> Node:
    first = siblings[0]
    parts = [[view_of_constant(each) for each in x.inputs[1:]] for x in siblings]
    if first.op == "matmul":
        joined = [np.concatenate([each for (each,) in parts], axis=1)]
    else:
        codes, scales, zeros = zip(*parts, strict=True)
        joined = [np.concatenate(codes), np.concatenate(scales), zeros[0]]
        if not all(len(x) == x.shape[1] == 1 and (x == zeros[0].flat[0]).all() for x in zeros):
            joined[2] = np.concatenate(list(map(np.broadcast_to, zeros, map(np.shape, scales))))
        joined = list(map(np.ascontiguousarray, joined))
    weights = (constant(aligned_copy(each, each.dtype.name)) for each in joined)
    rows = (
        [np.broadcast_to(compact(x.addends[n]).ravel(), x.shape[-1]) for x in siblings]
        for n in range(len(first.addends))
    )
    return replace(
        first,
        shape=(*first.shape[:-1], sum(x.shape[-1] for x in siblings)),
        inputs=(first.inputs[0], *weights),
        addends=tuple(constant(np.concatenate(each)) for each in rows),
        names=names_of(*siblings),
    )


def with_views_into(source: Graph, rewritten: Graph) -> Graph:
    """The source, in which the weights that were joined are views of the joined ones. So a plan
    that keeps both graphs holds them once."""
    kept = {id(node.value) for node in rewritten.nodes}
    wide: dict[int, list[NDArray[Any]]] = {}
    for node in (each for each in rewritten.nodes if each.op == "matmul"):
        if (values := node.inputs[1].value) is not None and values.ndim == 2:
            wide.setdefault(len(values), []).append(values)

    def viewed(old: Node, node: Node) -> Node:
        if (
            node.value is None
            or id(node.value) in kept
            or node.value.ndim != 2
            or not node.value.size
        ):
            return node
        for turn in (np.asarray, np.transpose):
            rows, columns = (part := turn(node.value)).shape
            for whole in (each for each in wide.get(rows, ()) if each.shape[1] > columns):
                for start in _starts_of(part[0, :_TELLING], whole[0], columns)[:_MOST_TRIES]:
                    if same_bits(view := whole[:, start : start + columns], part):
                        return replace(node, value=turn(view))
        return node

    return source.rewritten(viewed)


def _starts_of(values: NDArray[Any], row: NDArray[Any], length: int) -> Any:
    """Of the runs of this length in a row that begin with these values."""
    starts = np.flatnonzero(row[: len(row) - length + 1] == values[0])
    return starts[(row[starts[:, None] + np.arange(len(values))] == values).all(1)]
