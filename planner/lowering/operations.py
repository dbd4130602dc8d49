"""The table of operations: what a node's `op` may be, and how it becomes steps.

Saving, memory and scheduling know no operation. A new one is its folder in `kernels_cl`, an entry
here, and the rule in `tracing` or `api.operations` that makes its node.
"""

from collections.abc import Callable
from typing import Any, Literal, NamedTuple

import numpy as np

from kernels_cl.attention import Softmax
from kernels_cl.conv2d.geometry import Geometry
from kernels_cl.conv2d.problem import NHWC
from kernels_cl.narrow import Format
from planner.ir.graph import Node, Pooling
from planner.ir.host_functions import HostFunction
from planner.ir.layouts import layout_of, seen_through
from planner.ir.loops import Loop
from planner.ir.templates import is_open
from planner.lowering.attention import lower_attention
from planner.lowering.convolutions import lower_convolution, lower_pooling
from planner.lowering.destinations import has_channels_last, pieces_of
from planner.lowering.elements import lower_scan, lower_scatter, lower_sort
from planner.lowering.formulas import lower_formula
from planner.lowering.host_steps import lower_host, lower_loop, lower_wait
from planner.lowering.products import lower_matmul, lower_narrow
from planner.lowering.program import Builder, Value
from planner.lowering.updates import lower_update

_SHORTEST_TABLE = 1024


class Operation(NamedTuple):
    lower: Callable[[Builder, Node, list[Value], Value | None], Value | list[Value]]
    """From the values of its sources, and where its result is wanted, which it needn't heed.
    It gives a list for a node that has `results`."""
    attributes: Any = None
    """The type of its nodes' `attributes`, by which they are saved and checked."""


def _lower_constant(builder: Builder, node: Node, sources: list[Value], out: object) -> Value:
    assert node.value is not None
    return builder.constant(node.value)


def _lower_view(builder: Builder, node: Node, sources: list[Value], out: object) -> Value:
    operand = seen_through(node, sources[0].operand)
    if operand is None:
        return builder.reshaped(sources[0], node.shape)
    if operand.constant and is_open(operand):
        # A part that changes with the sizes can't be packed once.
        lengths = [n for n, step in zip(operand.shape, operand.strides, strict=True) if step]
        operand = operand.but(constant=not is_open((*lengths, operand.offset, operand.strides)))
    return sources[0].as_(operand)


def _lower_arange(builder: Builder, node: Node, sources: list[Value], out: object) -> Value:
    """Many sizes share one table."""
    length = _SHORTEST_TABLE if is_open(node.shape) else node.shape[0]
    while length < node.shape[0]:
        length *= 4
    return builder.constant(np.arange(length, dtype=node.dtype)).as_(layout_of(node))


def _lower_concatenate(
    builder: Builder, node: Node, sources: list[Value], out: Value | None
) -> Value:
    out, writers = out or builder.result(node.dtype, node.shape), set[int]()
    for source, piece in zip(sources, pieces_of(node, out), strict=True):
        there = source.buffer == piece.buffer and source.operand.same_places(piece.operand)
        writers.update((source if there else builder.copy(source, piece)).writers)
    return out._replace(writers=frozenset(writers))


OPERATIONS = {
    "constant": Operation(_lower_constant),
    "arange": Operation(_lower_arange),
    "view": Operation(_lower_view),
    "reshape": Operation(_lower_view),
    "result": Operation(lambda builder, node, results, out: results[node.attributes], int),
    "concatenate": Operation(_lower_concatenate, int),
    "formula": Operation(lower_formula),
    "matmul": Operation(lower_matmul),
    "narrow_matmul": Operation(lower_narrow, Format),
    "conv2d": Operation(lower_convolution, Geometry),
    "conv_transpose2d": Operation(lower_convolution, Geometry),
    "pool2d": Operation(lower_pooling, Pooling),
    "attention": Operation(lower_attention, Softmax),
    "update": Operation(lower_update),
    "scan": Operation(lower_scan, Literal["sum", "prod", "min", "max"]),
    "sort": Operation(lower_sort, bool),
    "scatter": Operation(lower_scatter, Literal["sum", "prod", "min", "max", "last"]),
    "host": Operation(lower_host, HostFunction),
    "loop": Operation(lower_loop, Loop),
    "wait": Operation(lower_wait, str),
}


def lower_node(
    builder: Builder, node: Node, sources: list[Value], out: Value | None = None
) -> list[Value]:
    """One value for each of its results. `sources` has those of each source in turn."""
    if 0 in node.shape and node.value is None:
        return [builder.result(node.dtype, node.shape)]
    if node.channels_last and not (out and has_channels_last(out.operand)):
        out = builder.result(node.dtype, node.shape, NHWC)
    values = OPERATIONS[node.op].lower(builder, node, sources, out)
    return values if isinstance(values, list) else [values]
