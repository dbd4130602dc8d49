"""Lets an operation work both while tracing and on real arrays, where it plans once and runs."""

import itertools
import threading
from collections import OrderedDict
from collections.abc import Callable, Hashable, Sequence
from typing import Any

from calibration.verdicts import verdicts_of
from kernels_cl.runtime.opencl import Array, cl
from planner.api.entry_points import plan
from planner.api.plans import Plan
from planner.choosing.places import places_of
from planner.ir.layouts import plain, planned_layout
from planner.lowering.evaluation import evaluate
from planner.tracing import Traced, is_tracing, trace
from planner.tracing.traced import Wrapper, detached, recorder_of

_KEPT_PLANS = 32
"""Plans hold device memory, so only those used last are kept."""
_plans: OrderedDict[Hashable, tuple[object, Plan]] = OrderedDict()
_lock = threading.Lock()


def trace_or_run(name: object, function: Callable[..., Any], *values: Any) -> Any:
    """The `repr` of `name` stands for the function and its options, and tells 0 from -0."""
    values = tuple(each.as_traced() if isinstance(each, Wrapper) else each for each in values)
    if any(isinstance(value, Traced) for value in values):
        return detached(recorder_of(*values).ruled(function, *values))
    arrays: list[Any] = [x if isinstance(x, Array) else plain(x) for x in values]
    if is_tracing():
        # These are constants of the function that is being planned, and planning runs no kernel.
        hosted = [array.get() if isinstance(array, Array) else array for array in arrays]
        graph = trace(function, list(map(planned_layout, hosted, itertools.count())))
        results = evaluate(graph, hosted)
        return tuple(results) if graph.returns_tuple else results[0]
    places = tuple(array.queue if isinstance(array, Array) else None for array in arrays)
    layouts = (planned_layout(array, index) for index, array in enumerate(arrays))
    key = (repr(name), places, *layouts)
    with _lock:
        grounds, planned = _plans.pop(key, (None, None))
        if planned is None or grounds != _grounds(places):
            planned = plan(function, *arrays)
            grounds = _grounds(places)
        _plans[key] = grounds, planned
        if len(_plans) > _KEPT_PLANS:
            _plans.popitem(last=False)
    return planned(*arrays)


def _grounds(queues: Sequence[cl.CommandQueue | None]) -> object:
    """What choices rest on. Calibrating or verifying changes it, in any process."""
    allowed = places_of(next(filter(None, queues), "auto"))
    return [(each.model, verdicts_of(each.info)) for each in allowed]
