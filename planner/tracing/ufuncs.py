"""NumPy's ufuncs, and those of SciPy's that networks use, on traced values."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from costmodels import PlannerError
from kernels_cl.dtypes import FLOAT_TYPES, TYPES
from kernels_cl.faults import EXPONENTS
from kernels_cl.generated.expression import Terms
from kernels_cl.generated.functions import FUNCTIONS
from planner.ir.graph import type_name
from planner.tracing import complexes, products
from planner.tracing.assignment import fold_at
from planner.tracing.compositions import COMPOSED
from planner.tracing.pointwise import cast, filled, kind_of, mapped, where
from planner.tracing.refusals import plain_target, unsupported
from planner.tracing.scans import accumulated
from planner.tracing.traced import Traced, implements, recorder_of, traced

_ALIASES = {"fabs": "absolute", "conjugate": "positive", "float_power": "power"}
_LOGICAL = {
    **{f"logical_{name}": f"bitwise_{name}" for name in ("and", "or", "xor")},
    "logical_not": "invert",
}
_PRODUCTS = {"matmul": products.matmul, "vecdot": products.vecdot}
OTHER_NAMES = {*_ALIASES, *_LOGICAL, *_PRODUCTS}
"""Of the ufuncs that work, and aren't in `FUNCTIONS`."""
_REDUCING = {
    "add": "sum",
    "multiply": "prod",
    "minimum": "min",
    "maximum": "max",
    "logical_and": "all",
    "logical_or": "any",
}
_COMPARISONS = ("equal", "not_equal", "less", "less_equal", "greater", "greater_equal")
_POWERS = {0.5: "sqrt", -1: "reciprocal", 1: "positive", 2: "square"}
_FEW_FACTORS = (3, 4, -2, -3, 1.5, 2.5, -0.5, -1.5, -2.5)
"""The exponents that take a few products or quotients, and a root at most."""


@implements(np.ufunc)
def _ufunc(ufunc: np.ufunc, method: str, inputs: Sequence[Any], options: dict[str, Any]) -> Any:
    name, (out, *more) = ufunc.__name__, options.pop("out", (None,))
    if any(map(complexes.is_complex, inputs)):
        return complexes.applied(ufunc, method, inputs, options | {"out": (out,)})
    if method == "at":
        return fold_at(name, *inputs) if inputs[2:] else unsupported(f"np.{name}.at")
    if options.pop("is_unshared", False):
        out = traced(recorder_of(*inputs), out).as_array()
        inputs = out, *inputs[1:]
    if not isinstance(out, Traced | None):
        plain_target(f"np.{name}")
    if any(each is not None for each in more):
        unsupported(f"np.{name} with out=")
    if method == "reduce" and name in _REDUCING:
        result = getattr(np, _REDUCING[name])(inputs[0], **{"axis": 0} | options)
    elif method == "accumulate" and name in _REDUCING:
        result = accumulated(ufunc, inputs[0], **options)
    elif name in COMPOSED and method == "__call__" and not options:
        result = COMPOSED[name](*inputs)
    else:
        chosen = options.pop("where", True)
        result = _called(ufunc, method, inputs, options)
        if chosen is not True:
            result = where(chosen, result, result.dtype.type(0) if out is None else out)
    return result if out is None else out.receive(result)


def _called(ufunc: np.ufunc, method: str, inputs: Sequence[Any], options: dict[str, Any]) -> Traced:
    name = ufunc.__name__
    if method == "outer":
        a, b = (traced(recorder_of(*inputs), each) for each in inputs)
        inputs, method = (a[(..., *[None] * b.ndim)], b), "__call__"
    known = name in OTHER_NAMES or name in FUNCTIONS
    if method != "__call__" or not known:
        unsupported(f"np.{name}" + f".{method}" * (method != "__call__"))
    dtype = options.pop("dtype", None) if name not in _PRODUCTS else None
    if options:
        unsupported(f"np.{name} with {', '.join(options)}=")
    if name in _PRODUCTS:
        return _PRODUCTS[name](*inputs).detached()
    result = _elementwise(ufunc, inputs, dtype)
    if any(type(each) is Traced and each.is_weak for each in inputs):
        result.is_weak = not any(isinstance(kind_of(each), np.dtype) for each in inputs)
    return result


