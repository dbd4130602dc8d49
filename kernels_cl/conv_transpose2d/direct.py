"""Direct transposed convolution: each output gathers from the taps that reach it, with no scratch.

The kernels are those of the plain convolution, whose windows know of phases.
"""

from kernels_cl.algorithm import GPU_KINDS, Algorithm
from kernels_cl.conv2d.cpu import cpu_direct
from kernels_cl.conv2d.gpu import direct

ALGORITHMS = (
    Algorithm("conv_transpose2d", direct.Direct.strategy, GPU_KINDS, direct.candidates),
    Algorithm("conv_transpose2d", direct.Direct.strategy, ("cpu",), cpu_direct.candidates),
)
