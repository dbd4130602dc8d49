"""Expressions to calibrate on and to verify on. Calibration compiles each, so they are few."""

import itertools
from collections.abc import Callable, Iterator, Sequence
from functools import cache, partial, reduce

import numpy as np

from kernels_cl.dtypes import HALF_TYPES
from kernels_cl.generated.expression import READS, Expression, Term, Terms
from kernels_cl.generated.functions import FUNCTIONS
from kernels_cl.generated.problem import Elementwise, FusedReduce
from kernels_cl.operand import Operand, Shape

_Writer = Callable[[Terms, Callable[[int], int], Callable[[float], int]], int]
"""Adds an expression's terms, with the help of functions for a load and for a scalar."""
_FUNCTIONS_PER_CHECK = 24
_TABLE = 64


def _polynomial(t: Terms, x: Callable[[int], int], c: Callable[[float], int]) -> int:
    return reduce(lambda y, _: t.call("add", t.call("multiply", y, x(0)), c(0.5)), range(16), x(0))


def _softmax(t: Terms, x: Callable[[int], int], c: Callable[[float], int]) -> int:
    raised = t.call("exp", t.call("subtract", x(0), t.call("max", x(0))))
    return t.call("divide", raised, t.call("sum", raised))


def _layer_norm(t: Terms, x: Callable[[int], int], c: Callable[[float], int]) -> int:
    centred = t.call("subtract", x(0), t.call("divide", t.call("sum", x(0)), c(2.0**14)))
    spread = t.call("sqrt", t.call("add", t.call("sum", t.call("square", centred)), c(1)))
    return t.call("add", t.call("multiply", t.call("divide", centred, spread), x(1)), x(2))


def _rectified(t: Terms, x: Callable[[int], int], c: Callable[[float], int]) -> int:
    return t.call("maximum", t.call("add", t.call("multiply", x(0), x(1)), x(2)), c(0.5))


def _mixed(t: Terms, x: Callable[[int], int], c: Callable[[float], int]) -> int:
    """A long chain, with functions that a CPU calls."""
    y = t.call("log", t.call("add", t.call("square", t.call("subtract", x(0), x(1))), c(2)))
    y = t.call("where", t.call("less", x(2), y, dtype="bool"), t.call("tanh", y), x(3))
    return t.call("divide", t.call("cos", t.call("minimum", y, c(1))), t.call("add", x(0), c(2)))


def _looked_up(t: Terms, x: Callable[[int], int], c: Callable[[float], int]) -> int:
    """Any float makes an index: a hash of its digits, which stays within the table."""
    dtype = t[x(1)].dtype
    spread = t.call("multiply", t.cast(x(1), "float32"), t.scalar(8_000_024, "float32"))
    bits = t.call("bitwise_and", t.cast(spread, "int32"), t.scalar(_TABLE - 1, "int32"))
    return t.call("add", t.add(Term("take", dtype, (t.cast(bits, "int64"),))), x(2))


def _nearest(t: Terms, x: Callable[[int], int], c: Callable[[float], int]) -> int:
    return t.call("argmin", t.call("absolute", t.call("subtract", x(0), x(1))), dtype="int64")


def _length(t: Terms, x: Callable[[int], int], c: Callable[[float], int]) -> int:
    return t.call("sqrt", t.call("sum", t.call("square", t.call("add", x(0), x(1)))))


_MAPS: tuple[_Writer, ...] = (
    lambda t, x, c: x(0),
    _rectified,
    _mixed,
    _looked_up,
    lambda t, x, c: t.call("add", t.call("exp", x(0)), x(1)),
    _polynomial,
    lambda t, x, c: t.call("divide", x(0), t.call("sqrt", t.call("absolute", x(1)))),
    lambda t, x, c: t.call("gelu", t.call("tanh", x(0))),
)
_FOLDS: tuple[tuple[_Writer, bool], ...] = (
    (_softmax, False),
    (_length, True),
    (lambda t, x, c: t.call("sum", _mixed(t, x, c)), True),
    (_nearest, True),
    (_layer_norm, False),
    (lambda t, x, c: t.call("max", _looked_up(t, x, c)), True),
)
"""With whether the result is one for each row. 16-bit types get the first four of each kind."""


@cache
def _written(writer: _Writer, dtype: str) -> Expression:
    terms = Terms()
    load, scalar = partial(terms.load, dtype=dtype), partial(terms.scalar, dtype=dtype)
    return terms.expression(writer(terms, load, scalar))


def maps(dtype: str) -> list[Expression]:
    return [_written(writer, dtype) for writer in _MAPS[: 4 if dtype in HALF_TYPES else None]]


def folds(dtype: str) -> list[tuple[Expression, bool]]:
    chosen = _FOLDS[: 4 if dtype in HALF_TYPES else None]
    return [(_written(writer, dtype), per_row) for writer, per_row in chosen]


def _mask(expression: Expression) -> Term:
    return next(term for term in expression if (term.op, term.dtype) == ("scalar", "int32"))


def with_table(expression: Expression, rows: int) -> Expression:
    """Its `take` chooses from about so many rows, or fewer. The kernel stays the same."""
    mask, value = _mask(expression), np.int32(2 ** (max(2, rows).bit_length() - 1) - 1).tobytes()
    return tuple(term._replace(value=value) if term == mask else term for term in expression)


