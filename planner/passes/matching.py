"""Recognises the formulas that a product can take over."""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from kernels_cl.operand import FLOAT_TYPES, without_repeats
from planner.evaluation import base_of, view_of_constant
from planner.formulas import formula_of, is_map
from planner.graph import Node, view_of


class Call(NamedTuple):
    op: str
    args: list[Node | NDArray[Any]]
    """A node has the result's shape. A constant broadcasts to it, and has no repeats."""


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
            args.append(source if base_of(source).value is None else compact(source))
    return Call(last.op, args)


def compact(node: Node) -> NDArray[Any]:
    return without_repeats(view_of_constant(node))
