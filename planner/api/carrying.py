"""The option `carry`: which of a function's results become which of its next arguments."""

from collections.abc import Mapping, Sequence
from numbers import Integral
from typing import Any

import optree

from costmodels import PlannerError
from costmodels.errors import unknown
from planner.api.signatures import Argument
from planner.ir.conditions import agree
from planner.ir.graph import Node
from planner.ir.templates import is_open

Carry = Mapping[int | str, int | str]


def carried_inputs(carry: object, arguments: Sequence[Argument]) -> dict[int, int | str]:
    """The output for each position of an argument, in their order."""
    if carry is None:
        return {}
    if not isinstance(carry, Mapping):
        raise PlannerError(
            f"carry={carry!r} must map outputs to inputs, by position or by name, like {{1: 1}}. "
            'Only an ONNX model takes "auto".'
        )
    found: dict[int, int | str] = {}
    for output, key in carry.items():
        position = _position(key, [each.name for each in arguments], "input")
        if position in found:
            raise PlannerError(f"carry gives the input {key!r} two outputs. Give it one.")
        if any(leaf.shape is None for leaf in arguments[position].leaves):
            raise PlannerError(
                f"The input {key!r} has a Python number, and only arrays are carried. Plan it "
                "with pl.Spec((), dtype)."
            )
        found[position] = output
    return dict(sorted(found.items()))


def parted(result: Any, keys: Sequence[int | str], names: Sequence[str]) -> tuple[Any, list[Any]]:
    """What a call still returns, and the outputs with these keys. A model's have `names`."""
    entries: dict[Any, Any] = {0: result}
    if isinstance(result, tuple | list):
        entries, names = dict(enumerate(result)), names or getattr(result, "_fields", ())
    if isinstance(result, dict) and all(key in result for key in keys):
        entries, taken = dict(result), list(keys)
    else:
        known = names or [""] * len(entries)
        if isinstance(result, dict) and any(isinstance(key, str) for key in keys):
            raise unknown("output to carry", next(x for x in keys if x not in result), result)
        taken = [_position(key, known, "output") for key in keys]
    left = {key: each for key, each in entries.items() if key not in taken}
    if len(left) < 2:
        return next(iter(left.values()), None), [entries[key] for key in taken]
    return left if isinstance(result, dict) else tuple(left.values()), [entries[x] for x in taken]


def leaves_for(argument: Argument, output: Any) -> list[Any]:
    leaves, nesting = optree.tree_flatten(output)
    if nesting != argument.nesting:
        raise PlannerError(
            f"The output that is carried to {argument.name or 'an input'} is nested as {nesting}, "
            f"and that input as {argument.nesting}. Return it in the same containers."
        )
    return leaves


def check_pair(label: str, given: Node, result: Node) -> None:
    pairs = zip(given.shape, result.shape, strict=False)
    kept = (agree(a, b, f"carry the input {label}") for a, b in pairs if not is_open(a))
    if (given.dtype, len(given.shape)) != (result.dtype, len(result.shape)) or not all(kept):
        raise PlannerError(
            f"The input {label} is {given.dtype} {given.shape}, and the output that is carried to "
            f"it is {result.dtype} {result.shape}. Make them equal, and name a size that grows."
        )


def _position(key: object, names: Sequence[str], what: str) -> int:
    if isinstance(key, str) and key and key in names:
        return names.index(key)
    if isinstance(key, Integral) and -len(names) <= int(key) < len(names):
        return int(key) % len(names)
    raise unknown(f"{what} to carry", key, [*map(str, range(len(names))), *filter(None, names)])
