"""Products of traced values. Each becomes a matmul, between views."""

import math
import re
from collections.abc import Hashable, Sequence
from itertools import combinations
from operator import contains
from typing import Any

import numpy as np

from costmodels import PlannerError
from kernels_cl.dtypes import FLOAT_TYPES
from planner.ir import shapes
from planner.ir.conditions import agree
from planner.ir.contractions import orders
from planner.ir.graph import Contraction, Node
from planner.ir.views import along
from planner.tracing.pointwise import cast, result_type
from planner.tracing.reductions import reduced
from planner.tracing.refusals import unsupported
from planner.tracing.traced import Traced, implements, recorder_of, traced

Labels = list[Hashable]


def matmul(a: Any, b: Any) -> Traced:
    recorder, dtype = recorder_of(a, b), result_type(a, b)
    left, right = (cast(recorder, each, dtype) for each in (a, b))
    shape = shapes.matmul(left.shape, right.shape)
    if dtype in FLOAT_TYPES:
        return recorder.add(Node("matmul", shape, dtype, (left.node, right.node)))
    rows, columns = (
        left[None] if left.ndim < 2 else left,
        right[:, None] if right.ndim < 2 else right,
    )
    terms = rows[..., None] * columns[..., None, :, :]
    return reduced("sum", terms, -2, False, dtype).reshape(shape).detached().as_array(False)


def vecdot(a: Any, b: Any) -> Traced:
    a, b = _both(a, b)
    if not agree(a.shape[-1:], b.shape[-1:], "form a vecdot"):
        raise PlannerError(f"vecdot of {a.shape} and {b.shape}: their last axes must be equal.")
    return _einsum("...i,...i->...", a, b)


def _both(a: Any, b: Any) -> list[Traced]:
    return [traced(recorder_of(a, b), each) for each in (a, b)]


@implements(np.dot)
def _dot(a: Any, b: Any) -> Any:
    a, b = _both(a, b)
    if not a.ndim or not b.ndim:
        return a * b
    return matmul(a, b) if b.ndim <= 2 else _tensordot(a, b, ([-1], [-2]))


@implements(np.inner)
def _inner(a: Any, b: Any) -> Any:
    a, b = _both(a, b)
    return _tensordot(a, b, ([-1], [-1])) if a.ndim and b.ndim else a * b


@implements(np.vdot)
def _vdot(a: Any, b: Any) -> Traced:
    return matmul(*(each.ravel() for each in _both(a, b)))


@implements(np.outer)
def _outer(a: Any, b: Any) -> Any:
    a, b = _both(a, b)
    return a.reshape(a.size, 1) * b.ravel()


@implements(np.tensordot)
def _tensordot_as_array(a: Any, b: Any, axes: Any = 2) -> Traced:
    return _tensordot(a, b, axes).as_array()


def _tensordot(a: Any, b: Any, axes: Any = 2) -> Traced:
    a, b = _both(a, b)
    pairs = axes if isinstance(axes, Sequence) else (range(-axes, 0), range(axes))
    first, second = (
        [shapes.axis(axis, x.ndim) for axis in shapes.lengths(given)]
        for x, given in zip((a, b), pairs, strict=True)
    )
    lengths = tuple(a.shape[axis] for axis in first), tuple(b.shape[axis] for axis in second)
    if not agree(*lengths, "form a tensordot"):
        raise PlannerError(
            f"The axes {first} of {a.shape} and {second} of {b.shape} can't be summed together. "
            "Their lengths must be equal."
        )
    left: Labels = list(range(a.ndim))
    right: Labels = [first[second.index(n)] if n in second else ~n for n in range(b.ndim)]
    return _contracted([a, b], [left, right], [n for n in left + right if n not in first])


