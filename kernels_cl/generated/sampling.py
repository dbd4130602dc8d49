"""Random problems to calibrate generated kernels on: a few expressions, on many layouts."""

import math

import numpy as np

from kernels_cl.dtypes import ITEM_BYTES
from kernels_cl.generated.census import census_of
from kernels_cl.generated.examples import fold_on, folds, map_on, maps, with_table
from kernels_cl.generated.expression import Expression
from kernels_cl.generated.problem import Elementwise, FusedReduce
from kernels_cl.operand import Operand, Shape, round_up

_INPUTS = 4
_SHORT = (2, 3, 4, 5, 6, 8, 12, 16)


def sample_map(
    rng: np.random.Generator, dtype: str, flops: float, size_bytes: float
) -> Elementwise:
    expression = maps(dtype)[rng.integers(len(maps(dtype)))]
    shape = _shape(rng, _points(expression, dtype, flops, size_bytes), int(rng.integers(1, 4)))
    out = Operand.dense(dtype, shape)
    expression, layouts = _layouts(rng, expression, out)
    return map_on(expression, out, *layouts)


def sample_fold(
    rng: np.random.Generator, dtype: str, flops: float, size_bytes: float
) -> FusedReduce:
    expression, per_row = folds(dtype)[rng.integers(len(folds(dtype)))]
    rank = 1 if rng.random() < 0.05 else int(rng.integers(2, 4))
    shape = _shape(rng, _points(expression, dtype, flops, size_bytes), rank)
    order = list(range(rank))
    order.append(order.pop(-1 if rng.random() < 0.4 else rng.integers(rank)))
    dense = Operand.dense(dtype, shape).transpose(order)
    expression, layouts = _layouts(rng, expression, dense)
    return fold_on(expression, per_row, *layouts)


def _points(expression: Expression, dtype: str, flops: float, size_bytes: float) -> float:
    """Such kernels stay far from a device's ceiling."""
    each = sum(one.flops for one in census_of(expression).passes)
    return min(size_bytes / (3 * ITEM_BYTES[dtype]), flops / (20 * each + 40))


def _shape(rng: np.random.Generator, points: float, rank: int) -> Shape:
    short = [int(rng.choice(_SHORT))] if rank > 1 and rng.random() < 0.25 else []
    shares, whole = rng.dirichlet([1.5] * (rank - len(short))), rng.random() < 0.7
    lengths = (round(max(1.0, points / math.prod(short)) ** share) for share in shares)
    return (*(round_up(each, 4) if whole and each > 4 else each for each in lengths), *short)


def _layouts(
    rng: np.random.Generator, expression: Expression, dense: Operand
) -> tuple[Expression, list[Operand]]:
    """Mostly as `dense` lies. Where the first two are broadcast, they make all pairs."""
    dtype, shape, rank = dense.dtype, dense.shape, len(dense.shape)
    order = sorted(range(rank), key=lambda axis: -dense.strides[axis])

    def without(*axes: int) -> Operand:
        own = [1 if axis in axes else length for axis, length in enumerate(shape)]
        return Operand.dense(dtype, own, order).broadcast_to(shape)

    def drawn(odds_of_broadcast: float) -> Operand:
        if rng.random() < odds_of_broadcast:
            return without(*rng.permutation(rank)[: rng.integers(1, max(2, rank))].tolist())
        if (kind := rng.random()) < 0.12:
            return Operand.dense(dtype, shape, rng.permutation(rank).tolist())
        step = int(rng.integers(2, 4)) if kind < 0.22 else 1
        return dense.but(strides=tuple(step * each for each in dense.strides))

    layouts = [drawn(0.4 * (slot > 0)) for slot in range(_INPUTS)]
    if rank > 1 and rng.random() < 0.15:
        layouts[:2] = map(without, rng.permutation(rank)[:2].tolist())
    if census_of(expression).taken:
        in_rows = rank > 1 and rng.random() < 0.5
        layouts[:2] = (dense, without(rank - 1)) if in_rows else (without(rank - 1), layouts[1])
        most = dense.size / shape[-1] if in_rows else dense.size
        expression = with_table(expression, int(most ** rng.uniform(0.3, 1)))
    return expression, layouts
