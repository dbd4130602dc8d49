"""Turns a Python function into a graph, by calling it on values that record what is done."""

import inspect
import math
import operator
from collections.abc import Callable, Sequence
from functools import partialmethod
from typing import Any, NoReturn

import numpy as np
from numpy.lib.mixins import NDArrayOperatorsMixin
from pyopencl.array import Array

from costmodels import PlannerError
from kernels_cl.epilogue import Epilogue
from kernels_cl.operand import Shape
from kernels_cl.reduce.problem import REDUCTIONS
from planner import shapes
from planner.graph import Graph, Node, Spec, float_name

_SUPPORTED = (
    "It can plan @ and np.matmul, + and -, * and / by a scalar, np.maximum, np.minimum and np.clip "
    "with scalars, transposes, reshapes, reductions, and the operations in `planner`."
)


class Recorder:
    """The nodes of one trace, in order."""

    def __init__(self) -> None:
        self.nodes: list[Node] = []
        self._constants: dict[tuple[int, str], Node] = {}

    def add(self, node: Node) -> "Traced":
        self.nodes.append(node)
        return Traced(self, node)

    def node_of(self, value: Any, dtype: str | None = None) -> Node:
        """A traced value or a constant, widened to `dtype`."""
        if isinstance(value, Traced):
            if value.recorder is not self:
                raise PlannerError(
                    "A value from another call of `plan` was used. Pass it as an argument."
                )
            node = value.node
            if dtype in (None, node.dtype):
                return node
            return self.add(Node("elementwise", node.shape, dtype or "", (node,))).node
        array = np.asarray(value.get() if isinstance(value, Array) else value)
        dtype = dtype or float_name(array.dtype)
        known = self._constants.get((id(value), dtype))
        if known is None or not np.array_equal(np.asarray(known.value), array):
            copy = np.array(array, dtype, order="K")
            known = self.add(Node("constant", copy.shape, dtype, value=copy)).node
            self._constants[id(value), dtype] = known
        return known


