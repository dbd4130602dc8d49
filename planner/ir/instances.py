"""A graph with open sizes, at sizes that are given or are expressed in others."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from kernels_cl.operand import Operand, Shape
from planner.ir.calculations import OPERATORS, as_array, value_of
from planner.ir.graph import Graph, Node, constant, reshape_of, view_of, with_sources
from planner.ir.sizes import Sizes
from planner.ir.templates import is_open, resolved
from planner.ir.views import View, fixed

_SIZED = ("shape", "view", "formula", "attributes", "results")


def instance(graph: Graph, sizes: Sizes) -> Graph:
    """It is what tracing at those sizes would give, where a pass could tell the difference."""
    calculations = resolved(graph.calculations, sizes)
    values: list[Any] = []
    for each in calculations:
        unknown = each.op == "argument" or is_open(each)
        unknown |= each.op in OPERATORS and any(values[arg] is None for arg in each.args)
        values.append(None if unknown else value_of(each, values, (), {}))
    made = {}
    for node in graph.inputs:
        if node.is_number and (value := values[node.attributes]) is not None:
            made[node] = constant(as_array(value, node.dtype))
        elif is_open(node.shape):
            shape = resolved(node.shape, sizes)
            made[node] = replace(node, shape=shape, layout=Operand.dense(node.dtype, shape))
    inputs = (made.get(node, node) for node in graph.inputs)
    conditions = resolved(graph.conditions, sizes)
    outline = replace(
        graph,
        inputs=tuple(node for node in inputs if node.op == "input"),
        index_limits=resolved(graph.index_limits, sizes),
        conditions=tuple(each for each in conditions if not each.verdict),
        calculations=calculations,
        found=resolved(graph.found, sizes),
    )
    return outline.giving(outputs_at(graph, made, sizes))


def outputs_at(graph: Graph, inputs: Mapping[Node, Node], sizes: Sizes) -> tuple[Node, ...]:
    """Computed from other nodes in place of these inputs."""
    made = {node: inputs.get(node, node) for node in graph.inputs}
    for node in graph.nodes:
        made[node] = _at(with_sources(node, made.__getitem__), sizes)
    return tuple(map(made.__getitem__, graph.outputs))


def _at(node: Node, sizes: Sizes) -> Node:
    old = tuple(getattr(node, name) for name in _SIZED)
    if (new := resolved(old, sizes)) is not old:
        node = replace(node, **dict(zip(_SIZED, new, strict=True)))
    if node.op == "reshape":
        return reshape_of(node.inputs[0], node.shape)
    if node.op == "view":
        return view_of(node.inputs[0], _tidied(node.view, node.shape), node.shape)
    if new is old or (formula := node.formula) is None:
        return node
    if 0 in node.shape and not is_open(node.shape):
        # What it is made from, such as the maximum of a softmax, may not exist.
        return constant(np.empty(node.shape, node.dtype))
    accesses = tuple(x._replace(view=_tidied(x.view, formula.space)) for x in formula.accesses)
    return replace(node, formula=formula._replace(accesses=accesses))


def _tidied(view: View, shape: Shape) -> View:
    return tuple(fixed(x.start) if x.axis >= 0 and shape[x.axis] == 1 else x for x in view)
