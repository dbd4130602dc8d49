"""What a planned function gets in place of an array. The other modules here give it its meaning."""

import importlib
import inspect
import itertools
import math
import operator
import sys
from collections.abc import Callable, Iterator, Sequence
from contextvars import ContextVar
from functools import cache, partial
from typing import Any, NoReturn, TypeVar

import numpy as np
from numpy.lib.mixins import NDArrayOperatorsMixin

from costmodels import PlannerError
from kernels_cl.faults import index_bounds
from kernels_cl.operand import Operand, Shape
from kernels_cl.runtime.opencl import Array
from planner.ir.calculations import Calculation
from planner.ir.graph import (
    PRODUCTS,
    Contraction,
    Finding,
    Node,
    constant,
    place,
    reshape_of,
    same_bits,
    type_name,
)
from planner.ir.layouts import aligned_copy, plain
from planner.ir.limits import check_nodes, check_rank
from planner.ir.shapes import stretches
from planner.ir.sizes import Sizes, named_size
from planner.ir.templates import is_open, names_in
from planner.ir.views import View
from planner.tracing.memory import Look, Memory, Path, Picked
from planner.tracing.refusals import (
    check_errstate,
    has_no_values,
    is_added_to_alone,
    no_array,
    no_number,
    plain_target,
    unsupported,
)

_F = TypeVar("_F", bound=Callable[..., Any])

tracing: ContextVar["Recorder"] = ContextVar("tracing")
RULES: dict[object, Callable[..., Any]] = {}
BROADCAST = "a broadcast"
_VIEWING: set[object] = set()
_METHODS = {
    *("all", "any", "argmax", "argmin", "clip", "diagonal", "dot", "max", "mean", "min"),
    *("prod", "ravel", "repeat", "round", "squeeze", "std", "sum", "swapaxes", "take", "trace"),
    *("var", "argpartition", "argsort", "conj", "conjugate", "cumprod", "cumsum", "searchsorted"),
    "nonzero",
}
"""The methods that take what NumPy's functions of their names take."""
_OPERATORS = (
    *("add", "sub", "mul", "matmul", "truediv", "floordiv", "mod", "pow"),
    *("lshift", "rshift", "and", "or", "xor"),
)


def implements(*functions: object, views: bool = False) -> Callable[[_F], _F]:
    """For NumPy's functions, `np.ufunc` for all ufuncs, and `operator.getitem` for indexing.

    Only with `views` may a result share the memory of an argument.
    """
    _VIEWING.update(functions if views else ())

    def register(implementation: _F) -> _F:
        RULES.update(dict.fromkeys(functions, implementation))
        return implementation

    return register


class Wrapper(NDArrayOperatorsMixin):
    """An array that is made of traced values, and answers for all that it takes part in."""

    def as_traced(self) -> "Traced":
        """Where one traced value is needed. It raises if there is none."""
        raise NotImplementedError

    def __array__(self, *args: Any, **options: Any) -> NoReturn:
        self.as_traced()
        no_array(sys._getframe(1))

    def __bool__(self) -> bool:
        return bool(self.as_traced())


