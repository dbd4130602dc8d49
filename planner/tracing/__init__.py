"""A Python function and its arguments' layouts go in, and a graph comes out.

The function is called on `Traced` values, which record what is done to them. The other modules hold
the rules for NumPy's functions.
"""

from collections.abc import Callable, Collection, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from costmodels import PlannerError
from kernels_cl.operand import Operand
from planner.ir.conditions import collected
from planner.ir.graph import Graph, Node
from planner.ir.sizes import NumberNeeded
from planner.tracing import (  # noqa: F401
    assignment,
    axes,
    compositions,
    creation,
    host_calls,
    indices,
    joins,
    ordering,
    products,
    reductions,
    scans,
    statistics,
    ufuncs,
)
from planner.tracing.refusals import HALTING, explained
from planner.tracing.traced import Recorder, Traced, tracing

__all__ = ["Traced", "is_tracing", "trace"]


def is_tracing() -> bool:
    return tracing.get(None) is not None


def trace(
    function: Callable[..., Any], layouts: Sequence[Operand], scalars: Collection[int] = ()
) -> Graph:
    """`scalars` are the positions of the arguments that stand for NumPy's scalars."""
    inputs = tuple(Node("input", each.shape, each.dtype, layout=each) for each in layouts)
    token = tracing.set(recorder := Recorder(inputs))
    values = [
        Traced(recorder, x, "an argument").as_array(n not in scalars) for n, x in enumerate(inputs)
    ]
    calm: dict[str, Any] = {kind: "warn" for kind, mode in np.geterr().items() if mode in HALTING}
    try:
        with np.errstate(**calm), collected() as conditions:
            result = function(*values)
    except Exception as error:
        if clearer := explained(error):
            raise clearer from error
        raise
    finally:
        tracing.reset(token)
    if not recorder.is_general:
        raise NumberNeeded
    returns_tuple = isinstance(result, tuple | list)
    results = list(result) if returns_tuple else [result]
    outputs = tuple(recorder.node_of(each) for each in results)
    graph = Graph(
        inputs,
        tuple(node for node in recorder.nodes if node.op != "input"),
        outputs,
        returns_tuple,
        tuple(recorder.index_limits),
        calculations=tuple(recorder.calculations),
        conditions=tuple(conditions.values()),
    )
    if recorder.has_bodies and any(
        x.op == "input" and not x.is_number for x in graph.pruned().uses().keys() - set(inputs)
    ):
        raise PlannerError("A value was kept from inside a loop or a branch. Return it from there.")
    read = graph.pruned().uses() if recorder.calculations else ()
    numbers = [node for node in recorder.nodes if node.is_number and node in read]
    return replace(graph.pruned(), inputs=(*inputs, *numbers)) if read else graph
