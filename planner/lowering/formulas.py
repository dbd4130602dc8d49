"""Lowers a formula to a generated kernel, or to a tuned reduction where it is just that."""

import math

from kernels_cl.generated import Elementwise, FusedReduce
from kernels_cl.operand import Operand, Shape
from planner.ir.formulas import formula_of
from planner.ir.graph import Access, Formula, Node
from planner.ir.views import viewed
from planner.lowering.destinations import keeps_rows
from planner.lowering.program import Builder, Value
from planner.lowering.reductions import lower_reduction


def lower_formula(builder: Builder, node: Node, sources: list[Value], out: Value | None) -> Value:
    formula = formula_of(node)
    pairs = zip(sources, formula.accesses, strict=True)
    inputs = [read_by(source, access, formula.space) for source, access in pairs]
    if formula.plain:
        return lower_reduction(builder, node, inputs[0])
    if formula.reduced:
        return _lower_folds(builder, node, inputs, out)
    out = out or builder.result(node.dtype, node.shape)
    operands = tuple(each.operand for each in inputs)
    problem = Elementwise(formula.expression, node.shape, operands, out.operand)
    return builder.add(problem, *inputs, out)


def read_by(source: Value, access: Access, space: Shape) -> Value:
    shape = (*space, access.taken) if access.taken else space
    return source.as_(viewed(source.operand, access.view, shape))


def _lower_folds(builder: Builder, node: Node, inputs: list[Value], out: Value | None) -> Value:
    """The reduced axes become one, at the end. An input in which they don't merge is copied."""
    formula = formula_of(node)
    kept = tuple(axis for axis in range(len(formula.space)) if axis not in formula.reduced)
    reduced = _in_memory_order(formula, inputs)
    order = kept + reduced
    space = (*(formula.space[n] for n in kept), math.prod(formula.space[n] for n in reduced))

    def in_rows(operand: Operand) -> Operand | None:
        taken = range(len(order), len(operand.shape))
        turned = operand.transpose((*order, *taken))
        return turned if len(reduced) == 1 else turned.reshape(space)

    def merged(value: Value) -> Value:
        if (operand := in_rows(value.operand)) is not None:
            return value.as_(operand)
        turned = value.operand.transpose(order)
        pairs = list(zip(turned.shape, turned.strides, strict=True))
        once = [n if stride or axis >= len(kept) else 1 for axis, (n, stride) in enumerate(pairs)]
        copy = builder.in_c_order(value.as_(turned.but(shape=tuple(once))))
        return builder.reshaped(copy, (*once[: len(kept)], space[-1])).broadcast_to(space)

    inputs = list(map(merged, inputs))
    if formula.space != node.shape:
        out = out or builder.result(node.dtype, node.shape)
        result: Operand | None = out.operand
    else:
        if out is None or not (node.channels_last or keeps_rows(out.operand)):
            out = builder.result(node.dtype, node.shape)
        if in_rows(out.operand) is None:
            out = builder.result(node.dtype, node.shape, order)
        result = in_rows(out.operand)
    assert result is not None
    problem = FusedReduce(formula.expression, space, tuple(x.operand for x in inputs), result)
    return builder.add(problem, *inputs, out)


def _in_memory_order(formula: Formula, inputs: list[Value]) -> Shape:
    """The place of an extreme counts in C order, and other folds may go in any."""
    if not inputs or any(term.op.startswith("arg") for term in formula.expression):
        return formula.reduced
    strides = max((each.operand for each in inputs), key=lambda x: x.unique_bytes).strides
    return tuple(sorted(formula.reduced, key=lambda axis: -abs(strides[axis])))
