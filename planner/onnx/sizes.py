"""Shape arithmetic on open sizes. Such a value is a NumPy array of objects, which stands for int64.

What can't be worked out for all sizes at once becomes a traced value, computed at each call.
"""

import operator
from collections.abc import Callable, Mapping, Sequence
from functools import partial, reduce
from typing import Any

import numpy as np

from planner.ir.sizes import NumberNeeded, Size, bounds, greatest, least
from planner.onnx.operators.registry import Operator
from planner.tracing import Traced
from planner.tracing.traced import traced, tracing

_MOVING = (
    *("Gather", "Slice", "Squeeze", "Unsqueeze", "Reshape", "Identity", "Split", "Transpose"),
    *("Shape", "Size", "Expand", "Flatten"),
)
"""These don't look at the values of their first input."""
_MOST_WAITED_FOR = 64


def has_sizes(value: Any) -> bool:
    return isinstance(value, np.ndarray) and value.dtype == object


def tidied(value: Any) -> Any:
    """An array of objects stays one only if a size is among them."""
    array = np.asarray(value)
    if array.dtype != object or Size in map(type, array.flat):
        return array
    return array.astype(bool if array.size and type(array.flat[0]) is bool else np.int64)


def computed(known: Operator, values: Sequence[Any], attributes: Mapping[str, Any]) -> Any:
    """The operator's result, if it is arithmetic that holds for all sizes. Otherwise None."""
    if any(isinstance(each, Traced) for each in values):
        return None
    if known.name in ("Cast", "CastLike"):
        return values[0] if (attributes.get("to") or values[1].dtype) in ("int64", object) else None
    if known.name == "Concat":
        return np.concatenate([each.astype(object) for each in values], attributes["axis"])
    if known.name == "Where" and not has_sizes(values[0]):
        return np.where(values[0], *(each.astype(object) for each in values[1:]))
    if known.name in ("ReduceProd", "ReduceSum") and values[0].ndim == 1:
        total = reduce(operator.mul if "Prod" in known.name else operator.add, values[0])
        return np.full([1] * attributes.get("keepdims", 1), total, object)
    if known.name not in _ARITHMETIC:
        return None
    try:
        function = np.frompyfunc(_ARITHMETIC[known.name], min(2, len(values)), 1)
        objects = [each.astype(object) for each in values]
        return np.asarray(reduce(function, objects) if objects[1:] else function(*objects), object)
    except NumberNeeded:
        return None


def prepared(known: Operator, values: Sequence[Any]) -> list[Any]:
    """Sizes that are needed as values become traced, and so does what an open shape is given to."""
    parameters = [*known.inputs, *[""] * len(values)]
    shaping = [name in known.known for name in parameters[: len(values)]]
    reshaped = any(has_sizes(x) for x, is_shape in zip(values, shaping, strict=True) if is_shape)
    moves = known.name in _MOVING and not reshaped
    moves &= not any(isinstance(each, Traced) or has_sizes(each) for each in values[1:])
    return [
        x if x is None or is_shape or moves or not (reshaped or has_sizes(x)) else as_traced(x)
        for x, is_shape in zip(values, shaping, strict=True)
    ]


def as_traced(value: Any) -> Any:
    each = partial(traced, tracing.get())
    if not has_sizes(value):
        return each(value)
    parts = [each(n if type(n) is Size else np.int64(n)) for n in value.flat]
    return (np.stack(parts) if parts[1:] else parts[0]).reshape(value.shape)


def can_wait_for(value: Traced) -> bool:
    is_small = type(value.size) is int and value.size <= _MOST_WAITED_FOR
    return is_small and value.dtype.kind in "biu" and not value.recorder.is_in_body


def waited_for(value: Traced) -> Any:
    """It may be negative, or an axis. So the model is traced again for each set of values."""
    found = [value.recorder.size_from(each, "shape", 1, is_bound=False) for each in value.ravel()]
    return np.array(list(map(operator.index, found)), value.dtype).reshape(value.shape)


def _dividing(function: Callable[[Any, Any], Any], a: Any, b: Any) -> Any:
    """ONNX rounds towards zero."""
    if min(bounds(a)[0], bounds(b)[0]) < 0:
        raise NumberNeeded
    return function(a, b)


def _equal(a: Any, b: Any) -> bool:
    low, high = bounds(a - b)
    if low <= 0 <= high and low < high:
        raise NumberNeeded
    return low == high == 0


_ARITHMETIC: dict[str, Callable[..., Any]] = {
    "Add": operator.add,
    "Sub": operator.sub,
    "Mul": operator.mul,
    "Neg": operator.neg,
    "Abs": abs,
    "Div": partial(_dividing, operator.floordiv),
    "Mod": partial(_dividing, operator.mod),
    "Min": least,
    "Max": greatest,
    "Equal": _equal,
    "Less": operator.lt,
    "LessOrEqual": operator.le,
    "Greater": operator.gt,
    "GreaterOrEqual": operator.ge,
}