class Traced(NDArrayOperatorsMixin):
    """What the planned function gets in place of an array."""

    __slots__ = ("node", "recorder")

    def __init__(self, recorder: Recorder, node: Node) -> None:
        self.recorder = recorder
        self.node = node

    @property
    def shape(self) -> Shape:
        return self.node.shape

    @property
    def dtype(self) -> np.dtype[Any]:
        return np.dtype(self.node.dtype)

    @property
    def ndim(self) -> int:
        return len(self.shape)

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def T(self) -> "Traced":
        return self.transpose()

    @property
    def mT(self) -> "Traced":
        return self.swapaxes(-1, -2)

    def transpose(self, *given: Any, axes: Sequence[int] | None = None) -> "Traced":
        order = shapes.permutation(_sequence(given) if given else axes, self.ndim)
        shape = tuple(self.shape[axis] for axis in order)
        return self.recorder.add(
            Node("transpose", shape, self.node.dtype, (self.node,), axes=order)
        )

    def swapaxes(self, axis1: int, axis2: int) -> "Traced":
        order = list(range(self.ndim))
        first, second = (shapes.axis(each, self.ndim) for each in (axis1, axis2))
        order[first], order[second] = second, first
        return self.transpose(order)

    def reshape(self, *given: Any, shape: Sequence[int] | None = None) -> "Traced":
        new = shapes.reshaped(self.shape, _sequence(given or (shape,)))
        return self.recorder.add(Node("reshape", new, self.node.dtype, (self.node,)))

    def clip(self, min: Any = None, max: Any = None) -> "Traced":
        bounds = [bound for bound in (min, max) if bound is not None]
        low = -math.inf if min is None else _scalar(min, "clip")
        high = math.inf if max is None else _scalar(max, "clip")
        if math.isnan(low) or math.isnan(high):
            return self.apply(Epilogue(alpha=math.nan), *bounds)
        return self.apply(Epilogue(activation="clip", low=low, high=high), *bounds)

    def reduce(self, reduction: str, axis: Any = None, *more: Any, **options: Any) -> "Traced":
        keepdims = options.pop("keepdims", False)
        if any(value is not None for value in (*more, *options.values())):
            _unsupported(f"{reduction} with other options than axis and keepdims=")
        dtype = result_type(self)
        axes = shapes.reduced_axes(reduction, self.shape, axis)
        shape = tuple(1 if axis in axes else length for axis, length in enumerate(self.shape))
        dtype = "int64" if reduction.startswith("arg") else dtype
        node = Node("reduce", shape, dtype, (self.node,), axes=axes, reduction=reduction)
        result = self.recorder.add(node)
        kept = [length for axis, length in enumerate(self.shape) if axis not in axes]
        return result if keepdims else result.reshape(kept)

    sum = partialmethod(reduce, "sum")
    mean = partialmethod(reduce, "mean")
    prod = partialmethod(reduce, "prod")
    min = partialmethod(reduce, "min")
    max = partialmethod(reduce, "max")
    argmin = partialmethod(reduce, "argmin")
    argmax = partialmethod(reduce, "argmax")

    def apply(self, epilogue: Epilogue, *scalars: Any) -> "Traced":
        """`scalars` are those that went into the epilogue: NumPy's own can widen the result."""
        dtype = result_type(self, *scalars)
        node = Node("elementwise", self.shape, dtype, (self.node,), epilogue=epilogue)
        return self.recorder.add(node)

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *inputs: Any, **options: Any) -> Any:
        if method == "reduce" and ufunc in _REDUCING_UFUNCS:
            return self.reduce(_REDUCING_UFUNCS[ufunc], **{"axis": 0} | options)
        if method != "__call__" or ufunc not in _UFUNCS:
            _unsupported(f"np.{ufunc.__name__}" + f".{method}" * (method != "__call__"))
        if options:
            raise PlannerError(
                f"np.{ufunc.__name__} can't take {', '.join(options)}= on traced values, which "
                "are never changed in place. Write y = y + b and not y += b."
            )
        return _UFUNCS[ufunc](self.recorder, *inputs)

    def __array_function__(
        self, function: Callable[..., Any], types: Any, args: Any, options: Any
    ) -> Any:
        if function not in _FUNCTIONS:
            _unsupported(f"np.{function.__name__}")
        try:
            inspect.signature(_FUNCTIONS[function]).bind(*args, **options)
        except TypeError as error:
            _unsupported(f"np.{function.__name__} with these arguments ({error})")
        return _FUNCTIONS[function](*args, **options)

    def __array__(self, *args: Any, **options: Any) -> NoReturn:
        _has_no_values("converted to a NumPy array")

    def __bool__(self) -> NoReturn:
        _has_no_values("tested by `if`")

    def __float__(self) -> NoReturn:
        _has_no_values("converted to a number")

    def __getitem__(self, index: Any) -> NoReturn:
        _unsupported("indexing")

    def __getattr__(self, name: str) -> NoReturn:
        if not name.startswith("_") and hasattr(np.ndarray, name):
            _unsupported(f"the array method .{name}")
        raise AttributeError(name)

    def __repr__(self) -> str:
        return f"Traced({self.shape}, {self.node.dtype})"


def trace(function: Callable[..., Any], specs: Sequence[Spec]) -> Graph:
    recorder = Recorder()
    inputs = tuple(Node("input", spec.shape, spec.dtype) for spec in specs)
    try:
        result = function(*(Traced(recorder, node) for node in inputs))
    except TypeError as error:
        if error.__traceback__ is not None and error.__traceback__.tb_next is not None:
            raise
        raise PlannerError(
            f"The function can't be called with {len(specs)} arrays ({error}). "
            "Give `plan` one example for each of its arguments."
        ) from error
    returns_tuple = isinstance(result, tuple | list)
    results = list(result) if returns_tuple else [result]
    if not results or not all(isinstance(each, Traced | np.ndarray) for each in results):
        raise PlannerError(
            f"The function returned {result!r}. Return an array, or a tuple of arrays."
        )
    outputs = tuple(recorder.node_of(each) for each in results)
    return Graph(inputs, tuple(recorder.nodes), outputs, returns_tuple)


def _matmul(recorder: Recorder, a: Any, b: Any) -> Traced:
    dtype = result_type(a, b)
    left, right = recorder.node_of(a, dtype), recorder.node_of(b, dtype)
    return recorder.add(
        Node("matmul", shapes.matmul(left.shape, right.shape), dtype, (left, right))
    )


