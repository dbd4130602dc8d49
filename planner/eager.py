"""Lets an operation work both while tracing and on real arrays, where it plans once and runs."""

import itertools
import threading
from collections import OrderedDict
from collections.abc import Callable, Hashable
from typing import Any

import numpy as np

from kernels_cl.runtime.opencl import Array
from planner.api import plan
from planner.evaluation import evaluate
from planner.layouts import planned_layout
from planner.plans import Plan
from planner.tracing import Traced, is_tracing, trace

_KEPT_PLANS = 32
"""Plans hold device memory, so only those used last are kept."""
_plans: OrderedDict[Hashable, Plan] = OrderedDict()
_lock = threading.Lock()


def trace_or_run(name: Hashable, function: Callable[..., Any], *values: Any) -> Any:
    """`name` stands for the function and its options."""
    if any(isinstance(value, Traced) for value in values):
        return function(*values)
    arrays: list[Any] = [x if isinstance(x, Array) else np.asarray(x) for x in values]
    if is_tracing():
        # These are constants of the function that is being planned, and planning runs no kernel.
        hosted = [array.get() if isinstance(array, Array) else array for array in arrays]
        graph = trace(function, list(map(planned_layout, hosted, itertools.count())))
        return evaluate(graph, hosted)[0]
    places = tuple(array.queue if isinstance(array, Array) else None for array in arrays)
    key = (name, places, *(planned_layout(array, index) for index, array in enumerate(arrays)))
    with _lock:
        planned = _plans.pop(key, None) or plan(function, *arrays)
        _plans[key] = planned
        if len(_plans) > _KEPT_PLANS:
            _plans.popitem(last=False)
    return planned(*arrays)
