"""Lengths that are left open: polynomials in named sizes, which stand wherever an int may.

A comparison is settled by what holds for all sizes. Where that doesn't settle it:

- While tracing, `==` is false, and a rule that needs it true says so in `conditions`. The other
  comparisons raise `NumberNeeded`, as does a read as an int.
- Passes are `judged_at` typical sizes. `==` is still false, which only forgoes a rewrite, and the
  other comparisons go by those sizes.
- Lowering is `judged_at` a call's sizes. All of these go by them, and leave a guard.
"""

import contextlib
import math
from collections.abc import Callable, Iterator, Mapping
from contextvars import ContextVar
from typing import Any, NamedTuple

from kernels_cl.keys import bucket

Sizes = Mapping[str, Any]
"""The value of each name: an int, or a `Size` in other names."""
Guards = dict[tuple[Any, str], None]
"""Each is a size, and how it compares with 0: `==`, `!=` or `>=`."""

MOST = 2**40
"""No size is larger."""
_LEAST_ROOM = 64
_judge: ContextVar[tuple[Sizes, Guards | None] | None] = ContextVar("judge", default=None)


class NumberNeeded(Exception):
    """What is being done depends on the value of an open size."""


class Atom(NamedTuple):
    """A name, or one of `FUNCTIONS` of two lengths."""

    text: str
    function: str = ""
    args: tuple[Any, ...] = ()
    low: int = 0
    high: int = MOST


_Terms = dict[tuple[Atom, ...], int]


class Size:
    """Never a constant: arithmetic gives an int where the names cancel."""

    __slots__ = ("_hash", "high", "low", "terms")
    __array_priority__ = -1.0

    def __init__(self, terms: _Terms) -> None:
        self.terms = dict(sorted(terms.items(), key=lambda term: (-len(term[0]), term[0])))
        self._hash = hash(tuple(self.terms.items()))
        self.low = self.high = 0
        for atoms, factor in terms.items():
            ends = [factor]
            for atom in atoms:
                ends = [end * bound for end in (min(ends), max(ends)) for bound in atom[3:]]
            self.low, self.high = self.low + min(ends), self.high + max(ends)

    @property
    def atom(self) -> Atom | None:
        """If it is just one."""
        ((atoms, factor), *others) = self.terms.items()
        return atoms[0] if factor == len(atoms) == 1 and not others else None

    @property
    def names(self) -> list[str]:
        atoms = [atom for each in self.terms for atom in each]
        inner = (name for x in atoms for arg in x.args if type(arg) is Size for name in arg.names)
        return list(dict.fromkeys([*(x.text for x in atoms if not x.function), *inner]))

    def at(self, sizes: Sizes) -> Any:
        """`sizes` may also replace a function, by its text."""

        def value(atom: Atom) -> Any:
            if atom.text in sizes or not atom.function:
                return sizes[atom.text] if atom.text in sizes else _lone(atom)
            args = (each.at(sizes) if type(each) is Size else each for each in atom.args)
            return FUNCTIONS[atom.function](*args)

        return sum(math.prod(map(value, atoms), start=n) for atoms, n in self.terms.items())

    def __add__(self, other: Any) -> Any:
        if (theirs := _terms_of(other)) is None:
            return NotImplemented
        terms = dict(self.terms)
        for atoms, factor in theirs.items():
            terms[atoms] = terms.get(atoms, 0) + factor
        return _made(terms) if theirs else self

    def __mul__(self, other: Any) -> Any:
        if (theirs := _terms_of(other)) is None:
            return NotImplemented
        if theirs == {(): 1}:
            return self
        terms: _Terms = {}
        for first, a in self.terms.items():
            for second, b in theirs.items():
                atoms = tuple(sorted(first + second))
                terms[atoms] = terms.get(atoms, 0) + a * b
        return _made(terms)

    __radd__, __rmul__ = __add__, __mul__

    def __neg__(self) -> Any:
        return self * -1

    def __sub__(self, other: Any) -> Any:
        return NotImplemented if _terms_of(other) is None else self + -other

    def __rsub__(self, other: Any) -> Any:
        return (-self).__add__(other)

    def __floordiv__(self, other: Any) -> Any:
        return NotImplemented if _terms_of(other) is None else quotient(self, other)

    def __rfloordiv__(self, other: Any) -> Any:
        return NotImplemented if _terms_of(other) is None else quotient(other, self)

    def __mod__(self, other: Any) -> Any:
        return NotImplemented if _terms_of(other) is None else self - self // other * other

    def __rmod__(self, other: Any) -> Any:
        return other - other // self * self

    def __abs__(self) -> Any:
        return self if self >= 0 else -self

    def __eq__(self, other: object) -> bool:
        if (theirs := _terms_of(other)) is None:
            return NotImplemented
        if type(other) is Size and self._hash == other._hash and self.terms == theirs:
            return True
        if (judge := _judge.get()) is None or judge[1] is None:
            return False
        if type(difference := self - other) is int or difference.low > 0 or difference.high < 0:
            return False
        equal: bool = difference.at(judge[0]) == 0
        judge[1][difference, "==" if equal else "!="] = None
        return equal

    def __ge__(self, other: Any) -> bool:
        return _at_least_zero(self - other)

    def __le__(self, other: Any) -> bool:
        return _at_least_zero(other - self)

    def __gt__(self, other: Any) -> bool:
        return _at_least_zero(self - other - 1)

    def __lt__(self, other: Any) -> bool:
        return _at_least_zero(other - self - 1)

    def __bool__(self) -> bool:
        return self != 0

    def __index__(self) -> int:
        if (judge := _judge.get()) is None or judge[1] is None:
            raise NumberNeeded(str(self))
        value: int = self.at(judge[0])
        judge[1][self - value, "=="] = None
        return value

    def __hash__(self) -> int:
        return self._hash

    def __format__(self, form: str) -> str:
        judge = _judge.get()
        return format(self.at(judge[0]), form) if judge and judge[1] is not None else repr(self)

    def __repr__(self) -> str:
        parts = []
        for atoms, factor in self.terms.items():
            shown = [str(abs(factor))] * (abs(factor) != 1 or not atoms)
            parts.append(" - " if factor < 0 else " + ")
            parts.append("*".join([*shown, *(atom.text for atom in atoms)]))
        return "-" * (parts[0] == " - ") + "".join(parts[1:])


