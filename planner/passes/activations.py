"""Finds GELU, SiLU and hardswish where they are written out, so that they can be an epilogue."""

import math
from collections.abc import Iterator
from dataclasses import replace
from typing import NamedTuple

import ml_dtypes
import numpy as np

from kernels_cl.generated.expression import Term
from planner.ir.graph import Access, Formula, Graph, Node, names_of
from planner.ir.views import identity
from planner.passes.base import OptimizationPass
from planner.passes.matching import affine, judged, one_call

_GATES = ("expit", "erf", "minimum")
_MOST_LINKS = 3
_REACH = 4
"""How many nodes after its gate an activation may end."""


class _Link(NamedTuple):
    """The value that the chain began at is `scale * node + shift`."""

    node: Node
    scale: float
    shift: float
    passed: tuple[Node, ...]


class ActivationMatching(OptimizationPass):
    """Each is its input times a gate. The constants must be right to the type's precision."""

    name = "activation_matching"

    def apply(self, graph: Graph) -> Graph:
        reach, exact = dict[Node, int](), judged(graph)

        def matched(old: Node, node: Node) -> Node:
            if node.formula is None or old in exact:
                return node
            left = max((reach.get(source, 0) for source in old.inputs), default=0)
            if node.formula.expression[-1].op in _GATES:
                reach[old] = _REACH
            elif left:
                reach[old] = left - 1
                return _activation(node) or node
            return node

        result = graph.rewritten(matched)
        return graph if result is graph else result.pruned()


def _activation(node: Node) -> Node | None:
    *_, product = _chain(node)
    call = one_call(product.node)
    factors = [arg for arg in call.args if isinstance(arg, Node)] if call else []
    if call is None or call.op != "multiply" or len(factors) != 2 or product.shift:
        return None
    for plain, gated in (factors, factors[::-1]):
        *_, gate = _chain(gated)
        for x in _chain(plain):
            found = None if x.shift else _gate(gate, x.node, product.scale * x.scale)
            if found is not None:
                op, inner = found
                parts = (*inner, gate.node, *gate.passed, *x.passed, product.node, *product.passed)
                terms = (Term("load", node.dtype), Term(op, node.dtype, (0,)))
                formula = Formula(terms, (Access(identity(node.shape)),), node.shape)
                return replace(node, inputs=(x.node,), formula=formula, names=names_of(*parts))
    return None


def _gate(gate: _Link, x: Node, factor: float) -> tuple[str, tuple[Node, ...]] | None:
    """What `factor * x * gate` is, and the nodes that lead from `x` to the gate."""
    call, top, clipped = one_call(gate.node), 1.0, list[Node]()
    if call is None or not isinstance(source := call.args[0], Node):
        return None
    if call.op == "minimum":
        floor = one_call(source)
        if floor is None or floor.op != "maximum" or not isinstance(floor.args[0], Node):
            return None
        low, top = _number(floor.args[1]), _number(call.args[1])
        if low != 0 or not top > 0:
            return None
        clipped, source = [source], floor.args[0]
    wanted = {
        "expit": ("silu", 1, 0, 1, 0),
        "erf": ("gelu", math.sqrt(0.5), 0, 0.5, 0.5),
        "minimum": ("hardswish", top / 6, top / 2, 1 / top, 0),
    }.get(call.op)
    inner = next((link for link in _chain(source) if link.node is x), None)
    if wanted is None or inner is None:
        return None
    found = (inner.scale, inner.shift, factor * gate.scale, factor * gate.shift)
    limits = ml_dtypes.finfo(x.dtype)  # type: ignore[no-untyped-call]
    alike = np.allclose(found, wanted[1:], float(limits.eps), 0)
    return (wanted[0], (*inner.passed, *clipped)) if alike else None


def _number(arg: object) -> float:
    return float(arg.item()) if isinstance(arg, np.ndarray) and arg.size == 1 else math.nan


def _chain(node: Node) -> Iterator[_Link]:
    """The node itself, and what it is made from by numbers alone."""
    link = _Link(node, 1.0, 0.0, ())
    yield link
    for _ in range(_MOST_LINKS):
        step = affine(link.node)
        if step is None or step.scale.size > 1 or step.shift.size > 1:
            return
        scale, shift = link.scale * step.scale.item(), link.scale * step.shift.item() + link.shift
        yield (link := _Link(step.source, scale, shift, (link.node, *link.passed)))
