"""Frozen data that has open sizes somewhere inside, and its form at given sizes."""

import dataclasses
from collections.abc import Callable, Iterable, Sequence
from functools import cache
from typing import Any

from msgspec import Struct

from planner.ir.sizes import FUNCTIONS, Atom, Guards, Size, Sizes

_Parts = tuple[Callable[..., Any], Sequence[Any]]
_PLAIN = frozenset([int, str, float, bool, bytes, type(None)])


def is_open(value: Any) -> bool:
    if type(value) is Size:
        return True
    parts = value if isinstance(value, tuple) else (_parts(value) or ((), ()))[1]
    if _PLAIN.issuperset(map(type, parts)):
        return False
    return any(map(is_open, parts))


def changed(value: Any, change: Callable[[Any], Any]) -> Any:
    """With `change` of each leaf. What stays the same isn't copied."""
    if (parts := _parts(value)) is None:
        return change(value)
    make, old = parts
    new = [changed(each, change) for each in old]
    return value if all(a is b for a, b in zip(old, new, strict=True)) else make(*new)


def names_in(value: Any) -> set[str]:
    names = set[str]()

    def noted(leaf: Any) -> Any:
        names.update(leaf.names if type(leaf) is Size else ())
        return leaf

    changed(value, noted)
    return names


def resolved(value: Any, sizes: Sizes) -> Any:
    return changed(value, lambda leaf: leaf.at(sizes) if type(leaf) is Size else leaf)


def compiled(value: Any, shared: type | tuple[type, ...] = ()) -> Callable[[Sizes], Any]:
    """`resolved` for ints, many times faster. Equal parts of the `shared` types become one."""
    source = _Source(shared)
    return source.function(source.of(value) or source.given(value))


def compiled_guards(guards: Guards) -> Callable[[Sizes], bool]:
    source = _Source(())
    tests = (f"{source.size(size)} {relation} 0" for size, relation in guards)
    return source.function(" and ".join(["True", *tests]))


class _Source:
    """Of a function. It has only numbers and names of its own: all else is handed in."""

    def __init__(self, shared: type | tuple[type, ...]) -> None:
        self._shared, self._lines = shared, list[str]()
        self._given: dict[str, Any] = FUNCTIONS | {"least": min, "greatest": max}
        self._known: dict[Any, str | None] = {}
        self._first: dict[Any, Any] = {}

    def function(self, result: str) -> Callable[[Sizes], Any]:
        exec("\n ".join(["def at(sizes):", *self._lines, f"return {result}"]), self._given)
        return self._given.pop("at")  # type: ignore[no-any-return]

    def given(self, value: Any) -> str:
        self._given[name := f"g{len(self._given)}"] = value
        return name

    def of(self, value: Any) -> str | None:
        """None if it is the same at all sizes."""
        if type(value) is Size:
            return self.size(value)
        if (parts := _parts(value)) is None:
            return None
        if not isinstance(value, self._shared):
            return self._made(*parts)
        if value not in self._known:
            self._known[value], self._first[value] = self._made(*parts), value
        first = self._first[value]
        return self._known[value] or (None if first is value else self.given(first))

    def size(self, size: Any) -> str:
        if type(size) is not Size:
            return str(int(size))
        if size not in self._known:
            terms = ([str(n), *map(self._atom, atoms)] for atoms, n in size.terms.items())
            self._known[size] = self._line(" + ".join(map("*".join, terms)))
        return str(self._known[size])

    def _atom(self, atom: Atom) -> str:
        if atom not in self._known:
            called = f"{atom.function}({', '.join(map(self.size, atom.args))})"
            text = called if atom.function else f"sizes[{self.given(atom.text)}]"
            self._known[atom] = self._line(text)
        return str(self._known[atom])

    def _made(self, make: Callable[..., Any], parts: Sequence[Any]) -> str | None:
        own = list(map(self.of, parts))
        if not any(own):
            return None
        if all(x is None or x in self._given for x in own):  # Only equal parts have become one.
            pairs = zip(own, parts, strict=True)
            return self.given(make(*(self._given[x] if x else part for x, part in pairs)))
        listed = "".join(f"{x or self.given(part)}, " for x, part in zip(own, parts, strict=True))
        return self._line(f"{'' if make is _tuple else self.given(make)}({listed})")

    def _line(self, text: str) -> str:
        self._lines.append(f"v{len(self._lines)} = {text}")
        return f"v{len(self._lines) - 1}"


def _tuple(*parts: Any) -> tuple[Any, ...]:
    return parts


def _parts(value: Any) -> _Parts | None:
    """What makes it from its parts, and those. None for a leaf."""
    kind: Any = type(value)
    if kind in _PLAIN:
        return None
    if isinstance(value, tuple):
        return _tuple if kind is tuple else kind, value
    if kind is dict:
        keys = list(value)
        return lambda *parts: dict(zip(keys, parts, strict=True)), list(value.values())
    names = _fields(kind)
    return None if names is None else (kind, [getattr(value, name) for name in names])


@cache
def _fields(kind: type) -> Iterable[str] | None:
    if issubclass(kind, Struct):
        return kind.__struct_fields__
    return [x.name for x in dataclasses.fields(kind)] if dataclasses.is_dataclass(kind) else None
