"""Running sums, products, minima and maxima."""

from kernels_cl.algorithm import Operation
from kernels_cl.registry import register_operation
from kernels_cl.scan import candidates, problem
from kernels_cl.scan.problem import Scan

__all__ = ["Scan"]

register_operation(Operation(Scan.op, problem.sample, problem.cases), *candidates.ALGORITHMS)
