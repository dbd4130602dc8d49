"""A Python function and its arguments' layouts go in, and a graph comes out.

The function is called on `Traced` values, which record what is done to them. The other modules hold
the rules for NumPy's functions.
"""

import contextlib
from collections.abc import Callable, Collection, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from costmodels import PlannerError
from kernels_cl.operand import Operand
from planner.ir.conditions import collected
from planner.ir.graph import Graph, Node
from planner.ir.sizes import NumberNeeded, Sizes
from planner.ir.templates import is_open
from planner.tracing import (  # noqa: F401
    assignment,
    axes,
    compositions,
    creation,
    finding,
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

__all__ = ["Traced", "is_tracing", "trace", "works"]

_TRIAL_SIZE = 2


def is_tracing() -> bool:
    return tracing.get(None) is not None


def works(tracer: Callable[[], Graph]) -> bool:
    with contextlib.suppress(Exception):
        return bool(tracer())
    return False


def trace(
    function: Callable[..., Any],
    layouts: Sequence[Operand],
    scalars: Collection[int] = (),
    known: Sizes | None = None,
) -> Graph:
    """`scalars` are the positions of the arguments that stand for NumPy's scalars.

    If the function needs as a number a size that depends on values, the graph is partial. It has to
    be traced again, with what that graph finds `known`.
    """
    inputs = tuple(Node("input", each.shape, each.dtype, layout=each) for each in layouts)
    token = tracing.set(recorder := Recorder(inputs, known))
    values = [
        Traced(recorder, x, "an argument").as_array(n not in scalars) for n, x in enumerate(inputs)
    ]
    calm: dict[str, Any] = {kind: "warn" for kind, mode in np.geterr().items() if mode in HALTING}
    try:
        with np.errstate(**calm), collected() as conditions:
            result = function(*values)
    except Exception as error:
        # The error is the function's own, unless it goes away where sizes are ints.
        trial = {each.name: _TRIAL_SIZE for each in recorder.found if is_open(each.size)}
        again = partial(trace, function, layouts, scalars, {**(known or {}), **trial})
        if not (trial and (isinstance(error, NumberNeeded) or works(again))):
            if clearer := explained(error):
                raise clearer from error
            raise
        recorder.is_general = False
    finally:
        tracing.reset(token)
    if not recorder.is_general:
        if not any(is_open(each.size) for each in recorder.found):
            raise NumberNeeded
        result = ()
    returns_tuple = isinstance(result, tuple | list)
    results = list(result) if returns_tuple else [result]
    outputs = (*recorder.found.values(), *map(recorder.node_of, results))
    graph = Graph(
        inputs,
        tuple(node for node in recorder.nodes if node.op != "input"),
        outputs,
        returns_tuple,
        tuple(recorder.index_limits),
        calculations=tuple(recorder.calculations),
        conditions=tuple(conditions.values()),
        found=tuple(recorder.found),
        contractions=tuple(recorder.contractions),
    )
    if recorder.has_bodies and any(
        x.op == "input" and not x.is_number for x in graph.pruned().uses().keys() - set(inputs)
    ):
        raise PlannerError("A value was kept from inside a loop or a branch. Return it from there.")
    read = graph.pruned().uses() if recorder.calculations else ()
    numbers = [node for node in recorder.nodes if node.is_number and node in read]
    return replace(graph.pruned(), inputs=(*inputs, *numbers)) if read else graph