class Recorder:
    """The nodes of one trace, in order."""

    shown: Callable[["Recorder", Any], Any]
    """A length as the function sees it. `numbers` gives this."""

    def __init__(self, inputs: Sequence[Node], known: Sizes | None = None) -> None:
        """`known` has the sizes that depend on values, as far as they have been found."""
        check_rank(max((len(each.shape) for each in inputs), default=0))
        self.nodes = dict.fromkeys(inputs)
        self.index_limits: dict[tuple[int, int], None] = {}
        self.calculations: dict[Calculation, int] = {}
        self.found: dict[Finding, Node] = {}
        self.contractions: list[Contraction] = []
        self.indices_of: dict[Node, Node] = {}
        """For each mask, where it is true."""
        self._known, self._names = known or {}, {*names_in(tuple(x.shape for x in inputs))}
        self._has_sizes, self._in_rule = bool(self._names), False
        self.is_general = True
        """Until the function reads an open size, or gets past a rule's error."""
        self.has_turned = any(
            x.layout and x.layout != Operand.dense(x.dtype, x.shape) for x in inputs
        )
        """Whether NumPy may by now give results that aren't in C order."""
        self.has_bodies = False
        self.scope = object()
        """The function, or the body of a loop that is being traced."""
        self._inputs = inputs
        self._first_scope = self.scope
        self._constants: dict[tuple[int, str], Node] = {}
        self._numbers: dict[tuple[int, str], Node] = {}

    @property
    def hides_sizes(self) -> bool:
        """While the function runs, and no rule does. Only rules know how a `Size` compares."""
        return self._has_sizes and not self._in_rule

    @property
    def is_in_body(self) -> bool:
        return self.scope is not self._first_scope

    def ruled(self, rule: Callable[..., Any], /, *args: Any, **options: Any) -> Any:
        if self._in_rule:
            return rule(*args, **options)
        self._in_rule = True
        try:
            return rule(*args, **options)
        except Exception:
            self.is_general &= not self._has_sizes
            raise
        finally:
            self._in_rule = False

    def finding(self, what: str, most: int, is_bound: bool) -> Finding:
        """A new one, for `found`."""
        if self.is_in_body:
            unsupported("a size that depends on values in a loop or a branch", "Use np.where.")
        name = next(x for n in itertools.count() if (x := f"{what}{n}") not in self._names)
        self._names.add(name)
        self._has_sizes |= name not in self._known
        return Finding(name, self._known.get(name, named_size(name)), most, is_bound)

    def size_from(self, value: "Traced", what: str, most: int, is_bound: bool = True) -> Any:
        """The length that an integer without axes gives. The host will wait for it."""
        self.found[finding := self.finding(what, most, is_bound)] = value.astype("int64").node
        return finding.size

    def place_of(self, calculation: Calculation) -> int:
        return self.calculations.setdefault(calculation, len(self.calculations))

    def number(self, place: int, dtype: str) -> Node:
        """The input that brings the result of a calculation in this type."""
        if (place, dtype) not in self._numbers:
            node = Node("input", (), dtype, attributes=place, layout=Operand.dense(dtype, ()))
            self._numbers[place, dtype], self.nodes[node] = node, None
        return self._numbers[place, dtype]

    def add(self, node: Node) -> "Traced":
        if node.formula is not None or node.op in PRODUCTS:
            check_errstate()
        place(node, self.nodes)
        check_rank(len(node.shape))
        check_nodes(len(self.nodes))
        return Traced(self, node)

    def indexes(self, index: Node, length: int) -> None:
        """Constant indices are checked now, and arguments that are NumPy arrays at each call."""
        if index.value is not None and not is_open(length):
            index_bounds(length).check(index.value)
        elif index in self._inputs and not self.is_in_body:
            self.index_limits[self._inputs.index(index), length] = None

    def node_of(self, value: Any, dtype: str | None = None) -> Node:
        """A traced value as it is, or a constant, converted to `dtype`."""
        value = value.as_traced() if isinstance(value, Wrapper) else Recorder.shown(self, value)
        if isinstance(value, Traced):
            if value.recorder is not self:
                raise PlannerError(
                    "A value from another call of `plan` was used. Pass it as an argument."
                )
            return value.as_type(dtype) if dtype else value.node
        array = plain(value.get() if isinstance(value, Array) else value)
        dtype = dtype or type_name(array.dtype)
        self.has_turned |= not array.flags.c_contiguous
        known = self._constants.get((id(value), dtype))
        try:
            with np.errstate(all="ignore"):
                copy = aligned_copy(array, dtype)
        except (MemoryError, ValueError) as error:
            raise PlannerError(
                f"A constant of the shape {array.shape} can't be held: {error}"
            ) from error
        if known is None or known.shape != copy.shape or not _same(np.asarray(known.value), copy):
            known = self._constants[id(value), dtype] = self.add(constant(copy)).node
        return known


