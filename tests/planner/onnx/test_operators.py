"""Attributes and older opsets that ONNX's node tests leave out, against onnxruntime."""

import numpy as np
import pytest
from hypothesis import assume, given, settings
from hypothesis import strategies as st
from onnx import TensorProto, helper, numpy_helper

import planner as pl
from tests.planner.onnx.building import assert_matches_onnxruntime, model_of

RNG = np.random.default_rng(0)


def normal(*shape):
    return RNG.standard_normal(shape, np.float32)


def check(op, x, *constants, opset=19, outputs=1, **attributes):
    """One node, whose other inputs are weights. None leaves one out."""
    names = ["" if each is None else f"w{n}" for n, each in enumerate(constants)]
    weights = [
        numpy_helper.from_array(np.asarray(w), n)
        for n, w in zip(names, constants, strict=True)
        if n
    ]
    results = [helper.make_empty_tensor_value_info(f"y{n}") for n in range(outputs)]
    node = helper.make_node(op, ["x", *names], [each.name for each in results], **attributes)
    inputs = [helper.make_tensor_value_info("x", TensorProto.FLOAT, x.shape)]
    graph = helper.make_graph([node], op, inputs, results, weights)
    model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", opset)], ir_version=9)
    plan = pl.from_onnx(model, device="cpu", effort="estimate")
    assert_matches_onnxruntime(plan, model, {"x": x})


@st.composite
def windows(draw, least_taps=1):
    rank = draw(st.integers(1, 3))

    def each(low, high, count=rank):
        return draw(st.lists(st.integers(low, high), min_size=count, max_size=count))

    attributes = {"kernel_shape": each(least_taps, 3), "strides": each(1, 3)}
    auto_pad = draw(st.sampled_from(["NOTSET"] * 3 + ["VALID", "SAME_UPPER", "SAME_LOWER"]))
    if auto_pad == "NOTSET":
        return each(5, 8), attributes | {"pads": each(0, 1, 2 * rank), "dilations": each(1, 2)}
    # Where a window is shorter than its stride, onnxruntime's "same" isn't the specification's.
    assume(all(map(int.__ge__, attributes["kernel_shape"], attributes["strides"])))
    return each(5, 8), attributes | {"auto_pad": auto_pad}


@settings(max_examples=30)
@given(windows(), st.integers(1, 2), st.booleans(), st.booleans())
def test_convolutions_of_any_rank(calibrated, window, groups, transposed, extra):
    sides, attributes = window
    x, bias = normal(2, 4, *sides), normal(6)
    w = normal(*((4, 6 // groups) if transposed else (6, 4 // groups)), *attributes["kernel_shape"])
    if transposed and extra and "pads" in attributes:
        attributes["output_padding"] = [stride - 1 for stride in attributes["strides"]]
    check("ConvTranspose" if transposed else "Conv", x, w, bias, group=groups, **attributes)


@settings(max_examples=25)
@given(windows(least_taps=2), st.booleans(), st.integers(0, 1), st.integers(0, 1))
def test_pools_of_any_rank(calibrated, window, is_max, ceil_mode, option):
    sides, attributes = window
    attributes["ceil_mode"] = ceil_mode * ("pads" in attributes)
    if is_max:
        check("MaxPool", normal(2, 3, *sides), outputs=2, storage_order=option, **attributes)
    else:
        check("AveragePool", normal(2, 3, *sides), count_include_pad=option, **attributes)


def test_same_padding_of_a_transposed_convolution_follows_the_specification(from_onnx):
    text = """(float[1, 1, 2, 2] x) => (float[a, b, c, d] y)
        { y = ConvTranspose<auto_pad = "SAME_UPPER">(x, w) }"""
    x, w = normal(1, 1, 2, 2), normal(1, 1, 3, 3)
    whole = sum(
        np.pad(x[0, 0, i, j] * w[0, 0], [(i, 1 - i), (j, 1 - j)]) for i, j in np.ndindex(2, 2)
    )
    np.testing.assert_allclose(from_onnx(model_of(text, w=w))(x), whole[None, None, 1:3, 1:3], 1e-5)


@pytest.mark.parametrize("mode", ["nearest", "linear"])
@pytest.mark.parametrize("scales", [(2, 3), (1.5, 1.3), (0.6, 0.5), (0.7, 2)])
def test_resizing_in_every_opset(calibrated, mode, scales):
    x, scales, none = normal(2, 3, 10, 7), np.float32([1, 1, *scales]), np.float32([])
    if scales.min() >= 1:
        check("Upsample", x, scales, opset=9, mode=mode)
    check("Resize", x, scales, opset=10, mode=mode)
    check("Resize", x, none, scales, opset=11, mode=mode)
    check("Resize", x, None, scales, mode=mode, coordinate_transformation_mode="align_corners")


@pytest.mark.parametrize(
    ("op", "constants", "options"),
    [
        ("Softmax", [], {"opset": 11}),
        ("LogSoftmax", [], {"opset": 9, "axis": 2}),
        ("Clip", [], {"opset": 9, "min": -0.5}),
        ("Slice", [], {"opset": 9, "starts": [1, -3], "ends": [99, -1], "axes": [0, 3]}),
        ("Slice", [[-99], [-999], [1], [-1]], {}),
        ("Pad", [], {"opset": 9, "pads": [0, 1, 0, -1, 0, 0, 2, 1], "value": 1.5}),
        ("Split", [], {"opset": 11, "axis": 1, "split": [1, 3], "outputs": 2}),
        ("ReduceMean", [], {"opset": 11, "axes": [1, -1], "keepdims": 0}),
        ("Unsqueeze", [], {"opset": 9, "axes": [0, 3]}),
        ("Gather", [[0, 2]], {"axis": 1}),
        ("Gather", [[[-1, 0], [2, 2]]], {"axis": -1}),
        ("LRN", [], {"size": 3, "alpha": 0.7, "beta": 0.6}),
        ("Einsum", [normal(5, 6), normal(6, 2)], {"equation": "...ij,jk,kl"}),
        ("ConvTranspose", [normal(4, 2, 3, 3)], {"strides": [2, 2], "output_shape": [6, 10]}),
    ],
)
def test_other_forms(calibrated, op, constants, options):
    check(op, normal(2, 4, 3, 5), *constants, **options)


def test_a_models_own_functions_and_known_branches_are_inlined(from_onnx):
    model = model_of(
        """(float[n, 3] x) => (float[n, 3] y) {
            shape = Shape<end = 1>(x)
            single = Equal(shape, one)
            y = If(single) <
                then_branch = a () => (float[n, 3] t) { t = custom.Twice(x) },
                else_branch = b () => (float[n, 3] e) { e = Neg(x) }
            >
        }
        <domain: "custom", opset_import: ["": 18]> Twice (a) => (b) { b = Add(a, a) }""",
        one=[1],
    )
    for x, factor in ((normal(1, 3), 2), (normal(2, 3), -1)):
        assert np.array_equal(from_onnx(model, {"n": len(x)})(x), factor * x)