def _add(recorder: Recorder, a: Any, b: Any, sign: float = 1.0) -> Traced:
    """`a + sign * b`."""
    dtype = result_type(a, b)
    if sign != 1 and not isinstance(b, Traced | Array):
        b, sign = sign * np.asarray(b, dtype), 1.0
    left, right = recorder.node_of(a, dtype), recorder.node_of(b, dtype)
    shape = shapes.broadcast(left.shape, right.shape)
    return recorder.add(Node("elementwise", shape, dtype, (right,), (left,), Epilogue(alpha=sign)))


def _with_scalar(
    name: str, apply: Callable[[Traced, Any], Traced]
) -> Callable[[Recorder, Any, Any], Traced]:
    """For an operation whose operands commute, and of which one must be a scalar."""

    def record(recorder: Recorder, a: Any, b: Any) -> Traced:
        traced, other = (a, b) if isinstance(a, Traced) else (b, a)
        _scalar(other, name)
        return apply(traced, other)

    return record


def _divide(recorder: Recorder, a: Any, b: Any) -> Traced:
    with np.errstate(divide="ignore"):
        factor = float(1 / np.float64(_scalar(b, "divide")))
    result: Traced = a.apply(Epilogue(alpha=factor), b)
    return result


def result_type(*values: Any) -> str:
    def kind(value: Any) -> Any:
        if isinstance(value, Traced) and value.node.dtype == "int64":
            _unsupported("arithmetic on the indices that argmin and argmax give")
        if type(value) in (int, float, bool):
            return value
        return value.dtype if isinstance(value, Traced | Array) else np.asarray(value).dtype

    try:
        return float_name(np.result_type(*map(kind, values)))
    except TypeError as error:
        raise PlannerError(f"These values can't be combined: {error} Use float arrays.") from error


def _scalar(value: Any, name: str) -> float:
    if isinstance(value, Traced | Array) or np.ndim(value) or not np.isrealobj(value):
        _unsupported(f"np.{name} with an array where a real scalar is expected")
    return float(value)


def _sequence(given: tuple[Any, ...]) -> Any:
    """Both f(1, 2) and f((1, 2))."""
    single = len(given) == 1 and not isinstance(given[0], int | np.integer)
    return given[0] if single else tuple(map(operator.index, given))


def _unsupported(what: str) -> NoReturn:
    raise PlannerError(f"clplan can't plan {what}. {_SUPPORTED}")


def _has_no_values(how: str) -> NoReturn:
    raise PlannerError(
        f"A traced array has no values while it is planned, so it can't be {how}. "
        "Do that outside the planned function."
    )


_UFUNCS: dict[np.ufunc, Callable[..., Traced]] = {
    np.matmul: _matmul,
    np.add: _add,
    np.subtract: lambda recorder, a, b: _add(recorder, a, b, -1.0),
    np.negative: lambda recorder, x: x.apply(Epilogue(alpha=-1.0)),
    np.multiply: _with_scalar("multiply", lambda x, s: x.apply(Epilogue(alpha=float(s)), s)),
    np.divide: _divide,
    np.maximum: _with_scalar("maximum", lambda x, s: x.clip(min=s)),
    np.minimum: _with_scalar("minimum", lambda x, s: x.clip(max=s)),
}

_REDUCING_UFUNCS = {np.add: "sum", np.multiply: "prod", np.minimum: "min", np.maximum: "max"}


def _reducing(reduction: str) -> Callable[..., Traced]:
    return lambda a, *args, **options: Traced.reduce(a, reduction, *args, **options)


_FUNCTIONS: dict[Callable[..., Any], Callable[..., Any]] = {
    np.transpose: lambda a, axes=None: a.transpose(axes),
    np.matrix_transpose: lambda x: x.mT,
    np.swapaxes: lambda a, axis1, axis2: a.swapaxes(axis1, axis2),
    np.reshape: lambda a, shape: a.reshape(shape),
    np.clip: lambda a, a_min=None, a_max=None, *, min=None, max=None: Traced.clip(
        a if isinstance(a, Traced) else _unsupported("np.clip between arrays"),
        min if a_min is None else a_min,
        max if a_max is None else a_max,
    ),
    **{getattr(np, name): _reducing(name) for name in REDUCTIONS},
    np.amin: _reducing("min"),
    np.amax: _reducing("max"),
    np.shape: lambda a: a.shape,
    np.ndim: lambda a: a.ndim,
}
