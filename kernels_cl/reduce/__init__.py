"""Reductions along one axis."""

from kernels_cl.algorithm import Operation
from kernels_cl.reduce import cpu, examples, gpu
from kernels_cl.reduce.problem import Reduce
from kernels_cl.registry import register, register_operation

__all__ = ["Reduce"]

register_operation(Operation(Reduce.op, examples.sample, examples.cases))
for _algorithm in (*gpu.ALGORITHMS, *cpu.ALGORITHMS):
    register(_algorithm)
