"""Scaled dot-product attention, without its matrix of scores."""

from kernels_cl.algorithm import Operation
from kernels_cl.attention import cpu_rows, cpu_tiled, examples, split, tensor, tiled
from kernels_cl.attention.problem import Attention, Softmax
from kernels_cl.registry import register_operation

__all__ = ["Attention", "Softmax"]

_OPERATION = Operation(Attention.op, examples.sample, examples.cases)
_MODULES = cpu_tiled, cpu_rows, tiled, split, tensor
register_operation(_OPERATION, *(each.ALGORITHM for each in _MODULES))
