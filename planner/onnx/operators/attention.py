"""The operator `Attention`."""

import math
from collections.abc import Sequence
from functools import reduce
from typing import Any

import numpy as np
from onnx import TensorProto

from costmodels import PlannerError
from planner.api.operations.attention import attended
from planner.api.operations.basic import concatenate
from planner.api.operations.norms import row_maxima, softmax
from planner.ir.templates import is_open
from planner.onnx.operators.registry import one_of, operator
from planner.onnx.operators.values import alike, as_type, counted, widened


@operator("Attention")
def attention(
    q: Any,
    k: Any,
    v: Any,
    attn_mask: Any = None,
    past_key: Any = None,
    past_value: Any = None,
    nonpad_kv_seqlen: Any = None,
    *,
    scale: float | None = None,
    is_causal: int = 0,
    q_num_heads: int = 0,
    kv_num_heads: int = 0,
    softmax_precision: int = 0,
    softcap: float = 0.0,
    qk_matmul_output_mode: int = 0,
    left_window_size: int = -1,
    right_window_size: int = -1,
    outputs: Sequence[str],
) -> Any:
    """It is one step unless its scores are capped, wanted, or asked for in float64."""
    alike((q, k))
    one_of("qk_matmul_output_mode", qk_matmul_output_mode, range(4))
    one_of("the rank of Q, K and V", (q.ndim, k.ndim, v.ndim), [(3, 3, 3), (4, 4, 4)])
    if is_flat := q.ndim == 3:
        q, k, v = in_heads(q, q_num_heads), in_heads(k, kv_num_heads), in_heads(v, kv_num_heads)
    if (past_key is None) != (past_value is None) or min(left_window_size, right_window_size) < -1:
        raise PlannerError("its two past inputs go together, and a window is -1 or more")
    if past_key is not None and nonpad_kv_seqlen is not None:
        raise PlannerError("nonpad_kv_seqlen can't be combined with past inputs")

    offset, causal = 0, "first"
    if past_key is not None:
        offset, causal = past_key.shape[2], "last" * (k.shape[2] == q.shape[2])
        k, v = concatenate(alike((past_key, k)), 2), concatenate(alike((past_value, v)), 2)
    queries, keys, tests = q.shape[2], k.shape[2], []
    if nonpad_kv_seqlen is not None:
        valid = nonpad_kv_seqlen.reshape(-1, 1, 1, 1)
        offset, causal, tests = valid - queries, "", [counted(keys) < valid]
    causal *= bool(is_causal)
    is_plain = not (softcap > 0 or any(outputs[3:]) or softmax_precision == TensorProto.DOUBLE)
    right = 0 if is_causal and not (causal and is_plain) else right_window_size
    if max(left_window_size, right) >= 0:
        ahead = counted(keys) - (counted(queries)[:, None] + offset)
        tests += [ahead <= right] * (right >= 0)
        tests += [ahead >= -left_window_size] * (left_window_size >= 0)
    mask = _mask(attn_mask, tests, keys, q.dtype)

    scores = None
    if is_plain:
        y = attended(q, k, v, *[mask] * (mask is not None), causal=causal, scale=scale)
    else:
        wide = as_type(q, "float64") if softmax_precision == TensorProto.DOUBLE else widened(q)
        y, *stages = _in_stages(wide, k, v, mask, scale, softcap)
        scores = as_type(stages[qk_matmul_output_mode], q.dtype)
    y = as_type(y, q.dtype)
    if is_flat:
        y = merged_heads(y)
    return y, k, v, *[scores] * (scores is not None)


def merged_heads(y: Any) -> Any:
    return y.transpose(0, 2, 1, 3).reshape(y.shape[0], y.shape[2], y.shape[1] * y.shape[3])


def in_heads(x: Any, heads: int) -> Any:
    if heads < 1:
        raise PlannerError("inputs of three axes need q_num_heads and kv_num_heads")
    return x.reshape(*x.shape[:2], heads, x.shape[2] // heads).transpose(0, 2, 1, 3)


def _mask(given: Any, tests: list[Any], keys: int, dtype: Any) -> Any:
    """The keys that a short mask doesn't reach are hidden."""
    if given is not None:
        given = given if given.dtype == bool else as_type(given, dtype)
        if not is_open(missing := keys - given.shape[-1]) and missing > 0:
            widths = [(0, 0)] * (given.ndim - 1) + [(0, missing)]
            given = np.pad(given, widths, constant_values=False if given.dtype == bool else -np.inf)
        if given.dtype != bool:
            return np.where(reduce(np.logical_and, tests), given, -np.inf) if tests else given
        tests = [*tests, given]
    return reduce(np.logical_and, tests) if tests else None


def _in_stages(q: Any, k: Any, v: Any, mask: Any, scale: float | None, cap: float) -> list[Any]:
    """The result, and then what each `qk_matmul_output_mode` gives."""
    k, v = (np.repeat(as_type(x, q.dtype), q.shape[1] // x.shape[1], 1) for x in (k, v))
    scores = q @ k.mT * (1 / math.sqrt(q.shape[3]) if scale is None else scale)
    capped = masked = cap * np.tanh(scores / cap) if cap > 0 else scores
    if mask is not None:
        masked = np.where(mask, capped, -np.inf) if mask.dtype == bool else capped + mask
    weights = np.where(row_maxima(masked, -1) == -np.inf, 0, softmax(masked))
    return [weights @ v, scores, capped, masked, weights]
