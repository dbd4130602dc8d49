"""`jit`: a function that plans for whatever it is called with."""

import contextlib
import inspect
import sys
import threading
from collections import OrderedDict
from collections.abc import Callable, Hashable, Iterable, Sequence
from functools import partial, update_wrapper
from types import MethodType
from typing import Any, NamedTuple

import numpy as np
import optree

from costmodels import PlannerError
from costmodels.errors import unknown
from kernels_cl.operand import Shape
from kernels_cl.runtime.opencl import Array
from planner.api.entry_points import OPTIONS, setting_for
from planner.api.options import check_weights, checked_options
from planner.api.plans import Plan
from planner.api.sources import source_of, takes_keyword
from planner.execution.weights import Weights
from planner.ir.graph import Spec
from planner.tracing import is_tracing
from planner.tracing.refusals import check_callable

_ARRAYS = (np.ndarray, np.generic, Array)
_NUMBERS = (bool, int, float)
_KEPT_KINDS, _KEPT_SHAPES = 64, 256

_Shapes = tuple[Shape, ...]


class _Returned(NamedTuple):
    """A list, which a plan would return as a tuple."""

    value: Any


def jit(
    fn: Callable[..., Any] | None = None,
    /,
    *,
    static_argnames: str | Iterable[str] = (),
    **options: Any,
) -> Any:
    """`fn`, planned for the arguments of each call, with the options of `plan`. Also a decorator.

    Arguments may be nested in tuples, lists and dicts. A Python number is a run-time value, unless
    `static_argnames` names its parameter. The sizes that have changed between calls are left open.
    """
    names = (static_argnames,) if isinstance(static_argnames, str) else tuple(static_argnames)
    for name in options.keys() - (set(OPTIONS) - {"carry"}):
        raise unknown("option of jit", name, [each for each in OPTIONS if each != "carry"])
    checked_options(
        "auto", **{x: y for x, y in options.items() if x not in ("device", "log", "weights")}
    )
    check_weights(options.get("weights"))
    return (
        partial(jit, static_argnames=names, **options) if fn is None else Jitted(fn, names, options)
    )


class Jitted:
    def __init__(
        self, fn: Callable[..., Any], static: Sequence[str], options: dict[str, Any]
    ) -> None:
        check_callable(fn)
        update_wrapper(self, fn, updated=())
        for name in (each for each in static if not takes_keyword(fn, each)):
            raise PlannerError(
                f"static_argnames has {name!r}, which is no parameter of the function."
            )
        self._function, self._static, self._options = fn, static, options
        self._positions: list[int] = []
        with contextlib.suppress(TypeError, ValueError):
            parameters = enumerate(inspect.signature(fn).parameters.values())
            self._positions = [
                n for n, x in parameters if x.name in static and x.kind < x.VAR_POSITIONAL
            ]
        self._kinds: OrderedDict[Hashable, _Kind] = OrderedDict()
        self._weights, self._lock = Weights(), threading.RLock()

    def __call__(self, /, *args: Any, **keywords: Any) -> Any:
        if is_tracing():
            return self._function(*args, **keywords)
        if self._static:
            args = tuple(_Static(x) if n in self._positions else x for n, x in enumerate(args))
            keywords = {n: _Static(x) if n in self._static else x for n, x in keywords.items()}
        given: Any = args, keywords
        leaves, nesting = optree.tree_flatten(given)
        values, shapes, kinds = [], [], list[Any]()
        for leaf in leaves:
            if isinstance(leaf, _ARRAYS):
                values.append(leaf)
                shapes.append(leaf.shape)
                kinds.append((type(leaf) is np.ndarray or _place(leaf), leaf.dtype, leaf.ndim))
            elif type(leaf) in _NUMBERS:
                values.append(leaf)
                kinds.append(type(leaf))
            else:
                kinds.append(leaf if type(leaf) is _Static else _Static(leaf))
        key = nesting, *kinds
        with self._lock:
            if (kind := self._kinds.get(key)) is None:
                function = partial(_called, self._function, nesting, kinds)
                kind = self._kinds[key] = _Kind(
                    partial(_planned, function, self._options, self._weights)
                )
                if len(self._kinds) > _KEPT_KINDS:
                    self._kinds.popitem(last=False)
            self._kinds.move_to_end(key)
            plan = kind.plan_for(tuple(shapes), values)
        result = plan(*values)
        return result.value if type(result) is _Returned else result

    def __get__(self, owner: Any, kind: Any = None) -> Any:
        return self if owner is None else MethodType(self, owner)

    def __reduce__(self) -> Any:
        name = getattr(self, "__qualname__", "")
        if getattr(sys.modules.get(self.__module__), name, None) is self:
            return name
        return Jitted, (self._function, self._static, self._options)


