"""Transposed convolution by output phase, so that no inserted zero is multiplied.

Each phase is a plain convolution of stride one with its own share of the taps. One launch of the
implicit GEMM for any shape takes them all.
"""

from dataclasses import dataclass

from kernels_cl.algorithm import Algorithm
from kernels_cl.conv2d.cpu.cpu_implicit_complex import CpuImplicitComplex
from kernels_cl.conv2d.gpu.implicit import ImplicitComplex, algorithm_of
from kernels_cl.conv2d.tensor_cores.tensor import TensorImplicitComplex


@dataclass(frozen=True, slots=True)
class Phases(ImplicitComplex):
    strategy = "phases"


@dataclass(frozen=True, slots=True)
class TensorPhases(TensorImplicitComplex):
    strategy = "phases"


@dataclass(frozen=True, slots=True)
class CpuPhases(CpuImplicitComplex):
    strategy = "phases"


ALGORITHMS = (
    algorithm_of("conv_transpose2d", Phases, TensorPhases),
    Algorithm("conv_transpose2d", Phases.strategy, ("cpu",), CpuPhases.offered),
)
