"""OpenCL kernels, the algorithms that launch them, and a thin runtime under both."""

from kernels_cl import attention as attention
from kernels_cl import conv2d as conv2d
from kernels_cl import conv_transpose2d as conv_transpose2d
from kernels_cl import generated as generated
from kernels_cl import matmul as matmul
from kernels_cl import narrow as narrow
from kernels_cl import pool2d as pool2d
from kernels_cl import reduce as reduce
from kernels_cl import scan as scan
from kernels_cl import scatter as scatter
from kernels_cl import sort as sort
from kernels_cl.algorithm import Algorithm, Candidate
from kernels_cl.compound import Compound
from kernels_cl.kernel import Kernel, Launch
from kernels_cl.registry import register

__all__ = ["Algorithm", "Candidate", "Compound", "Kernel", "Launch", "register"]
