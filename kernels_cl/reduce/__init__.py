"""Reductions along one axis."""

from kernels_cl.algorithm import Operation
from kernels_cl.reduce import cpu, examples, gpu
from kernels_cl.reduce.problem import Reduce
from kernels_cl.registry import register_operation

__all__ = ["Reduce"]

_OPERATION = Operation(Reduce.op, examples.sample, examples.cases)
register_operation(_OPERATION, *gpu.ALGORITHMS, *cpu.ALGORITHMS)
