"""How a plan is called: its arguments' names and containers, and the sizes that arrays give."""

import operator
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from numbers import Integral, Real
from typing import Any, NamedTuple

import numpy as np
import optree

from costmodels import PlannerError
from costmodels.errors import unknown
from kernels_cl.dtypes import FLOAT_TYPES
from kernels_cl.operand import Shape
from kernels_cl.runtime.opencl import Array
from planner.execution.arguments import check_array, check_count, in_order
from planner.ir.calculations import KINDS, as_array
from planner.ir.conditions import Condition, agree
from planner.ir.graph import Graph
from planner.ir.sizes import MOST, Size
from planner.ir.templates import resolved
from planner.tracing.numbers import Number

LEAF = optree.treespec_leaf()
_ACCEPTED: dict[str, Any] = {"bool": bool | np.bool_, "int": Integral, "float": Real}


class Leaf(NamedTuple):
    label: str
    """As errors name it."""
    dtype: str
    """For a Python number, one of `KINDS`."""
    shape: Shape | None
    """None for a Python number."""


class Argument(NamedTuple):
    name: str
    """Empty if it can't be given by name."""
    nesting: Any
    """Optree's spec."""
    leaves: tuple[Leaf, ...]

    def flattened(self, value: Any) -> list[Any]:
        try:
            return [value] if self.nesting is LEAF else self.nesting.flatten_up_to(value)
        except ValueError as error:
            planned = self.nesting.unflatten(["..."] * len(self.leaves))
            raise PlannerError(
                f"The argument {self.name} isn't nested as it was planned, which is like "
                f"{planned!r:.300}. {str(error).partition(', got')[0]:.200}"
            ) from error


