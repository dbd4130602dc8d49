"""Two-dimensional transposed convolutions."""

from kernels_cl.algorithm import GPU_KINDS, Algorithm, Operation
from kernels_cl.conv2d.cpu import cpu_direct
from kernels_cl.conv2d.gpu import direct
from kernels_cl.conv_transpose2d import examples, phases
from kernels_cl.conv_transpose2d.gemm import Gemm
from kernels_cl.conv_transpose2d.problem import ConvTranspose2d
from kernels_cl.registry import register_operation

__all__ = ["ConvTranspose2d"]

register_operation(
    Operation(_OP := ConvTranspose2d.op, examples.sample, examples.cases, uses=("matmul",)),
    *phases.ALGORITHMS,
    # The plain convolution's direct kernels know of phases, and so serve here too.
    Algorithm(_OP, direct.Direct.strategy, GPU_KINDS, direct.candidates),
    Algorithm(_OP, direct.Direct.strategy, ("cpu",), cpu_direct.candidates),
    Algorithm(_OP, Gemm.strategy, ("cpu", *GPU_KINDS), lambda *given: [Gemm(*given)]),
)
