"""Elementwise chains and fused reductions, whose kernels are generated from an expression."""

from kernels_cl.algorithm import Operation
from kernels_cl.generated import examples, folds, tiles
from kernels_cl.generated.problem import Elementwise, FusedReduce
from kernels_cl.registry import register, register_operation

__all__ = ["Elementwise", "FusedReduce"]

register_operation(
    Operation(Elementwise.op, examples.sample_map, examples.map_cases, checks=examples.map_checks)
)
register_operation(
    Operation(
        FusedReduce.op, examples.sample_fold, examples.fold_cases, checks=examples.fold_checks
    )
)
for _algorithm in (tiles.ALGORITHM, *folds.ALGORITHMS):
    register(_algorithm)
