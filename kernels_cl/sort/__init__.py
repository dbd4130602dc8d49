"""Stable sorting, and the first few of that order."""

from kernels_cl.algorithm import Operation
from kernels_cl.registry import register_operation
from kernels_cl.sort import candidates, problem
from kernels_cl.sort.problem import Sort

__all__ = ["Sort"]

register_operation(Operation(Sort.op, problem.sample, problem.cases), *candidates.ALGORITHMS)
