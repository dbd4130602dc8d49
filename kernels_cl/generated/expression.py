"""What a generated kernel computes: a flat list of terms, so that no depth needs recursion."""

from collections.abc import Collection, Iterable, Sequence
from typing import Any, NamedTuple

import numpy as np

from kernels_cl.dtypes import FLOAT_TYPES, HALF_TYPES, TYPES
from kernels_cl.generated.functions import FUNCTIONS

FOLDS = ("sum", "prod", "min", "max", "argmin", "argmax")
READS = ("load", "take")

_EXACT = {
    *(*READS, "scalar", "cast", "min", "max", "minimum", "maximum", "where"),
    *("negative", "positive", "absolute"),
}
"""Their results need no rounding to 16 bits."""

MAX_INPUTS = 8
MAX_SCALARS = 20
"""With `MAX_INPUTS`, what fits the 1,024 bytes of arguments that every device takes."""
MAX_TERMS = 96


class Term(NamedTuple):
    """`op` is `load`, `take`, `scalar`, `cast`, one of `FOLDS`, or a name in `FUNCTIONS`."""

    op: str
    dtype: str
    args: tuple[int, ...] = ()
    """The numbers of earlier terms. A `take` has one, which is an int64 index."""
    slot: int = 0
    """Which input a `load` or a `take` reads."""
    value: bytes = b""
    """A scalar's bytes, which unlike floats tell 0 from -0 and find NaN equal to itself."""

    @property
    def scalar(self) -> Any:
        return np.frombuffer(self.value, self.dtype)[0]


Expression = tuple[Term, ...]
"""Its last term is its result."""


class Terms:
    """Collects an expression, and gives equal terms one number."""

    def __init__(self) -> None:
        self._numbers: dict[Term, int] = {}
        self._terms: list[Term] = []

    def __getitem__(self, number: int) -> Term:
        return self._terms[number]

    def add(self, term: Term) -> int:
        number = self._numbers.setdefault(term, len(self._terms))
        if number == len(self._terms):
            self._terms.append(term)
        return number

    def load(self, slot: int, dtype: str) -> int:
        return self.add(Term("load", dtype, slot=slot))

    def scalar(self, value: Any, dtype: str) -> int:
        with np.errstate(over="ignore"):
            return self.add(Term("scalar", dtype, value=np.array(value, dtype).tobytes()))

    def call(self, op: str, *args: int, dtype: str | None = None) -> int:
        """The result has the type of the last argument, unless `dtype` says otherwise."""
        return self.add(Term(op, dtype or self[args[-1]].dtype, args))

    def cast(self, number: int, dtype: str) -> int:
        return number if self[number].dtype == dtype else self.add(Term("cast", dtype, (number,)))

    def copy(self, term: Term, numbers: Sequence[int], slot: int = 0) -> int:
        """A term of another expression, whose earlier terms have `numbers` here."""
        args = tuple([numbers[arg] for arg in term.args])
        if args == term.args and slot == term.slot:
            return self.add(term)
        return self.add(Term(term.op, term.dtype, args, slot, term.value))

    def expression(self, result: int) -> Expression:
        """Without the terms that `result` doesn't need."""
        kept = needed(self._terms, [result])
        if len(kept) == len(self._terms):
            return tuple(self._terms)
        new = {old: number for number, old in enumerate(kept)}
        terms = (self._terms[old] for old in kept)
        return tuple(term._replace(args=tuple(new[arg] for arg in term.args)) for term in terms)


def needed(terms: Sequence[Term], results: Iterable[int], known: Collection[int] = ()) -> list[int]:
    """In order, the terms that these results are computed from, as far back as `known` ones."""
    wanted, found = set(results), []
    for number in range(max(wanted, default=-1), -1, -1):
        if number in wanted and number not in known:
            wanted.update(terms[number].args)
            found.append(number)
    return found[::-1]


def folds_of(expression: Expression) -> list[int]:
    return [number for number, term in enumerate(expression) if term.op in FOLDS]


def is_rounded(expression: Expression, term: Term, arg: int) -> bool:
    """Whether `term` first rounds this argument, since a 16-bit float is held in float32.

    So a value is the same whether it was stored or not. Only a mean takes its sum as it is held,
    which shows in a float32 divisor.
    """
    given = expression[arg]
    if given.dtype not in HALF_TYPES or given.op in _EXACT:
        return False
    return all(expression[each].dtype != "float32" for each in term.args)


def jumps(term: Term) -> bool:
    """Whether a rounding of its arguments can change its result by more than a rounding."""
    if term.op in FUNCTIONS:
        return FUNCTIONS[term.op].steps
    return term.op.startswith("arg") or (term.op == "cast" and term.dtype not in FLOAT_TYPES)


def bounded(expression: Expression) -> list[int]:
    """The terms whose last argument may be out of bounds: an index, or an integer's exponent."""

    def is_signed_power(term: Term) -> bool:
        return term.op == "power" and TYPES[term.dtype].kind == "signed"

    return [
        number
        for number, term in enumerate(expression)
        if term.op == "take" or (is_signed_power(term) and expression[term.args[1]].op != "scalar")
    ]


def fits(expression: Expression) -> bool:
    """Whether one kernel can take it. A `take` passes its axis as two scalars, and the place for
    faults takes two more."""
    scalars = sum((term.op == "scalar") + 2 * (term.op == "take") for term in expression)
    scalars += 2 * bool(bounded(expression))
    inputs = {term.slot for term in expression if term.op in READS}
    return len(expression) <= MAX_TERMS and scalars <= MAX_SCALARS and len(inputs) <= MAX_INPUTS


def structure(expression: Expression) -> Expression:
    """Without the scalars' values, which are run-time arguments."""
    return tuple(term._replace(value=b"") if term.value else term for term in expression)


class Stage(NamedTuple):
    """One pass along a row."""

    before: list[int]
    """Terms that are the same along the row, and are computed once before the pass."""
    inside: list[int]
    folds: list[int]
    """Those that the pass ends in. The last stage has none, and stores the result."""
    parked: int | None = None
    """A term that the last fold's pass leaves in the result's place, for the last pass to read."""


def stages(expression: Expression, parks: bool = False) -> list[Stage]:
    """A fold runs in the pass after the last of the folds that it needs.

    With `parks`, a costly term that the last two passes share is stored and not computed again.
    """
    depths: list[int] = []
    uniform: list[bool] = []
    for term in expression:
        fold = term.op in FOLDS
        depths.append(fold + max((depths[arg] for arg in term.args), default=0))
        uniform.append(fold or (term.op not in READS and all(uniform[arg] for arg in term.args)))
    found, known = [], set[int]()
    for depth in range(1, depths[-1] + 2):
        folds = [number for number in folds_of(expression) if depths[number] == depth]
        results = [expression[fold].args[0] for fold in folds] or [len(expression) - 1]
        terms = needed(expression, results, known)
        before = [number for number in terms if uniform[number]]
        found.append(Stage(before, [number for number in terms if not uniform[number]], folds))
        known.update(before, folds)
    if parks and len(found) > 1 and expression[-1].dtype in ("float32", "float64"):
        *_, folding, last = found
        shared = sorted(set(folding.inside) & set(last.inside), reverse=True)
        for number in shared:
            term = expression[number]
            costly = term.op in FUNCTIONS and FUNCTIONS[term.op].transcendental
            if costly and term.dtype == expression[-1].dtype:
                inside = needed(expression, [len(expression) - 1], known | {number})
                found[-2:] = folding._replace(parked=number), Stage(last.before, inside, [], number)
                break
    return found
