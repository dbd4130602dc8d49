"""Matrix products."""

from kernels_cl.algorithm import Operation
from kernels_cl.matmul import blocked, dots, examples, skinny, tensor, tiled, vector
from kernels_cl.matmul.problem import Matmul
from kernels_cl.registry import register_operation

__all__ = ["Matmul"]

_ALGORITHMS = (each.ALGORITHM for each in (tiled, skinny, vector, tensor, blocked, dots))
register_operation(Operation(Matmul.op, examples.sample, examples.cases), *_ALGORITHMS)
