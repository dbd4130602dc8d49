"""A Python function and its arguments' layouts go in, and a graph comes out.

The function is called on `Traced` values, which record what is done to them. The other modules hold
the rules for NumPy's functions.
"""

from collections.abc import Callable, Collection, Sequence
from contextvars import ContextVar
from typing import Any

import numpy as np

from costmodels import PlannerError
from kernels_cl.operand import Operand
from planner.ir.graph import Graph, Node
from planner.tracing import axes, indices, joins, products, reductions, ufuncs  # noqa: F401
from planner.tracing.refusals import HALTING, explained
from planner.tracing.traced import Recorder, Traced

__all__ = ["Traced", "is_tracing", "trace"]

_tracing = ContextVar("tracing", default=False)


def is_tracing() -> bool:
    return _tracing.get()


def trace(
    function: Callable[..., Any], layouts: Sequence[Operand], scalars: Collection[int] = ()
) -> Graph:
    """`scalars` are the positions of the arguments that stand for NumPy's scalars."""
    inputs = tuple(Node("input", each.shape, each.dtype, layout=each) for each in layouts)
    recorder, token = Recorder(inputs), _tracing.set(True)
    values = [Traced(recorder, x, True).as_array(n not in scalars) for n, x in enumerate(inputs)]
    calm: dict[str, Any] = {kind: "warn" for kind, mode in np.geterr().items() if mode in HALTING}
    try:
        with np.errstate(**calm):
            result = function(*values)
    except Exception as error:
        if clearer := explained(error):
            raise clearer from error
        entered = error.__traceback__ and error.__traceback__.tb_next
        if entered or not isinstance(error, TypeError):
            raise
        raise PlannerError(
            f"The function can't be called with {len(layouts)} arrays ({error}). "
            "Give `plan` one example for each of its arguments."
        ) from error
    finally:
        _tracing.reset(token)
    returns_tuple = isinstance(result, tuple | list)
    results = list(result) if returns_tuple else [result]
    if not results or not all(isinstance(x, Traced | np.ndarray | np.generic) for x in results):
        raise PlannerError(
            f"The function returned {result!r}. Return an array, or a tuple of arrays."
        )
    outputs = tuple(recorder.node_of(each) for each in results)
    nodes = tuple(recorder.nodes)[len(inputs) :]
    return Graph(inputs, nodes, outputs, returns_tuple, tuple(recorder.index_limits))
