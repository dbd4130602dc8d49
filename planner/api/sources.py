"""What a plan is made from: a function's signature, and its graph from before the passes."""

import contextlib
import inspect
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from pathlib import Path
from typing import Any

import numpy as np
import optree

from costmodels import PlannerError
from kernels_cl.operand import Operand
from planner.api.carrying import Carry, carried_inputs, check_pair, leaves_for, parted
from planner.api.signatures import LEAF, Argument, Leaf, Signature
from planner.ir.calculations import KINDS, Calculation
from planner.ir.conditions import solved
from planner.ir.graph import Graph
from planner.ir.instances import instance
from planner.ir.layouts import planned_layout
from planner.ir.sizes import NumberNeeded, Size, Sizes
from planner.ir.templates import compiled, is_open, resolved
from planner.passes.quantising import quantised
from planner.tracing import Traced, trace, works
from planner.tracing.numbers import Number
from planner.tracing.randomness import traced_without_draws
from planner.tracing.refusals import explained
from planner.tracing.traced import Wrapper, tracing

_TRIAL_SIZES = (64, 2)


@dataclass(frozen=True)
class Source:
    signature: Signature
    graph: Graph | None
    """None where the function needs its sizes as numbers."""
    retrace: Callable[[Sizes], Graph] | None = None
    """For such a function, and for one whose graph is partial."""
    input_names: tuple[str, ...] = ()
    output_names: tuple[str, ...] = ()
    files: tuple[Path, ...] = ()
    """Of its model. Nothing that its plan writes may replace them."""
    layers: Mapping[str, str] = field(default_factory=dict)
    """By the names of a model's nodes, where those don't tell."""

    @classmethod
    def of(cls, graph: Graph, signature: Signature | None = None) -> "Source":
        names = graph.input_names, graph.output_names
        return cls(signature or Signature.of(graph), graph, None, *names)

    def check(self, sizes: Sizes) -> None:
        """Of a call, so that each has its value."""
        for condition, (left, right) in zip(self._conditions, self._sides(sizes), strict=True):
            if left < right or (condition.equal and left > right):
                raise self.signature.refusal(condition, sizes)

    def at(self, sizes: Sizes) -> "Source":
        """With these fixed, and those that follow from them."""
        follow = solved(resolved(self._conditions, sizes))
        names = self.signature.open_axes
        sizes = {x: n for x, n in follow.items() if x in names and type(n) is not Size} | {**sizes}
        for condition in self._conditions:
            if resolved(condition, sizes).verdict is False:
                raise self.signature.refusal(condition, sizes)
        source = replace(self, signature=resolved(self.signature, sizes))
        if (retrace := self.retrace) is None:
            return replace(source, graph=self.graph and instance(self.graph, sizes))
        source = replace(source, retrace=lambda others: retrace({**sizes, **others}))
        if source.signature.open_axes:
            return source
        graph = retrace(sizes)
        return replace(source, graph=graph, retrace=source.retrace if graph.is_partial else None)

    def narrowed(self, weights: str | None) -> "Source":
        """By the option of `plan`."""
        if weights is None:
            return self
        retrace = self.retrace
        return replace(
            self,
            graph=self.graph and quantised(self.graph, weights),
            retrace=retrace and (lambda sizes: quantised(retrace(sizes), weights)),
        )

    def larger(self, fixed: Signature, factor: int) -> "Source | None":
        """At the sizes of `fixed`, but with a longer first axis, if that is open."""
        sizes = self.signature.sizes_in([leaf.shape or () for leaf in fixed.arrays])
        first = next((n for n, leaf in enumerate(fixed.arrays) if leaf.shape), 0)
        batch = [name for name, axis in self.signature.open_axes.items() if axis == (first, 0)]
        return self.at({**sizes, batch[0]: factor * sizes[batch[0]]}) if batch else None

    @cached_property
    def _conditions(self) -> Any:
        """Those that a call's arguments settle."""
        every, names = self.graph.conditions if self.graph else (), self.signature.open_axes
        return tuple(each for each in every if names.keys() >= set(each.names))

    @cached_property
    def _sides(self) -> Callable[[Sizes], Any]:
        return compiled(tuple(each[:2] for each in self._conditions))


