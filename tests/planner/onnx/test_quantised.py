"""Quantised models: exact where they are in integers, and otherwise as onnxruntime has them."""

import pickle

import ml_dtypes
import numpy as np
import onnx
import pytest

import planner as pl
from calibration.accuracy import relative_error
from tests.planner.onnx.building import (
    EXPORTS,
    assert_matches_onnxruntime,
    by_onnxruntime,
    model_of,
    node_model,
)
from tests.planner.onnx.test_networks import MINILM, tokens

N_BITS = "com.microsoft.MatMulNBits"


@pytest.fixture
def codes():
    rng = np.random.default_rng(0)

    def drawn(dtype, *shape):
        limits = ml_dtypes.iinfo(dtype)
        return np.asarray(rng.integers(int(limits.min), int(limits.max) + 1, shape)).astype(dtype)

    return drawn


def n_bits(normal, codes, bits=4, zeros="packed", k=100, block=32, **changes):
    blocks = -(-k // block)
    points = {
        "none": None,
        "packed": codes("uint8", 37, -(-blocks * bits // 8)),
        "float": 8 + 3 * normal(37, blocks),
    }
    inputs = {"a": normal(2, 3, k), "b": codes("uint8", 37, blocks, block * bits // 8)}
    inputs |= {"scales": normal(37, blocks), "zeros": points[zeros], "g": None, "bias": normal(37)}
    attributes = {"K": k, "N": 37, "bits": bits, "block_size": block}
    inputs, attributes = ({x: changes.get(x, own[x]) for x in own} for own in (inputs, attributes))
    return node_model(N_BITS, inputs, ["a"], **attributes)


@pytest.mark.parametrize(("k", "block"), [(100, 32), (64, 16), (130, 128)])
@pytest.mark.parametrize(
    ("bits", "zeros"),
    [(4, "none"), (4, "packed"), (4, "float"), (8, "none"), (8, "packed"), (2, "packed")],
)
def test_matmul_n_bits(bits, zeros, k, block, from_onnx, normal, codes):
    model, arrays = n_bits(normal, codes, bits, zeros, k, block)
    plan = pickle.loads(pickle.dumps(from_onnx(model)))
    assert_matches_onnxruntime(plan, model, arrays)
    assert f"int{max(4, bits)} by {block}" in set(plan.explain()["storage"])


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"K": 200}, "K=200 and N=37 need weights of"),
        ({"K": 99}, "rows of 99"),
        ({"N": 38}, "need weights of"),
        ({"block_size": 24}, "power of two"),
        ({"scales": np.ones((37, 3), "f")}, "and scales of"),
        ({"scales": np.ones((37, 4), "e")}, "in float16"),
        ({"bias": np.ones(1, "f")}, "its bias"),
        ({"g": np.zeros(100, "i")}, "out of order"),
    ],
)
def test_sizes_that_contradict_each_other_are_refused(changes, message, from_onnx, normal, codes):
    with pytest.raises(pl.PlannerError, match=message):
        from_onnx(n_bits(normal, codes, **changes)[0])


@pytest.mark.parametrize("has_zeros", [False, True])
@pytest.mark.parametrize(
    ("dtype", "bits", "axes"),
    [("uint8", 4, (0, 1)), ("uint8", 8, (0, 1)), ("int4", 4, (0, 1)), ("uint4", 4, (1, 0))],
)
def test_gather_block_quantized(dtype, bits, axes, has_zeros, from_onnx, normal, codes):
    per = 8 // bits if dtype == "uint8" else 1
    blocks = (40, 3) if axes[1] else (3, 48)
    inputs = {"data": codes(dtype, 40, 48 // per), "ids": np.array([[3, -1], [39, 16]])}
    zeros = codes(dtype, blocks[0], -(-blocks[1] // per)) if has_zeros else None
    model, arrays = node_model(
        "com.microsoft.GatherBlockQuantized",
        inputs | {"scales": normal(*blocks), "zeros": zeros},
        ["ids"],
        **dict(zip(("gather_axis", "quantize_axis"), axes, strict=True)),
        bits=bits,
        block_size=16,
    )
    assert_matches_onnxruntime(plan := from_onnx(model), model, arrays)
    with pytest.raises(pl.PlannerError, match="index 139 is out of range"):
        plan(np.array([[3, -1], [139, 16]]))


@pytest.mark.parametrize("dtype", ["int8", "uint8", "int4", "uint4"])
@pytest.mark.parametrize(
    ("attributes", "shape", "is_narrow"),
    [
        ("axis = 1", (), True),
        ("axis = 1", (20,), True),
        ("axis = 0", (70,), False),
        ("axis = 0, block_size = 32", (3, 20), True),
        ("axis = 0, block_size = 7", (10, 20), False),
        ("axis = 1, block_size = 16", (70, 2), False),
    ],
)
def test_dequantised_weights(attributes, shape, is_narrow, dtype, from_onnx, normal, codes):
    text = f"""(float[3, 70] x) => (float[3, 20] y, float[3, 20] z) {{
        w = DequantizeLinear<{attributes}>(q, scale, zero) y = MatMul(x, w)
        t = Transpose(w) z = Gemm<transB = 1>(x, t, y) }}"""
    weights = {"q": codes(dtype, 70, 20), "scale": normal(*shape), "zero": codes(dtype, *shape)}
    plan = from_onnx(model := model_of(text, 21, **weights))
    assert_matches_onnxruntime(plan, model, {"x": normal(3, 70)}, optimised=False)
    assert ("storage" in plan.explain()) == is_narrow


def test_four_bits_in_a_weight_file_and_at_run_time(tmp_path, from_onnx, normal, codes):
    text = """(float[5, 33] x) => (float[5, 33] y) {
        q = QuantizeLinear(x, scale, zero) a = DequantizeLinear(q, scale, zero)
        b = DequantizeLinear(w, scale) y = Add(a, b) }"""
    scale, zero = np.float32(0.2), np.array(-3).astype(ml_dtypes.int4)
    model = model_of(text, 21, scale=scale, zero=zero, w=codes("int4", 5, 33))
    expected = by_onnxruntime(model, {"x": (x := normal(5, 33))}, optimised=False)[0]
    onnx.save(model, path := tmp_path / "m.onnx", save_as_external_data=True, size_threshold=80)
    np.testing.assert_allclose(from_onnx(path)(x), expected, atol=1e-6)


@pytest.mark.parametrize("fed", [["a", "a_zero"], ["a", "b"]])
@pytest.mark.parametrize("dtype", ["int8", "uint8"])
def test_integer_products_are_exact_past_what_float32_holds(fed, dtype, from_onnx, codes):
    a, b = codes("uint8", 2, 3, 2501) | 0xF0, codes(dtype, 2501, 19) | 0x70
    zeros = {"a_zero": np.array(1, "uint8"), "b_zero": codes(dtype, 19) & 3}
    model, arrays = node_model("MatMulInteger", {"a": a, "b": b} | zeros, fed, ["int32"])
    expected = (a.astype(int) - 1) @ (b.astype(int) - zeros["b_zero"])
    assert dtype == "int8" or expected.min() > 2**24
    np.testing.assert_array_equal(from_onnx(model)(**arrays), expected)


@pytest.mark.parametrize(
    ("most", "terms", "small"), [(64, 800, True), (65, 800, False), (64, 801, False)]
)
def test_weights_of_seven_bits_are_multiplied_as_bytes(most, terms, small, from_onnx, codes):
    """Two products of 255 and 64 just fit 16 bits."""
    a, b = codes("uint8", 7, terms), (codes("int8", terms, 19) // 2).clip(-most, most)
    a[0, 1:], a[0, 0], b[:, 0], b[:, 1] = 255, 0, most, -most
    inputs = {"a": a, "b": b, "a_zero": codes("uint8", 7)}
    model, arrays = node_model("MatMulInteger", inputs, ["a"], ["int32"])
    plan = from_onnx(model)
    assert plan.explain()["key"].str.contains("times bytes").any() == small
    np.testing.assert_array_equal(plan(**arrays), (a.astype(int) - inputs["a_zero"][:, None]) @ b)


@pytest.mark.parametrize(
    "attributes", [{"pads": [1, 0, 2, 1], "strides": [2, 1]}, {"group": 2, "dilations": [2, 2]}]
)
def test_integer_convolutions_are_exact(attributes, from_onnx, codes):
    x, w = codes("uint8", 2, 80, 7, 8), codes("uint8", 6, 80 // attributes.get("group", 1), 3, 3)
    inputs = {"x": x, "w": w, "x_zero": np.array(3, "uint8"), "w_zero": np.array(250, "uint8")}
    model, arrays = node_model("ConvInteger", inputs, ["x"], ["int32"], **attributes)
    np.testing.assert_array_equal(
        from_onnx(model)(x), by_onnxruntime(model, arrays)[0], strict=True
    )


@pytest.mark.parametrize("way", ["dynamic", "QDQ", "QOperator"])
def test_what_onnxruntimes_quantisers_write(way, tmp_path, from_onnx, normal):
    """A value on the edge of a step may round the other way."""
    tools = pytest.importorskip("onnxruntime.quantization")
    source, path, x = EXPORTS / "resnet_script.onnx", tmp_path / "q.onnx", normal(2, 3, 32, 32)
    options = {"op_types_to_quantize": ["Conv", "MatMul"], "weight_type": tools.QuantType.QUInt8}
    if way == "dynamic":
        tools.quantize_dynamic(source, path, **options)
    else:
        batches = iter([{"input": x}, None])
        reader = type(
            "Reader", (tools.CalibrationDataReader,), {"get_next": lambda _: next(batches)}
        )
        options |= {"activation_type": tools.QuantType.QUInt8, "per_channel": way == "QDQ"}
        tools.quantize_static(source, path, reader(), tools.QuantFormat[way], **options)
    (expected,), (wide,) = (by_onnxruntime(each, {"input": x}, False) for each in (path, source))
    assert relative_error(from_onnx(path)(x), expected) < relative_error(wide, expected) / 3


def test_quantised_minilm(download, from_onnx):
    path, given = download(MINILM, "onnx/model_quantized.onnx"), tokens(2)
    plan = from_onnx(path, {"batch_size": 2, "sequence_length": 24})
    (expected,) = by_onnxruntime(path, given)
    (wide,) = by_onnxruntime(download(MINILM, "onnx/model.onnx"), given)
    assert relative_error(plan(**given), wide) < 1.3 * relative_error(expected, wide)
    assert plan.peak_bytes < 1.25 * onnx.load(path).ByteSize()
