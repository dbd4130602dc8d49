"""Products with narrow weights to calibrate on, and to verify on."""

import itertools
import math
from collections.abc import Iterator

import numpy as np

from kernels_cl.epilogue import EXAMPLES, Epilogue
from kernels_cl.narrow.packing import PANEL, STEP, Format
from kernels_cl.narrow.problem import NarrowMatmul
from kernels_cl.operand import Operand, ceil_div, round_up


def dense_product(
    dtype: str,
    m: int,
    n: int,
    k: int,
    format: Format,
    has_zeros: bool = True,
    addends: int = 0,
    epilogue: Epilogue | None = None,
) -> NarrowMatmul:
    def part(kind: str, *shape: int) -> Operand:
        return Operand.dense(kind, (*shape, PANEL)).but(constant=True)

    blocks, out = (ceil_div(n, PANEL), ceil_div(k, format.block)), Operand.dense(dtype, (m, n))
    codes = part("uint32", blocks[0], k // format.per_word)
    weights = codes, part(dtype, *blocks), part("uint8", *(blocks if has_zeros else (1, 1)))
    extras = (Operand.dense(dtype, (n,)).broadcast_to((m, n)), out)[:addends]
    a = Operand.dense(dtype, (m, k))
    return NarrowMatmul(a, *weights, out, format, extras, epilogue or Epilogue())


def sample(rng: np.random.Generator, dtype: str, flops: float, size_bytes: float) -> NarrowMatmul:
    """Many have one row, as a generated token does."""
    m = 1 if rng.random() < 0.3 else round(math.exp(rng.uniform(0, math.log(512))))
    is_narrowest = rng.random() < 0.5
    weights = min(flops / (2 * m + 6), size_bytes * (1 + is_narrowest))
    k = round_up(max(1, int(math.sqrt(weights) * math.exp(rng.uniform(-1.5, 1)))), 2 * STEP)
    n = round_up(max(1, int(weights / k)), PANEL if rng.random() < 0.8 else 1)
    format = Format(4 if is_narrowest else 8, int(rng.choice([32, 32, 128, k])))
    if dtype == "float32" and rng.random() < 0.3:
        format = Format(8, k, whole=True, small=bool(k // (2 * STEP) % 2))
    epilogue = EXAMPLES[rng.integers(len(EXAMPLES))] if rng.random() < 0.2 else None
    return dense_product(dtype, m, n, k, format, rng.random() < 0.5, int(rng.integers(3)), epilogue)


def cases(dtype: str) -> Iterator[NarrowMatmul]:
    """Ragged tiles and panels, a short last block, and several passes and tasks. No float64."""
    sizes = [(1, 1, 16, 16), (1, 150, 1104, 32), (3, 64, 80, 64), (13, 35, 608, 608)]
    sizes += [(2, 48, 2128, 16), (401, 70, 48, 32), (7, 130, 1120, 48), (5, 20, 48, 32)]
    sizes += [(1, 90, 4384, 128), (1, 300, 800, 32), (1, 20, 288, 288)]
    endings = itertools.cycle([None, *EXAMPLES])
    for n, (size, bits) in enumerate(itertools.product(sizes * (dtype != "float64"), (4, 8))):
        format = Format(4 if bits == 4 else 8, size[3])
        yield dense_product(dtype, *size[:3], format, n % 3 > 0, n // 2 % 3, next(endings))
    for n, (m, columns, k, _) in enumerate(sizes * (dtype == "float32")):
        for small in (False, True):
            yield dense_product(dtype, m, columns, k, Format(8, k, True, small), n % 3 > 0, n % 3)
