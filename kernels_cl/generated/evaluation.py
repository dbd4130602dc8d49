"""Computes an expression with NumPy."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from kernels_cl.activations import by_numpy
from kernels_cl.generated.expression import FOLDS, Expression, Term
from kernels_cl.generated.functions import FUNCTIONS
from kernels_cl.operand import Shape, without_repeats

_Array = NDArray[Any]


def evaluate(
    expression: Expression, inputs: Sequence[_Array], space: Shape, wide: bool = False
) -> _Array:
    """A result that broadcasts to `space`, whose last axis is the one that folds run along.

    float16 is computed in float32, and with `wide`, every float in float64.
    """

    def held(dtype: str) -> str:
        return "float64" if wide and dtype[0] == "f" else dtype.replace("float16", "float32")

    last_use = {arg: number for number, term in enumerate(expression) for arg in term.args}
    values: dict[int, _Array] = {}
    with np.errstate(all="ignore"):
        for number, term in enumerate(expression):
            args = [values[arg] for arg in term.args]
            if term.args and expression[term.args[-1]].dtype == "float16" and jumps(term):
                args = [arg.astype("float16").astype(arg.dtype) for arg in args]
            values[number] = np.asarray(_value(term, args, inputs, space), held(term.dtype))
            for arg in term.args:
                if last_use[arg] == number:
                    values.pop(arg, None)
    return values[len(expression) - 1]


def jumps(term: Term) -> bool:
    """Whether rounding its float16 arguments can change its result by more than a rounding."""
    if term.op in FUNCTIONS:
        return FUNCTIONS[term.op].steps
    return term.op.startswith("arg") or (term.op == "cast" and term.dtype[0] != "f")


def _value(term: Term, args: list[_Array], inputs: Sequence[_Array], space: Shape) -> Any:
    if term.op == "load":
        return without_repeats(inputs[term.slot])
    if term.op == "take":
        return _take(inputs[term.slot], args[0], term.dtype)
    if term.op == "scalar":
        return term.scalar
    if term.op == "cast":
        return args[0].astype(term.dtype)
    if term.op in FOLDS:
        return _fold(term.op, np.broadcast_to(args[0], (*args[0].shape[:-1], space[-1])))
    return by_numpy(term.op)(*args)


def _take(table: _Array, index: _Array, dtype: str) -> _Array:
    """An index that is out of range gives NaN, or 0."""
    length = table.shape[-1]
    valid = (index >= -length) & (index < length)
    table = without_repeats(table)
    places = np.where(valid, index, 0) % table.shape[-1]
    taken = np.take_along_axis(table, np.array(places[..., None], ndmin=table.ndim), -1)[..., 0]
    return np.where(valid, taken, table.dtype.type(math.nan if dtype[0] == "f" else 0))


def _fold(op: str, terms: _Array) -> Any:
    options = {}
    if op in ("min", "max") and terms.dtype.kind in "iu":
        limits = np.iinfo(terms.dtype)
        options["initial"] = limits.max if op == "min" else limits.min
    return getattr(np, op)(terms, axis=-1, keepdims=True, **options)
