"""Two-dimensional convolutions."""

from kernels_cl.algorithm import Operation
from kernels_cl.conv2d import examples
from kernels_cl.conv2d.compound import gemm, winograd
from kernels_cl.conv2d.cpu import cpu_direct, cpu_implicit, cpu_implicit_complex
from kernels_cl.conv2d.gpu import direct, implicit
from kernels_cl.conv2d.problem import Conv2d
from kernels_cl.conv2d.strategy import Conv2dStrategy
from kernels_cl.registry import register_operation

__all__ = ["Conv2d", "Conv2dStrategy"]

_OPERATION = Operation(Conv2d.op, examples.sample, examples.cases, uses=("matmul",))
_OTHERS = direct, cpu_direct, cpu_implicit_complex, cpu_implicit, gemm, winograd
register_operation(_OPERATION, *implicit.ALGORITHMS, *(each.ALGORITHM for each in _OTHERS))
