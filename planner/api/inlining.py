"""A plan that is called inside a traced function becomes part of that function's graph."""

import operator
from collections.abc import Sequence
from string import digits
from typing import Any

from costmodels import PlannerError
from planner.api.sources import Source
from planner.execution.arguments import check_array
from planner.ir.calculations import as_array, value_of
from planner.ir.conditions import assume
from planner.ir.graph import Graph
from planner.ir.instances import outputs_at
from planner.ir.templates import resolved
from planner.tracing import Traced
from planner.tracing.numbers import Number
from planner.tracing.traced import Recorder


def inlined(
    recorder: Recorder, source: Source, arrays: Sequence[Any], numbers: Sequence[Any]
) -> tuple[list[Traced], Graph]:
    """The results, and the graph that they are from."""
    signature = source.signature
    if signature.carried:
        raise PlannerError(
            "A plan that carries state can't be called inside a traced function. Plan it without "
            "carry=, and give that to the outer plan."
        )
    for leaf, array in zip(signature.arrays, arrays, strict=True):
        check_array(f"argument {leaf.label}", array, leaf.dtype, Traced)
    nodes = list(map(recorder.node_of, arrays))
    sizes = signature.sizes_in([node.shape for node in nodes])
    graph = source.graph or source.at({x: operator.index(n) for x, n in sizes.items()}).graph
    assert graph is not None, "every size was given"
    if graph.is_partial:
        raise PlannerError(
            "A plan that reads as a number a size that depends on values can't be called inside "
            "a traced function. Call its function there."
        )
    found = [recorder.finding(x.name.rstrip(digits), x.most, x.is_bound) for x in graph.found]
    sizes |= {old.name: new.size for old, new in zip(graph.found, found, strict=True)}
    for condition in graph.conditions:
        if not assume(resolved(condition, sizes)):
            raise signature.refusal(condition, sizes)

    values: list[Any] = []
    for calculation in graph.calculations:
        values.append(Number.of(recorder, value_of(calculation, values, numbers, sizes)))
    for node in graph.inputs[len(nodes) :]:
        value = values[node.attributes]
        value = value if isinstance(value, Traced) else as_array(value, node.dtype)
        nodes.append(recorder.node_of(value, node.dtype))
    outputs = outputs_at(graph, dict(zip(graph.inputs, nodes, strict=True)), sizes)
    for finding, node in zip(found, outputs, strict=False):
        bounded = finding._replace(most=resolved(finding.most, sizes))
        recorder.found[bounded] = recorder.add(node).node
    return [recorder.add(node).as_array() for node in outputs[len(found) :]], graph
