"""Folds scales, sums and activations into the epilogue of the product before them."""

import itertools
import math
from collections import Counter
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from kernels_cl.epilogue import ADDENDS, Epilogue
from planner.ir.formulas import is_map
from planner.ir.graph import PRODUCTS, Graph, Node, constant, names_of
from planner.passes.base import OptimizationPass
from planner.passes.matching import judged, one_call

_Other = Node | NDArray[Any] | None


class EpilogueFusion(OptimizationPass):
    name = "epilogue_fusion"

    def apply(self, graph: Graph) -> Graph:
        """The fused node takes the place of the later one, where all of its addends are ready."""
        if not graph.has(*PRODUCTS) or not graph.has("formula"):
            return graph
        uses, open_products = graph.uses(), set[Node]()
        exact = judged(graph) | _gates(graph, uses)

        def fused(old: Node, node: Node) -> Node:
            follows = old not in exact and not open_products.isdisjoint(node.inputs)
            call = one_call(node) if follows else None
            for index, arg in enumerate(call.args if call else ()):
                if call and isinstance(arg, Node) and arg in open_products:
                    other = call.args[1 - index] if len(call.args) == 2 else None
                    joined = None if other is arg else _joined(arg, call.op, index == 0, other)
                    if joined is not None:
                        node = replace(joined, names=names_of(joined, node))
                        break
            if node.op in PRODUCTS and uses[old] == 1:
                open_products.add(node)
            return node

        return graph.rewritten(fused).pruned()


def _gates(graph: Graph, uses: Counter[Node]) -> set[Node]:
    """The activations of a product that only multiply a sibling product. That takes a kernel
    anyway, and without them the two products can become one."""

    def factor_of(node: Node) -> Node | None:
        """Of the product that it is, with a bias or without."""
        if node.formula is not None and node.function == "add":
            node = node.inputs[0]
        return node.inputs[0] if node.op in ("matmul", "narrow_matmul") else None

    found = set[Node]()
    for node in (x for x in graph.nodes if len(x.inputs) == 2 and is_map(x)):
        for gate, other in itertools.permutations(node.inputs):
            factor = factor_of(other)
            if factor and is_map(gate) and uses[gate] == 1 and factor_of(gate) is None:
                found.update(gate for each in gate.inputs if factor_of(each) is factor)
    return found


def _joined(product: Node, op: str, first: bool, other: _Other) -> Node | None:
    """`first` says that the product is the function's first argument."""
    if op == "subtract" and first and not isinstance(other, Node | None):
        op, other = "add", -other
    addends: tuple[Node, ...] = ()
    if other is not None and (op == "add" or (op == "subtract" and not first)):
        addends = (other if isinstance(other, Node) else constant(np.array(other, order="K")),)
        after: Epilogue | None = Epilogue(alpha=1.0 if op == "add" else -1.0)
    elif other is None:
        after = _UNARY.get(op)
    else:
        scalar = not isinstance(other, Node) and other.size == 1
        after = _with_scalar(op, first, np.asarray(other).item()) if scalar else None
    epilogue = after and _composed(product.epilogue, after, len(product.addends), len(addends))
    if epilogue is None:
        return None
    return replace(product, addends=product.addends + addends, epilogue=epilogue)


_UNARY = {
    "negative": Epilogue(alpha=-1.0),
    **{name: Epilogue(activation=name) for name in ("gelu", "silu", "hardswish")},
}


def _with_scalar(op: str, first: bool, scalar: float) -> Epilogue | None:
    if math.isnan(scalar):
        return None
    if op == "multiply" or (op == "divide" and first and scalar):
        return Epilogue(alpha=scalar if op == "multiply" else 1 / scalar)
    if op in ("maximum", "minimum"):
        low, high = (scalar, math.inf) if op == "maximum" else (-math.inf, scalar)
        return Epilogue(activation="clip", low=low, high=high)
    return Epilogue(activation=op, slope=scalar) if op == "leaky_relu" and first else None


def _composed(first: Epilogue, second: Epilogue, early: int, late: int) -> Epilogue | None:
    """One epilogue for both, which have `early` and `late` addends, if the closed form has one."""
    if first.activation == "identity":
        alpha, limits = first.alpha * second.alpha, np.finfo(np.float32)
        in_range = float(limits.tiny) <= abs(alpha) <= float(limits.max)
        in_range |= 0 in (first.alpha, second.alpha)
        if early + late > len(ADDENDS) or (early and second.alpha != 1) or not in_range:
            return None
        return replace(second, alpha=alpha)
    if first.activation == second.activation == "clip" and second.alpha == 1 and not late:
        low, high = (min(max(bound, second.low), second.high) for bound in (first.low, first.high))
        return replace(first, low=low, high=high)
    return None
