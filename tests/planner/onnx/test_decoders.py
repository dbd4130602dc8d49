"""onnxruntime's own operators for transformers, against onnxruntime."""

import numpy as np
import pytest

import planner as pl
from tests.planner.onnx.building import assert_matches_onnxruntime, node_model

THREE = ["float"] * 3


@pytest.fixture
def check(from_onnx):
    def checked(name, inputs, outputs=("float",), **attributes):
        name = name if name.startswith("Simplified") else f"com.microsoft.{name}"
        model, arrays = node_model(name, inputs, list(inputs), outputs, **attributes)
        assert_matches_onnxruntime(from_onnx(model), model, arrays)

    return checked


def test_norms(check, normal):
    x, rows = {"x": normal(2, 3, 8)}, {"gamma": normal(8), "beta": normal(8), "bias": normal(8)}
    with_sum = ["float", "", "", "float"]
    check("SimplifiedLayerNormalization", x | {"scale": normal(8)}, epsilon=0.1)
    check("SkipLayerNormalization", x | {"skip": normal(3, 8)} | rows, with_sum, epsilon=0.1)
    check("SkipLayerNormalization", x | {"skip": normal(2, 3, 8), "gamma": normal(8)})
    del rows["beta"]
    check("SkipSimplifiedLayerNormalization", x | {"skip": normal(2, 3, 8)} | rows, with_sum)


@pytest.mark.parametrize("interleaved", [0, 1])
@pytest.mark.parametrize("positions", [np.array([4]), np.array([[0, 5, 2], [8, 1, 1]])])
def test_rotary_embeddings(interleaved, positions, check, normal):
    for x, half, attributes in (
        (normal(2, 3, 32), 4, {}),
        (normal(2, 4, 3, 8), 4, {}),
        (normal(2, 3, 32), 2, {"num_heads": 4, "rotary_embedding_dim": 4}),
    ):
        inputs = {"x": x, "at": positions, "cos": normal(9, half), "sin": normal(9, half)}
        check("RotaryEmbedding", inputs, interleaved=interleaved, **attributes)


def test_multi_head_attention(check, normal):
    qkv = {"q": normal(2, 3, 16), "k": normal(2, 5, 16), "v": normal(2, 5, 16)}
    mask = np.array([[1, 1, 1, 0, 0], [0, 1, 1, 1, 1]], np.int32)
    check("MultiHeadAttention", qkv | {"bias": normal(48), "mask": mask}, num_heads=2)
    lengths = {"bias": None, "mask": np.array([2, 5], np.int32), "added": normal(1, 2, 3, 5)}
    check("MultiHeadAttention", qkv | lengths, num_heads=2, scale=0.3, mask_filter_value=-2.0)
    heads = {"k": normal(2, 2, 5, 8), "v": normal(2, 2, 5, 8), "bias": normal(48)}
    check("MultiHeadAttention", qkv | heads, num_heads=2)
    own = {name: normal(2, 3, 16) for name in "qkv"} | dict.fromkeys(["bias", "mask", "added"])
    past = {"past_k": normal(2, 2, 4, 8), "past_v": normal(2, 2, 4, 8)}
    check("MultiHeadAttention", own | past, THREE, num_heads=2, unidirectional=1)


def grouped(normal, batch, count, past):
    inputs = {name: normal(batch, count, n) for name, n in zip("qkv", (64, 32, 32), strict=True)}
    inputs |= {name: normal(batch, 2, past, 16) for name in ("past_k", "past_v")}
    inputs["lengths"] = np.full(batch, past + count - 1, np.int32)
    return inputs | {"total": np.array(past + count, np.int32)}


@pytest.mark.parametrize("sizes", [(2, 5, 0), (2, 1, 6), (1, 3, 4)])
@pytest.mark.parametrize(
    "attributes",
    [
        {},
        {"do_rotary": 1, "scale": 0.1},
        {"do_rotary": 1, "rotary_interleaved": 1, "local_window_size": 3},
        {"softcap": 1.5},
    ],
)
def test_group_query_attention(sizes, attributes, check, normal):
    inputs = grouped(normal, *sizes)
    if attributes.get("do_rotary"):
        inputs |= {"cos": normal(12, 8), "sin": normal(12, 8)}
    packed = {"q": np.concatenate([inputs[name] for name in "qkv"], 2), "k": None, "v": None}
    for each in (inputs, inputs | packed):
        check("GroupQueryAttention", each, THREE, num_heads=4, kv_num_heads=2, **attributes)


@pytest.mark.parametrize("rotary", [0, 1])
def test_padding_inside_a_cache_raises(rotary, from_onnx, normal):
    inputs, name = grouped(normal, 2, 1, 6), "com.microsoft.GroupQueryAttention"
    inputs |= {"cos": normal(12, 8), "sin": normal(12, 8)} if rotary else {}
    heads = {"num_heads": 4, "kv_num_heads": 2, "do_rotary": rotary}
    plan = from_onnx(node_model(name, inputs, inputs, THREE, **heads)[0])
    for wrong in ({"lengths": np.array([6, 3], np.int32)}, {"total": np.array(4, np.int32)}):
        with pytest.raises(pl.PlannerError, match="out of range"):
            plan(**inputs | wrong)
