"""Computes an expression with NumPy."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from kernels_cl.activations import by_numpy
from kernels_cl.dtypes import FLOAT_TYPES, TYPES
from kernels_cl.faults import EXPONENTS, index_bounds
from kernels_cl.generated.expression import FOLDS, Expression, Term, is_rounded
from kernels_cl.operand import Shape, without_repeats

_Array = NDArray[Any]


def evaluate(
    expression: Expression,
    inputs: Sequence[_Array],
    space: Shape,
    wide: bool = False,
    lax: bool = False,
) -> _Array:
    """A result that broadcasts to `space`, whose last axis is the one that folds run along.

    16-bit floats are computed in float32, and with `wide`, every float in float64. With `lax`,
    a value that is out of bounds gives what it does in a kernel, and no error.
    """

    def held(dtype: str) -> str:
        return "float64" if wide and dtype in FLOAT_TYPES else TYPES[dtype].held

    last_use = {arg: number for number, term in enumerate(expression) for arg in term.args}
    values: dict[int, _Array] = {}
    with np.errstate(all="ignore"):
        for number, term in enumerate(expression):
            args = [
                values[arg].astype(expression[arg].dtype).astype(values[arg].dtype)
                if is_rounded(expression, term, arg)
                else values[arg]
                for arg in term.args
            ]
            values[number] = np.asarray(_value(term, args, inputs, space, lax), held(term.dtype))
            for arg in term.args:
                if last_use[arg] == number:
                    values.pop(arg, None)
    return values[len(expression) - 1]


def integer_way(dtype: str) -> str:
    """The type through which a float becomes this integer.

    NumPy leaves a value out of range to the processor. clplan does everywhere what x86-64 does: the
    value is cut to an int32 or an int64, whose least stands for any that doesn't fit, and wraps.
    """
    return "int64" if dtype in ("uint32", "int64", "uint64") else "int32"


def _value(
    term: Term, args: list[_Array], inputs: Sequence[_Array], space: Shape, lax: bool
) -> Any:
    if term.op == "load":
        return without_repeats(inputs[term.slot])
    if term.op == "take":
        return _take(inputs[term.slot], args[0], lax)
    if term.op == "scalar":
        return term.scalar
    if term.op == "cast":
        return _cast(args[0], term.dtype)
    if term.op in FOLDS:
        return _fold(term.op, np.broadcast_to(args[0], (*args[0].shape[:-1], space[-1])))
    if term.op == "power" and TYPES[term.dtype].kind == "signed":
        if lax:
            return np.power(*(each.astype(np.uint64) for each in args)).astype(term.dtype)
        EXPONENTS.check(args[1])
    return by_numpy(term.op)(*args)


def _cast(x: _Array, dtype: str) -> _Array:
    if x.dtype.kind == "f" and np.dtype(dtype).kind in "iu":
        if dtype == "uint64":
            x = np.where(x >= 2.0**64, 0, np.where(x >= 2.0**63, x - 2.0**64, x))
        low = float(np.iinfo(integer_way(dtype)).min)
        x = np.where((x >= low) & (x < -low), x, low).astype(integer_way(dtype))
    return x.astype(dtype)


def _take(table: _Array, index: _Array, lax: bool = False) -> _Array:
    if lax:
        inside = (-table.shape[-1] <= index) & (index < table.shape[-1])
        return np.where(inside, _take(table, index * inside), table.dtype.type(0))
    index_bounds(table.shape[-1]).check(index)
    table = without_repeats(table)
    places = np.array(index[..., None] % table.shape[-1], ndmin=table.ndim)
    return np.take_along_axis(table, places, -1)[..., 0]


def _fold(op: str, terms: _Array) -> Any:
    options = {}
    if op in ("min", "max") and terms.dtype.kind in "iu":
        limits = np.iinfo(terms.dtype)
        options["initial"] = limits.max if op == "min" else limits.min
    return getattr(np, op)(terms, axis=-1, keepdims=True, **options)
