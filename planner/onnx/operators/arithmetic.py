"""Elementwise arithmetic, comparisons and matrix products."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial, reduce
from typing import Any

import numpy as np

from costmodels import PlannerError
from kernels_cl.dtypes import HALF_TYPES, is_float
from planner.api.operations import basic
from planner.api.operations.norms import log_of_sum
from planner.onnx.operators.registry import one_of, operator
from planner.onnx.operators.values import alike, as_kernels, as_type, rounded_once, widened
from planner.tracing import Traced

_LARGEST = float(np.finfo(np.float32).max)
_UNARY: dict[str, Callable[[Any], Any]] = {
    **{name: getattr(np, name.lower()) for name in ("Abs", "Ceil", "Floor", "Sign", "Sqrt")},
    **{name: getattr(np, name.lower()) for name in ("Exp", "Expm1", "Log1p", "Reciprocal")},
    **{name: getattr(np, name.lower()) for name in ("Sin", "Cos", "Tan", "Sinh", "Cosh", "Tanh")},
    **{f"A{x}": getattr(np, f"arc{x}") for x in ("sin", "cos", "tan", "sinh", "cosh", "tanh")},
    "Neg": np.negative,
    "Round": np.rint,
    "IsNaN": np.isnan,
    "Not": np.logical_not,
    "BitwiseNot": np.invert,
    "Erf": lambda x: as_type(basic.erf(x), x.dtype),
    "Identity": lambda x: x,
}
_BINARY: dict[str, Callable[[Any, Any], Any]] = {
    "Add": np.add,
    "Sub": np.subtract,
    "Mul": np.multiply,
    "Equal": np.equal,
    "Less": np.less,
    "LessOrEqual": np.less_equal,
    "Greater": np.greater,
    "GreaterOrEqual": np.greater_equal,
    **{name: getattr(np, f"logical_{name.lower()}") for name in ("And", "Or", "Xor")},
    **{f"Bitwise{name}": getattr(np, f"bitwise_{name.lower()}") for name in ("And", "Or", "Xor")},
}
_VARIADIC: dict[str, Callable[[Any, Any], Any]] = {
    "Sum": np.add,
    "Max": np.maximum,
    "Min": np.minimum,
}


def _register(name: str, function: Callable[..., Any], folds: bool) -> None:
    operator(name)(lambda *values: reduce(function, alike(values)) if folds else function(*values))


for _name, _function in (_UNARY | _BINARY | _VARIADIC).items():
    _register(_name, _function, folds=_name not in _UNARY)


@operator("Log")
def _log(x: Any) -> Any:
    """A log-softmax that is written out is as exact as the operator."""
    if isinstance(x, Traced) and x.node.formula and x.node.formula.plain == "sum":
        total, (terms,), recorder = x.node, x.node.inputs, x.recorder
        if terms.formula and terms.formula.expression[-1].op == "exp":
            return log_of_sum(
                Traced(recorder, terms), lambda y: recorder.add(replace(total, inputs=(y.node,)))
            )
    return np.log(x)


@operator("Mean")
def _mean(*values: Any) -> Any:
    return rounded_once(lambda *each: reduce(np.add, each) / len(each))(*alike(values))


@operator("Div")
def divide(a: Any, b: Any) -> Any:
    """Integers round towards zero."""
    alike((a, b))
    if is_float(a.dtype):
        return a / b
    return (a - np.fmod(a, b) if a.dtype.kind == "i" else a) // b


@operator("Mod")
def _mod(a: Any, b: Any, *, fmod: int = 0) -> Any:
    return (np.fmod if fmod else np.remainder)(*alike((a, b)))


@operator("Pow")
def _pow(x: Any, y: Any) -> Any:
    """The result has the type of the base, which may not hold the exponent."""
    if not isinstance(y, Traced):
        y = y.reshape(()) if y.size == 1 and y.ndim <= x.ndim else y
        if is_float(x.dtype) and y.astype(x.dtype).tolist() == y.tolist():
            y = y.astype(x.dtype)
    if is_float(x.dtype) and not is_float(y.dtype):
        # A large exponent rounds to an even float, so the sign is found apart.
        size = np.power(base := np.abs(widened(x)), as_type(y, base.dtype))
        return as_type(np.where(np.signbit(x) & (y & 1 == 1), -size, size), x.dtype)
    # Integers wrap alike with a sign and without, so it is the exponent's that must be kept.
    wider = max(y.dtype, x.dtype, key=lambda each: each.itemsize)
    dtype = np.result_type(x.dtype if is_float(x.dtype) else float, y.dtype)
    dtype = dtype if is_float(y.dtype) else wider
    base, y = as_type(x, dtype), as_type(y, dtype)
    if isinstance(y, Traced):
        return as_type(np.power(base, y), x.dtype)
    return as_type(as_kernels(lambda each: np.power(each, y), base), x.dtype)


@operator("BitShift")
def _bit_shift(x: Any, y: Any, *, direction: str) -> Any:
    one_of("direction", direction, ("LEFT", "RIGHT"))
    return x << y if direction == "LEFT" else x >> y


@operator("IsInf")
def _is_inf(x: Any, *, detect_negative: int = 1, detect_positive: int = 1) -> Any:
    if detect_negative and detect_positive:
        return np.isinf(x)
    return x == (-np.inf if detect_negative else np.inf if detect_positive else np.nan)


@operator("Where")
def _where(condition: Any, x: Any, y: Any) -> Any:
    return np.where(condition, *alike((x, y)))


@operator("Clip")
def _clip(x: Any, min: Any = None, max: Any = None, *, opset: int) -> Any:
    """Before opset 11, the bounds are attributes, whose defaults are the ends of float32."""
    if opset < 11:
        min, max = -_LARGEST if min is None else min, _LARGEST if max is None else max
    x = x if min is None else np.maximum(x, min)
    return x if max is None else np.minimum(x, max)


@operator("Cast")
def _cast(x: Any, *, to: str, saturate: int = 1, round_mode: str = "up") -> Any:
    """The other attributes are for 8-bit floats."""
    return as_type(x, to)


@operator("CastLike")
def _cast_like(x: Any, target: Any, *, saturate: int = 1, round_mode: str = "up") -> Any:
    return as_type(x, target.dtype)


@operator("MatMul", limit="floats")
def _matmul(a: Any, b: Any) -> Any:
    return np.matmul(*alike((a, b)))


@operator("Gemm", limit="floats")
def _gemm(
    a: Any,
    b: Any,
    c: Any = None,
    *,
    alpha: float = 1.0,
    beta: float = 1.0,
    transA: int = 0,
    transB: int = 0,
) -> Any:
    if b.ndim != 2:
        raise PlannerError(f"its second input must be a matrix, not {b.shape}")
    dtype = alike((a, b))[0].dtype
    if dtype in HALF_TYPES and (alpha != 1 or beta not in (0, 1)):
        # The factors are float32, and may bring back what float16 doesn't hold.
        a, b, c = widened(a), widened(b), None if c is None else widened(c)
    y = np.matmul(a.mT if transA and a.ndim > 1 else a, b.T if transB else b)
    y = y if alpha == 1 else y * alpha
    return as_type(y if c is None or beta == 0 else y + (c if beta == 1 else c * beta), dtype)


@operator("Einsum", limit="floats, where two operands are multiplied")
def _einsum(*values: Any, equation: str) -> Any:
    """From the left, two operands at a time."""
    if len(values) > 2 and values[0].dtype in HALF_TYPES:
        # A pair's product is an array, which float16 would round or overflow.
        wide = (each.astype(np.float32) for each in values)
        return _einsum(*wide, equation=equation).astype(values[0].dtype)
    given, arrow, wanted = equation.replace(" ", "").partition("->")
    terms, operands = given.split(","), list(alike(values))
    if not arrow:
        once = sorted(label for label in given if label.isalpha() and given.count(label) == 1)
        wanted = "..." * ("..." in given) + "".join(once)
    while len(terms) > 2:
        pair, later = ",".join(terms[:2]), "".join([*terms[2:], wanted])
        kept = dict.fromkeys(label for label in pair if label.isalpha() and label in later)
        terms[:2] = ["..." * ("..." in pair) + "".join(kept)]
        operands[:2] = [as_kernels(partial(np.einsum, f"{pair}->{terms[0]}"), *operands[:2])]
    return as_kernels(partial(np.einsum, f"{','.join(terms)}->{wanted}"), *operands)