@implements(np.einsum, views=True)
def _einsum(subscripts: Any, *operands: Any, optimize: Any = False) -> Traced:
    if not isinstance(subscripts, str) or not operands:
        unsupported("np.einsum without subscripts", 'Write them like "ij,jk->ik".')
    values = [traced(recorder_of(*operands), each) for each in operands]
    given, arrow, wanted = subscripts.replace(" ", "").partition("->")
    try:
        pairs = zip(given.split(","), values, strict=True)
        labels = [_labels(text, x.ndim) for text, x in pairs]
        every = [label for each in labels for label in each]
        dots = len({label for label in every if isinstance(label, int)})
        if not arrow:
            wanted = "..." + "".join(
                sorted(x for x in every if isinstance(x, str) and every.count(x) == 1)
            )
        result = _labels(wanted, dots + len(wanted.replace("...", "")))
        for x, own in zip(values, labels, strict=True):
            if len(set(zip(own, x.shape, strict=True))) > len(set(own)):
                raise ValueError  # A diagonal doesn't broadcast.
        if len(set(result)) < len(result) or not set(result) <= set(every):
            raise ValueError
    except ValueError:
        raise PlannerError(
            f"The subscripts {subscripts!r} don't suit the shapes {[x.shape for x in values]}. "
            "Give a letter for each axis, and each letter of the result once."
        ) from None
    is_chosen = isinstance(optimize, list) and _joins_pairs(optimize[1:], len(values))
    path = optimize[1:] if is_chosen else next(orders(subscripts, [x.shape for x in values]))
    given_nodes = [each.node for each in values]
    for positions in path[:-1]:
        pair = [(values.pop(n), labels.pop(n)) for n in sorted(positions, reverse=True)]
        needed = {*result, *(label for each in labels for label in each)}
        kept = list(dict.fromkeys(x for _, own in pair for x in own if x in needed))
        values.append(_contracted([x for x, _ in pair], [own for _, own in pair], kept))
        labels.append(kept)
    contracted = _contracted(values, labels, result)
    if given_nodes[2:] and not is_chosen:
        contracted.recorder.contractions.append(
            Contraction(subscripts, (*given_nodes, contracted.node))
        )
    return contracted if result else Traced(contracted.recorder, contracted.node)


def _joins_pairs(path: Sequence[Any], operands: int) -> bool:
    """Any other path is passed over, since none changes what is computed."""
    counts = range(operands, 1, -1)
    pairs = (set(combinations(range(count), 2)) for count in counts)
    return len(path) == len(counts) and all(map(contains, pairs, map(tuple, map(sorted, path))))


def _labels(text: str, rank: int) -> Labels:
    """The axes under `...` are numbered from the right, which is how they broadcast."""
    match = re.fullmatch(r"([a-zA-Z]*)(\.\.\.)?([a-zA-Z]*)", text)
    if match is None or (dots := rank - len(match[1] + match[3])) < 0 or (dots and not match[2]):
        raise ValueError
    return [*match[1], *range(-dots, 0), *match[3]]


def _contracted(values: list[Traced], labels: list[Labels], result: Labels) -> Traced:
    """The labels of both operands that the result keeps are a batch, and the others are summed."""
    lengths: dict[Hashable, int] = {}
    for x, own in zip(values, labels, strict=True):
        for label, length in zip(own, x.shape, strict=True):
            (lengths[label],) = shapes.broadcast((lengths.get(label, 1),), (length,))
    dtype = result_type(*values)

    def arranged(index: int, order: Labels) -> Traced:
        """With these axes, and summed over those that it alone has."""
        x, own = values[index], labels[index]
        every = [*order, *dict.fromkeys(label for label in own if label not in order)]
        view = tuple(along(every.index(n), length) for n, length in zip(own, x.shape, strict=True))
        shape = tuple(lengths[label] if label in own else 1 for label in every)
        x, x.recorder.has_turned = x.viewed(view, shape), True
        summed = tuple(range(len(order), len(every)))
        return reduced("sum", x, summed, False, dtype) if summed else x

    if len(values) == 1:
        return arranged(0, result)
    left, right = (list(dict.fromkeys(each)) for each in labels)
    terms = [label for label in left if label in right and label not in result]
    if not terms:
        product: Traced = arranged(0, result) * arranged(1, result)
        return product
    batch = [label for label in result if label in left and label in right]
    rows = [label for label in left if label in result and label not in batch]
    columns = [label for label in right if label in result and label not in batch]
    m, k, n = (math.prod(lengths[label] for label in each) for each in (rows, terms, columns))
    outer = [lengths[label] for label in batch]
    a = arranged(0, batch + rows + terms).reshape((*outer, m, k))
    b = arranged(1, batch + terms + columns).reshape((*outer, k, n))
    order = batch + rows + columns
    whole = matmul(a, b).reshape([lengths[label] for label in order])
    return whole.transpose([order.index(label) for label in result]).as_array(False)
