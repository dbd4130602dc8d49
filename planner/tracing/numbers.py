"""Python numbers whose values come with each call: arguments, open sizes, and what follows."""

from collections.abc import Callable
from typing import Any, NoReturn

import numpy as np

from costmodels import PlannerError
from planner.ir.calculations import (
    BINARY,
    COMPARISONS,
    KINDS,
    OPERATORS,
    UNARY,
    Calculation,
    constant_of,
)
from planner.ir.sizes import NumberNeeded, Size, bounds
from planner.tracing.traced import Recorder, Traced

_TYPES = {bool: "bool", int: "int64", float: "float64"}
_OF_SIZES = ("add", "sub", "mul", "neg", "floordiv", "mod")


class Number(Traced):
    """Like Python's, it yields to the type of an array that it meets."""

    __slots__ = ("kind", "length", "of_arguments", "place")

    def __init__(
        self, recorder: Recorder, calculation: Calculation, kind: type, of_arguments: bool = False
    ) -> None:
        self.place, self.kind, self.of_arguments = (
            recorder.place_of(calculation),
            kind,
            of_arguments,
        )
        self.length: Any = calculation.args[0] if calculation.op == "size" else None
        super().__init__(recorder, recorder.number(self.place, _TYPES[kind]))

    @classmethod
    def of(cls, recorder: Recorder, value: Any) -> Any:
        """Of an open size. Any other value stays as it is."""
        is_size = type(value) is Size
        return cls(recorder, Calculation("size", (value,)), int) if is_size else value

    @property  # type: ignore[misc]
    def __class__(self) -> type:
        """So that `isinstance` answers as it would for its value."""
        return self.kind

    def as_type(self, dtype: str) -> Any:
        return self.recorder.number(self.place, dtype)

    def as_length(self) -> Any:
        return self if self.length is None else self.length

    def _read(self, *args: Any, **options: Any) -> NoReturn:
        if self.of_arguments:
            raise PlannerError(
                "A Python number among the arguments has no value while it is planned, so it "
                "can't be an axis, a shape or a count, be converted, or be tested by `if`. Compute "
                "with it as it is, name it in pl.jit's static_argnames, or close over it. A list "
                "of numbers isn't an array: pass np.array(x)."
            )
        self.recorder.is_general = False
        raise NumberNeeded(repr(self))

    __index__ = __int__ = __float__ = __complex__ = __trunc__ = __round__ = _read
    __bool__ = __hash__ = __array__ = __format__ = __str__ = _read

    def __repr__(self) -> str:
        return f"Number({self.kind.__name__})" if self.length is None else repr(self.length)


def _calculated(op: str, *values: Any) -> Any:
    """None unless all are numbers."""
    if not all(type(each) in (Number, *KINDS.values()) for each in values):
        return None
    numbers = [each for each in values if type(each) is Number]
    recorder = numbers[0].recorder
    lengths = [each.length if type(each) is Number else each for each in values]
    if all(type(each) in (Size, int) for each in lengths):
        # A size that is 0 has to fail as a divisor.
        if op in _OF_SIZES[:4] or (op in _OF_SIZES and type(lengths[1]) is int and lengths[1]):
            return Number.of(recorder, OPERATORS[op](*lengths))
        if op in COMPARISONS:
            low, high = bounds(lengths[0] - lengths[1])
            outcomes = {OPERATORS[op](each, 0) for each in (low, high, min(max(0, low), high))}
            if len(outcomes) == 1:
                return outcomes.pop()
    examples = (each.kind(1) if type(each) is Number else each for each in values)
    kind = type(OPERATORS[op](*examples))
    places = (x.place if type(x) is Number else recorder.place_of(constant_of(x)) for x in values)
    of_arguments = any(each.of_arguments for each in numbers)
    return Number(recorder, Calculation(op, tuple(places)), kind, of_arguments)


def _operator(name: str, op: str, order: int) -> Callable[..., Any]:
    def method(*values: Any) -> Any:
        result = _calculated(op, *values[::order])
        if result is None and not isinstance(values[-1], Traced | np.ndarray | np.generic):
            return NotImplemented  # A list that is repeated asks for the value next.
        return getattr(Traced, name)(*values) if result is None else result

    return method


for _op in (*BINARY, *COMPARISONS, *UNARY):
    setattr(Number, f"__{_op}__", _operator(f"__{_op}__", _op, 1))
for _op in BINARY:
    setattr(Number, f"__r{_op}__", _operator(f"__r{_op}__", _op, -1))
Recorder.shown = Number.of
