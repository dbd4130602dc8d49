"""Computes a graph with NumPy while planning, for the parts of a program that are constant."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from kernels_cl import host
from planner.ir.graph import Graph, Node, place
from planner.ir.layouts import as_buffer
from planner.lowering import lower
from planner.lowering.host_steps import Turns


def evaluate(graph: Graph, arrays: Sequence[NDArray[Any]] = ()) -> list[NDArray[Any]]:
    program = lower(graph)
    buffers = {name: np.empty(size_bytes, np.uint8) for name, size_bytes in program.sizes.items()}
    buffers |= program.constants
    for (name, operand), array in zip(program.inputs.items(), arrays, strict=True):
        buffers[name] = as_buffer(array, operand)
    for step in map(program.steps.__getitem__, program.order):
        own = {role: buffers[name] for role, name in step.buffers.items()}
        (_loop if isinstance(step.problem, Turns) else host.run)(step.problem, own)
    return [operand.view(buffers[name]) for name, operand in program.outputs.items()]


def _loop(problem: Any, buffers: Mapping[str, NDArray[Any]]) -> None:
    count, *values = (operand.view(buffers[name]) for name, operand in problem.operands.items())
    loop, carried, left = problem.loop, len(problem.outputs), int(count)
    arrays, results = values[:-carried], values[-carried:]
    while left > 0:
        given = evaluate(replace(loop.body, alternating=0), arrays)
        arrays[:carried], left = given[:carried], int(given[-1]) if loop.is_tested else left - 1
    for result, value in zip(results, arrays, strict=False):
        result[...] = value


def value_of(node: Node) -> NDArray[Any]:
    """Of a node that depends on no input."""
    nodes: dict[Node, None] = {}
    place(node, nodes)
    return evaluate(Graph((), tuple(nodes), (node,), False))[0]
