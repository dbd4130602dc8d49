"""Folds constant scales into a product's weights, and constant shifts into its bias."""

from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from planner.evaluation import base_of, view_of_constant
from planner.graph import PRODUCTS, Graph, Node, constant, names_of, with_sources
from planner.passes.base import OptimizationPass
from planner.passes.matching import Affine, affine, compact

_Values = NDArray[Any]
_MODEST = 2.0**16


class ScaleFolding(OptimizationPass):
    """A shift before a product stays: in the bias, it would cancel against the sum."""

    name = "scale_folding"

    def apply(self, graph: Graph) -> Graph:
        if not graph.has(*PRODUCTS) or not graph.has("formula"):
            return graph
        uses, made = graph.uses(), dict[Node, Node]()
        chains: dict[Node, Affine] = {}
        links: dict[Node, tuple[Node, ...]] = {}
        for node in graph.nodes:
            if node.op in PRODUCTS and (start := _start(node)) is not None:
                chains[node] = start
            elif any(source in chains for source in node.inputs):
                step = affine(node)
                if step is not None and step.source in chains and uses[step.source] == 1:
                    product, scale, shift = chains[step.source]
                    chain = Affine(product, scale * step.scale, shift * step.scale + step.shift)
                    if _foldable(chain, uses):
                        del chains[step.source]
                        chains[node], links[node] = chain, (*links.pop(step.source, ()), node)

        def folded(old: Node, node: Node) -> Node:
            if old.op in PRODUCTS:
                node = _with_input_scale(old, _with_scalars(old, node, uses), uses, made)
            elif old in chains:
                product = made[chains[old].source]
                product = replace(product, names=names_of(product, *links.get(old, ())))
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
    return None if base_of(bias).value is None else Affine(product, one, compact(bias) * one)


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
    addends: tuple[Node | None, ...] = ()
    if chain.shift.any():
        addends = (_rounded(chain.shift, product.dtype),)
    inputs: list[Node | None] = list(product.inputs)
    alpha = product.epilogue.alpha
    side = _weights_for(product, _varies_along(chain.scale))
    if side is None:
        alpha *= chain.scale.item()
    else:
        weights, scale = view_of_constant(product.inputs[side]), chain.scale.ravel()
        if product.op == "conv_transpose2d":
            assert product.geometry is not None
            groups = product.geometry.groups
            scale = scale.reshape(groups, -1, 1, 1).repeat(len(weights) // groups, axis=0)
        elif product.op == "conv2d" or side == 0:
            scale = scale.reshape(-1, *[1] * (3 if product.op == "conv2d" else 1))
        inputs[side] = _rounded(weights * scale, product.dtype)
    if None in (*inputs, *addends) or _rounded(np.array(alpha), "float32") is None:
        return None
    epilogue = replace(product.epilogue, alpha=alpha)
    kept = tuple(filter(None, inputs)), tuple(filter(None, addends))
    return replace(product, inputs=kept[0], addends=kept[1], epilogue=epilogue)


def _with_scalars(old: Node, product: Node, uses: dict[Node, int]) -> Node:
    """A number that scales an input scales the sum, if that is too small to overflow it."""
    inputs, alpha = list(product.inputs), product.epilogue.alpha
    for index, source in enumerate(old.inputs):
        step = affine(inputs[index]) if uses[source] == 1 else None
        if step is not None and step.scale.size == 1 and not step.shift.any():
            scale = step.scale.item()
            if 1 / _MODEST < abs(scale) < _MODEST:
                inputs[index], alpha = step.source, alpha * scale
    if tuple(inputs) == product.inputs:
        return product
    return replace(product, inputs=tuple(inputs), epilogue=replace(product.epilogue, alpha=alpha))


def _with_input_scale(
    old: Node, product: Node, uses: dict[Node, int], made: dict[Node, Node]
) -> Node:
    """A scale for each term of the sum."""
    x, w = old.inputs
    step = affine(x) if uses[x] == 1 and _own_weights(w, uses) else None
    if step is None or step.shift.any() or step.scale.size == 1 or made[x].formula is None:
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
    scaled = _rounded(weights * scale, product.dtype)
    source = made.get(step.source) or with_sources(step.source, made.__getitem__)
    return product if scaled is None else replace(product, inputs=(source, scaled))


def _rounded(values: _Values, dtype: str) -> Node | None:
    """None if the type can't hold them: if one overflows, or the largest is near to underflow."""
    limits, largest = np.finfo(dtype), np.abs(values).max(initial=0)
    if not (largest == 0 or 16 * float(limits.tiny) <= largest <= float(limits.max)):
        return None
    return constant(values.astype(dtype))
