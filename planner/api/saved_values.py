"""The JSON of what msgspec doesn't know in a saved plan: open sizes, and nested containers."""

import math
from collections import OrderedDict
from typing import Any

import numpy as np
import optree

from costmodels import PlannerError
from costmodels.stored import parsed
from planner.api.signatures import LEAF
from planner.ir.sizes import FUNCTIONS, Size, named_size
from planner.ir.templates import changed

_CONTAINERS = {kind.__name__: kind for kind in (tuple, list, dict, OrderedDict)}
_STAND_INS = -(2**62)
"""While types are checked, the numbers from this one down stand for sizes."""


def encoded(value: Any) -> Any:
    """A size is its terms, each a factor and atoms. An atom is a name, or a function with its two
    arguments. A container is its type and its entries, with 0 for an array."""
    if isinstance(value, Size):
        terms = value.terms.items()
        return {
            "size": [
                [n, *([x.function, *x.args] if x.function else x.text for x in atoms)]
                for atoms, n in terms
            ]
        }
    if isinstance(value, optree.PyTreeSpec):
        return {"nesting": _outline(value.unflatten([0] * value.num_leaves))}
    return np.generic.item(value)


def decoded(data: Any, kind: Any) -> Any:
    sizes: list[Any] = []

    def plain(each: Any) -> Any:
        if isinstance(each, list):
            return list(map(plain, each))
        if not isinstance(each, dict):
            return each
        if "size" in each:
            sizes.append(_size(each))
            return _STAND_INS - len(sizes)
        if "nesting" in each:
            return (
                optree.tree_structure(_container(each["nesting"])) if each["nesting"] != 0 else LEAF
            )
        return {name: plain(value) for name, value in each.items()}

    def restored(leaf: Any) -> Any:
        return sizes[_STAND_INS - leaf - 1] if type(leaf) is int and leaf < _STAND_INS else leaf

    value = parsed(plain(data), kind)
    return changed(value, restored) if sizes else value


def _size(data: Any) -> Any:
    def atom(each: Any) -> Any:
        return (
            named_size(each) if isinstance(each, str) else FUNCTIONS[each[0]](*map(_size, each[1:]))
        )

    if not isinstance(data, dict):
        return parsed(data, int)
    return sum(math.prod(map(atom, atoms), start=_size(n)) for n, *atoms in data["size"])


def _outline(value: Any) -> Any:
    if value is None or type(value) is int:
        return value
    keys = list(value) if isinstance(value, dict) else []
    if type(value) not in _CONTAINERS.values() or not all(type(x) in (str, int) for x in keys):
        raise PlannerError(
            f"The plan takes or returns a {type(value).__name__} that can't be saved. Use tuples, "
            "lists, and dicts whose keys are strings or ints."
        )
    return [type(value).__name__, keys, *map(_outline, value.values() if keys else value)]


def _container(outline: Any) -> Any:
    if not isinstance(outline, list):
        return outline
    name, keys, *entries = outline
    values = map(_container, entries)
    return _CONTAINERS[name](zip(keys, values, strict=True) if keys else values)