class Traced(NDArrayOperatorsMixin):
    """Without axes, it stands for one of NumPy's scalars, unless `as_array` says otherwise."""

    __slots__ = (
        *("__weakref__", "_memory", "_scope", "in_c_order", "is_scalar", "is_weak", "locked"),
        *("_watched", "node", "path", "recorder"),
    )

    def __init__(self, recorder: Recorder, node: Node, locked: str = "") -> None:
        self.recorder = recorder
        self.node = node
        self.is_scalar = not node.shape
        self.is_weak = False
        """It stands for a Python number, which yields to the type of an array."""
        self.locked = locked
        """What it is, if that can't be written into."""
        self.in_c_order = not recorder.has_turned
        self.path: Path = ()
        self._memory: Memory | None = None
        self._scope = recorder.scope
        self._watched: Traced | None = None

    @property
    def shape(self) -> Shape:
        recorder, shape = self.recorder, self.node.shape
        return tuple(Recorder.shown(recorder, n) for n in shape) if recorder.hides_sizes else shape

    @property
    def dtype(self) -> np.dtype[Any]:
        return np.dtype(self.node.dtype)

    @property
    def ndim(self) -> int:
        return len(self.node.shape)

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def T(self) -> "Traced":
        return self.transpose()

    @property
    def mT(self) -> Any:
        return self.swapaxes(-1, -2)

    def transpose(self, *given: Any, axes: Sequence[int] | None = None) -> "Traced":
        return call(np.transpose, self, _sequence(given) if given else axes)

    def reshape(self, *given: Any, shape: Sequence[int] | None = None, **options: Any) -> "Traced":
        return call(np.reshape, self, _sequence(given or (shape,)), **options)

    def flatten(self, order: str = "C") -> "Traced":
        return call(np.copy, call(np.ravel, self, order))

    def astype(self, dtype: Any, **options: Any) -> "Traced":
        return call(np.astype, self, dtype, **options)

    def copy(self, order: str = "C") -> "Traced":
        return call(np.copy, self, order).as_array(not self.is_scalar)

    def as_array(self, wanted: bool = True) -> "Traced":
        """For a new value, where NumPy would give an array even without axes."""
        self.is_scalar = not (wanted or self.node.shape)
        return self

    def as_type(self, dtype: str) -> Any:
        """Its node. Only a number has one for each type."""
        return self.node

    def as_length(self) -> Any:
        """What a rule gets for it, which differs only for an open size."""
        return self

    def viewed(self, view: View, shape: Shape, as_array: bool | None = None) -> "Traced":
        """A value that would share this one's memory in NumPy. A scalar shares with none."""
        return self._sharing(Look(view, shape), as_array)

    def reshaped(self, shape: Shape, needs_dense: bool = False) -> "Traced":
        is_shared = self._shared().is_shared_by(self.path, shape, needs_dense)
        if is_shared is False:
            return self.recorder.add(reshape_of(self.node, shape)).as_array(not self.is_scalar)
        return self._sharing(Look(None, shape, is_doubtful=is_shared is None), None)

    def picked(self, look: Picked) -> "Traced":
        if self._scope is self.recorder.scope:
            return self._sharing(look, True)
        view = self.recorder.add(look.at(self.node)).as_array()
        view._scope = self._scope  # Neither can change while a body is traced.
        return view

    def detached(self) -> "Traced":
        """The same value, in memory of its own."""
        other = Traced(self.recorder, self.node).as_array(not self.is_scalar)
        other.in_c_order |= self.in_c_order and not (self.path or self.locked)
        return other

    def watching(self, source: "Traced") -> "Traced":
        """It stands for a view of the source, which can't be written into while this lives."""
        view = self.detached()
        view.locked, view._watched = (
            "a view of windows",
            source._sharing(Look(None, source.node.shape, True), True),
        )
        return view

    def is_view_of_same(self, other: Any) -> bool:
        shares = type(other) is Traced and self._memory and other._memory is self._memory
        ours, theirs = (
            [(x.view, x.shape, x.indices) for x in y.path]
            for y in (self, other if shares else self)
        )
        return bool(shares) and ours == theirs

    def check_writable(self) -> None:
        if self.is_scalar:
            raise PlannerError("A scalar can't be written into, as in NumPy. Use the result.")
        outer = "an array from outside a loop or a branch" * (
            self._scope is not self.recorder.scope
        )
        if what := self.locked or outer:
            raise PlannerError(f"clplan can't change {what} in place. Write into its .copy().")

    def overwrite(self, value: "Traced") -> "Traced":
        """With a value of its shape and its type. All that share its memory see that."""
        self.check_writable()
        if self._memory is None:
            self.node = value.node
        else:
            self._memory.write(self, value.node)
        return self

    def receive(self, result: "Traced") -> "Traced":
        """As the `out` of a function."""
        self.check_writable()
        fits = result.ndim <= self.ndim and all(
            stretches(a, b, "write in place")
            for a, b in zip(result.node.shape[::-1], self.node.shape[::-1], strict=False)
        )
        if not fits or not np.can_cast(result.dtype, self.dtype, "same_kind"):
            raise PlannerError(f"The result {result} can't be written into {self}. Use y = y + b.")
        return self.overwrite(call(np.broadcast_to, result.astype(self.dtype), self.node.shape))

    def fill(self, value: Any) -> None:
        self[...] = value

    def sort(self, axis: int = -1, kind: Any = None) -> None:
        self[...] = call(np.sort, self, axis)

    def _shared(self) -> Memory:
        if self._memory is None:
            self._memory = Memory(self.node, self.in_c_order)
            self._memory.sharers[id(self)] = self
        return self._memory

    def _sharing(self, look: Look, as_array: bool | None) -> "Traced":
        as_array = not self.is_scalar if as_array is None else as_array
        view = self.recorder.add(look.at(self.node)).as_array(as_array)
        if not (self.is_scalar or view.is_scalar):
            view._memory, view.path = self._shared(), (*self.path, look)
            view.locked, view._scope = self.locked, self._scope
            view._watched = self._watched
            view._memory.sharers[id(view)] = view
        return view

    def __pow__(self, exponent: Any) -> Any:
        """NumPy's operator squares an array, which gives booleans another type than `power`."""
        squares = type(exponent) is int and exponent == 2 and not self.is_scalar
        return np.square(self) if squares else super().__pow__(exponent)

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *inputs: Any, **options: Any) -> Any:
        if any(isinstance(each, Wrapper) for each in inputs):
            return NotImplemented
        if type((options.get("out") or [None])[0]) is np.ndarray:
            options["is_unshared"] = is_added_to_alone(options["out"][0], sys._getframe(1))
        return self.recorder.ruled(RULES[np.ufunc], ufunc, method, inputs, options)

    def __array_function__(
        self, function: Callable[..., Any], types: Any, args: Any, options: Any
    ) -> Any:
        if any(issubclass(each, Wrapper) for each in types):
            return NotImplemented
        return call(function, *args, **options)

    def __array_namespace__(self, api_version: str | None = None) -> Any:
        return importlib.import_module("planner.tracing.namespace")

    def __getitem__(self, index: Any) -> "Traced":
        return call(operator.getitem, self, index)

    def __setitem__(self, index: Any, value: Any) -> None:
        call(operator.setitem, self, index, value)

    def __len__(self) -> int:
        if not self.ndim:
            raise TypeError("len() of unsized object")
        return operator.index(self.shape[0])

    def __iter__(self) -> Iterator["Traced"]:
        return map(self.__getitem__, range(len(self)))

    def __array__(self, *args: Any, **options: Any) -> NoReturn:
        no_array(sys._getframe(1))

    def __bool__(self) -> NoReturn:
        has_no_values(
            "tested by `if`, `while`, `and` or `or`",
            "Use np.where, pl.cond, pl.while_loop or pl.fori_loop.",
        )

    def __float__(self) -> NoReturn:
        no_number(sys._getframe(1))

    __int__ = __complex__ = __trunc__ = __float__

    def __round__(self, digits: int | None = None) -> Any:
        return no_number(sys._getframe(1)) if digits is None else np.round(self, digits)

    def __format__(self, form: str) -> str:
        if form:
            has_no_values(f"formatted by :{form}", "Return it, and format the plan's result.")
        return repr(self)

    def __getattr__(self, name: str) -> Any:
        if name in ("real", "imag"):
            return call(getattr(np, name), self)
        if name == "device":
            return "cpu"  # The only one that NumPy's functions take.
        if name in _METHODS:
            return (lambda: self) if "conj" in name else partial(call, getattr(np, name), self)
        if not name.startswith("_") and hasattr(np.ndarray, name):
            unsupported(f"the array method .{name}")
        raise AttributeError(name)

    def __repr__(self) -> str:
        return f"Traced({self.node.shape}, {self.node.dtype})"


