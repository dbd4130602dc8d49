"""Rows that are stored, or folded in, at their indices. No kernel uses atomics, so a sum has the
same bits at every call."""

from kernels_cl.algorithm import Operation
from kernels_cl.registry import register_operation
from kernels_cl.scatter import candidates, problem
from kernels_cl.scatter.problem import Scatter
from kernels_cl.sort import Sort

__all__ = ["Scatter"]

_OPERATION = Operation(Scatter.op, problem.sample, problem.cases, uses=(Sort.op,))
register_operation(_OPERATION, *candidates.ALGORITHMS)
