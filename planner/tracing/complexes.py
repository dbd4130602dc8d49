"""Complex values, as two traced arrays. They come from Fourier transforms and from `1j`."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, NoReturn

import numpy as np

from planner.tracing.refusals import unsupported
from planner.tracing.traced import Traced, Wrapper, call, recorder_of, traced

_ON_BOTH_PARTS = {
    *("sum", "mean", "cumsum", "copy", "reshape", "ravel", "transpose", "swapaxes", "moveaxis"),
    *("squeeze", "expand_dims", "flip", "roll", "fftshift", "ifftshift", "zeros_like", "take"),
}


class Complex(Wrapper):
    def __init__(self, real: Any, imag: Any) -> None:
        self.real, self.imag = real, imag
        self.dtype = np.result_type(real.dtype, 1j)

    @classmethod
    def of(cls, real: Any, imag: Any) -> "Complex":
        """The parts get one shape, one type and memory of their own."""
        dtype = np.finfo(np.result_type(np.result_type(real, imag), 1j)).dtype
        parts: Any = np.broadcast_arrays(
            *(traced(recorder_of(real, imag), x) for x in (real, imag))
        )
        return cls(*(each.astype(dtype).as_array(False) for each in parts))

    def conj(self) -> "Complex":
        return Complex.of(self.real, -self.imag)

    conjugate = conj

    def as_traced(self) -> NoReturn:
        unsupported("this use of a complex array", "Take its .real and its .imag, or np.abs of it.")

    def __len__(self) -> int:
        return len(self.real)

    def __getitem__(self, index: Any) -> "Complex":
        return Complex(self.real[index], self.imag[index])

    def __setitem__(self, index: Any, value: Any) -> None:
        real, imag = (x.copy() if type(x) is Traced else x for x in _parts(value))
        self.real[index], self.imag[index] = real, 0 if imag is None else imag

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *inputs: Any, **options: Any) -> Any:
        return applied(ufunc, method, inputs, options)

    def __array_function__(self, function: Any, types: Any, args: Any, options: Any) -> Any:
        name, (first, *rest) = function.__name__, args or [None]
        if name in ("real", "imag", "shape", "ndim", "size"):
            return getattr(self, name)
        if name == "angle" and not (rest or options):
            return np.arctan2(self.imag, self.real)
        if name in _ON_BOTH_PARTS and first is self and not {"dtype", "out"} & options.keys():
            return Complex(*(function(x, *rest, **options) for x in (self.real, self.imag)))
        if name == "where" and len(rest) == 2:
            pairs = zip(
                *([0 if x is None else x for x in _parts(each)] for each in rest), strict=True
            )
            return Complex.of(*(np.where(first, *pair) for pair in pairs))
        if function.__module__ not in ("numpy.fft", "numpy.linalg") or name == "norm":
            self.as_traced()
        return call(function, *args, **options)

    def __getattr__(self, name: str) -> Any:
        if name in ("shape", "ndim", "size"):
            return getattr(self.real, name)
        if name == "T":
            return Complex(self.real.T, self.imag.T)
        if name in _ON_BOTH_PARTS and hasattr(np.ndarray, name):
            return lambda *args, **options: Complex(
                *(getattr(x, name)(*args, **options) for x in (self.real, self.imag))
            )
        if hasattr(np.ndarray, name) and not name.startswith("_"):
            self.as_traced()
        raise AttributeError(name)


def is_complex(value: Any) -> bool:
    if isinstance(value, np.ndarray | np.generic):
        return value.dtype.kind == "c"
    return type(value) in (Complex, complex)


def applied(ufunc: np.ufunc, method: str, inputs: Sequence[Any], options: dict[str, Any]) -> Any:
    (out,), rule = options.pop("out", (None,)), _RULES.get(ufunc.__name__)
    if rule is None or method != "__call__" or options or type(out) not in (Complex, type(None)):
        unsupported(f"this np.{ufunc.__name__} of complex values", "Work on .real and .imag.")
    result = rule(*(part for each in inputs for part in _parts(each)))
    result = Complex.of(*result) if isinstance(result, tuple) else result
    if out is not None:
        out[...] = result
    return result if out is None else out


def _parts(value: Any) -> tuple[Any, Any]:
    """A real value has None for its second."""
    return (value.real, value.imag) if is_complex(value) else (value, None)


def _sum(function: Callable[..., Any], a: Any, b: Any, c: Any, d: Any) -> tuple[Any, Any]:
    real = function(a, c)
    return real, function(*(real.dtype.type(0) if x is None else x for x in (b, d)))


def _product(function: Callable[..., Any], a: Any, b: Any, c: Any, d: Any) -> tuple[Any, Any]:
    if b is None or d is None:
        return function(a, c), function(a, d) if b is None else function(b, c)
    return function(a, c) - function(b, d), function(a, d) + function(b, c)


def _quotient(a: Any, b: Any, c: Any, d: Any) -> tuple[Any, Any]:
    """Through the divisor's modulus, whose square could overflow."""
    if d is None:
        return a / c, b / c
    modulus = abs(complex(c, d)) if type(c) is float else np.hypot(c, d)
    real, imag = _product(np.multiply, a, b, c / modulus, -d / modulus)
    return real / modulus, imag / modulus


def _power(a: Any, b: Any, c: Any, d: Any) -> tuple[Any, Any]:
    if d is not None or type(c) not in (int, float) or c != 2:
        unsupported("a complex power other than a square", "Multiply, or use np.exp.")
    return _product(np.multiply, a, b, a, b)


_RULES: dict[str, Callable[..., Any]] = {
    "add": partial(_sum, np.add),
    "subtract": partial(_sum, np.subtract),
    "multiply": partial(_product, np.multiply),
    "matmul": partial(_product, np.matmul),
    "divide": _quotient,
    "power": _power,
    "square": lambda a, b: _product(np.multiply, a, b, a, b),
    "negative": lambda a, b: (-a, -b),
    "positive": lambda a, b: (a, b),
    "conjugate": lambda a, b: (a, -b),
    "absolute": np.hypot,
    "exp": lambda a, b: (np.exp(a) * np.cos(b), np.exp(a) * np.sin(b)),
}