def source_of(
    function: Callable[..., Any],
    args: Sequence[Any],
    keywords: Mapping[str, Any],
    carry: Carry | None = None,
    model: tuple[Sequence[str], Sequence[str]] = ((), ()),
) -> Source:
    """A `model` names its inputs and its outputs."""
    traced = _Function(function, args, keywords, carry, *model)
    names = traced.input_names, traced.output_names()
    if not traced.signature.open_axes:
        graph = traced.graph({})
        return Source(traced.signature, graph, traced.graph if graph.is_partial else None, *names)
    try:
        if not (graph := traced.graph({})).is_partial:
            return Source(traced.signature, graph, None, *names)
    except NumberNeeded:
        pass
    except Exception:
        # The error is the function's own, unless it goes away where sizes are ints.
        sizes = list(traced.signature.open_axes)
        trials = [dict.fromkeys(sizes, size) for size in _TRIAL_SIZES]
        trials += [trials[-1] | {name: 0} for name in sizes[2:]]  # Such as a cache's length.
        if not any(works(partial(traced.graph, each)) for each in trials):
            raise
    return Source(traced.signature, None, traced.graph, *names)


class _Function:
    def __init__(
        self,
        function: Callable[..., Any],
        args: Sequence[Any],
        keywords: Mapping[str, Any],
        carry: Carry | None,
        input_names: Sequence[str],
        output_names: Sequence[str],
    ) -> None:
        self._function, self._names = function, tuple(output_names)
        args, keywords, names = _bound(function, args, keywords)
        self._keywords, self._arguments = list(keywords), list[Argument]()
        examples = []
        named = zip([*(input_names or names), *keywords], [*args, *keywords.values()], strict=True)
        for position, (name, value) in enumerate(named):
            label = name if input_names or position >= len(args) else str(position)
            accessors, own, nesting = optree.tree_flatten_with_accessor(value)
            labels = (each.codify(name or label) if each else label for each in accessors)
            leaves = tuple(map(_leaf, labels, own))
            self._arguments.append(Argument(name, LEAF if nesting == LEAF else nesting, leaves))
            examples.append(
                [x for x, leaf in zip(own, leaves, strict=True) if leaf.shape is not None]
            )

        self._carried = carried_inputs(carry, self._arguments)
        given = [n for n in range(len(self._arguments)) if n not in self._carried]
        self._order = [*given, *self._carried]
        arguments = [self._arguments[n] for n in self._order]
        self.signature = Signature(tuple(arguments[: len(given)]), tuple(arguments[len(given) :]))
        self.input_names = tuple(input_names[n] for n in given) if input_names else ()
        arrays = [each for n in given for each in examples[n]]
        self._scalars = [n for n, each in enumerate(arrays) if isinstance(each, np.generic)]
        self._layouts = [planned_layout(each, "") for each in arrays]
        carried = self.signature.arrays[len(arrays) :]
        self._layouts += (Operand.dense(leaf.dtype, leaf.shape or ()) for leaf in carried)
        self._nesting: Any = None
        self._returns_tuple = False

    def output_names(self) -> tuple[str, ...]:
        if not (self._carried and self._names):
            return self._names
        left = parted(self._names, list(self._carried.values()), self._names)[0]
        return (left,) if isinstance(left, str) else left or ()

    def graph(self, sizes: Sizes) -> Graph:
        layouts = [
            Operand.dense(x.dtype, resolved(x.shape, sizes)) if is_open(x.shape) else x
            for x in self._layouts
        ]
        forms: list[tuple[bool, Any]] = []
        traced = partial(trace, partial(self._flat, forms), layouts, self._scalars, sizes)
        graph = traced_without_draws(self._function, traced)
        if graph.found and self._carried:
            raise PlannerError(
                "A plan with carry= can't have a size that depends on values, as x[mask] or "
                "np.nonzero give. Use np.where, which keeps the shape."
            )
        forms.append((True, None))  # For one that stopped short.
        count, arrays = len(self.signature.labels), len(layouts)
        inputs = (*graph.inputs[:count], *graph.inputs[arrays:], *graph.inputs[count:arrays])
        return replace(
            graph,
            inputs=inputs,
            returns_tuple=forms[0][0],
            nesting=forms[0][1],
            carried=arrays - count,
            index_limits=tuple(each for each in graph.index_limits if each[0] < count),
            input_names=self.input_names,
            output_names=self.output_names(),
        )

    def _flat(self, forms: list[tuple[bool, Any]], *arrays: Traced) -> list[Any]:
        """The function, from arrays to arrays. `forms` gains how its results are returned."""
        recorder, rest, places = tracing.get(), iter(arrays), iter(range(2**63))

        def value(leaf: Leaf) -> Traced:
            if leaf.shape is not None:
                return next(rest)
            return Number(
                recorder, Calculation("argument", (next(places),)), KINDS[leaf.dtype], True
            )

        values = {
            n: self._arguments[n].nesting.unflatten(list(map(value, self._arguments[n].leaves)))
            for n in self._order
        }
        given = [values[n] for n in range(len(values))]
        by_position = len(given) - len(self._keywords)
        keywords = dict(zip(self._keywords, given[by_position:], strict=True))
        try:
            result = whole = self._function(*given[:by_position], **keywords)
        except TypeError as error:
            if error.__traceback__ is None or error.__traceback__.tb_next or explained(error):
                raise
            raise PlannerError(
                f"The function can't be called with {len(given)} arrays ({error}). Give `plan` one "
                "example for each of its arguments."
            ) from error

        kept: list[Any] = []
        if self._carried:
            result, outputs = parted(result, list(self._carried.values()), self._names)
            for argument, output in zip(self.signature.carried, outputs, strict=True):
                kept += leaves_for(argument, output)
        leaves, nesting = optree.tree_flatten(result)
        every = [x.as_traced() if isinstance(x, Wrapper) else x for x in (*leaves, *kept)]
        valid = (isinstance(x, Traced | np.ndarray | np.generic | int | float) for x in every)
        if not all(valid) or all(type(each) in KINDS.values() for each in every):
            raise PlannerError(
                f"The function returned {whole!r}. Return an array, or arrays in tuples, lists "
                "and dicts."
            )
        every = [np.asarray(each) if type(each) in KINDS.values() else each for each in every]
        count = len(self.signature.labels)
        for leaf, x, y in zip(
            self.signature.arrays[count:], arrays[count:], every[len(leaves) :], strict=True
        ):
            check_pair(leaf.label, replace(x.node, shape=leaf.shape or ()), recorder.node_of(y))
        is_tuple = type(result) in (tuple, list) and all(x.is_leaf() for x in nesting.children())
        forms.append((is_tuple, None if is_tuple or nesting.is_leaf() else nesting))
        return every


def _leaf(label: str, example: Any) -> Leaf:
    if type(example) in KINDS.values():
        return Leaf(label, type(example).__name__, None)
    layout = planned_layout(example, label)
    return Leaf(label, layout.dtype, layout.shape)


def _bound(
    function: Callable[..., Any], args: Sequence[Any], keywords: Mapping[str, Any]
) -> tuple[Sequence[Any], Mapping[str, Any], list[str]]:
    """In the order of the function's parameters, with the name of each that goes by position."""
    try:
        signature = inspect.signature(function)
        bound = signature.bind(*args, **keywords)
    except (TypeError, ValueError):
        return args, keywords, [""] * len(args)
    names = [
        each.name * (each.kind == each.POSITIONAL_OR_KEYWORD)
        for each in signature.parameters.values()
        if each.kind < each.VAR_POSITIONAL
    ]
    return bound.args, bound.kwargs, (names + [""] * len(bound.args))[: len(bound.args)]


def takes_keyword(function: object, name: str) -> bool:
    with contextlib.suppress(TypeError, ValueError):
        return bool(inspect.signature(function).bind_partial(**{name: None}))  # type: ignore[arg-type]
    return False
