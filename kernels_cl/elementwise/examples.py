"""Elementwise problems to calibrate on and to verify on."""

import math
from collections.abc import Iterator

import numpy as np

from kernels_cl.elementwise.problem import Elementwise
from kernels_cl.epilogue import EXAMPLES, Epilogue
from kernels_cl.operand import FLOAT_TYPES, ITEM_BYTES, Operand


def sample(rng: np.random.Generator, dtype: str, flops: float, size_bytes: float) -> Elementwise:
    elements = max(1.0, size_bytes / (16 * ITEM_BYTES[dtype]))
    columns = max(1, round(math.pow(elements, rng.uniform(0.2, 0.8))))
    shape = (max(1, round(elements / columns)), columns)
    out = Operand.dense(dtype, shape)
    x = Operand.dense(dtype, shape, (1, 0)) if rng.random() < 0.3 else out
    addends = (Operand.dense(dtype, shape[1:]).broadcast_to(shape), out)[: rng.integers(3)]
    epilogue = EXAMPLES[rng.integers(len(EXAMPLES))] if rng.random() < 0.6 else Epilogue()
    return Elementwise(x, out, addends, epilogue)


def cases(dtype: str) -> Iterator[Elementwise]:
    yield Elementwise(Operand.dense(dtype, ()), Operand.dense(dtype, ()))
    shape = (3, 41, 37)
    out = Operand.dense(dtype, shape)
    for source in FLOAT_TYPES:
        if ITEM_BYTES[source] <= ITEM_BYTES[dtype]:
            yield Elementwise(Operand.dense(source, shape, (2, 0, 1)), out)
    if dtype == "float32":
        yield Elementwise(Operand.dense("int64", shape, (2, 0, 1)), Operand.dense("int64", shape))
    picks = (range(2, -1, -1), range(1, 42), range(0, 74, 2))
    gapped = Operand.dense(dtype, (3, 42, 74)).every(picks)
    yield Elementwise(gapped, out)
    yield Elementwise(out, gapped)
    addends = (Operand.dense(dtype, (41, 1)).broadcast_to(shape), gapped)
    for index, epilogue in enumerate(EXAMPLES):
        yield Elementwise(out, out, addends[: index % 3], epilogue)
