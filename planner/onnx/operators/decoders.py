"""Rotary embeddings, and the fused operators that onnxruntime's tools put into transformers."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from costmodels import PlannerError
from planner.api.operations.basic import concatenate
from planner.ir.conditions import agree
from planner.onnx.model import UnsupportedError
from planner.onnx.operators.attention import attention, in_heads, merged_heads
from planner.onnx.operators.norms import layer_norm, rms_norm
from planner.onnx.operators.registry import one_of, operator
from planner.onnx.operators.values import alike, as_type, counted, take, widened

_WITHOUT_SCORES = ("y", "present_key", "present_value")


@operator("RotaryEmbedding")
def _rotary(
    x: Any,
    cos_cache: Any,
    sin_cache: Any,
    position_ids: Any = None,
    *,
    interleaved: int = 0,
    num_heads: int = 0,
    rotary_embedding_dim: int = 0,
) -> Any:
    one_of("the rank of its input", alike((x, cos_cache, sin_cache))[0].ndim, (3, 4))
    heads = in_heads(x, num_heads) if x.ndim == 3 else x
    width = rotary_embedding_dim or heads.shape[3]
    if width > heads.shape[3] or not 2 * cos_cache.shape[-1] == 2 * sin_cache.shape[-1] == width:
        raise PlannerError(f"tables of {cos_cache.shape} don't suit a rotation of {width} values")
    cos, sin = (
        widened(each if position_ids is None else take(each, position_ids, 0))[:, None]
        for each in (cos_cache, sin_cache)
    )
    # As one formula on pairs, it joins the steps beside it.
    axis, lead = -1 if interleaved else -2, heads.shape[:3]
    pairs = widened(heads[..., :width]).reshape(*lead, *((-1, 2) if interleaved else (2, -1)))
    signs = np.array([-1, 1], cos.dtype).reshape(2, *[1] * (not interleaved))
    cos, sin = (np.expand_dims(each, axis) for each in (cos, sin))
    y = as_type(pairs * cos + np.flip(pairs, axis) * (sin * signs), x.dtype).reshape(*lead, width)
    y = concatenate([y, heads[..., width:]], 3) if width < heads.shape[3] else y
    return merged_heads(y) if x.ndim == 3 else y


@operator("com.microsoft.RotaryEmbedding")
def _rotary_by_microsoft(
    x: Any,
    position_ids: Any,
    cos_cache: Any,
    sin_cache: Any,
    *,
    interleaved: int = 0,
    is_packed_batching: int = 0,
    num_heads: int = 0,
    rotary_embedding_dim: int = 0,
    scale: float = 1.0,
) -> Any:
    """A single position is that of the first token."""
    one_of("is_packed_batching", is_packed_batching, [0])
    one_of("scale", scale, [1])
    if position_ids.ndim < 2:
        position_ids = position_ids.reshape(1, 1) + counted(x.shape[-2])
    return _rotary(
        *(x, cos_cache, sin_cache, position_ids),
        interleaved=interleaved,
        num_heads=num_heads or x.shape[-1] // (2 * cos_cache.shape[-1]),
        rotary_embedding_dim=rotary_embedding_dim,
    )


@operator("SimplifiedLayerNormalization")
def _simplified_norm(
    x: Any, scale: Any, *, axis: int = -1, epsilon: float = 1e-5, stash_type: int = 1
) -> Any:
    return rms_norm(x, scale, axis=axis, epsilon=epsilon, stash_type=stash_type)


def _skipped(x: Any, skip: Any, bias: Any, outputs: Sequence[str], *rows: Any) -> Any:
    if any(outputs[1:3]):
        raise UnsupportedError("its statistics are for training, and aren't given")
    if not all(
        each is None or agree(each.shape, x.shape[-1:], "normalise") for each in (bias, *rows)
    ):
        raise PlannerError(f"its gamma, beta and bias must have the shape {x.shape[-1:]}")
    total = widened(x) + np.broadcast_to(widened(alike((x, skip))[1]), x.shape)
    return total if bias is None else total + bias


@operator("com.microsoft.SkipLayerNormalization")
def _skip_norm(
    x: Any,
    skip: Any,
    gamma: Any,
    beta: Any = None,
    bias: Any = None,
    *,
    epsilon: float = 1e-12,
    outputs: Sequence[str],
) -> Any:
    total = _skipped(x, skip, bias, outputs, gamma, beta)
    y = layer_norm(total, gamma, beta, epsilon=epsilon)[0]
    return as_type(y, x.dtype), None, None, as_type(total, x.dtype)


@operator("com.microsoft.SkipSimplifiedLayerNormalization")
def _skip_simplified_norm(
    x: Any,
    skip: Any,
    gamma: Any,
    bias: Any = None,
    *,
    epsilon: float = 1e-12,
    outputs: Sequence[str],
) -> Any:
    total = _skipped(x, skip, bias, outputs, gamma)
    return rms_norm(total, gamma, epsilon=epsilon), None, None, as_type(total, x.dtype)


def _refuse(others: Sequence[Any], what: str) -> None:
    if any(each is not None for each in others):
        raise UnsupportedError(f"its inputs for {what} aren't supported")


@operator("com.microsoft.MultiHeadAttention", limit="a cache that grows")
def _multi_head(
    query: Any,
    key: Any = None,
    value: Any = None,
    bias: Any = None,
    key_padding_mask: Any = None,
    attention_bias: Any = None,
    past_key: Any = None,
    past_value: Any = None,
    *others: Any,
    num_heads: int,
    mask_filter_value: float = -10000.0,
    scale: float = 0.0,
    unidirectional: int = 0,
) -> Any:
    _refuse(others, "a shared cache")
    if query.ndim == 5:
        parts = [query[:, :, :, n].swapaxes(1, 2) for n in range(3)]
    elif key.ndim == 5:
        parts = [in_heads(query, num_heads), *(key[:, :, :, n].swapaxes(1, 2) for n in range(2))]
    else:
        parts = [x if x.ndim == 4 else in_heads(x, num_heads) for x in (query, key, value)]
    if bias is not None:
        ends = np.cumsum([num_heads * x.shape[3] for x in parts]).tolist()
        rows = np.split(bias.reshape(ends[2]), ends[:2])
        # Keys and values that come in heads have had theirs.
        count = 1 if key is not None and key.ndim == 4 else 3
        parts[:count] = (
            x + y.reshape(num_heads, 1, -1) for x, y in zip(parts[:count], rows, strict=False)
        )
    q, k, v = parts
    mask, keys = attention_bias, k.shape[2] + (0 if past_key is None else past_key.shape[2])
    if (given := key_padding_mask) is not None:
        if not agree(given.shape[0], q.shape[0], "mask the keys"):
            raise UnsupportedError(f"a key_padding_mask of {given.shape} isn't supported")
        seen = counted(keys) < given[:, None] if given.ndim == 1 else given > 0
        seen = seen[:, None] if seen.ndim == 3 else seen[:, None, None]
        hidden = np.where(seen, *np.array([0, mask_filter_value], q.dtype))
        mask = hidden if mask is None else mask + hidden
    if mask is not None and not agree(mask.shape[-1], keys, "mask the keys"):
        raise PlannerError(f"its masks need {keys} keys, not {mask.shape[-1]}")
    options: dict[str, Any] = {"scale": scale or None, "is_causal": unidirectional}
    y, k, v = attention(q, k, v, mask, past_key, past_value, outputs=_WITHOUT_SCORES, **options)
    return merged_heads(y), k, v


@operator("com.microsoft.GroupQueryAttention", limit="a cache that grows, and is full in each row")
def _group_query(
    query: Any,
    key: Any,
    value: Any,
    past_key: Any,
    past_value: Any,
    seqlens_k: Any,
    total_sequence_length: Any,
    cos_cache: Any = None,
    sin_cache: Any = None,
    position_ids: Any = None,
    attention_bias: Any = None,
    *others: Any,
    num_heads: int,
    kv_num_heads: int,
    causal: int = 1,
    do_rotary: int = 0,
    local_window_size: int = -1,
    rotary_interleaved: int = 0,
    scale: float = 0.0,
    softcap: float = 0.0,
    smooth_softmax: int = 0,
) -> Any:
    _refuse(others, "sinks, norms, chunks and a quantised cache")
    one_of("smooth_softmax", smooth_softmax, (0, -1))
    if key is None:
        heads = in_heads(query, num_heads + 2 * kv_num_heads)
        q, k, v = np.split(heads, [num_heads, num_heads + kv_num_heads], 1)
    else:
        q, k, v = in_heads(query, num_heads), *(in_heads(x, kv_num_heads) for x in (key, value))
    past, count = 0 if past_key is None else past_key.shape[2], q.shape[2]

    # Other lengths mean padding inside the cache. They raise, as the index of a gather does.
    lengths, total = seqlens_k.reshape(q.shape[0]) + 1, total_sequence_length.reshape(())
    is_full = (lengths == past + count) | ((lengths <= count) & (total == count))
    is_wrong = ~is_full.all() | (total != past + count)
    if do_rotary:
        places = counted(past + count)[None, past:] if position_ids is None else position_ids
        places = np.where(is_wrong, cos_cache.shape[0], places)
        turn = {"interleaved": rotary_interleaved, "rotary_embedding_dim": 2 * cos_cache.shape[1]}
        q, k = (_rotary(x, cos_cache, sin_cache, places, **turn) for x in (q, k))
    else:
        q = q + take(np.array([-0.0], q.dtype), np.where(is_wrong, np.maximum(total, 1), 0), 0)
    y, k, v = attention(
        *(q, k, v, attention_bias, past_key, past_value),
        scale=scale or None,
        is_causal=causal,
        softcap=softcap,
        left_window_size=local_window_size - 1 if local_window_size > 0 else -1,
        outputs=_WITHOUT_SCORES,
    )[:3]
    return merged_heads(y), k, v
