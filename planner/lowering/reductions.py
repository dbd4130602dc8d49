"""Lowers a reduction over any axes to steps that each reduce one run of neighbouring axes."""

import itertools
import math
from collections.abc import Collection

import numpy as np

from kernels_cl.dtypes import arithmetic_of
from kernels_cl.operand import Operand
from kernels_cl.reduce import Reduce
from planner.ir.formulas import formula_of
from planner.ir.graph import Node
from planner.lowering.program import Builder, Value


def lower_reduction(builder: Builder, node: Node, x: Value) -> Value:
    """`x` has the node's axes, and then the reduced ones. They are taken in the order in which
    they lie in memory, and the result keeps it."""
    shape, axes = x.operand.shape, formula_of(node).reduced
    if not x.operand.size or (len(axes) > 1 and node.dtype == "int64"):
        # Nothing lies anywhere, or the result is a place in C order.
        length = math.prod(shape[axis] for axis in axes)
        flat = builder.reshaped(x, (math.prod(node.shape), length))
        return builder.reshaped(_run(builder, flat, range(1, 2), node, node.dtype), node.shape)

    order = sorted(range(len(shape)), key=lambda axis: -abs(x.operand.strides[axis]))
    kept = [axis for axis in order if shape[axis] != 1]
    order = kept + [axis for axis in order if shape[axis] == 1]
    x = x.as_(x.operand.transpose(order))
    runs = _runs([index for index, axis in enumerate(order) if axis in axes])
    runs.sort(key=lambda run: math.prod(x.operand.shape[run.start : run.stop]))
    while runs:
        run = runs.pop()
        x = _run(builder, x, run, node, arithmetic_of(node.dtype) if runs else node.dtype)
    return builder.reshaped(x.as_(x.operand.transpose(np.argsort(order).tolist())), node.shape)


def _runs(axes: Collection[int]) -> list[range]:
    groups = (list(run) for _, run in itertools.groupby(enumerate(axes), lambda n: n[1] - n[0]))
    return [range(run[0][1], run[-1][1] + 1) for run in groups]


def _run(builder: Builder, x: Value, run: range, node: Node, dtype: str) -> Value:
    """The result keeps the reduced axes, with a length of one."""
    shape = x.operand.shape
    parts = (shape[: run.start], shape[run.start : run.stop], shape[run.stop :])
    outer, length, inner = map(math.prod, parts)
    view = x.operand.reshape((outer, length, inner))
    if view is None or (inner > 1 and view.strides[2] != 1):
        return _run(builder, builder.in_c_order(x), run, node, dtype)
    out = builder.result(dtype, (*parts[0], *[1] * len(run), *parts[2]))
    view = view.but(constant=False)
    problem = Reduce(view, Operand.dense(dtype, (outer, inner)), formula_of(node).plain)
    return builder.add(problem, x, out)
