"""A node as the call of NumPy's or clplan's that gives its value, for passes and for printing."""

import json
import math
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import numpy as np

from kernels_cl.defined.problem import Keywords
from kernels_cl.dtypes import HALF_TYPES
from kernels_cl.epilogue import Epilogue
from kernels_cl.generated.expression import FOLDS, READS, Expression
from planner.ir.sizes import unjudged
from planner.ir.views import Pick, View, broadcasting, unit_reshape

_PUBLIC = {"expit": "sigmoid"}
_UNNAMED = (*FOLDS, *READS, "scalar", "cast", "erfc")
_WIDENINGS = [{name, "float32"} for name in HALF_TYPES]
_MOST_TERMS = 12


class Call(NamedTuple):
    function: str
    arguments: tuple[Any, ...]
    keywords: dict[str, Any]


@unjudged()
def call_of(node: Any) -> Call:
    """Where no one function does it, it is `fused` or a `view`."""
    if node.formula is not None:
        return _of_formula(node)
    if node.is_view:
        return _of_view(node)
    if node.addends or node.epilogue != Epilogue():
        return _fused(node, node.op + node.epilogue.describe(len(node.addends)))
    function, attributes, keywords = node.op, node.attributes, dict[str, Any]()
    if node.op in ("concatenate", "result"):
        keywords = {"axis" if node.op == "concatenate" else "index": attributes}
    elif node.op in ("conv2d", "conv_transpose2d"):
        last = ("output_padding",) * (node.op != "conv2d")
        names = ("stride", "padding", "dilation", "groups", *last)
        keywords = {name: getattr(attributes, name) for name in names}
    elif node.op == "pool2d":
        names = ("stride", "padding", "dilation")
        keywords = {"kind": attributes.kind, "kernel_size": attributes.window}
        keywords |= {name: getattr(attributes.geometry, name) for name in names}
    elif node.op == "attention":
        return _fused(node, f"attention {attributes.causal and 'causal'}".strip())
    elif node.op in ("narrow_matmul", "update", "scan", "sort", "scatter", "host", "loop", "wait"):
        return _fused(node, attributes.name if node.op == "host" else node.op)
    elif isinstance(attributes, str):
        keywords = dict(Keywords(attributes))
    return Call(function, node.inputs, keywords)


def line_of(node: Any, label: Callable[[Any], str]) -> str:
    function, arguments, keywords = call_of(node)
    shown = [label(each) if isinstance(each, type(node)) else repr(each) for each in arguments]
    shown += (f"{name}={value!r}" for name, value in keywords.items())
    names = f"  # {json.dumps(', '.join(node.names), ensure_ascii=False)[1:-1]}" * bool(node.names)
    return f"{function}({', '.join(shown)}) {type_of(node)}{names}"


def lines_of(graph: Any) -> Iterator[str]:
    labels = {node: f"%{number}" for number, node in enumerate((*graph.inputs, *graph.nodes))}
    for node, label in labels.items():
        yield f"{label} = {line_of(node, labels.__getitem__)}"
    yield f"return {', '.join(map(labels.__getitem__, graph.outputs))}"


def type_of(node: Any) -> str:
    each = node.results or [node]
    return ", ".join(f"{x.dtype}[{', '.join(map(repr, x.shape))}]" for x in each)


def _of_view(node: Any) -> Call:
    source, shape = node.inputs[0].shape, node.shape
    if node.op == "reshape" or node.view == unit_reshape(source, shape):
        return Call("reshape", node.inputs, {"shape": shape})
    if node.view == broadcasting(source, len(shape)) and _only_repeats(source, shape):
        return Call("broadcast_to", node.inputs, {"shape": shape})
    if len(source) == len(shape) and _reads_each_once(node.view, source, shape):
        units = (axis for axis, length in enumerate(source) if length == 1)
        sources = {pick.axis: axis for axis, pick in enumerate(node.view)}
        axes = tuple(
            sources[axis] if axis in sources else next(units) for axis in range(len(shape))
        )
        return Call("transpose", node.inputs, {"axes": axes})
    return _of_slices(node)


def _of_slices(node: Any) -> Call:
    shape, axes = node.shape, [pick.axis for pick in node.view if pick.axis >= 0]
    if sorted(axes) != [axis for axis, length in enumerate(shape) if length != 1]:
        return Call("view", node.inputs, {})
    units = [axis for axis, length in enumerate(shape) if length == 1]
    index: list[Any] = []
    lies: list[int] = []  # The node's axis for each of those that the index gives.
    for axis, start, step in node.view:
        if axis < 0:
            index.append(start)
            continue
        while units and units[0] < axis:
            index, lies = [*index, None], [*lies, units.pop(0)]
        stop = start + step * (shape[axis] - 1) + (1 if step > 0 else -1)
        index, lies = [*index, slice(start, None if stop == -1 else stop, step)], [*lies, axis]
    keywords: dict[str, Any] = {"index": (*index, *[None] * len(units))}
    if (lies := lies + units) == sorted(lies):
        return Call("getitem", node.inputs, keywords)
    return Call("view", node.inputs, keywords | {"axes": tuple(map(lies.index, sorted(lies)))})