@dataclass(frozen=True)
class Signature:
    given: tuple[Argument, ...]
    carried: tuple[Argument, ...] = ()

    @classmethod
    def of(cls, graph: Graph) -> "Signature":
        """For one that takes only arrays."""
        names = graph.input_names or [""] * len(graph.inputs)
        pairs = enumerate(zip(names, graph.inputs, strict=True))
        leaves = ((name, Leaf(name or str(n), x.dtype, x.shape)) for n, (name, x) in pairs)
        return cls(tuple(Argument(name, LEAF, (leaf,)) for name, leaf in leaves))

    @cached_property
    def arrays(self) -> list[Leaf]:
        """Among the arguments, and then among what is carried."""
        every = (leaf for each in (*self.given, *self.carried) for leaf in each.leaves)
        return [leaf for leaf in every if leaf.shape is not None]

    @cached_property
    def _kinds(self) -> list[str]:
        """Alike for those of `arrays` that are planned with one shape."""
        return [repr(leaf.shape) for leaf in self.arrays]

    @cached_property
    def labels(self) -> list[str]:
        """Of the arrays among the arguments."""
        return [x.label for each in self.given for x in each.leaves if x.shape is not None]

    @cached_property
    def open_axes(self) -> dict[str, tuple[int, int]]:
        """For each open size, the first array and axis that has it."""
        found: dict[str, tuple[int, int]] = {}
        for position, leaf in enumerate(self.arrays):
            for axis, length in enumerate(leaf.shape or ()):
                if isinstance(length, Size):
                    found.setdefault(length.names[0], (position, axis))
        return found

    @cached_property
    def growing(self) -> list[str]:
        """The sizes that only carried arrays have."""
        return [name for name, (first, _) in self.open_axes.items() if first >= len(self.labels)]

    @cached_property
    def is_flat(self) -> bool:
        return all(x.nesting is LEAF and x.leaves[0].shape is not None for x in self.given)

    def size(self, name: str, value: Any) -> int:
        """What a user gave for an open size."""
        if name not in self.open_axes:
            raise unknown("open size", name, self.open_axes)
        if isinstance(value, bool) or not hasattr(value, "__index__") or not 0 <= value <= MOST:
            raise PlannerError(f"{name}={value!r} isn't a size. Give a whole number, 0 or more.")
        return operator.index(value)

    def made_up(self) -> list[Any]:
        """Arguments of fixed sizes. Floats are random, and integers zeros: valid indices."""
        rng = np.random.default_rng(0)

        def value(leaf: Leaf) -> Any:
            if leaf.shape is None:
                return KINDS[leaf.dtype](1)
            if leaf.dtype in FLOAT_TYPES:
                return np.asarray(rng.standard_normal(leaf.shape, np.float32), leaf.dtype)
            return np.zeros(leaf.shape, leaf.dtype)

        return [each.nesting.unflatten(list(map(value, each.leaves))) for each in self.given]

    def flattened(
        self, args: Sequence[Any], by_name: Mapping[str, Any]
    ) -> tuple[Sequence[Any], list[Any]]:
        """The arrays and the numbers among a call's arguments."""
        for name in by_name.keys() & {each.name for each in self.carried}:
            raise PlannerError(f"{name} is carried from call to call. Give it to plan.reset.")
        args = in_order([each.name for each in self.given], args, by_name)
        check_count("argument", args, len(self.given))
        arrays, numbers = [], []
        for argument, value in zip(self.given, args, strict=True):
            for leaf, each in zip(argument.leaves, argument.flattened(value), strict=True):
                if leaf.shape is None:
                    numbers.append(_number(leaf, each))
                else:
                    arrays.append(each)
        return arrays, numbers

    def first_values(self, values: Sequence[Any], by_name: Mapping[str, Any]) -> list[Any]:
        """Copies of what `reset` was given, for each carried array. None where it got none."""
        names = [each.name for each in self.carried]
        if len(values) > len(names):
            check_count("carried input", values, len(names))
        for name in by_name.keys() - names[len(values) :]:
            raise unknown("carried input", name, filter(None, names[len(values) :]))
        first: list[Any] = []
        for position, argument in enumerate(self.carried):
            value = values[position] if position < len(values) else by_name.get(argument.name)
            if value is None:
                first += [None] * len(argument.leaves)
                continue
            for leaf, each in zip(argument.leaves, argument.flattened(value), strict=True):
                if type(each) in KINDS.values() and np.result_type(leaf.dtype, each) == leaf.dtype:
                    each = as_array(each, leaf.dtype)
                check_array(f"carried input {leaf.label}", each, leaf.dtype)
                copy = each.get() if type(each) is Array else each
                first.append(np.array(copy, leaf.dtype, order="C"))
        self.sizes_in([*[None] * len(self.labels), *(x if x is None else x.shape for x in first)])
        return first

    def sizes_in(self, shapes: Sequence[Shape | None]) -> dict[str, Any]:
        """Of `arrays`. A carried one that has yet to start has None, and is empty if it grows."""
        sizes: dict[str, Any] = {}
        firsts: dict[str, int] = {}
        every = list(zip(self._kinds, shapes, strict=True))
        # The layers of a cache are many, and alike.
        for position in map(every.index, dict.fromkeys(every)):
            planned: Any = self.arrays[position].shape
            if (shape := shapes[position]) is None:
                continue
            pairs = list(zip(planned, shape, strict=False))
            fixed = (agree(a, b, "call a plan") for a, b in pairs if type(a) is not Size)
            if len(shape) != len(planned) or not all(fixed):
                raise PlannerError(
                    f"The {self._named(position)} has the shape {shape}, and the plan is for "
                    f"{planned}. {self._remedy(position, 'A size that has a name stays open')}."
                )
            for name, length in ((a.names[0], b) for a, b in pairs if type(a) is Size):
                first = firsts.setdefault(name, position)
                if not agree(sizes.setdefault(name, length), length, "call a plan"):
                    raise PlannerError(
                        f"The size {name!r} is {sizes[name]} in the {self._named(first)}, and "
                        f"{length} in the {self._named(position)}. "
                        f"{self._remedy(position, 'Make them equal, or name them apart')}."
                    )
        return {name: sizes.get(name, 0) for name in self.open_axes}

    def refusal(self, condition: Condition, sizes: Mapping[str, Any]) -> PlannerError:
        """Of sizes that break a condition."""
        names = (name for name in condition.names if name in sizes)
        given = (f"{x} is {sizes[x]} in the {self._named(self.open_axes[x][0])}" for x in names)
        stretch = " An open size that is 1 doesn't broadcast." * (
            condition.purpose.startswith("broadcast") and 1 in resolved(condition[:2], sizes)
        )
        return PlannerError(f"The plan needs {condition}, and {' and '.join(given)}.{stretch}")

    def _named(self, position: int) -> str:
        what = "argument" if position < len(self.labels) else "carried input"
        arguments = (x for x in (*self.given, *self.carried) for _ in _arrays_in(x))
        label, name = self.arrays[position].label, list(arguments)[position].name
        return f"{what} {label}" + f" ({name})" * (bool(name) and not label.startswith(name))

    def _remedy(self, position: int, usual: str) -> str:
        return usual if position < len(self.labels) else "plan.reset starts it again"


def _arrays_in(argument: Argument) -> Iterator[Leaf]:
    return (leaf for leaf in argument.leaves if leaf.shape is not None)


def _number(leaf: Leaf, value: Any) -> Any:
    if not isinstance(value, _ACCEPTED[leaf.dtype]):
        raise PlannerError(
            f"The argument {leaf.label} is a {value.__class__.__name__}, and the plan is for a "
            f"Python {leaf.dtype}. Convert it, or make a plan for its type."
        )
    if type(value) is Number:
        return value * 1.0 if leaf.dtype == "float" else value
    return KINDS[leaf.dtype](value)
