"""Rewrites of formulas: reading through views, changing shape, and taking a producer in."""

import math
from collections.abc import Hashable, Iterable
from dataclasses import replace

from kernels_cl.generated.expression import READS, Term, Terms, bounded, fits
from kernels_cl.operand import Operand, Shape
from planner.ir.graph import Access, Formula, Node, names_of, reshape_of
from planner.ir.views import FIXED, Pick, View, composed, identity, viewed

_Inputs = dict[tuple[int, Access], int]
_Inlined = tuple[Formula, tuple[int, ...]]


def formula_of(node: Node) -> Formula:
    assert node.formula is not None
    return node.formula


def is_map(node: Node) -> bool:
    """Whether it is a formula without folds."""
    return node.formula is not None and not node.formula.reduced


def copy_of(node: Node) -> Node:
    formula = Formula((Term("load", node.dtype),), (Access(identity(node.shape)),), node.shape)
    return Node("formula", node.shape, node.dtype, (node,), formula=formula, names=node.names)


def without_views(node: Node) -> Node:
    """The formula, reading the sources of the views that it read."""
    if not any(each.op == "view" for each in node.inputs):
        return node
    formula, inputs, accesses = formula_of(node), [], []
    for source, access in zip(node.inputs, formula.accesses, strict=True):
        while source.op == "view":
            access = access._replace(view=composed(source.view, access.view))
            source = source.inputs[0]
        inputs.append(source)
        accesses.append(access)
    return replace(node, inputs=tuple(inputs), formula=formula._replace(accesses=tuple(accesses)))


def seen_through(node: Node, view: View, shape: Shape) -> Node:
    """A map that computes this view of another."""
    formula = formula_of(node)
    accesses = tuple(each._replace(view=composed(each.view, view)) for each in formula.accesses)
    return replace(node, shape=shape, formula=Formula(formula.expression, accesses, shape))


def in_shape(node: Node, shape: Shape) -> Node | None:
    """A map that computes another's reshape, if each input can be reshaped to broadcast to it."""
    formula, inputs, accesses = formula_of(node), [], []
    for source, access in zip(node.inputs, formula.accesses, strict=True):
        if access.taken:
            return None
        read = viewed(Operand.dense(source.dtype, source.shape), access.view, node.shape)
        wanted = read.reshape(shape)
        if wanted is None:
            return None
        own = tuple(n if stride else 1 for n, stride in zip(shape, wanted.strides, strict=True))
        dense = Operand.dense(source.dtype, own).broadcast_to(shape)
        if math.prod(own) != math.prod(source.shape) or not dense.same_places(wanted):
            return None
        inputs.append(reshape_of(source, own))
        accesses.append(Access(identity(own)))
    formula = Formula(formula.expression, tuple(accesses), shape)
    return without_views(replace(node, shape=shape, inputs=tuple(inputs), formula=formula))


def accesses_to(consumer: Node, producer: Node) -> set[Access]:
    pairs = zip(consumer.inputs, formula_of(consumer).accesses, strict=True)
    return {access for source, access in pairs if source is producer}


def inlined(
    consumer: Node, producer: Node, known: dict[Hashable, _Inlined | None] | None = None
) -> Node | None:
    """The consumer, computing the producer where it read it. None if no kernel can do that.

    `known` keeps the formulas, since a Python loop repeats the same few."""
    nodes, known = (producer, *consumer.inputs, *producer.inputs), {} if known is None else known
    outers, inners = (tuple(map(nodes.index, each.inputs)) for each in (consumer, producer))
    if (key := (formula_of(consumer), formula_of(producer), outers, inners)) not in known:
        known[key] = _inlined(*key)
    if (found := known[key]) is None:
        return None
    sources, names = tuple(nodes[n] for n in found[1]), names_of(producer, consumer)
    return replace(consumer, inputs=sources, formula=found[0], names=names)


def _inlined(outer: Formula, inner: Formula, outers: Shape, inners: Shape) -> _Inlined | None:
    """Their inputs are numbers here, and the producer is 0."""
    if 0 in outer.space or 0 in inner.space:
        return None
    views: dict[Access, View] = {}
    for access in sorted({x for n, x in zip(outers, outer.accesses, strict=True) if n == 0}):
        joined = None if access.taken else _joined(outer, inner, access.view)
        if joined is None or (bounded(inner.expression) and not _covers(*joined, inner.space)):
            return None
        outer, views[access] = joined

    terms, inputs, numbers = Terms(), _Inputs(), list[int]()
    for term in outer.expression:
        if term.op not in READS:
            numbers.append(terms.copy(term, numbers))
        elif (source := outers[term.slot]) == 0:
            numbers.append(_pasted(inner, inners, views[outer.accesses[term.slot]], terms, inputs))
        else:
            slot = inputs.setdefault((source, outer.accesses[term.slot]), len(inputs))
            numbers.append(terms.copy(term, numbers, slot))
    expression, accesses = terms.expression(numbers[-1]), tuple(access for _, access in inputs)
    # Reduced axes that don't merge are copied together, and a table can't be.
    if not fits(expression) or (len(outer.reduced) > 1 and any(each.taken for each in accesses)):
        return None
    formula = Formula(expression, accesses, outer.space, outer.reduced)
    return formula, tuple(source for source, _ in inputs)


def _covers(outer: Formula, view: View, space: Shape) -> bool:
    """Whether every point is computed, so that no index out of range goes unseen."""
    pairs = [(pick.axis, length) for pick, length in zip(view, space, strict=True) if length > 1]
    apart = len(dict(pairs)) == len(pairs)
    return apart and all(axis >= 0 and outer.space[axis] == length for axis, length in pairs)


def _pasted(formula: Formula, sources: Shape, view: View, terms: Terms, inputs: _Inputs) -> int:
    numbers, slots = list[int](), []
    for source, (own, taken) in zip(sources, formula.accesses, strict=True):
        slots.append(inputs.setdefault((source, Access(composed(own, view), taken)), len(inputs)))
    for term in formula.expression:
        numbers.append(terms.copy(term, numbers, slots[term.slot] if term.op in READS else 0))
    return numbers[-1]


def _joined(outer: Formula, inner: Formula, view: View) -> tuple[Formula, View] | None:
    """The consumer with the producer's reduced axes as its own, and where the producer's whole
    space lies in the consumer's."""
    if not inner.reduced:
        return outer, view
    lengths = _lengths(inner.space, inner.reduced)
    kept = {pick.axis for axis, pick in enumerate(view) if axis not in inner.reduced} - {FIXED}
    free = tuple(n for n, length in enumerate(outer.space) if length != 1 and n not in kept)
    if len(view) == len(inner.space):
        # It has a result at each point, and each of its rows must be read whole.
        reduced = tuple(view[axis].axis for axis in inner.reduced)
        if any(view[axis][1:] != (0, 1) for axis in inner.reduced) or sorted(reduced) != list(free):
            return None
    elif free or outer.reduced:
        reduced = outer.reduced or free
        view += tuple(map(Pick, reduced))
    else:
        reduced = tuple(range(len(outer.space), len(outer.space) + len(lengths)))
        outer, free = outer._replace(space=outer.space + lengths), reduced
        view += tuple(map(Pick, reduced))
    if sorted(reduced) != list(free) or _lengths(outer.space, reduced) != lengths:
        return None
    return (outer._replace(reduced=reduced), view) if outer.reduced in ((), reduced) else None


def _lengths(space: Shape, axes: Iterable[int]) -> Shape:
    return tuple(space[axis] for axis in axes)
