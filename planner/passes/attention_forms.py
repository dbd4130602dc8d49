"""Recognises attention where it is written out: a product, a softmax and another product."""

import math
from collections import Counter
from typing import Any

import numpy as np

from kernels_cl.attention.problem import Softmax, takes_widths
from kernels_cl.dtypes import FLOAT_TYPES, arithmetic_of
from kernels_cl.operand import Operand
from planner.ir.graph import Node, constant, names_of, view_of
from planner.ir.instances import outputs_at
from planner.ir.spelling import Call, call_of
from planner.ir.templates import is_open
from planner.ir.views import identity
from planner.passes.matching import affine, compact
from planner.tracing import trace

_HIDING = -1e9
"""A finite score that is so low leaves no weight beside any that a model gives."""


class _Mismatch(Exception):
    pass


def attention_ending_in(node: Node, uses: Counter[Node]) -> Node | None:
    """Unless something else reads its scores or its weights."""
    if node.dtype not in FLOAT_TYPES or len(node.shape) < 2 or 0 in node.shape:
        return None
    reading = _Reading(node.dtype)
    try:
        found = reading.attention(node)
    except _Mismatch:
        return None
    inner = Counter(source for each in reading.parts for source in each.sources)
    return found if all(uses[x] == inner[x] for x in reading.parts if x is not node) else None


class _Reading:
    def __init__(self, dtype: str) -> None:
        self.parts: dict[Node, None] = {}
        """The nodes whose work the attention does."""
        self._dtype, self._held = dtype, arithmetic_of(dtype)

    def attention(self, node: Node) -> Node:
        zeroed: Any = ""
        if node.op == "matmul":
            weights, v = self._call(node, "matmul").arguments
            if (call := call_of(weights)).function == "where" and _number(call.arguments[1]) == 0:
                tested, _, weights = self._call(weights, "where").arguments
                _require(self._call(tested, "isnan").arguments[0] is weights)
                zeroed = "nan"
            raised, total = self._quotient(weights)
        else:
            product, total = self._quotient(node)
            raised, v = self._call(product, "matmul").arguments
        _require(self._along_rows(total, "sum") is raised)
        (shifted,) = self._call(raised, "exp").arguments
        scores, top = self._call(shifted, "subtract").arguments
        _require(self._along_rows(top, "max") is scores and len(v.shape) > 1)
        _require(v.dtype == self._dtype)

        (q, turned), softmax, masks = self._scores(scores)
        _require(min(len(q.shape), len(turned.shape)) > 1 and q.dtype == turned.dtype == v.dtype)
        _require((q.shape[-2], turned.shape[-1]) == scores.shape[-2:])
        _require(takes_widths(q.shape[-1], v.shape[-1]))
        (q, first), (turned, second) = map(_unscaled, (q, turned))
        scale = softmax.scale * first * second
        _require(1e-20 < abs(scale) < 1e20)
        *batch, width, keys = turned.shape
        *same, down, across = identity((*batch, keys, width))
        k = view_of(turned, (*same, across, down), (*batch, keys, width))
        softmax, names = (
            softmax._replace(scale=scale, zeroed=zeroed),
            names_of(*reversed(self.parts)),
        )
        inputs = (q, k, v, *masks)
        return Node("attention", node.shape, node.dtype, inputs, attributes=softmax, names=names)

    def _scores(self, node: Node) -> tuple[tuple[Node, ...], Softmax, list[Node]]:
        """Back to the product: masks, and before those, scales."""
        softmax, masks, shape = Softmax(1.0), list[tuple[Node, float | None]](), node.shape
        while (call := call_of(node)).function in ("add", "where") and len(masks) < 2:
            self.parts[node] = None
            _require(node.dtype == self._dtype)
            if call.function == "add":
                node, mask = sorted(call.arguments, key=lambda x: not _leads_to_product(x))
                _require(isinstance(mask, Node) and mask.dtype == self._dtype)
                masks.append((mask, None))
            else:
                mask, kept, other = call.arguments
                _require(isinstance(mask, Node) and mask.dtype == "bool")
                if math.isnan(_number(other)):
                    mask, kept, other = _negated(mask), other, kept
                _require(not math.isnan(_number(other)))
                node = kept
                masks.append((mask, _number(other)))
            _require(isinstance(node, Node) and node.shape == shape)
        while node.op != "matmul":
            source, scale = _unscaled(node, once=True)
            _require(source is not node and source in node.inputs)
            self.parts[node], node = None, source
            softmax = softmax._replace(scale=softmax.scale * scale)

        masks = [(mask, fill) for mask, fill in masks if not _hides_nothing(mask, fill)]
        for position, (mask, fill) in enumerate(masks):
            # What is applied after a causal mask could raise the scores that it has hidden.
            is_last = position == 0 or masks[0][1] in (None, -math.inf)
            if is_last and (causal := _causal(mask, fill, node, alone=len(masks) == 1)):
                softmax = softmax._replace(causal=causal, adds=fill is None)
                del masks[position]
                break
        _require(len(masks) < 2)
        if masks and masks[0][1] is not None:
            softmax = softmax._replace(fill=masks[0][1])
        elif masks:
            softmax = softmax._replace(rounds=self._dtype != self._held)
        self.parts[node] = None
        return node.inputs, softmax, [mask for mask, _ in masks]

    def _quotient(self, node: Node) -> tuple[Node, ...]:
        call = self._call(node, "divide", "multiply")
        _require(all(isinstance(each, Node) for each in call.arguments))
        if call.function == "divide":
            return call.arguments
        whole, factor = sorted(call.arguments, key=lambda x: x.shape[-1:] == (1,))
        *one, total = self._call(factor, "reciprocal", "divide").arguments
        _require(all(_number(each) == 1 for each in one))
        return whole, total

    def _along_rows(self, node: Any, reduction: str) -> Node:
        _require(isinstance(node, Node))
        shape = node.shape
        if node.is_view:
            (node,) = self._call(node, "reshape").arguments
        (source,), keywords = self._call(node, reduction)[1:]
        _require(keywords["axis"] == len(source.shape) - 1 and shape == (*source.shape[:-1], 1))
        return source  # type: ignore[no-any-return]

    def _call(self, node: Any, *functions: str) -> Call:
        _require(isinstance(node, Node) and node.dtype in (self._dtype, self._held, "bool"))
        _require((call := call_of(node)).function in functions)
        self.parts[node] = None
        if node.op == "matmul":
            return call._replace(arguments=(self._unrounded(node.inputs[0]), node.inputs[1]))
        return call._replace(arguments=tuple(map(self._unrounded, call.arguments)))

    def _unrounded(self, node: Any) -> Any:
        """A step keeps 16-bit scores and weights wider. So it passes over casts between the two
        types, and over `s - (s - x)`, by which a softmax drops digits of x."""
        while isinstance(node, Node) and self._dtype != self._held and node.formula is not None:
            function, arguments, _ = call_of(node)
            inner = arguments[-1] if function == "subtract" else None
            undoes = isinstance(inner, Node) and inner.function == "subtract"
            if function == "astype" and {node.dtype, arguments[0].dtype} == {
                self._dtype,
                self._held,
            }:
                self.parts[node], node = None, arguments[0]
            elif inner and undoes and inner.arguments[0] is arguments[0]:
                split, source = inner.arguments
                _require(_unscaled(split, once=True)[0] is source)
                self.parts |= dict.fromkeys((node, inner, split))
                node = source
            else:
                break
        return node


