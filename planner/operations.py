"""Operations that work both while tracing and on real arrays, where they plan once and run."""

import threading
from collections import OrderedDict
from collections.abc import Callable, Hashable
from typing import Any

import numpy as np
from pyopencl.array import Array

from kernels_cl.epilogue import Epilogue
from planner.api import plan
from planner.layouts import planned_layout
from planner.plans import Plan
from planner.tracing import Traced

_KEPT_PLANS = 32
"""Plans hold device memory, so only those used last are kept."""
_plans: OrderedDict[Hashable, Plan] = OrderedDict()
_lock = threading.Lock()


def matmul(a: Any, b: Any) -> Any:
    """`a @ b`, with NumPy's rules for batches, broadcasting, vectors and types."""
    return _trace_or_run("matmul", np.matmul, a, b)


def relu(x: Any) -> Any:
    """`max(x, 0)`."""
    return _activation(x, Epilogue(activation="clip", low=0.0))


def leaky_relu(x: Any, negative_slope: float = 0.01) -> Any:
    """`x`, times `negative_slope` where it is negative."""
    return _activation(x, Epilogue(activation="leaky_relu", slope=float(negative_slope)))


def gelu(x: Any) -> Any:
    """`x` times the normal distribution function of `x`: the exact form, with `erf`."""
    return _activation(x, Epilogue(activation="gelu"))


def silu(x: Any) -> Any:
    """`x / (1 + exp(-x))`."""
    return _activation(x, Epilogue(activation="silu"))


def hardswish(x: Any) -> Any:
    """`x * clip(x + 3, 0, 6) / 6`."""
    return _activation(x, Epilogue(activation="hardswish"))


def _activation(x: Any, epilogue: Epilogue) -> Any:
    return _trace_or_run(epilogue, lambda traced: traced.apply(epilogue), x)


def _trace_or_run(name: Hashable, function: Callable[..., Any], *values: Any) -> Any:
    if any(isinstance(value, Traced) for value in values):
        return function(*values)
    arrays = [value if isinstance(value, Array) else np.asarray(value) for value in values]
    places = tuple(array.queue if isinstance(array, Array) else None for array in arrays)
    key = (name, places, *(planned_layout(array, index) for index, array in enumerate(arrays)))
    with _lock:
        planned = _plans.pop(key, None) or plan(function, *arrays)
        _plans[key] = planned
        if len(_plans) > _KEPT_PLANS:
            _plans.popitem(last=False)
    return planned(*arrays)
