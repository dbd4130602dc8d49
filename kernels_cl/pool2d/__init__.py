"""Pooling over windows of images."""

from kernels_cl.algorithm import Operation
from kernels_cl.pool2d import channels, examples, pixels, separable
from kernels_cl.pool2d.problem import Pool2d
from kernels_cl.registry import register_operation

__all__ = ["Pool2d"]

_OPERATION = Operation(Pool2d.op, examples.sample, examples.cases)
register_operation(_OPERATION, separable.ALGORITHM, channels.ALGORITHM, pixels.ALGORITHM)
