"""Pooling over windows of images."""

from kernels_cl.algorithm import Operation
from kernels_cl.pool2d import channels, examples, fours, pixels, separable
from kernels_cl.pool2d.problem import Pool2d
from kernels_cl.registry import register_operation

__all__ = ["Pool2d"]

_OPERATION = Operation(Pool2d.op, examples.sample, examples.cases)
register_operation(_OPERATION, *(x.ALGORITHM for x in (separable, channels, fours, pixels)))
