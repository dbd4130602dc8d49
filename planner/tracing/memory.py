"""Which traced values would share their memory in NumPy. A write to one gives each a new node."""

import weakref
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

from costmodels import PlannerError
from kernels_cl.operand import Operand, Shape
from planner.ir.graph import Node, reshape_of, view_of
from planner.ir.templates import is_open
from planner.ir.views import View, composed, identity, inverse, unit_reshape, viewed


@dataclass(frozen=True, eq=False, slots=True)
class Look:
    """One view of another value, or with None, a reshape."""

    view: View | None
    shape: Shape
    is_doubtful: bool = False
    """NumPy may have made a copy, by a layout that isn't known."""
    indices: tuple[Node, ...] = ()
    """Those that only a call knows."""

    def at(self, node: Node) -> Node:
        if self.view is None:
            return reshape_of(node, self.shape)
        return view_of(node, self.view, self.shape)


@dataclass(frozen=True, eq=False, slots=True, kw_only=True)
class Picked(Look):
    """By its `indices`. Its `view` has 0 for them, and serves for the layout."""

    read: Callable[[Node], Node]
    write: Callable[[Node, Node], Node]

    def at(self, node: Node) -> Node:
        return self.read(node)


Path = tuple[Look, ...]


class Memory:
    """Each sharer has the `path` that leads from the whole to it."""

    __slots__ = ("in_c_order", "sharers", "whole")

    def __init__(self, whole: Node, in_c_order: bool) -> None:
        self.whole, self.in_c_order = whole, in_c_order
        self.sharers = weakref.WeakValueDictionary[int, Any]()

    def is_shared_by(self, path: Path, shape: Shape, needs_dense: bool) -> bool | None:
        """Whether a reshape at the end of a path would be a view. None if that isn't known."""
        old = path[-1].shape if path else self.whole.shape
        if not needs_dense and unit_reshape(old, shape) is not None:
            return True
        is_flat = len(self.whole.shape) < 2 and not any(each.is_doubtful for each in path)
        if not (self.in_c_order or is_flat) or is_open((self.whole.shape, shape)):
            return None
        operand: Operand | None = Operand.dense("bool", self.whole.shape)
        for look in path:
            if operand is None or look.is_doubtful or is_open((look.view, look.shape)):
                return None
            is_reshape = look.view is None
            operand = (
                operand.reshape(look.shape)
                if is_reshape
                else viewed(operand, look.view, look.shape)  # type: ignore[arg-type]
            )
        if operand is None:
            return None
        return operand.but(offset=0).in_c_order if needs_dense else bool(operand.reshape(shape))

    def write(self, writer: Any, value: Node) -> None:
        sharers = list(self.sharers.values())
        # What no living value can see any more is cut off.
        for looks in zip(*(each.path for each in sharers), strict=False):
            if any(each is not looks[0] for each in looks):
                break
            self.whole, self.in_c_order = looks[0].at(self.whole), False
            for each in sharers:
                each.path = each.path[1:]
        if any(look.is_doubtful for each in sharers for look in each.path):
            raise PlannerError(
                "clplan can't write into an array beside its sliding windows, or a reshape that "
                "NumPy may have made as a view or as a copy. Take those of a .copy()."
            )
        self.whole = _written(self.whole, writer.path, value)
        for each in sharers:
            node = self.whole
            for look in each.path:
                node = look.at(node)
            each.node = each.recorder.add(node).node


def _written(whole: Node, path: Sequence[Look], value: Node) -> Node:
    """The whole, with a value at the end of a path."""
    if not path:
        return value
    if isinstance(path[0], Picked):
        part = _written(path[0].at(whole), path[1:], value) if path[1:] else value
        return path[0].write(whole, part)
    if path[0].view is None:
        return reshape_of(_written(path[0].at(whole), path[1:], value), whole.shape)
    view, shape, rest = identity(whole.shape), whole.shape, list(path)
    while rest and rest[0].view is not None and not isinstance(rest[0], Picked):
        view, shape = composed(view, rest[0].view), rest.pop(0).shape
    part = _written(view_of(whole, view, shape), rest, value)
    if 0 in shape:
        return whole
    if (
        not is_open((whole.shape, shape))
        and (back := inverse(view, whole.shape, shape)) is not None
    ):
        return view_of(part, back, whole.shape)
    return Node("update", whole.shape, whole.dtype, (whole, part), view=view)