def named_size(name: str) -> Any:
    return _lone(Atom(name))


def bounds(length: Any) -> tuple[int, int]:
    return (length.low, length.high) if type(length) is Size else (length, length)


def is_unit(length: Any) -> bool:
    """Whether it is 1, unless it is empty: the open length of `x[:1]` is."""
    return length.high == 1 if type(length) is Size else bool(length == 1)


def least(a: Any, b: Any) -> Any:
    """Unlike `min`, it needs no comparison settled."""
    low, high = bounds(a - b)
    if low >= 0 or high <= 0:
        return b if low >= 0 else a
    return _call("least", *sorted((a, b), key=str), *map(min, bounds(a), bounds(b)))


def greatest(a: Any, b: Any) -> Any:
    low, high = bounds(a - b)
    if low >= 0 or high <= 0:
        return a if low >= 0 else b
    return _call("greatest", *sorted((a, b), key=str), *map(max, bounds(a), bounds(b)))


def quotient(a: Any, b: Any) -> Any:
    """`a // b`, with what divides exactly taken out. A size that is 0 divides as 1 does."""
    if type(b) is not Size:
        if type(a) is not Size:
            return a // (b or 1)
        whole = _made({x: n // b for x, n in a.terms.items() if not (x and n % b)}) if b else a
        rest = a - whole * (b or 1)
        low, high = sorted(each // (b or 1) for each in bounds(rest))
        return whole + (low if low == high else _call("quotient", rest, int(b), low, high))
    whole, rest, (lead, factor) = 0, a, next(iter(b.terms.items()))
    for _ in range(16):
        if not (terms := _terms_of(rest)):
            return whole
        atoms, count = next(iter(terms.items()))
        left = list(atoms)
        if count % factor or any(atoms.count(each) < lead.count(each) for each in lead):
            break
        for each in lead:
            left.remove(each)
        part = _made({tuple(left): count // factor})
        whole, rest = whole + part, rest - part * b
    most = max(map(abs, bounds(a)))
    return _call("quotient", a, b, 0 if min(bounds(a)[0], b.low) >= 0 else -most, most)


def room(length: Any, fewest: int = _LEAST_ROOM) -> Any:
    """The capacity for something of this length that grows. It is always more than the length."""
    if type(length) is Size:
        return _call("room", length, fewest, fewest, 2 * length.high + fewest)
    return bucket(max(length + 1, fewest))


FUNCTIONS: dict[str, Callable[[Any, Any], Any]] = {
    each.__name__: each for each in (least, greatest, quotient, room)
}


@contextlib.contextmanager
def judged_at(sizes: Sizes, guards: Guards | None = None) -> Iterator[None]:
    """With `guards`, comparisons are exact, and all that they rested on is added there."""
    token = _judge.set((sizes, guards))
    try:
        yield
    finally:
        _judge.reset(token)


@contextlib.contextmanager
def for_all_sizes(trial: Sizes | None = None) -> Iterator[None]:
    """For users' code, which may add and multiply sizes. If it compares one, what it finds needn't
    hold at others, so each has to be planned on its own."""
    guards: Guards = {}
    try:
        with judged_at((_judge.get() or ({},))[0] if trial is None else trial, guards):
            yield
    finally:
        if guards:
            raise NumberNeeded


@contextlib.contextmanager
def unjudged() -> Iterator[None]:
    """For our own code inside a pass. What it finds has to hold at all sizes."""
    token = _judge.set(None)
    try:
        yield
    finally:
        _judge.reset(token)


def _at_least_zero(difference: Any) -> bool:
    low, high = bounds(difference)
    if low >= 0 or high < 0:
        return low >= 0
    if (judge := _judge.get()) is None:
        raise NumberNeeded(str(difference))
    holds: bool = difference.at(judge[0]) >= 0
    if judge[1] is not None:
        judge[1][difference if holds else -1 - difference, ">="] = None
    return holds


def _terms_of(length: Any) -> _Terms | None:
    if type(length) is Size:
        return length.terms
    if isinstance(length, int) or getattr(type(length), "__module__", "") == "numpy":
        with contextlib.suppress(TypeError, AttributeError):
            return {(): count} if (count := length.__index__()) else {}
    return None


def _made(terms: _Terms) -> Any:
    terms = {atoms: factor for atoms, factor in terms.items() if factor}
    return Size(terms) if any(terms) else terms.get((), 0)


def _lone(atom: Atom) -> Size:
    return Size({(atom,): 1})


def _call(function: str, a: Any, b: Any, low: int, high: int) -> Size:
    return _lone(Atom(f"{function}({a!r}, {b!r})", function, (a, b), low, high))
