"""Lowers convolutions, plain and transposed."""

from kernels_cl.conv2d import Conv2d
from kernels_cl.conv_transpose2d import ConvTranspose2d
from kernels_cl.elementwise import Elementwise
from planner.graph import Node
from planner.lowering.program import Builder, Value


def lower_convolution(builder: Builder, node: Node, sources: list[Value]) -> Value:
    x, w, *addends = sources
    w = builder.in_c_order(w)
    addends = [each.broadcast_to(node.shape) for each in addends]
    out = builder.result(node.dtype, node.shape)
    kind = Conv2d if node.op == Conv2d.op else ConvTranspose2d
    assert node.geometry is not None
    operands, extras = (x.operand, w.operand, out.operand), tuple(each.operand for each in addends)
    problem = kind(*operands, node.geometry, extras, node.epilogue)
    problem.check_limits()
    if all(problem.by_group(each, 1) for each in extras):
        builder.add(problem, x, w, *addends, out)
        return out

    # An addend whose rows and columns don't merge gets a step of its own.
    builder.add(kind(*operands, node.geometry), x, w, out)
    final = builder.result(node.dtype, node.shape)
    builder.add(
        Elementwise(out.operand, final.operand, extras, node.epilogue), out, *addends, final
    )
    return final