def _in_place(name: str) -> Callable[[Traced, Any], Any]:
    """A scalar never changes, so Python falls back on the plain operator and rebinds the name."""
    inherited = getattr(NDArrayOperatorsMixin, name)
    return lambda self, other: NotImplemented if self.is_scalar else inherited(self, other)


for _name in _OPERATORS:
    setattr(Traced, f"__i{_name}__", _in_place(f"__i{_name}__"))


def call(function: Callable[..., Any], *args: Any, **options: Any) -> Traced:
    """One of NumPy's functions, on traced values."""
    name = f"{function.__module__}.{function.__name__}".replace("numpy", "np")
    if function not in RULES:
        unsupported(name)
    recorder, rule, out = tracing.get(None), RULES[function], options.pop("out", None)
    try:
        _check_arguments(rule, len(args), *options)
    except TypeError as error:
        unsupported(f"{name} with these arguments ({error})")
    if recorder and name.endswith(("copy", "_like", "astype")) and args:
        recorder.has_turned |= (
            getattr(args[0], "locked", "") == BROADCAST
        )  # They go by its strides.
    if recorder is None or function in (np.shape, np.size):
        result = rule(*args, **options)
    else:
        if recorder.hides_sizes:
            args, options = _lengths_in(args), {x: _lengths_in(y) for x, y in options.items()}
        result = recorder.ruled(rule, *args, **options)
    if out is not None:
        result = (out if isinstance(out, Traced) else plain_target(name)).receive(result)
    elif function not in _VIEWING:
        result = detached(result)
    return result  # type: ignore[no-any-return]


