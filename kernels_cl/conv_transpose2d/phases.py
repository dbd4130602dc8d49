"""Transposed convolution by output phase, so that no inserted zero is multiplied.

Each phase is a plain convolution of stride one with its own share of the taps. One launch of the
implicit GEMM for any shape takes them all.
"""

from dataclasses import dataclass

from kernels_cl.algorithm import GPU_KINDS, Algorithm
from kernels_cl.conv2d.cpu_implicit_complex import CpuImplicitComplex
from kernels_cl.conv2d.implicit import ImplicitComplex


@dataclass(frozen=True, slots=True)
class Phases(ImplicitComplex):
    strategy = "phases"


@dataclass(frozen=True, slots=True)
class CpuPhases(CpuImplicitComplex):
    strategy = "phases"


ALGORITHMS = (
    Algorithm("conv_transpose2d", Phases.strategy, GPU_KINDS, Phases.offered),
    Algorithm("conv_transpose2d", Phases.strategy, ("cpu",), CpuPhases.offered),
)
