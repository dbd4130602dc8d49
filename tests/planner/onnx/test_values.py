"""Results at the ends of a type's range, whether a kernel computes them or importing does."""

import numpy as np
import pytest
from onnx import helper

import planner as pl
from tests.planner.onnx.building import model_of

f16, f32, f64, i32, i64 = np.float16, np.float32, np.float64, np.int32, np.int64
LARGEST = np.finfo(f32).max


@pytest.fixture
def computed(from_onnx):
    def result(body, opset, inputs, weights):
        model = model_of(f"() => (float y) {{ {body} }}", opset, **weights)
        model.graph.input.extend(
            helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(x.dtype), x.shape)
            for name, x in inputs.items()
        )
        return from_onnx(model)(**inputs)

    return result


CASES = [
    ("y = Pow(a, b)", 18, [f16([-1, -2, 2]), i64([2049, 3, -2])], f16([-1, -8, 0.25])),
    ("y = Pow(a, b)", 18, [f32([-1, -0.0]), i64([2**53 + 1, -1])], f32([-1, -np.inf])),
    ("y = Pow(a, b)", 18, [f16([-1, -1]), f32([2049, 1e6])], f16([-1, 1])),
    ("y = Pow(a, b)", 18, [f32([-1]), f64([2**24 + 1])], f32([-1])),
    ("y = Pow(a, b)", 18, [i32([0, -3]), i64([2**32, 3])], i32([0, -27])),
    ("y = Pow(a, b)", 18, [i64([-1, 3]), np.uint64([2**64 - 1, 39])], i64([-1, 3**39])),
    ("y = Clip<min = 0.0>(a)", 9, [f32([np.inf, -1])], f32([LARGEST, 0])),
    ("y = Clip<max = 0.0>(a)", 10, [f64([-1e300, 1])], f64([-LARGEST, 0])),
    ("z, y = Dropout(a)", 9, [f32([5])], f32([1])),
    ("y = Mean(a, b)", 18, [f16([60000]), f16([60000])], f16([60000])),
    ("y = Gemm<alpha = 0.0009765625>(a, b)", 18, [f16([[512]]), f16([[512]])], f16([[256]])),
    ("y = Gemm<beta = 131072.0>(a, a, b)", 18, [f16([[0]]), f16([[0.25]])], f16([[32768]])),
    ("y = LeakyRelu<alpha = 1e-8>(a)", 18, [f16([-60000])], f16([-6e-4])),
    ("y = Elu<alpha = 1e5>(a)", 18, [f16([-(2**-20)])], f16([-1e5 * 2**-20])),
    ("y = ThresholdedRelu<alpha = 0.3>(a)", 18, [f16([0.3])], f16([0.3])),
    ("y = HardSigmoid<alpha = 1e-8, beta = 0.0>(a)", 18, [f16([60000])], f16([6e-4])),
    ("y = Shrink<bias = 2.0>(a)", 18, [i64([2**60 + 3, -5])], i64([2**60 + 1, -3])),
    ("y = ReduceSum<axes = [0]>(a)", 11, [np.ones((4096, 2), f16)], f16([[4096, 4096]])),
    ('y = Einsum<equation = "ij->j">(a)', 18, [np.ones((4096, 2), f16)], f16([4096, 4096])),
    ("y = ReduceSumSquare(a)", 18, [np.full(4096, 2**-13, f16)], f16([2**-14])),
    ("y = RMSNormalization<stash_type = 11>(a, b)", 23, [f32([1e30]), f32([1])], f32([1])),
]


@pytest.mark.parametrize(("body", "opset", "arrays", "expected"), CASES)
def test_no_operand_or_attribute_is_narrowed(computed, body, opset, arrays, expected):
    named = list(zip("ab", arrays, strict=False))
    for fed in range(len(named) + 1):
        got = computed(body, opset, dict(named[:fed]), dict(named[fed:]))
        np.testing.assert_array_equal(got, expected, strict=True)


def test_a_power_is_the_same_folded(computed):
    base, half = {"a": f16([-np.inf, -0.0, 2])}, {"b": f16(0.5)}
    folded = computed("y = Pow(a, b)", 18, {}, base | half)
    np.testing.assert_array_equal(folded, computed("y = Pow(a, b)", 18, base, half))


def test_a_split_counts_the_outputs_that_are_not_wanted(from_onnx):
    model = model_of("(float[6] x) => (float[2] y) { y, b, c = Split(x) }", 13)
    model.graph.node[0].output[2] = ""
    assert from_onnx(model)(np.arange(6, dtype=f32)).tolist() == [0, 1]


@pytest.mark.parametrize(
    ("body", "words"),
    [
        ("y, z = Split<num_outputs = 4, axis = 2>(x)", "4 parts, and has 2 outputs"),
        ('y = Conv<auto_pad = "VALID", pads = [1, 1]>(x, x)', "pads aren't those of auto_pad"),
        ('y = ConvTranspose<auto_pad = "VALID", pads = [1, 1]>(x, x)', "pads aren't those"),
    ],
)
def test_attributes_that_contradict_each_other(from_onnx, body, words):
    with pytest.raises(pl.PlannerError, match=words):
        from_onnx(model_of(f"(float[1, 1, 4] x) => (float y) {{ {body} }}"))


def test_a_functions_attributes_have_their_defaults(from_onnx):
    head = '<domain: "custom", opset_import: ["": 18, "custom": 1]>'
    model = model_of(
        f"""(float[1] x) => (float[1] a, float[1] b, float[1] c, float[1] d) {{
            a = custom.Inner(x)
            b = custom.Inner<slope = 2.0>(x)
            c = custom.Outer(x)
            d = custom.Outer<passed = 3.0>(x)
        }}
        {head} Inner <slope: float = 0.5> (x) => (y) {{ y = LeakyRelu<alpha: float = @slope>(x) }}
        {head} Outer <passed> (x) => (y) {{ y = custom.Inner<slope: float = @passed>(x) }}"""
    )
    assert np.concatenate(from_onnx(model)(f32([-1]))).tolist() == [-0.5, -2, -0.5, -3]


def test_a_long_float16_softmax_keeps_its_sum_and_its_small_terms(from_onnx):
    x = np.full((2, 70_000), -18, np.float16)
    x[0, 0] = 0
    plan = from_onnx(model_of("(float16[2, 70000] x) => (float16[2, 70000] y) { y = Softmax(x) }"))
    exact = np.exp(x.astype(float)) / np.exp(x.astype(float)).sum(1, keepdims=True)
    np.testing.assert_allclose(plan(x), exact, 7e-4, 6e-8)
