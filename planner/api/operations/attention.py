"""Scaled dot-product attention, with PyTorch's semantics."""

import math
from functools import reduce
from numbers import Real
from operator import index
from typing import Any

from costmodels import PlannerError
from kernels_cl.attention.problem import Softmax, takes_widths
from planner.api.operations.eager import trace_or_run
from planner.ir import shapes
from planner.ir.conditions import agree
from planner.ir.graph import Node
from planner.passes.attention import written_out
from planner.tracing import Traced
from planner.tracing.pointwise import cast, float_type
from planner.tracing.traced import recorder_of, traced


def attention(
    q: Any, k: Any, v: Any, mask: Any = None, causal: bool = False, scale: float | None = None
) -> Any:
    """`softmax(scale * q @ k.mT + mask) @ v`, where each is (..., heads, length, width).

    A boolean mask is true where a query sees a key, and a query that sees none gives zeros. With
    `causal`, the last query sees up to the last key. Fewer key heads than query heads are grouped.
    """
    if isinstance(scale, Traced):
        return attention(q * scale, k, v, mask, causal, 1.0)
    if not isinstance(scale, Real | None) or causal not in (True, False):
        raise PlannerError(
            f"attention got causal={causal!r} and scale={scale!r}. Give a bool and a number."
        )

    def record(*values: Any) -> Any:
        return attended(*values, causal="last" if causal else "", scale=scale)

    return trace_or_run(("attention", causal, scale), record, q, k, v, *[mask] * (mask is not None))


def attended(*values: Any, causal: Any, scale: float | None) -> Any:
    """Of q, k, v and any mask, of which one at least is traced."""
    recorder, dtype = recorder_of(*values), float_type("attention", *values[:3])
    q, k, v = (cast(recorder, each, dtype) for each in values[:3])
    masks = [traced(recorder, each) for each in values[3:]]
    if any(mask.dtype.kind in "iu" for mask in masks):
        raise PlannerError(
            "attention got a mask of integers. Pass mask != 0 to hide keys, or floats to add."
        )
    masks = [x if x.dtype == bool else cast(recorder, x, dtype) for x in masks]
    purpose = f"attend with q {q.shape}, k {k.shape} and v {v.shape}"
    if min(q.ndim, k.ndim, v.ndim) < 2 or not (
        agree(q.shape[-1], k.shape[-1], purpose) and agree(k.shape[-2], v.shape[-2], purpose)
    ):
        raise PlannerError(
            f"There is no way to {purpose}. Each ends in (length, width). q and k must be equally "
            "wide, and k and v equally long."
        )
    softmax = Softmax(1 / math.sqrt(q.shape[-1] or 1) if scale is None else float(scale), causal)
    heads, fewer = (x.shape[-3] if x.ndim > 2 else 1 for x in (q, k))
    is_grouped = (
        heads != fewer and 1 not in (heads, fewer) and index(heads) % max(1, index(fewer)) == 0
    )
    if is_grouped:
        q, k, v, *masks = (_in_groups(x, heads, fewer) for x in (q, k, v, *masks))
    batch = reduce(shapes.broadcast, (x.shape[:-2] for x in (q, k, v)))
    scores = (*batch, q.shape[-2], k.shape[-2])
    for mask in masks:
        if not agree(shapes.broadcast(scores, mask.shape), scores, "mask the scores"):
            raise PlannerError(f"A mask of {mask.shape} doesn't broadcast to the scores, {scores}.")
    softmax, inputs = softmax._replace(zeroed="masked"), (q, k, v, *masks)
    if takes_widths(q.shape[-1], v.shape[-1]):
        nodes, shape = tuple(each.node for each in inputs), (*scores[:-1], v.shape[-1])
        result = recorder.add(Node("attention", shape, dtype, nodes, attributes=softmax))
    else:
        result = written_out(softmax, *inputs)
    return result.reshape(*batch[:-2], heads, *result.shape[-2:]) if is_grouped else result


def _in_groups(x: Any, heads: int, groups: int) -> Any:
    if x.ndim < 3:
        return x
    split = (groups, heads // groups) if x.shape[-3] == heads else (x.shape[-3], 1)
    return x.reshape(*x.shape[:-3], *split, *x.shape[-2:])
