"""Two-dimensional transposed convolutions."""

from kernels_cl.algorithm import Operation
from kernels_cl.conv_transpose2d import direct, examples, gemm, phases
from kernels_cl.conv_transpose2d.problem import ConvTranspose2d
from kernels_cl.registry import register, register_operation

__all__ = ["ConvTranspose2d"]

register_operation(Operation(ConvTranspose2d.op, examples.sample, examples.cases, ("matmul",)))
for _algorithm in (*phases.ALGORITHMS, *direct.ALGORITHMS, *gemm.ALGORITHMS):
    register(_algorithm)