def _elementwise(ufunc: np.ufunc, values: Sequence[Any], dtype: Any) -> Traced:
    name = ufunc.__name__
    if name in _COMPARISONS and (compared := _across_ranges(ufunc, *values)) is not None:
        return compared
    *given, wanted = (
        ["bool"] * (len(values) + 1) if name in _LOGICAL else _loop(ufunc, values, dtype)
    )
    op = _LOGICAL.get(name) or _ALIASES.get(name, name)
    if given[0] == "bool" and not FUNCTIONS[op].booleans:
        given = ["int32"] * len(given)
    if len(set(given)) > 1 or not FUNCTIONS[op].template(given[0]):
        unsupported(f"np.{name} of {' and '.join(given)}", "Convert them with astype first.")
    if op == "power" and not isinstance(values[1], Traced):
        if wanted not in FLOAT_TYPES:
            EXPONENTS.check(np.asarray(values[1]))
        if np.ndim(values[1]) == 0 and float(values[1]) in (*_POWERS, *_FEW_FACTORS):
            return _small_power(values[0], float(values[1]), wanted)

    def write(terms: Terms, *args: int) -> int:
        compares = wanted == "bool" and op not in ("fmax", "fmin")
        return terms.cast(terms.call(op, *args, dtype="bool" if compares else None), wanted)

    return mapped(recorder_of(*values), values, given, write)


def _across_ranges(ufunc: np.ufunc, a: Any, b: Any) -> Traced | None:
    """Compares integers exactly where no type holds both. None for all other values."""
    recorder, kinds = recorder_of(a, b), (kind_of(a), kind_of(b))
    for order in (1, -1):
        (first, second), (own, other) = (a, b)[::order], kinds[::order]
        if not (isinstance(own, np.dtype) and own.kind in "iu"):
            continue
        if type(second) is int and not np.iinfo(own).min <= second <= np.iinfo(own).max:
            answer = ufunc(*(0, 1 if second > 0 else -1)[::order])
            return filled(recorder, first.shape, answer, "bool").as_array(False)
        if own.kind == "i" and isinstance(other, np.dtype) and other == np.uint64:
            signed = traced(recorder, first)
            unsigned = ufunc(*(cast(recorder, signed, "uint64"), second)[::order])
            return where(signed < 0, ufunc(*(-1, 0)[::order]), unsigned).as_array(False)
    return None


def _loop(ufunc: np.ufunc, values: Sequence[Any], dtype: Any) -> list[str]:
    """The types that NumPy would compute in, with the result's last."""
    kinds = [each if isinstance(each, np.dtype) else type(each) for each in map(kind_of, values)]
    if not any(isinstance(each, np.dtype) for each in kinds):
        kinds = list(map(np.dtype, kinds))
    options: dict[str, Any] = {}
    if dtype is not None:
        options["signature"] = (*[None] * len(values), np.dtype(dtype))
    try:
        return list(map(type_name, ufunc.resolve_dtypes((*kinds, None), **options)))
    except TypeError as error:
        raise PlannerError(f"np.{ufunc.__name__} can't take these types: {error}") from error


def _small_power(x: Traced, exponent: float, dtype: str) -> Traced:
    """`pow` takes as long as dozens of products."""

    def write(terms: Terms, base: int) -> int:
        if exponent in _POWERS:
            return terms.call(_POWERS[exponent], base)
        held = TYPES[dtype].held
        base = terms.cast(base, held)
        if exponent in (3, 4):
            square = terms.call("square", base)
            last = base if exponent == 3 else square
            return terms.cast(terms.call("multiply", square, last), dtype)
        whole, half = divmod(abs(exponent), 1)
        if half:  # As `pow` has it, -inf and -0 then give what inf and 0 do.
            endless = terms.call("equal", base, terms.scalar(-np.inf, held), dtype="bool")
            base = terms.call("where", endless, terms.call("absolute", base), base)
        result, *others = [base] * int(whole) + [terms.call("sqrt", base)] * bool(half)
        result = terms.call("reciprocal", result) if exponent < 0 else result
        for factor in others:
            result = terms.call("divide" if exponent < 0 else "multiply", result, factor)
        return terms.cast(terms.call("absolute", result) if half else result, dtype)

    return mapped(x.recorder, [x], [dtype], write)
