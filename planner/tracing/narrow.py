"""Products with narrow weights, and rows of a narrow table. The parts of those may be traced."""

from typing import Any

import numpy as np

from kernels_cl.narrow.packing import PANEL, STEP, Narrow
from planner.ir.graph import Node
from planner.tracing.indices import checked, take
from planner.tracing.traced import Traced, recorder_of, traced


def narrow_product(x: Any, weights: Narrow) -> Traced:
    """`x @ weights.widened().T`, where `x` has the type of the scales."""
    x = traced(recorder := recorder_of(x), x)
    if missing := -weights.terms % STEP:
        x = np.pad(x, [(0, 0)] * (x.ndim - 1) + [(0, missing)])
    inputs, shape = (x.node, *map(recorder.node_of, weights[:3])), (*x.shape[:-1], weights.columns)
    return recorder.add(
        Node("narrow_matmul", shape, x.node.dtype, inputs, attributes=weights.format)
    )


def narrow_rows(table: Narrow, indices: Any) -> Any:
    """`table.widened()[indices]`, in the type of the scales."""
    recorder, (bits, block, *_), terms = recorder_of(indices), table.format, np.arange(table.terms)
    codes, scales, zeros = (traced(recorder, each) for each in table[:3])
    rows = checked(recorder, indices, table.columns)[..., None]

    def entries(part: Traced, places: Any) -> Any:
        # The index that is out of range, and not what follows from it, is the one to report.
        row = np.clip(rows, 0, table.columns - 1)
        return take(part, row // PANEL * (part.shape[1] * PANEL) + row % PANEL + places * PANEL)

    words, places = np.divmod(terms, table.format.per_word)
    code = entries(codes, words) >> (places * bits).astype(np.uint32) & np.uint32(2**bits - 1)
    zero = entries(zeros, terms // block) if zeros.shape == scales.shape else zeros[0, 0, 0]
    steps = code.astype(np.float32) - zero.astype(np.float32)
    return (steps * entries(scales, terms // block).astype(np.float32)).astype(scales.dtype)
