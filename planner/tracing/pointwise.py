"""Records elementwise formulas, with NumPy's broadcasting and its promotion of types."""

import operator
from collections.abc import Callable, Sequence
from functools import reduce
from typing import Any

import numpy as np

from costmodels import PlannerError
from kernels_cl.dtypes import FLOAT_TYPES, is_float
from kernels_cl.generated.expression import Terms
from kernels_cl.runtime.opencl import Array
from planner.ir import shapes
from planner.ir.graph import Access, Formula, Node, type_name
from planner.ir.layouts import plain
from planner.ir.sizes import Size, bounds, greatest
from planner.ir.views import broadcasting
from planner.tracing.numbers import Number
from planner.tracing.refusals import unsupported
from planner.tracing.traced import Recorder, Traced, call, implements, recorder_of


def kind_of(value: Any) -> Any:
    """Its dtype. A Python number stands for itself, since it yields to an array's type."""
    if type(value) in (int, float, complex):
        return value
    if type(value) is Size or (type(value) is Number and value.kind is not bool):
        return getattr(value, "kind", int)(1)
    if type(value) is Traced and value.is_weak and value.dtype.kind != "b":
        return value.dtype.type(1).item()
    return value.dtype if isinstance(value, Traced | Array) else plain(value).dtype


@implements(np.result_type)
def _result_type(*values: Any) -> np.dtype[Any]:
    return np.result_type(*(kind_of(x) if isinstance(x, Traced | Size) else x for x in values))


def result_type(*values: Any) -> str:
    try:
        return type_name(np.result_type(*map(kind_of, values)))
    except TypeError as error:
        raise PlannerError(f"These values can't be combined: {error} Use float arrays.") from error


def float_type(what: str, *values: Any) -> str:
    if (dtype := result_type(*values)) not in FLOAT_TYPES:
        unsupported(f"{what} in {dtype}", "Convert to floats first, with astype(np.float32).")
    return dtype


def mapped(
    recorder: Recorder, values: Sequence[Any], dtypes: Sequence[str], write: Callable[..., int]
) -> Traced:
    """`write` takes the `Terms` and each value's term, in its type, and adds the result's."""
    terms, slots, args = Terms(), dict[Node, int](), []
    for value, dtype in zip(values, dtypes, strict=True):
        if isinstance(value, Traced | Array | Size) or np.ndim(value):
            node = recorder.node_of(value, dtype)
            load = terms.load(slots.setdefault(node, len(slots)), node.dtype)
            args.append(terms.cast(load, dtype))
            continue
        try:
            args.append(terms.scalar(value if np.isscalar(value) else plain(value), dtype))
        except OverflowError as error:
            raise PlannerError(f"{error}. Convert the array to a wider type first.") from error
    shape = reduce(shapes.broadcast, [(), *(node.shape for node in slots)])
    accesses = tuple(Access(broadcasting(node.shape, len(shape))) for node in slots)
    expression = terms.expression(write(terms, *args))
    formula = Formula(expression, accesses, shape)
    return recorder.add(Node("formula", shape, expression[-1].dtype, tuple(slots), formula=formula))


def applied(op: str, dtype: str, *values: Any) -> Traced:
    """A function whose arguments and result are all of one type."""
    types = [dtype] * len(values)
    return mapped(recorder_of(*values), values, types, lambda terms, *args: terms.call(op, *args))


def cast(recorder: Recorder, value: Any, dtype: str) -> Traced:
    node = recorder.node_of(value, dtype)
    if node.dtype == dtype:
        return Traced(recorder, node)
    return mapped(recorder, [value], [dtype], lambda terms, x: x)


def filled(recorder: Recorder, shape: Any, value: Any, dtype: str) -> Traced:
    """It takes no memory, unless it is returned."""
    one = mapped(recorder, [value], [dtype], lambda terms, x: x)
    return _copy(call(np.broadcast_to, one, shape))


