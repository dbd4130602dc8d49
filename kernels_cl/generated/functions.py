"""The elementwise functions, by NumPy's names: their OpenCL C, and what they cost."""

from typing import NamedTuple

from kernels_cl.dtypes import TYPES

_CALLED = ("floor", "ceil", "trunc", "rint", "copysign")


class Function(NamedTuple):
    """In the templates, `{V}` is the vector type of the last argument and `{T}` its name.

    A boolean is an `int` of 0 or -1. An empty template means that there is no form for that kind.
    """

    floats: str
    integers: str = ""
    booleans: str = ""
    simple: float = 1
    """A guess at its cost, in three kinds of operation."""
    divisions: float = 0
    transcendental: float = 0
    steps: bool = False
    """Its result jumps, so it tells apart arguments that differ by a rounding."""

    @property
    def is_timed(self) -> bool:
        """Whether calibration measures it, since it may be more than a few instructions."""
        return bool(
            self.divisions or self.transcendental or self.floats.partition("(")[0] in _CALLED
        )

    def template(self, dtype: str) -> str:
        return {"float": self.floats, "bool": self.booleans}.get(TYPES[dtype].kind, self.integers)


def _everywhere(template: str, booleans: str = "") -> Function:
    return Function(template, template, booleans)


def _comparison(sign: str) -> Function:
    template = f"MASK({{0}} {sign} {{1}})"
    return Function(template, template, steps=True)


def _bitwise(template: str) -> Function:
    return Function("", template, template)


def _library(name: str, cost: float, arguments: str = "{0}") -> Function:
    return Function(f"{name}({arguments})", transcendental=cost)


def _rounding(name: str) -> Function:
    return Function(f"{name}({{0}})", "{0}", "{0}", simple=4, steps=True)


def _helper(name: str, floats: bool = True, **costs: float) -> Function:
    """One of two arguments in `floats.h` and `integers.h`."""
    template = f"{name}_{{T}}({{0}}, {{1}})"
    return Function(template * floats, template, "", **costs, steps=True)


_ZERO = "({V})(0)"
_WHERE = "where_{T}({0}, {1}, {2})"
_TWO = "{0}, {1}"

FUNCTIONS = {
    "add": _everywhere("{0} + {1}", "{0} | {1}"),
    "subtract": _everywhere("{0} - {1}"),
    "multiply": _everywhere("{0} * {1}", "{0} & {1}"),
    "divide": Function("{0} / {1}", divisions=1),
    "floor_divide": _helper("floor_divide", divisions=2, transcendental=2),
    "remainder": _helper("remainder", transcendental=2),
    "fmod": _helper("fmod", transcendental=2),
    "power": Function("power_{T}({0}, {1})", "power_{T}({0}, {1})", transcendental=5),
    "negative": _everywhere("-{0}"),
    "positive": _everywhere("{0}"),
    "absolute": Function("absolute_{T}({0})", f"{{0}} < {_ZERO} ? -{{0}} : {{0}}", "{0}"),
    "sign": Function("sign_{T}({0})", "sign_{T}({0})", simple=4, steps=True),
    "square": _everywhere("{0} * {0}"),
    "reciprocal": Function("({V})(1) / {0}", divisions=1),
    "sqrt": Function("sqrt({0})", divisions=1),
    "maximum": Function(
        "({0} >= {1}) | ({0} != {0}) ? {0} : {1}", "{0} > {1} ? {0} : {1}", "{0} | {1}", simple=3
    ),
    "minimum": Function(
        "({0} <= {1}) | ({0} != {0}) ? {0} : {1}", "{0} < {1} ? {0} : {1}", "{0} & {1}", simple=3
    ),
    "fmax": Function("({0} >= {1}) | ({1} != {1}) ? {0} : {1}", "{0} > {1} ? {0} : {1}", simple=3),
    "fmin": Function("({0} <= {1}) | ({1} != {1}) ? {0} : {1}", "{0} < {1} ? {0} : {1}", simple=3),
    "where": _everywhere(_WHERE, _WHERE),
    "equal": _comparison("=="),
    "not_equal": _comparison("!="),
    "less": _comparison("<"),
    "less_equal": _comparison("<="),
    "greater": _comparison(">"),
    "greater_equal": _comparison(">="),
    "isnan": Function("MASK({0} != {0})", "MASK({0} != {0})", "(intv)(0)", steps=True),
    "isinf": Function(
        "MASK(absolute_{T}({0}) == ({V})(INFINITY))", "(intv)(0)", "(intv)(0)", steps=True
    ),
    "isfinite": Function(
        "MASK(absolute_{T}({0}) < ({V})(INFINITY))", "(intv)(-1)", "(intv)(-1)", steps=True
    ),
    "signbit": Function("signbit_{T}({0})", steps=True),
    "copysign": Function("copysign({0}, {1})", simple=3),
    "bitwise_and": _bitwise("{0} & {1}"),
    "bitwise_or": _bitwise("{0} | {1}"),
    "bitwise_xor": _bitwise("{0} ^ {1}"),
    "invert": _bitwise("~{0}"),
    "left_shift": _helper("left_shift", floats=False, simple=3),
    "right_shift": _helper("right_shift", floats=False, simple=3),
    **{name: _rounding(name) for name in ("floor", "ceil", "trunc", "rint")},
    "exp": _library("exp_{T}", 1),
    "tanh": _library("tanh_{T}", 1.5),
    "erf": _library("erf_{T}", 2),
    **{name: _library(name, 2) for name in ("exp2", "expm1", "log", "log2", "log10", "log1p")},
    **{name: _library(f"{name}_{{T}}", 2) for name in ("sin", "cos", "tan")},
    "cbrt": _library("cbrt", 2),
    **{name: _library(name, 4) for name in ("sinh", "cosh", "erfc")},
    **{f"arc{name}": _library(f"a{name}", 3) for name in ("sin", "cos", "tan")},
    **{f"arc{name}": _library(f"a{name}", 5) for name in ("sinh", "cosh", "tanh")},
    "arctan2": _library("atan2", 4, _TWO),
    "hypot": _library("hypot", 2, _TWO),
    "logaddexp": _library("logaddexp_{T}", 3, _TWO),
    "expit": Function("expit_{T}({0})", divisions=1, transcendental=1),
    "silu": Function("{0} * expit_{T}({0})", divisions=1, transcendental=1),
    "gelu": Function("gelu_{T}({0})", simple=4, transcendental=2),
    "hardswish": Function("hardswish_{T}({0})", simple=6, divisions=1),
    "leaky_relu": Function(f"{{0}} < {_ZERO} ? {{0}} * {{1}} : {{0}}", simple=3),
}
