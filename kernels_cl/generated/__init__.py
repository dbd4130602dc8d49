"""Elementwise chains and fused reductions, whose kernels are generated from an expression."""

from kernels_cl.algorithm import Operation
from kernels_cl.generated import examples, folds, sampling, tiles
from kernels_cl.generated.problem import Elementwise, FusedReduce
from kernels_cl.registry import register_operation

__all__ = ["Elementwise", "FusedReduce"]

_MAP = Operation(
    Elementwise.op, sampling.sample_map, examples.map_cases, (), examples.map_checks, True
)
_FOLD = Operation(
    FusedReduce.op, sampling.sample_fold, examples.fold_cases, (), examples.fold_checks, True
)
register_operation(_MAP, tiles.ALGORITHM)
register_operation(_FOLD, *folds.ALGORITHMS)
