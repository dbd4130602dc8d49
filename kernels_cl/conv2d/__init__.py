"""Two-dimensional convolutions."""

from kernels_cl.algorithm import Operation
from kernels_cl.conv2d import examples
from kernels_cl.conv2d.compound import gemm, winograd
from kernels_cl.conv2d.cpu import cpu_direct, cpu_implicit, cpu_implicit_complex
from kernels_cl.conv2d.gpu import depthwise_last, direct, implicit
from kernels_cl.conv2d.problem import Conv2d
from kernels_cl.conv2d.strategy import Conv2dStrategy
from kernels_cl.conv2d.tensor_cores import staged
from kernels_cl.registry import register_operation

__all__ = ["Conv2d", "Conv2dStrategy"]

_OPERATION = Operation(Conv2d.op, examples.sample, examples.cases, uses=("matmul",))
_ON_GPUS = staged, direct, depthwise_last
_OTHERS = *_ON_GPUS, cpu_direct, cpu_implicit_complex, cpu_implicit, gemm, winograd
register_operation(_OPERATION, *implicit.ALGORITHMS, *(each.ALGORITHM for each in _OTHERS))
