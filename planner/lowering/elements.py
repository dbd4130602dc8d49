"""Lowers scans, sorts and scatters. Their nodes have the ranks and the types of the problems."""

from kernels_cl.algorithm import Problem
from kernels_cl.scan import Scan
from kernels_cl.scatter import Scatter
from kernels_cl.sort import Sort
from planner.ir.graph import Node
from planner.lowering.program import Builder, Value


def lower_scan(builder: Builder, node: Node, sources: list[Value], out: Value | None) -> Value:
    return _added(builder, Scan(sources[0].operand, node.attributes), sources, out)


def lower_sort(builder: Builder, node: Node, sources: list[Value], out: Value | None) -> Value:
    return _added(builder, Sort(sources[0].operand, node.shape[1], node.attributes), sources, out)


def lower_scatter(builder: Builder, node: Node, sources: list[Value], out: Value | None) -> Value:
    base, index, terms = (each.operand for each in sources)
    if 0 in index.shape:
        return sources[0]
    return _added(builder, Scatter(base, index, terms, node.attributes), sources, out)


def _added(builder: Builder, problem: Problem, sources: list[Value], out: Value | None) -> Value:
    result = problem.operands["out"]
    if out is None or not out.operand.in_c_order:
        out = builder.result(result.dtype, result.shape)
    return builder.add(problem, *sources, out)
