"""`weights=`: stores the constant factors of products as narrow integers. Unlike a pass, it changes
results, and it is done once, to the source graph."""

from collections.abc import Callable, Hashable
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

from costmodels import PlannerError
from kernels_cl.narrow import Format, Narrow
from kernels_cl.narrow.packing import PANEL
from planner.common.threads import in_parts
from planner.ir.graph import Graph, Node, constant, glimpse_of, same_bits
from planner.ir.layouts import aligned_copy, is_known, view_of_constant
from planner.ir.views import TAKEN
from planner.passes.constants import folded
from planner.passes.replacing import traced_in_place
from planner.tracing.narrow import narrow_product, narrow_rows
from planner.tracing.traced import recorder_of

FORMATS = {"int8": Format(8, 128), "int4": Format(4, 32)}
_FEWEST_TERMS = 32
_REFITS = 3


def quantised(graph: Graph, weights: str) -> Graph:
    """A table is quantised only if it is a factor too: others may hold positions or angles."""
    graph, stored = graph.rewritten(folded).pruned(), _Stored(FORMATS[weights])
    for node in graph.nodes:
        if (side := _side(node)) is not None:
            stored.add(_by_column(node, side))

    def narrowed(old: Node, node: Node) -> Node:
        rule: Callable[..., Any]
        if (side := _side(node)) is not None:
            narrow, other = stored.get(_by_column(node, side)), node.inputs[1 - side]
            rule = narrow_product if side else _from_the_left
        elif _takes_rows(node):
            narrow, other = stored.get(view_of_constant(node.inputs[0])), node.inputs[1]
            rule = lambda indices, table: narrow_rows(table, indices)  # noqa: E731
        else:
            return node
        if narrow is None:
            return node

        def function(x: Any, *parts: Any) -> Any:
            return recorder_of(x).ruled(rule, x, Narrow(*parts, *narrow[3:]))

        sources: Any = other, *narrow[:3]
        return traced_in_place(graph, node, function, sources, sources)

    def in_bodies(old: Node, node: Node) -> Node:
        if node.op != "loop":
            return node
        loop = node.attributes
        return replace(node, attributes=loop.around(quantised(loop.body, weights)))

    return graph.rewritten(narrowed).rewritten(in_bodies).pruned()


def narrow_of(rows: NDArray[Any], format: Format) -> Narrow:
    """Each block's range, with 0 in it, is divided evenly. Its scale is then refitted."""
    if rows.dtype == np.float64:
        raise PlannerError("weights= takes factors in float32 or 16 bits, not float64. Use astype.")
    parts = in_parts(partial(_coded, format), rows, axis=0)
    codes, scales, zeros = (np.concatenate(each) for each in zip(*parts, strict=True))
    return Narrow.of(codes, scales, zeros, format)


def _coded(format: Format, rows: NDArray[Any]) -> tuple[NDArray[Any], ...]:
    top, part = 2**format.bits - 1, np.array(rows, np.float32, order="C")
    part = np.pad(part, [(0, 0), (0, -part.shape[1] % format.block)])
    blocks = part.reshape(len(part), -1, format.block)
    low, high = (each(blocks, -1, keepdims=True, initial=0) for each in (np.min, np.max))
    if not np.isfinite([low, high]).all():
        raise PlannerError("weights= can't quantise a factor that holds a NaN or an infinity.")
    scales = (high / top - low / top).astype(np.float64)
    zeros = np.rint(-low / np.where(scales > 0, scales, 1)).astype(np.float32)
    for refit in range(_REFITS, -1, -1):
        kept = scales.astype(rows.dtype)
        steps = np.rint(blocks / np.where(kept > 0, kept, 1).astype(np.float32))
        np.minimum(np.maximum(steps, -zeros, out=steps), top - zeros, out=steps)
        if refit:
            sums = [np.einsum("ijk,ijk->ij", steps, x)[..., None] for x in (blocks, steps)]
            scales = np.where(np.isfinite(sums[0]), sums[0] / np.maximum(sums[1], 1), scales)
    codes = (steps + zeros).astype(np.uint8).reshape(len(part), -1)[:, : rows.shape[1]]
    return codes, kept[..., 0], zeros[..., 0]


class _Stored:
    """Equal matrices share their nodes."""

    def __init__(self, format: Format) -> None:
        self._format, self._known = format, dict[Hashable, list[tuple[NDArray[Any], Any]]]()

    def add(self, rows: NDArray[Any]) -> None:
        if self.get(rows) is None:
            narrow = narrow_of(rows, self._format)
            nodes = (constant(aligned_copy(x, x.dtype.name)) for x in narrow[:3])
            self._known.setdefault(glimpse_of(rows), []).append((rows, (*nodes, *narrow[3:])))

    def get(self, rows: NDArray[Any]) -> Any:
        alike = self._known.get(glimpse_of(rows), ())
        return next((narrow for other, narrow in alike if same_bits(other, rows)), None)


def _side(node: Node) -> int | None:
    """Which of a product's factors is a constant matrix, large enough to gain."""
    for side in (1, 0) if node.op == "matmul" else ():
        if len(shape := node.inputs[side].shape) == 2 and is_known(node.inputs[side]):
            columns, terms = shape[::-1] if side else shape
            is_fixed = type(columns) is type(terms) is int
            return side if is_fixed and columns >= PANEL and terms >= _FEWEST_TERMS else None
    return None


def _by_column(node: Node, side: int) -> NDArray[Any]:
    values = view_of_constant(node.inputs[side])
    return values.T if side else values


def _from_the_left(x: Any, weights: Narrow) -> Any:
    return narrow_product(x.mT, weights).mT if x.ndim > 1 else narrow_product(x, weights)


def _takes_rows(node: Node) -> bool:
    if node.formula is None or node.formula.expression[-1].op != "take":
        return False
    (table, indices), view = node.inputs, node.formula.accesses[0].view
    is_matrix = len(table.shape) == 2 and is_known(table) and view[0].axis == TAKEN
    return is_matrix and node.shape == (*indices.shape, table.shape[1])
