"""Products to calibrate on, drawn at random, and products to verify on, chosen to be awkward."""

import itertools
import math
from collections.abc import Iterator

import numpy as np

from kernels_cl.dtypes import ITEM_BYTES
from kernels_cl.epilogue import EXAMPLES, Epilogue
from kernels_cl.matmul.problem import Matmul
from kernels_cl.operand import Operand, Shape, round_up


def dense_product(
    dtype: str,
    m: int,
    n: int,
    k: int,
    trans_a: bool = False,
    trans_b: bool = False,
    batch: Shape = (),
    addends: int = 0,
    epilogue: Epilogue | None = None,
) -> Matmul:
    """A product of arrays without gaps, with a bias for each column and then a residual."""

    def matrix(rows: int, columns: int, transposed: bool) -> Operand:
        last = len(batch)
        order = (*range(last), last + 1, last) if transposed else None
        return Operand.dense(dtype, (*batch, rows, columns), order)

    out = matrix(m, n, False)
    extras = (Operand.dense(dtype, (n,)), out)[:addends]
    return _product(matrix(m, k, trans_a), matrix(k, n, trans_b), out, extras, epilogue)


def sample(rng: np.random.Generator, dtype: str, flops: float, size_bytes: float) -> Matmul:
    """Half the draws have one short side, as layers do at small batch sizes. Some have few terms,
    so that storing the result is most of their work."""

    def spread(low: float, high: float) -> float:
        return math.exp(rng.uniform(math.log(low), math.log(high)))

    batches = round(spread(2, 256)) if rng.random() < 0.1 else 1
    short = int(spread(0.7, 160)) or 1 if rng.random() < 0.55 else None
    long_k = spread(1, 1000) if rng.random() < 0.15 else 1
    short_k = int(spread(4, 128)) if short is None and long_k == 1 and rng.random() < 0.3 else None
    m, n, k = spread(1, 8), spread(1, 8), spread(0.5, 6) * long_k

    # Grow the free sides together, until the product reaches either of its two sizes.
    low, high = 0.0, 1e6
    for _ in range(40):
        scale = (low + high) / 2
        rows, columns, terms = m * scale, short or n * scale, short_k or k * scale
        elements = batches * (rows * terms + terms * columns + rows * columns)
        over = 2 * batches * rows * columns * terms > flops
        low, high = (
            (low, scale) if over or elements * ITEM_BYTES[dtype] > size_bytes else (scale, high)
        )

    def tidy(length: float) -> int:
        """Most real sizes are round."""
        step = int(rng.choice([1, 4, 16, 64, 256], p=[0.12, 0.18, 0.2, 0.25, 0.25]))
        while step > max(1, length):
            step //= 2
        return round_up(max(1, int(length - step / 2)), step)

    sides = [tidy(rows), tidy(columns)]
    if rng.random() < 0.3:
        sides.reverse()
    fused = rng.random() < 0.3
    return dense_product(
        dtype,
        sides[0],
        sides[1],
        tidy(terms),
        trans_a=rng.random() < 0.4,
        trans_b=rng.random() < 0.3,
        batch=(batches,),
        addends=int(rng.integers(3)) if fused else 0,
        epilogue=EXAMPLES[rng.integers(len(EXAMPLES))] if fused else None,
    )


def cases(dtype: str) -> Iterator[Matmul]:
    # Ragged and whole tiles, one to many steps of k, vectors, and room for every kind of split.
    sizes = [(1, 1, 1), (131, 67, 37), (136, 132, 72), (37, 1, 1100), (1, 70, 260), (36, 4, 2084)]
    sizes += [(3, 2, 9001), (9, 261, 1), (70, 7, 19), (12, 20, 1060)]
    sizes += [(136, 264, 600), (8, 24, 1304), (75, 1, 4584), (1, 70, 264)]
    for (m, n, k), trans_a, trans_b in itertools.product(sizes, (False, True), (False, True)):
        yield dense_product(dtype, m, n, k, trans_a, trans_b)

    # Several cache blocks along each side, and several bands of tiles.
    yield dense_product(dtype, 1190, 290, 9)
    yield dense_product(dtype, 215, 270, 610, trans_a=True)
    yield dense_product(dtype, 5, 3, 0, addends=1)

    shapes = itertools.cycle([(33, 20, 70), (21, 2, 2100), (2, 40, 33), (40, 72, 264), (21, 1, 40)])
    for index, epilogue in enumerate(EXAMPLES):
        m, n, k = next(shapes)
        flip = index % 2 == 1
        yield dense_product(dtype, m, n, k, flip, False, (2,), (index + 1) % 3, epilogue)

    def dense(*shape: int) -> Operand:
        return Operand.dense(dtype, shape)

    # The result falls into aligned fours, and the addends don't.
    for addends in (
        (dense(19, 1), dense(36, 19).transpose((1, 0))),
        (dense(37).every((range(1, 37),)), dense(19, 37).every((range(19), range(36)))),
    ):
        yield _product(dense(19, 23), dense(23, 36), dense(19, 36), addends, EXAMPLES[1])

    for m, n, k in ((19, 35, 23), (20, 2, 24), (24, 40, 16), (20, 1, 24)):
        yield _product(dense(3, 1, m, k), dense(1, 2, k, n), dense(3, 2, m, n))
        yield _product(dense(m, k), dense(2, k, n), dense(2, m, n), (dense(m, 1),))
        yield _product(dense(m, k), dense(k, n).but(constant=True), dense(m, n))
        yield _product(dense(m, k).but(constant=True), dense(k, n), dense(n, m).transpose((1, 0)))

        # Attention's heads are slices of wider rows. Then offsets, steps and reversals.
        heads = (0, 2, 1, 3)
        yield _product(
            dense(2, m, 3, k).transpose(heads),
            dense(2, n, 3, k).transpose((0, 2, 3, 1)),
            dense(2, m, 3, n).transpose(heads),
        )
        yield _product(
            dense(m + 1, k + 4).every((range(1, m + 1), range(1, k + 1))),
            dense(k, n + 2).every((range(k), range(2, n + 2))),
            dense(m, n + 3).every((range(m), range(3, n + 3))),
        )
        yield _product(
            dense(m, 2 * k).every((range(m - 1, -1, -1), range(0, 2 * k, 2))),
            dense(k, 3 * n).every((range(k - 1, -1, -1), range(3 * n - 1, -1, -3))),
            dense(m, n),
        )


def _product(
    a: Operand,
    b: Operand,
    out: Operand,
    addends: tuple[Operand, ...] = (),
    epilogue: Epilogue | None = None,
) -> Matmul:
    problem = Matmul.of(a, b, out, addends, epilogue)
    assert problem is not None, "examples have two batch axes at most"
    return problem
