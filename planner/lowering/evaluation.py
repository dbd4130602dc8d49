"""Computes a graph with NumPy while planning, for the parts of a program that are constant."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from kernels_cl import host
from planner.ir.graph import Graph, Node, place
from planner.ir.layouts import as_buffer, operand_like
from planner.ir.views import viewed
from planner.lowering import lower


def evaluate(graph: Graph, arrays: Sequence[NDArray[Any]] = ()) -> list[NDArray[Any]]:
    program = lower(graph)
    buffers = {name: np.empty(size_bytes, np.uint8) for name, size_bytes in program.sizes.items()}
    buffers |= program.constants
    for (name, operand), array in zip(program.inputs.items(), arrays, strict=True):
        buffers[name] = as_buffer(array, operand)
    for step in map(program.steps.__getitem__, program.order):
        host.run(step.problem, {role: buffers[name] for role, name in step.buffers.items()})
    return [operand.view(buffers[name]) for name, operand in program.outputs.items()]


def value_of(node: Node) -> NDArray[Any]:
    """Of a node that depends on no input."""
    nodes: dict[Node, None] = {}
    place(node, nodes)
    return evaluate(Graph((), tuple(nodes), (node,), False))[0]


def views_down_to_base(node: Node) -> list[Node]:
    """The first node under it that is no view, and then the views that lead back to it."""
    chain = [node]
    while chain[-1].is_view:
        chain.append(chain[-1].inputs[0])
    return chain[::-1]


def base_of(node: Node) -> Node:
    return views_down_to_base(node)[0]


def view_of_constant(node: Node) -> NDArray[Any]:
    """With no copy, where NumPy needs none."""
    base, *views = views_down_to_base(node)
    values = np.asarray(base.value)
    for each in views:
        if each.op == "reshape":
            values = values.reshape(each.shape)
        else:
            operand = operand_like(values)
            values = viewed(operand, each.view, each.shape).view(as_buffer(values, operand))
    return values
