"""Attentions to calibrate on and to verify on."""

import math
from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from kernels_cl.attention.problem import Attention, Softmax
from kernels_cl.dtypes import ITEM_BYTES
from kernels_cl.operand import Operand, Shape

_HEADS_INSIDE = (0, 1, 3, 2, 4)


def dense(
    dtype: str,
    batch: Shape,
    queries: int,
    keys: int,
    widths: tuple[int, int],
    order: Shape | None = None,
) -> Attention:
    shapes = (queries, widths[0]), (keys, widths[0]), (keys, widths[1]), (queries, widths[1])
    q, k, v, out = (Operand.dense(dtype, (*batch, *shape), order) for shape in shapes)
    return Attention(q, k, v, None, out, Softmax(1 / math.sqrt(widths[0] or 1)))


def masked(problem: Attention, dtype: str, rows: bool) -> Attention:
    """All heads share it."""
    mask = Operand.dense(dtype, (problem.queries if rows else 1, problem.keys))
    return replace(problem, mask=mask.broadcast_to((*problem.q.shape[:-1], problem.keys)))


def sample(rng: np.random.Generator, dtype: str, flops: float, size_bytes: float) -> Attention:
    """A quarter of the draws have few queries, as in decoding."""
    width, heads = int(rng.choice([16, 32, 48, 64, 64, 80, 128, 256])), int(64 ** rng.random())
    pairs = max(1.0, flops / (4 * width * heads))
    queries = int(16 ** rng.random()) if rng.random() < 0.25 else round(math.sqrt(pairs))
    most_keys = size_bytes / (2 * heads * width * ITEM_BYTES[dtype])
    keys = max(1, round(min(pairs / queries * 2 ** rng.uniform(-1, 1), most_keys)))
    order = (None, _HEADS_INSIDE, _HEADS_INSIDE)[rng.integers(3)]
    problem = dense(dtype, (1, 1, heads), queries, keys, (width, width), order)
    if rng.random() < 0.1:
        problem = replace(problem, k=Operand.dense(dtype, problem.k.shape, (0, 1, 2, 4, 3)))
    if rng.random() < 0.4:
        problem = masked(problem, ("bool", dtype)[rng.integers(2)], rng.random() < 0.5)
    return replace(problem, reach=keys - queries) if rng.random() < 0.3 else problem


def cases(dtype: str) -> Iterator[Attention]:
    plain = dense(dtype, (2, 1, 2), 29, 101, (19, 13), _HEADS_INSIDE)
    yield plain
    yield replace(plain, reach=72)
    yield replace(masked(plain, dtype, True), reach=0)
    yield replace(masked(plain, dtype, False), softmax=Softmax(-0.5))
    yield replace(masked(plain, "bool", True), softmax=Softmax(0.25, fill=-30.0))
    yield replace(masked(plain, "bool", True), softmax=Softmax(0.25, zeroed="nan"))
    yield replace(masked(plain, "bool", False), reach=-5, softmax=Softmax(1.0, zeroed="masked"))
    yield replace(dense(dtype, (1, 1, 1), 203, 7, (8, 3)), reach=-196)
    yield dense(dtype, (1, 1, 1), 1, 2, (256, 256))
    yield replace(masked(plain, dtype, True), softmax=Softmax(0.25, rounds=True))
    yield replace(dense(dtype, (1, 1, 1), 3, 300, (64, 40)), reach=297)
    wide = dense(dtype, (1, 1, 1), 70, 200, (72, 128))
    yield replace(wide, reach=0, softmax=Softmax(0.125, adds=True))
    yield replace(masked(dense(dtype, (1, 1, 3), 2, 530, (32, 80)), dtype, True), reach=300)
    aligned = dense(dtype, (1, 1, 2), 131, 650, (24, 16), _HEADS_INSIDE)
    yield replace(aligned, reach=30)
    yield replace(masked(aligned, "bool", True), softmax=Softmax(0.25, zeroed="nan"))
    yield dense(dtype, (1, 1, 2), 3, 0, (4, 4))
    turned = dense(dtype, (2, 2, 3), 5, 9, (3, 10), (4, 3, 2, 1, 0))
    picks = range(1, -1, -1), range(2), range(1), range(8, -1, -1)
    k, v = (
        x.every((*picks, range(x.shape[-1]))).broadcast_to(x.shape) for x in (turned.k, turned.v)
    )
    yield replace(turned, k=k, v=v)
