"""Two-dimensional convolutions."""

from kernels_cl.algorithm import Operation
from kernels_cl.conv2d import examples
from kernels_cl.conv2d.compound import gemm, winograd
from kernels_cl.conv2d.cpu import cpu_direct, cpu_implicit, cpu_implicit_complex
from kernels_cl.conv2d.gpu import direct, implicit
from kernels_cl.conv2d.problem import Conv2d
from kernels_cl.conv2d.strategy import Conv2dStrategy
from kernels_cl.registry import register, register_operation

__all__ = ["Conv2d", "Conv2dStrategy"]

register_operation(Operation(Conv2d.op, examples.sample, examples.cases, uses=("matmul",)))
for _algorithm in implicit.ALGORITHMS:
    register(_algorithm)
for _module in (direct, cpu_direct, cpu_implicit_complex, cpu_implicit, gemm, winograd):
    register(_module.ALGORITHM)
