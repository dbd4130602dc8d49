"""Products whose weights are stored as integers of 8 or 4 bits, with a scale for each block."""

from kernels_cl.algorithm import Operation
from kernels_cl.matmul import Matmul
from kernels_cl.narrow import cpu, examples, gpu
from kernels_cl.narrow.packing import Format, Narrow
from kernels_cl.narrow.problem import NarrowMatmul
from kernels_cl.registry import register_operation

__all__ = ["Format", "Narrow", "NarrowMatmul"]

_OPERATION = Operation(NarrowMatmul.op, examples.sample, examples.cases, uses=(Matmul.op,))
register_operation(_OPERATION, *cpu.ALGORITHMS, *gpu.ALGORITHMS)
