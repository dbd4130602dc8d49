"""Recognises the formulas that a product can take over."""

import math
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from kernels_cl.dtypes import FLOAT_TYPES, HALF_TYPES
from kernels_cl.generated.expression import Term, jumps
from kernels_cl.operand import without_repeats
from planner.ir.formulas import formula_of, is_map
from planner.ir.graph import Graph, Node, base_of, view_of, views_down_to_base
from planner.ir.layouts import is_known, view_of_constant
from planner.ir.templates import is_open


class Call(NamedTuple):
    op: str
    args: list[Node | NDArray[Any]]
    """A node has the result's shape. A constant broadcasts to it, and has no repeats."""


class Affine(NamedTuple):
    """`scale * source + shift`, in float64, with the rank of the source. No shift is -0."""

    source: Node
    scale: NDArray[Any]
    shift: NDArray[Any]


def one_call(node: Node) -> Call | None:
    """If the node is one function of floats, all of its own type."""
    if not is_map(node) or node.dtype not in FLOAT_TYPES or 0 in node.shape:
        return None
    expression, accesses = formula_of(node)[:2]
    *leaves, last = expression
    if any(term.op not in ("load", "scalar") or term.dtype != node.dtype for term in leaves):
        return None
    args: list[Node | NDArray[Any]] = []
    for term in (leaves[arg] for arg in last.args):
        if term.op == "scalar":
            args.append(np.full((1,) * len(node.shape), term.scalar))
        else:
            source = view_of(node.inputs[term.slot], accesses[term.slot].view, node.shape)
            args.append(source if (values := compact(source)) is None else values)
    return Call(last.op, args)


def affine(node: Node) -> Affine | None:
    call = one_call(node)
    sources = [arg for arg in call.args if isinstance(arg, Node)] if call else []
    if call is None or len(sources) != 1:
        return None
    one, first = np.ones((1,) * len(node.shape)), call.args[0] is sources[0]
    other = next((arg * one for arg in call.args if not isinstance(arg, Node)), one)
    if not np.isfinite(other).all() or (call.op == "divide" and not (first and other.all())):
        return None
    sign = one if first else -one
    match call.op:
        case "add":
            return Affine(sources[0], one, other)
        case "subtract":
            return Affine(sources[0], sign, -sign * other)
        case "multiply" | "divide":
            return Affine(sources[0], other if call.op == "multiply" else 1 / other, -0.0 * one)
        case "negative":
            return Affine(sources[0], -one, -0.0 * one)
    return None


def compact(node: Node) -> Any:
    """The values of a constant, without repeats. None unless all sizes have the same."""
    if base_of(node).value is None:
        return None
    if node.op == "view" and is_open(node.shape):
        read = {pick.axis for pick in node.view}
        shape = tuple(n if axis in read else 1 for axis, n in enumerate(node.shape))
        node = view_of(node.inputs[0], node.view, shape)
    return without_repeats(view_of_constant(node)) if is_known(node) else None


def written_in_place(graph: Graph, by_products: bool = False) -> set[Node]:
    """The values that go straight to their place in a result or a concatenation. A slice of a
    larger value would have to be copied there. So has a product's, if it is reshaped and turned."""
    pieces = (x for node in graph.nodes if node.op == "concatenate" for x in node.inputs)
    wanted = [*graph.outputs, *pieces]
    if by_products:
        wanted = [x for x in wanted if {"view", "reshape"} - {y.op for y in views_down_to_base(x)}]
    return {base_of(x) for x in wanted if math.prod(x.shape) == math.prod(base_of(x).shape)}


def judged(graph: Graph) -> set[Node]:
    """The values that reach a comparison, a cast to integers or the like, with no other array
    mixed in. A rewrite that rounds them differently could change a result by far more."""
    found = set[Node]()
    for node in reversed(graph.nodes):
        tests = node.formula is not None and any(map(_magnifies, node.formula.expression))
        if tests or (node in found and (node.is_view or is_map(node))):
            sources = {each for each in node.inputs if base_of(each).value is None}
            found.update(sources if tests or len(sources) == 1 else ())
    return found


def _magnifies(term: Term) -> bool:
    """A softmax starts with a maximum, and turns a 16-bit score's last place into several."""
    return jumps(term) or (term.op == "max" and term.dtype in HALF_TYPES)