def detached(result: Any) -> Any:
    """Of a function that NumPy gives new memory for."""
    if type(result) in (tuple, list):
        return type(result)(map(detached, result))
    return result.detached() if type(result) is Traced else result


def _same(a: Any, b: Any) -> bool:
    """Python gives an id again, so most that are asked about differ from the start."""
    return a.flat[:1].tobytes() == b.flat[:1].tobytes() and same_bits(a, b)


def _lengths_in(value: Any) -> Any:
    if type(value) is slice:
        return slice(*_lengths_in((value.start, value.stop, value.step)))
    if type(value) in (tuple, list):
        return type(value)(map(_lengths_in, value))
    return value.as_length() if isinstance(value, Traced) else value


@cache
def _check_arguments(rule: Callable[..., Any], count: int, *names: str) -> None:
    inspect.signature(rule).bind(*[None] * count, **dict.fromkeys(names))


def recorder_of(*values: Any) -> Recorder:
    return next((x.recorder for x in values if isinstance(x, Traced)), None) or tracing.get()


def traced(recorder: Recorder, value: Any) -> Traced:
    """A constant becomes a traced value too."""
    node = recorder.node_of(value)
    return value if isinstance(value, Traced) else Traced(recorder, node)


def _sequence(given: tuple[Any, ...]) -> Any:
    """Both f(1, 2) and f((1, 2))."""
    return given[0] if len(given) == 1 and not isinstance(given[0], int | np.integer) else given
