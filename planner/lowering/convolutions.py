"""Lowers convolutions, plain and transposed, and pooling."""

from kernels_cl.conv2d import Conv2d
from kernels_cl.conv2d.geometry import check_reach
from kernels_cl.conv2d.problem import CHANNELS_LAST, FEW_CHANNELS, NHWC
from kernels_cl.conv_transpose2d import ConvTranspose2d
from kernels_cl.pool2d import Pool2d
from planner.ir.graph import Node
from planner.lowering.destinations import keeps_rows
from planner.lowering.program import Builder, Value


def lower_convolution(
    builder: Builder, node: Node, sources: list[Value], out: Value | None
) -> Value:
    x, w, *addends = sources
    w = builder.in_c_order(w)
    addends = [each.broadcast_to(node.shape) for each in addends]
    addends = [each if Conv2d.by_group(each.operand, 1) else builder.copy(each) for each in addends]
    if node.channels_last:
        assert out is not None
        x = builder.in_order(x, NHWC) if x.operand.shape[1] > FEW_CHANNELS else x
        addends = [builder.in_order(a, NHWC) if any(a.operand.strides[2:]) else a for a in addends]
    elif out is None or not (keeps_rows(out.operand) and Conv2d.by_group(out.operand, 1)):
        out = builder.result(node.dtype, node.shape)
    results = out.operand.but(layout=CHANNELS_LAST) if node.channels_last else out.operand
    kind = Conv2d if node.op == Conv2d.op else ConvTranspose2d
    extras = tuple(each.operand for each in addends)
    problem = kind(x.operand, w.operand, results, node.attributes, extras, node.epilogue)
    problem.check_limits()
    return builder.add(problem, x, w, *addends, out)


def lower_pooling(builder: Builder, node: Node, sources: list[Value], out: Value | None) -> Value:
    (x,), (kind, window, geometry) = sources, node.attributes
    if node.channels_last:
        x = builder.in_order(x, NHWC)
    if out is None or not (node.channels_last or keeps_rows(out.operand)):
        out = builder.result(node.dtype, node.shape)
    problem = Pool2d(x.operand, out.operand, window, geometry, kind)
    check_reach("Pooling", problem.axes)
    return builder.add(problem, x, out)