def _on(expression: Expression, layouts: Sequence[Operand]) -> tuple[Operand, ...]:
    """The layouts in turn, each with the type of the input that it is for. A `take` finds the rows
    of its table after one another, each as long as that layout's last axis."""
    reads = {term.slot: term for term in expression if term.op in READS}
    inputs = []
    for slot, each in zip(sorted(reads), itertools.cycle(layouts)):
        shape, strides, offset = each.shape, each.strides, each.offset
        if reads[slot].op == "take":
            length = shape[-1] if shape and strides[-1] else 1
            strides = (*(0 for _ in shape[1:]), *[int(length > 1)] * bool(shape), length)
            shape, offset = (*shape, _mask(expression).scalar.item() + 1), 0
        inputs.append(Operand(reads[slot].dtype, shape, strides, offset))
    return tuple(inputs)


def map_on(expression: Expression, out: Operand, *layouts: Operand) -> Elementwise:
    out = Operand(expression[-1].dtype, out.shape, out.strides, out.offset)
    return Elementwise(expression, out.shape, _on(expression, layouts), out)


def fold_on(expression: Expression, per_row: bool, first: Operand, *more: Operand) -> FusedReduce:
    space, dtype = first.shape, expression[-1].dtype
    order = sorted(range(len(space)), key=lambda axis: -abs(first.strides[axis]))
    out = Operand.dense(dtype, space[:-1]) if per_row else Operand.dense(dtype, space, order)
    return FusedReduce(expression, space, _on(expression, (first, *more)), out)


def _repeated(dtype: str, shape: Shape, axis: int) -> Operand:
    """Varies along one axis alone."""
    own = [length if each == axis % len(shape) else 1 for each, length in enumerate(shape)]
    return Operand.dense(dtype, own).broadcast_to(shape)


def _awkward(dtype: str, shape: Shape) -> list[Operand]:
    """Layouts of three axes: dense, transposed, with gaps and reversals, and broadcast."""
    a, b, c = shape
    picks = (range(a - 1, -1, -1), range(1, b + 1), range(0, 2 * c, 2))
    return [
        Operand.dense(dtype, shape),
        Operand.dense(dtype, shape, (0, 2, 1)),
        Operand.dense(dtype, (a, b + 1, 2 * c)).every(picks),
        _repeated(dtype, shape, 1),
    ]


def map_cases(dtype: str) -> Iterator[Elementwise]:
    for expression in maps(dtype):
        yield map_on(expression, *[Operand.dense(dtype, ())] * 2)
        for shape in ((3, 41, 37), (2, 12, 1100), (70, 3, 2), (3, 5, 48)):
            layouts = _awkward(dtype, shape)
            for turn in range(len(layouts)):
                out = layouts[2 if turn == 1 else 0]
                yield map_on(expression, out, *layouts[turn:], *layouts[:turn])


def fold_cases(dtype: str) -> Iterator[FusedReduce]:
    shapes = ((1, 1, 1), (2, 37, 3), (3, 12, 76), (1, 2, 9001), (1, 20, 1500), (3, 5, 48))
    for (expression, per_row), shape in itertools.product(folds(dtype), shapes):
        dense, turned, gapped, repeated = _awkward(dtype, shape)
        for first in (dense, turned, gapped):
            yield fold_on(expression, per_row, first, _repeated(dtype, shape, -1), repeated)


def map_checks(dtype: str) -> Iterator[Elementwise]:
    """Every function in a few long sums, and a `take`."""
    layouts = _awkward(dtype, (2, 5, 21))
    for kind in (dtype, "int32")[: 1 + (dtype == "float32")]:
        names = [name for name, function in FUNCTIONS.items() if function.template(kind)]
        for start in range(0, len(names), _FUNCTIONS_PER_CHECK):
            expression = _sum_of(names[start : start + _FUNCTIONS_PER_CHECK], kind)
            yield map_on(expression, layouts[0], *layouts)
    taken = (Term("load", "int64", slot=1), Term("take", dtype, (0,)))
    table = Operand(dtype, (6, 21, 9), (0, 1, 21))
    inputs = (table, _repeated("int64", (6, 21), 0))
    yield Elementwise(taken, (6, 21), inputs, Operand.dense(dtype, (6, 21)))


def _sum_of(names: Sequence[str], dtype: str) -> Expression:
    terms = Terms()
    x, y = terms.load(0, dtype), terms.load(1, dtype)
    total = terms.call("add", x, y)
    for name in names:
        template = FUNCTIONS[name].template(dtype)
        args = [x, y][: 1 + ("{1}" in template)]
        if name == "where":
            args = [terms.call("less", x, y, dtype="bool"), x, y]
        elif name == "arccosh":
            args = [terms.call("exp", x)]
        tests = template.startswith(("MASK", "(intv)", "signbit"))
        term = terms.call(name, *args, dtype="bool" if tests else dtype)
        total = terms.call("add", total, terms.cast(term, dtype))
    return terms.expression(total)


def fold_checks(dtype: str) -> Iterator[FusedReduce]:
    """The folds that the cases lack."""

    def places(t: Terms, x: Callable[[int], int], c: Callable[[float], int]) -> int:
        first, last = (t.call(op, x(0), dtype="int64") for op in ("argmin", "argmax"))
        count = t.call(
            "sum", t.cast(t.call("less", x(0), t.call("min", x(1)), dtype="bool"), "int64")
        )
        odd = t.call("prod", t.cast(t.call("greater", x(0), c(0), dtype="bool"), "int64"))
        return reduce(partial(t.call, "add"), (t.call("square", first), last, count, odd))

    for shape in ((2, 37, 3), (3, 6, 700)):
        dense, turned, _, repeated = _awkward(dtype, shape)
        for first in (dense, turned):
            yield fold_on(_written(places, dtype), True, first, repeated)