def _of_formula(node: Any) -> Call:
    expression, accesses, space, _, plain = node.formula
    root, pairs = expression[-1], list(zip(node.inputs, accesses, strict=True))
    if plain and (axes := _axes_reduced(node)) and not (plain.startswith("arg") and axes[1:]):
        keepdims = len(node.shape) == len(node.inputs[0].shape)
        axis = axes if axes[1:] else axes[0]
        return Call(plain, node.inputs[:1], {"axis": axis, "keepdims": keepdims})

    def argument(number: int) -> Any:
        """None for what is computed here. A promotion goes without saying."""
        term = expression[number]
        if term.op == "cast" and np.can_cast(expression[term.args[0]].dtype, term.dtype):
            term = expression[term.args[0]]
        if term.op == "scalar":
            return term.scalar.item()
        return node.inputs[term.slot] if term.op == "load" else None

    arguments = tuple(map(argument, root.args))
    broadcasts = all(
        x.view == broadcasting(source.shape, len(space)) and _only_repeats(source.shape, space)
        for source, x in pairs
    )
    if broadcasts and not node.formula.reduced and all(each is not None for each in arguments):
        if root.op == "cast":
            return Call("astype", (*arguments, root.dtype), {})
        if root.op not in _UNNAMED:
            return Call(_PUBLIC.get(root.op, root.op), arguments, {})
    ops = [term.op for term in expression if term.op not in ("load", "scalar")]
    if (
        broadcasts
        and [x.dtype for x in node.inputs] == [node.dtype]
        and (power := _power(expression))
    ):
        return Call("power", (node.inputs[0], power), {})
    return _fused(node, " ".join(ops[:_MOST_TERMS] + ["…"] * (len(ops) > _MOST_TERMS)))


def _power(expression: Expression) -> float | None:
    """The exponent, if it is a small power as tracing writes one: out of products and a root."""
    found: list[float] = []
    for term in expression:
        a, b = (*(found[arg] for arg in term.args), math.nan, math.nan)[:2]
        ways = {"load": 1.0, "square": 2 * a, "multiply": a + b, "divide": a - b, "reciprocal": -a}
        if term.op == "cast" and {term.dtype, expression[term.args[0]].dtype} in _WIDENINGS:
            ways["cast"] = a
        if any(x.op == "scalar" and x.scalar == -math.inf for x in expression):
            is_guard = term.op == "where" and expression[term.args[0]].op == "equal"
            ways |= {"sqrt": a / 2, "absolute": a, "where": b if is_guard else math.nan}
        found.append(ways.get(term.op, math.nan))
    return None if math.isnan(found[-1]) else found[-1]


def _axes_reduced(node: Any) -> tuple[int, ...] | None:
    """Unless it reads its source in another order, or only a part of it."""
    source, view, rank = node.inputs[0].shape, node.formula.accesses[0].view, len(node.shape)
    axes = tuple(axis for axis, pick in enumerate(view) if pick.axis >= rank)
    order = [pick.axis for pick in sorted(view, key=lambda x: x.axis >= rank) if pick.axis >= 0]
    dropped = tuple(length for axis, length in enumerate(source) if axis not in axes)
    ones = tuple(1 if axis in axes else length for axis, length in enumerate(source))
    whole = _reads_each_once(view, source, node.formula.space) and order == sorted(order)
    return axes if whole and node.shape in (dropped, ones) else None


def _reads_each_once(view: View, source: tuple[int, ...], shape: tuple[int, ...]) -> bool:
    pairs = zip(view, source, strict=True)
    read = {pick: length for pick, length in pairs if length != 1}
    wanted = {Pick(axis): length for axis, length in enumerate(shape) if length != 1}
    return read == wanted and len(read) == sum(length != 1 for length in source)


def _only_repeats(source: tuple[int, ...], shape: tuple[int, ...]) -> bool:
    pairs = zip(reversed(source), reversed(shape), strict=False)
    return len(source) <= len(shape) and all(own in (1, length) for own, length in pairs)


def _fused(node: Any, what: str) -> Call:
    return Call("fused", node.sources, {"of": what})
