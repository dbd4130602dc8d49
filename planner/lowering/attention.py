"""Lowers attention."""

from kernels_cl.attention.problem import BATCH_AXES, Attention
from kernels_cl.operand import Operand, merge_axes
from planner.ir.graph import Node
from planner.lowering.destinations import keeps_rows
from planner.lowering.program import Builder, Value


def lower_attention(builder: Builder, node: Node, sources: list[Value], out: Value | None) -> Value:
    *batch, queries, _ = node.shape
    keys, softmax = node.inputs[1].shape[-2], node.attributes
    if out is None or not keeps_rows(out.operand):
        out = builder.result(node.dtype, node.shape)
    ends = (*(each.shape[-2:] for each in node.inputs[:3]), (queries, keys))
    values = [x.broadcast_to((*batch, *end)) for x, end in zip(sources, ends, strict=False)]

    def merged() -> tuple[list[int], list[list[int]]]:
        assert out is not None
        return merge_axes(tuple(batch), [each.operand.strides[:-2] for each in (*values, out)])

    if len(merged()[0]) > BATCH_AXES:
        values, out = list(map(builder.in_c_order, values)), builder.result(node.dtype, node.shape)
    lengths, strides = merged()
    missing = BATCH_AXES - len(lengths)
    operands = [
        x.operand.but(
            shape=(*[1] * missing, *lengths, *x.operand.shape[-2:]),
            strides=(*[0] * missing, *steps, *x.operand.strides[-2:]),
        )
        for x, steps in zip((*values, out), strides, strict=True)
    ]
    reach = {"": None, "first": 0, "last": keys - queries}[softmax.causal]
    if queries == 1 and softmax.causal != "first":
        reach = None
        # The heads that share their keys are the rows of one.
        if lengths and not any(each.strides[2] for each in operands[1:3]):
            operands = [_sharing(x) if n in (1, 2) else _as_rows(x) for n, x in enumerate(operands)]
    q, k, v, *masks, result = operands
    problem = Attention(q, k, v, masks[0] if masks else None, result, softmax, reach)
    return builder.add(problem, *values, out).as_(out.operand)


def _as_rows(operand: Operand) -> Operand:
    return operand.transpose((0, 1, 3, 2, 4))


def _sharing(operand: Operand) -> Operand:
    return operand.but(shape=(*operand.shape[:2], 1, *operand.shape[3:]))
