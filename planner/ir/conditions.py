"""What a program needs of its open sizes. Tracing collects that, and each call is held to it."""

import contextlib
from collections.abc import Iterable, Iterator
from contextvars import ContextVar
from typing import Any, NamedTuple

from planner.ir.sizes import Size, Sizes, bounds, named_size
from planner.ir.templates import resolved


class Condition(NamedTuple):
    left: int
    right: int
    equal: bool
    """Or else `left` is at least `right`."""
    purpose: str
    """It follows "to"."""

    @property
    def verdict(self) -> bool | None:
        """None while it depends on the sizes."""
        low, high = bounds(self.left - self.right)
        if high < 0 or (self.equal and low > 0):
            return False
        return True if low >= 0 and (not self.equal or high == 0) else None

    @property
    def names(self) -> list[str]:
        sides: tuple[Any, ...] = self[:2]
        return list(dict.fromkeys(name for x in sides if type(x) is Size for name in x.names))

    def __str__(self) -> str:
        return f"{self.left!r} {'==' if self.equal else '>='} {self.right!r} to {self.purpose}"


_assumed: ContextVar[dict[Any, Condition]] = ContextVar("assumed")


@contextlib.contextmanager
def collected() -> Iterator[dict[Any, Condition]]:
    """Those that are assumed meanwhile, as its values."""
    token = _assumed.set(conditions := dict[Any, Condition]())
    try:
        yield conditions
    finally:
        _assumed.reset(token)


def assume(condition: Condition) -> bool:
    """Whether it can hold."""
    if (verdict := condition.verdict) is None:
        _assumed.get().setdefault((condition.left - condition.right, condition.equal), condition)
    return verdict is not False


def agree(a: Any, b: Any, purpose: str) -> bool:
    """Whether two lengths, or two shapes, can be equal. From now on they have to be."""
    if a == b:
        return True
    if type(a) is tuple:
        return len(a) == len(b) and all(agree(*pair, purpose) for pair in zip(a, b, strict=True))
    return assume(Condition(a, b, True, purpose))


def at_least(a: Any, b: Any, purpose: str) -> bool:
    return a >= b if type(a) is type(b) is int else assume(Condition(a, b, False, purpose))


def simplest(a: Any, b: Any) -> Any:
    """Of two lengths that agree."""
    return min(a, b, key=lambda each: (type(each) is Size, len(repr(each))))


def solved(conditions: Iterable[Condition]) -> dict[str, Any]:
    """The names and functions that equalities define, each by the others. With those replaced,
    lengths that are equal mostly look so too."""
    found: dict[str, Any] = {}
    for condition in (each for each in conditions if each.equal):
        if definition := _definition(*resolved(condition[:2], found)):
            found = resolved(found, definition) | definition
    return found


def _definition(left: Any, right: Any) -> Sizes | None:
    for a, b in sorted([(left, right), (right, left)], key=lambda pair: -len(repr(pair[0]))):
        atom = a.atom if type(a) is Size else None
        if atom and atom.function and atom.text not in repr(b):
            return {atom.text: b}
    difference = left - right
    for name in reversed(difference.names if type(difference) is Size else ()):
        factor = difference.terms.get((named_size(name).atom,), 0)
        rest = named_size(name) * factor - difference
        alone = factor and (type(rest) is not Size or name not in rest.names)
        if alone and rest % factor == 0 and bounds(rest // factor)[0] >= 0:
            return {name: rest // factor}
    return None
