"""Arithmetic on Python numbers and sizes, which the host does at each call, as Python would."""

import operator
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from costmodels import PlannerError
from planner.ir.sizes import Sizes
from planner.ir.templates import resolved

BINARY = (
    *("add", "sub", "mul", "truediv", "floordiv", "mod", "pow"),
    *("lshift", "rshift", "and", "or", "xor"),
)
COMPARISONS = ("eq", "ne", "lt", "le", "gt", "ge")
UNARY = ("neg", "pos", "abs", "invert")
OPERATORS: dict[str, Callable[..., Any]] = {
    name: getattr(operator, f"__{name}__") for name in (*BINARY, *COMPARISONS, *UNARY)
}
KINDS: dict[str, type] = {"bool": bool, "int": int, "float": float}


class Calculation(NamedTuple):
    """`op` is one of `OPERATORS`, one of `KINDS` for a constant, `size` or `argument`."""

    op: str
    args: tuple[int, ...] = ()
    """The numbers of earlier ones. A size has its length here, and an argument its position among
    those that are numbers."""
    text: str = ""
    """Of a constant. Unlike its value, it tells 0 from -0."""


def constant_of(value: bool | int | float) -> Calculation:
    return Calculation(type(value).__name__, text=repr(value))


def value_of(
    calculation: Calculation, earlier: Sequence[Any], numbers: Sequence[Any], sizes: Sizes
) -> Any:
    op, args, text = calculation
    if op in OPERATORS:
        try:
            return OPERATORS[op](*(earlier[each] for each in args))
        except (ArithmeticError, ValueError) as error:
            raise PlannerError(f"Arithmetic on this call's numbers fails: {error}.") from error
    if op in KINDS:
        return text == "True" if op == "bool" else KINDS[op](text)
    return numbers[args[0]] if op == "argument" else resolved(args[0], sizes)


def as_array(value: Any, dtype: str) -> NDArray[Any]:
    """A power may turn out a fraction, or a complex number."""
    try:
        if isinstance(value, float) and np.dtype(dtype).kind in "iu":
            raise TypeError("it isn't an int")
        with np.errstate(over="ignore"):
            return np.array(value, dtype)
    except (OverflowError, TypeError) as error:
        raise PlannerError(
            f"The number {value!r} can't be {dtype} here ({error}). Convert the array that it "
            "meets to a wider type, or pass a float."
        ) from error


def numbers_of(graph: Any, numbers: Sequence[Any], sizes: Sizes) -> list[NDArray[Any]]:
    """The inputs of a graph that are numbers, for one call."""
    values: list[Any] = []
    for calculation in graph.calculations:
        values.append(value_of(calculation, values, numbers, sizes))
    return [as_array(values[x.attributes], x.dtype) for x in graph.inputs if x.is_number]
