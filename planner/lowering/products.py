"""Lowers matrix products."""

import math

from kernels_cl.matmul import Matmul
from kernels_cl.narrow import NarrowMatmul
from kernels_cl.operand import Operand, merge_axes
from planner.ir.graph import Node
from planner.lowering.destinations import keeps_rows
from planner.lowering.program import Builder, Value


def lower_matmul(builder: Builder, node: Node, sources: list[Value], out: Value | None) -> Value:
    a, b, *addends = sources
    if out is None or not keeps_rows(out.operand) or len(node.shape) > 4:
        out = builder.result(node.dtype, node.shape)
    results = [*(each.broadcast_to(node.shape) for each in addends), out]
    # A vector is a matrix with one more axis, which the result has too.
    if len(b.operand.shape) == 1:
        b, *results = (_with_axis(each, 0) for each in (b, *results))
    if len(a.operand.shape) == 1:
        a, *results = (_with_axis(each, 1) for each in (a, *results))

    def problem_of(values: list[Value]) -> Matmul | None:
        left, right, *extras, result = (each.operand for each in values)
        return Matmul.of(left, right, result, tuple(extras), node.epilogue)

    values = [a, b, *results]
    problem = problem_of(values)
    if problem is None:
        batch = results[-1].operand.shape[:-2]
        for index, value in enumerate(values[:-1]):
            whole = value.broadcast_to(batch + value.operand.shape[-2:])
            if len(merge_axes(batch, [whole.operand.strides[:-2]])[0]) > 1:
                values[index] = builder.copy(whole)
        problem = problem_of(values)
    assert problem is not None, "dense batch axes merge into one"
    return builder.add(problem, *values).as_(out.operand)


def lower_narrow(builder: Builder, node: Node, sources: list[Value], out: Value | None) -> Value:
    shape = math.prod(node.shape[:-1]), node.shape[-1]
    if out is None or not keeps_rows(out.operand) or out.operand.reshape(shape) is None:
        out = builder.result(node.dtype, node.shape)
    x, *weights = map(builder.from_its_start, sources[:4])
    addends = (each.broadcast_to(node.shape) for each in sources[4:])
    results = [builder.reshaped(each, shape) for each in (*addends, out)]
    a = x.as_(Operand.dense(node.dtype, (shape[0], x.operand.shape[-1])))
    codes, scales, zeros, *extras, result = (each.operand for each in (*weights, *results))
    problem = NarrowMatmul(
        a.operand, codes, scales, zeros, result, node.attributes, tuple(extras), node.epilogue
    )
    return builder.add(problem, a, *weights, *results).as_(out.operand)


def _with_axis(value: Value, from_end: int) -> Value:
    shape, strides = list(value.operand.shape), list(value.operand.strides)
    shape.insert(len(shape) - from_end, 1)
    strides.insert(len(strides) - from_end, 0)
    return value.as_(value.operand.but(shape=tuple(shape), strides=tuple(strides)))