class _Static:
    """A value that is planned for. 1, 1.0 and True differ here, and so do the two zeros."""

    def __init__(self, value: Any) -> None:
        self.value, (leaves, nesting) = value, optree.tree_flatten(value)
        self._key = nesting, *((type(x), repr(x) if isinstance(x, float) else x) for x in leaves)
        try:
            self._hash = hash(self._key)
        except TypeError as error:
            raise PlannerError(
                f"An argument of the type {type(value).__name__} is no array or number, or is "
                f"static, so it has to be hashable ({error}). Pass NumPy or pyopencl arrays."
            ) from error

    def __hash__(self) -> int:
        return self._hash

    def __eq__(self, other: object) -> bool:
        return type(other) is _Static and self._key == other._key


class _Kind:
    """The plans for arguments that differ only in their shapes. The first that suits is used, so
    a shape keeps its plan."""

    def __init__(self, make: Callable[[Sequence[Any], Sequence[Any]], Plan]) -> None:
        self._make, self._plans = make, list[Plan]()
        self._seen: list[_Shapes] = []
        self._used: dict[_Shapes, Plan] = {}

    def plan_for(self, shapes: _Shapes, values: Sequence[Any]) -> Plan:
        if shapes not in self._used:
            plan = next((x for x in self._plans if x._takes(shapes)), None)
            self._used[shapes] = plan or self._new(shapes, values)
            if len(self._used) > _KEPT_SHAPES:
                del self._used[next(iter(self._used))]
        return self._used[shapes]

    def _new(self, shapes: _Shapes, values: Sequence[Any]) -> Plan:
        """Axes whose lengths have always been equal share a name."""
        names: dict[Shape, str] = {}

        def length(history: Shape) -> int | str:
            same = len(set(history)) == 1
            return history[0] if same else names.setdefault(history, f"size{len(names)}")

        histories = iter(zip(*self._seen, shapes, strict=True))
        specs = list(values)
        for n, value in enumerate(values):
            if type(value) not in _NUMBERS:
                shape = tuple(map(length, zip(*next(histories), strict=True)))
                specs[n] = value if shape == value.shape else Spec(shape, value.dtype)
        plan = None
        with contextlib.suppress(Exception):  # If these very shapes fail too, that says more.
            plan = self._make(specs, values) if names else None
        # A length of 1 may have to broadcast, which an open size doesn't.
        if plan is None or not plan._takes(shapes):
            plan = self._make(values, values)
        self._plans = [*self._plans[: _KEPT_KINDS - 1], plan]
        self._seen = [*self._seen[: _KEPT_KINDS - 1], shapes]
        return plan


def _place(array: Any) -> object:
    return (array.context, array.queue) if isinstance(array, Array) else type(array)


def _called(function: Callable[..., Any], nesting: Any, kinds: Sequence[Any], *values: Any) -> Any:
    rest = iter(values)
    args, keywords = nesting.unflatten(x.value if type(x) is _Static else next(rest) for x in kinds)
    result = function(*args, **keywords)
    return _Returned(result) if type(result) is list else result


def _planned(
    function: Callable[..., Any],
    options: dict[str, Any],
    weights: Weights,
    examples: Sequence[Any],
    values: Sequence[Any],
) -> Plan:
    options = {"effort": "estimate"} | options
    source = source_of(function, examples, {}).narrowed(options.pop("weights", None))
    return Plan(source, setting_for(values, **options)._replace(weights=weights, shares=True))