def _require(holds: object) -> None:
    if not holds:
        raise _Mismatch


def _number(value: Any) -> float:
    """NaN unless it is one number throughout."""
    if isinstance(value, Node):
        values = compact(value)
        return float(values.item()) if values is not None and values.size == 1 else math.nan
    return float(value)


def _leads_to_product(value: Any) -> bool:
    """Through a few elementwise steps of its own shape."""
    for _ in range(6):
        if not isinstance(value, Node) or value.op != "formula":
            break
        alike = [x for x in value.inputs if x.shape == value.shape and x.dtype == value.dtype]
        value = next((each for each in alike if each.value is None), None)
    return isinstance(value, Node) and value.op == "matmul"


def _unscaled(node: Node, once: bool = False) -> tuple[Node, float]:
    step = affine(node)
    if step is None or step.scale.size > 1 or step.shift.any():
        return node, 1.0
    source, scale = (step.source, 1.0) if once else _unscaled(step.source)
    return source, scale * step.scale.item()


def _negated(mask: Node) -> Node:
    if mask.value is not None:
        return constant(~mask.value)
    part = trace(np.logical_not, [Operand.dense("bool", mask.shape)])
    return outputs_at(part, {part.inputs[0]: mask}, {})[0]


def _hides_nothing(mask: Node, fill: float | None) -> bool:
    values = compact(mask)
    return values is not None and bool(not values.any() if fill is None else values.all())


def _causal(mask: Node, fill: float | None, scores: Node, alone: bool) -> Any:
    """How a constant mask is causal, if it is. With a finite score for what it hides, it has to be
    the only mask and leave each query a key, or those scores would count."""
    shape, dtype = scores.shape, scores.dtype
    if is_open(shape[-2:]) or mask.shape[-2:] != shape[-2:] or (values := compact(mask)) is None:
        return ""
    queries, keys = shape[-2:]
    if values.shape[-2:] != shape[-2:]:
        return ""
    seen = values if fill is not None else values == 0
    highest = np.max(values, where=~seen, initial=-np.inf) if fill is None else fill
    hiding = _HIDING if dtype != "float16" else np.finfo(np.float16).min
    for causal, reach in (("last", keys - queries), ("first", 0)):
        hides = highest == -math.inf or (highest <= hiding and alone and reach >= 0)
        if hides and (seen == np.tri(queries, keys, reach, bool)).all():
            return causal
    return ""
