"""`np.linalg`'s solvers and factorisations, and `np.fft`, as steps that the host runs."""

import json
import operator
from functools import partial
from typing import Any

import numpy as np

from costmodels import PlannerError
from planner.ir import shapes
from planner.ir.graph import Node, Spec, results_of
from planner.ir.host_functions import LINEAR_ALGEBRA, TRANSFORMS, HostFunction
from planner.tracing.complexes import Complex, is_complex
from planner.tracing.refusals import unsupported
from planner.tracing.traced import implements, recorder_of, traced


def _on_host(name: str, *args: Any, **keywords: Any) -> Any:
    """The results have the shapes and the types that the function gives for stand-ins."""
    count = 2 if name in ("solve", "lstsq") else 1
    arrays, recorder = args[:count], recorder_of(*args)
    parts = [
        traced(recorder, y) for x in arrays for y in ((x.real, x.imag) if is_complex(x) else [x])
    ]
    try:
        options = json.dumps([args[count:], keywords], default=np.generic.item)
    except TypeError:
        unsupported(f"{name} with options that aren't numbers or text")
    function = HostFunction(name, tuple(map(is_complex, arrays)), options)

    # A factorisation's shapes follow from the order of its lengths alone.
    lengths = sorted({operator.index(n) for x in parts for n in x.shape} - {0, 1})
    small = {} if name in TRANSFORMS else {n: place for place, n in enumerate(lengths, 2)}
    true: dict[int, Any] = {place: n for n, place in small.items()}
    try:
        results = function([_stand_in([small.get(n, n) for n in x.shape], x.dtype) for x in parts])
    except (TypeError, ValueError, IndexError, StopIteration) as error:
        given = " and ".join(str(np.shape(each)) for each in arrays)
        raise PlannerError(
            f"{name} doesn't take the shapes {given} ({type(error).__name__})."
        ) from error

    several = results if isinstance(results, tuple) else [results]
    specs = tuple(
        Spec(map(true.get, np.shape(x), np.shape(x)), np.asarray(x).real.dtype)
        for x in several
        for _ in range(1 + is_complex(x))
    )
    node = Node("host", (), "", tuple(x.node for x in parts), attributes=function, results=specs)
    left = map(recorder.add, results_of(node))
    values = [Complex(next(left), next(left)) if is_complex(x) else next(left) for x in several]
    if not isinstance(results, tuple):
        return values[0]
    return getattr(type(results), "_make", tuple)(values)


def _stand_in(shape: list[int], dtype: np.dtype[Any]) -> Any:
    """Each of its matrices has full rank, and is positive."""
    if len(shape) < 2:
        return np.ones(shape, dtype)
    return np.broadcast_to(np.eye(*shape[-2:], dtype=dtype), shape)


def _shifted(sign: int, x: Any, axes: Any = None) -> Any:
    axes = range(x.ndim) if axes is None else shapes.lengths(axes)
    return np.roll(x, [sign * (operator.index(x.shape[n]) // 2) for n in axes], tuple(axes))


for _module, _names in ((np.linalg, LINEAR_ALGEBRA), (np.fft, TRANSFORMS)):
    for _name in _names:
        implements(getattr(_module, _name))(partial(_on_host, _name))
implements(np.fft.fftshift)(partial(_shifted, 1))
implements(np.fft.ifftshift)(partial(_shifted, -1))
