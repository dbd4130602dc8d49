"""Folds constant scales into a product's weights, and constant shifts into its bias."""

from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from kernels_cl.dtypes import arithmetic_of
from planner.ir.graph import PRODUCTS, Graph, Node, constant, names_of, with_sources
from planner.ir.layouts import aligned_copy, is_known, view_of_constant
from planner.passes.base import OptimizationPass
from planner.passes.matching import Affine, affine, compact, judged

_Values = NDArray[Any]
_WIDE = tuple(each for each in PRODUCTS if each != "narrow_matmul")


class ScaleFolding(OptimizationPass):
    """A shift before a product stays: in the bias, it would cancel against the sum."""

    name = "scale_folding"

    @np.errstate(all="ignore")
    def apply(self, graph: Graph) -> Graph:
        if not graph.has(*_WIDE) or not graph.has("formula"):
            return graph
        uses, exact, made = graph.uses(), judged(graph), dict[Node, Node]()
        chains: dict[Node, Affine] = {}
        links: dict[Node, tuple[Node, ...]] = {}
        for node in graph.nodes:
            if node.op in _WIDE and (start := _start(node)) is not None:
                chains[node] = start
            elif node not in exact and any(source in chains for source in node.inputs):
                step = affine(node)
                if step is not None and step.source in chains and uses[step.source] == 1:
                    product, scale, shift = chains[step.source]
                    chain = Affine(product, scale * step.scale, shift * step.scale + step.shift)
                    if _foldable(chain, uses):
                        del chains[step.source]
                        chains[node], links[node] = chain, (*links.pop(step.source, ()), node)

        def folded(old: Node, node: Node) -> Node:
            if old.op in _WIDE and old not in exact:
                node = _with_input_scale(old, node, uses, made)
            elif old in links:
                product = made[chains[old].source]
                product = replace(product, names=names_of(product, *links[old]))
                node = _with_output_scale(product, chains[old]) or node
            made[old] = node
            return node

        made.update((node, node) for node in graph.inputs)
        return graph.rewritten(folded).pruned()


def _start(product: Node) -> Affine | None:
    if product.epilogue.activation != "identity" or len(product.addends) > 1:
        return None
    one = np.ones((1,) * len(product.shape))
    if not product.addends:
        return Affine(product, one, 0 * one)
    (bias,) = product.addends
    return None if (shift := compact(bias)) is None else Affine(product, one, shift * one)


def _varies_along(values: _Values) -> set[int]:
    return {axis for axis, length in enumerate(values.shape) if length != 1}


def _weights_for(product: Node, axes: set[int]) -> int | None:
    """Which input has a row or a column for each index of just this axis of the result."""
    rank = len(product.shape)
    if product.op != "matmul":
        return 1 if axes == {1} else None
    a, b = (len(each.shape) > 1 for each in product.inputs)
    return 1 if b and axes == {rank - 1} else 0 if a and axes == {rank - 1 - b} else None


def _own_weights(node: Node, uses: dict[Node, int]) -> bool:
    """Weights that something else reads too would be stored twice."""
    if not is_known(node):
        return False
    while node.is_view and uses[node] == 1:
        node = node.inputs[0]
    return node.value is not None and uses[node] == 1


def _foldable(chain: Affine, uses: dict[Node, int]) -> bool:
    axes = _varies_along(chain.scale)
    if len(axes | _varies_along(chain.shift)) > 1:
        return False
    side = _weights_for(chain.source, axes)
    return not axes or (side is not None and _own_weights(chain.source.inputs[side], uses))


def _with_output_scale(product: Node, chain: Affine) -> Node | None:
    """The chain's shift is its value for a sum of 0, which no sum of scaled terms can make -0."""
    addends: tuple[Node | None, ...] = ()
    if ((chain.shift == 0) & (np.signbit(chain.shift) | (chain.scale <= 0))).any():
        return None
    if chain.shift.any():
        addends = (_scaled(chain.shift, np.ones(()), product.dtype),)
    inputs: list[Node | None] = list(product.inputs)
    alpha = product.epilogue.alpha
    side = _weights_for(product, _varies_along(chain.scale))
    if side is None:
        alpha *= chain.scale.item()
    else:
        weights, scale = view_of_constant(product.inputs[side]), chain.scale.ravel()
        if product.op == "conv_transpose2d":
            groups = product.attributes.groups
            scale = scale.reshape(groups, -1, 1, 1).repeat(len(weights) // groups, axis=0)
        elif product.op == "conv2d" or side == 0:
            scale = scale.reshape(-1, *[1] * (3 if product.op == "conv2d" else 1))
        inputs[side] = _scaled(weights, scale, product.dtype)
    limits = np.finfo(np.float32)
    if None in (*inputs, *addends) or not float(limits.tiny) <= abs(alpha) <= float(limits.max):
        return None
    epilogue = replace(product.epilogue, alpha=alpha)
    kept = tuple(filter(None, inputs)), tuple(filter(None, addends))
    return replace(product, inputs=kept[0], addends=kept[1], epilogue=epilogue)


def _with_input_scale(
    old: Node, product: Node, uses: dict[Node, int], made: dict[Node, Node]
) -> Node:
    """A scale for each term of the sum. After the sum, it might be too late to keep it finite."""
    x, w = old.inputs
    step = affine(x) if uses[x] == 1 and _own_weights(w, uses) else None
    if step is None or step.shift.any() or made[x].formula is None:
        return product
    terms = len(x.shape) - 1 if product.op == "matmul" else 1
    if _varies_along(step.scale) - {terms}:
        return product
    weights, scale = view_of_constant(w), np.broadcast_to(step.scale.ravel(), x.shape[terms])
    if product.op == "conv2d":
        groups = x.shape[1] // w.shape[1]
        scale = scale.reshape(groups, -1, 1, 1).repeat(len(weights) // groups, axis=0)
    else:
        scale = scale.reshape(
            -1, *[1] * (min(1, weights.ndim - 1) if product.op == "matmul" else 3)
        )
    scaled = _scaled(weights, scale, product.dtype)
    source = made.get(step.source) or with_sources(step.source, made.__getitem__)
    return product if scaled is None else replace(product, inputs=(source, scaled))


def _scaled(values: _Values, scale: _Values, dtype: str) -> Node | None:
    """None unless the type holds their product as well as its sums are kept, in the worst row and
    the worst column. In float16, that takes an exact product."""
    rounded = aligned_copy(values * scale, dtype)
    if scale.size == 1 and scale == 1 and (rounded == values).all():
        return constant(rounded)
    lost = np.where(scale == 0, np.abs(rounded), np.abs(rounded / scale - values))
    allowed = np.abs(values) * np.float64(np.finfo(arithmetic_of(dtype)).eps)
    for axis in range(values.ndim):
        others = tuple(each for each in range(values.ndim) if each != axis)
        if not (lost.max(others, initial=0) <= allowed.max(others, initial=0)).all():
            return None
    return constant(rounded)