@implements(np.astype, views=True)
def _astype(x: Traced, dtype: Any, copy: bool = True, device: Any = None) -> Traced:
    try:
        name = type_name(np.dtype(dtype))
    except TypeError as error:
        raise PlannerError(
            f"astype({dtype!r}) names no type. Use np.float32 or the like."
        ) from error
    if name == x.node.dtype and not copy:
        return x
    return cast(x.recorder, Traced(x.recorder, x.node), name).as_array(not x.is_scalar)


@implements(np.copy)
def _copy(a: Traced, order: str = "K") -> Traced:
    copy = Traced(a.recorder, a.node).as_array()
    copy.in_c_order = order == "C" or (copy.in_c_order and order != "F")
    a.recorder.has_turned |= order == "F"
    return copy


@implements(np.where)
def _where(condition: Any, *choices: Any) -> Any:
    if len(choices) not in (0, 2):
        raise PlannerError("np.where takes a condition, with two choices or none.")
    return where(condition, *choices) if choices else np.nonzero(condition)


def where(condition: Any, x: Any, y: Any) -> Traced:
    dtype, values = result_type(x, y), (condition, x, y)
    types = ("bool", dtype, dtype)
    chosen = mapped(recorder_of(*values), values, types, lambda t, *args: t.call("where", *args))
    return chosen.as_array()


@implements(np.clip)
def _clip(a: Any, a_min: Any = None, a_max: Any = None, *, min: Any = None, max: Any = None) -> Any:
    low, high = min if a_min is None else a_min, max if a_max is None else a_max
    if (kind := np.result_type(kind_of(a))).kind in "iu":
        # NumPy passes over a Python number that is beyond the type's own range.
        low = None if type(low) is int and low <= np.iinfo(kind).min else low
        high = None if type(high) is int and high >= np.iinfo(kind).max else high
    bounds = {op: x for op, x in (("maximum", low), ("minimum", high)) if x is not None}
    dtype = result_type(a, *bounds.values())
    result = cast(recorder_of(a, low, high), a, dtype)
    for op, bound in bounds.items():
        result = applied(op, dtype, result, bound)
    return result


@implements(np.round, np.around)
def _round(a: Traced, decimals: int = 0) -> Any:
    if not is_float(a.dtype):
        return a.copy() if decimals >= 0 else unsupported("rounding integers to tens")
    if decimals == 0:
        return np.rint(a)
    scale = 10.0 ** abs(decimals)
    return np.rint(a * scale) / scale if decimals > 0 else np.rint(a / scale) * scale


@implements(np.arange)
def arange(start: Any, stop: Any = None, step: Any = 1, dtype: Any = None) -> Any:
    """NumPy hands it over when `like=` is a traced array."""
    start, stop = (0, start) if stop is None else (start, stop)
    recorder = recorder_of()
    if Size not in (type(start), type(stop)):
        return Traced(recorder, recorder.node_of(np.arange(start, stop, step, dtype=dtype)))
    first, last = (start, stop) if (step := operator.index(step)) > 0 else (stop, start)
    every: Any = recorder.add(Node("arange", (greatest(last - first, 0),), "int64"))
    if step < 0 or bounds(start)[0] < 0:
        every = start + (every if step > 0 else -every)
    elif start != 0:
        every = recorder.add(Node("arange", (greatest(stop, 0),), "int64"))[start:]
    return every[:: abs(step)].astype(dtype or "int64")


@implements(np.full_like)
def _full_like(a: Traced, fill_value: Any, dtype: Any = None, *, shape: Any = None) -> Traced:
    name = a.node.dtype if dtype is None else type_name(np.dtype(dtype))
    return filled(a.recorder, a.shape if shape is None else shape, fill_value, name)


@implements(np.zeros_like, np.empty_like)
def _zeros_like(a: Traced, dtype: Any = None, *, shape: Any = None) -> Traced:
    return _full_like(a, 0, dtype, shape=shape)


@implements(np.ones_like)
def _ones_like(a: Traced, dtype: Any = None, *, shape: Any = None) -> Traced:
    return _full_like(a, 1, dtype, shape=shape)
