"""Reductions to calibrate on and to verify on."""

import itertools
import math
from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from kernels_cl.dtypes import ITEM_BYTES
from kernels_cl.operand import Operand, round_up
from kernels_cl.reduce.problem import REDUCTIONS, Reduce


def sample(rng: np.random.Generator, dtype: str, flops: float, size_bytes: float) -> Reduce:
    """The input's size is cut at random between its axes, of which the outer two are often 1."""
    shares = rng.random(3) * (rng.random() < 0.65, 1.5, rng.random() < 0.55)
    elements = max(1.0, size_bytes / 2 / ITEM_BYTES[dtype])
    outer, length, inner = (round(math.pow(elements, share / shares.sum())) for share in shares)
    if rng.random() < 0.7:
        length, inner = (round_up(each, 4) if each > 4 else each for each in (length, inner))
    odds = {"sum": 2, "mean": 1, "prod": 3, "min": 1, "max": 2, "argmin": 1, "argmax": 2}
    reduction = rng.choice(list(odds), p=np.array(list(odds.values())) / sum(odds.values()))
    return Reduce.dense(dtype, str(reduction), outer, length, inner)


def cases(dtype: str) -> Iterator[Reduce]:
    # Short and long rows at every alignment, and strided axes with few and with many neighbours.
    shapes = [(1, 1, 1), (301, 3, 1), (5, 77, 1), (3, 1028, 1), (2, 20_011, 1), (3, 19, 37)]
    shapes += [(2, 70, 132), (1, 9001, 3), (1, 1100, 12), (1, 9, 4500)]
    for reduction, shape in itertools.product(REDUCTIONS, shapes):
        yield Reduce.dense(dtype, reduction, *shape)
    for reduction, inner in itertools.product(("sum", "prod"), (1, 5)):
        yield Reduce.dense(dtype, reduction, 3, 0, inner)

    # Offsets, gaps and reversals.
    wide = Operand.dense(dtype, (4, 150, 21))
    views = [
        wide.every((range(3, -1, -1), range(149, 0, -2), range(1, 18))),
        wide.every((range(4), range(1, 150), range(2, 3))),
        wide.transpose((0, 2, 1)).every((range(1, 4), range(1, 20), range(7, 8))),
    ]
    for reduction, x in itertools.product(("mean", "argmin"), views):
        yield replace(Reduce.dense(dtype, reduction, *x.shape), x=x)

    # The steps of a float16 reduction over axes that lie apart.
    if dtype != "float64":
        other = "float16" if dtype == "float32" else "float32"
        for shape in ((2, 9000, 1), (3, 11, 20)):
            problem = Reduce.dense(dtype, "sum", *shape)
            yield replace(problem, out=problem.out.but(dtype=other))
