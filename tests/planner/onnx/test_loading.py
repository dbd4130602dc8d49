"""Inputs that have defaults, large models, odd names, and what a plan leaves behind."""

import gc
import weakref

import numpy as np
import onnx
import onnx.inliner
import pytest

import planner as pl
from planner.onnx import backend
from planner.onnx.model import Model
from tests.planner.onnx.building import model_of

X, W = np.float32([1, 2]), np.float32([10, 100])
CALL = """(float[n] x) => (float[n] y) { [mark] y = custom.Scaled(x, w) }
    <domain: "custom", opset_import: ["": 18]> Scaled (a, b) => (c) { c = Mul(a, b) }"""
REFUSED = "(float[n] x) => (float[n] y) { [mark] z = ReverseSequence(x, zero) y = Mul(z, w) }"


@pytest.fixture
def scaled():
    return model_of("(float[2] w, float[2] x) => (float[2] y) { y = Mul(x, w) }", w=X)


def test_an_input_with_a_default_is_a_constant_unless_shapes_names_it(scaled, from_onnx):
    assert from_onnx(scaled)(X).tolist() == [1, 4]
    plan = from_onnx(scaled, {"w": (2,)})
    assert plan.input_names == ("w", "x")
    assert plan(x=X, w=W).tolist() == [10, 200]


def test_an_open_size_may_have_the_name_of_such_an_input(from_onnx):
    model = model_of("(float[n] x, float n) => (float[n] y) { y = Mul(x, n) }", n=np.float32(3))
    assert from_onnx(model, {"n": 2})(X).tolist() == [3, 6]
    assert from_onnx(model, {"x": 2, "n": ()})(X, np.float32(5)).tolist() == [5, 10]


def test_the_backend_and_a_report_feed_it_by_name(scaled, calibrated, tmp_path):
    prepared = backend.prepare(scaled, effort="estimate")
    for inputs, expected in (([X], [1, 4]), ({"x": X, "w": W}, [10, 200]), ({"x": X}, [1, 4])):
        assert prepared.run(inputs)["y"].tolist() == expected
    onnx.save(scaled, path := tmp_path / "m.onnx")
    assert len(pl.report(path, inputs={"w": W}, effort="estimate").steps) == 1


def test_the_backend_feeds_a_default_that_decides_a_shape(calibrated):
    text = "(float[2] x, int64[2] to) => (float[a, b] y) { y = Reshape(x, to) }"
    prepared = backend.prepare(model_of(text, to=[1, 2]), effort="estimate")
    assert prepared.run({"x": X, "to": np.array([2, 1])})["y"].shape == (2, 1)
    assert prepared.run([X])["y"].shape == (1, 2)


def test_onnxs_tools_never_serialise_the_weights(from_onnx, monkeypatch):
    """Protobuf can't over 2 GiB. Here the limit is less than the weights."""

    def limited(module, name):
        def call(model, **options):
            assert model.ByteSize() < 2000
            return real(model, **options)

        real = getattr(module, name)
        monkeypatch.setattr(module, name, call)

    limited(onnx.inliner, "inline_local_functions")
    limited(onnx.shape_inference, "infer_shapes")
    w = np.arange(2000, dtype=np.float32)
    assert np.array_equal(from_onnx(model_of(CALL, w=w), {"n": 2000})(w), w * w)
    with pytest.raises(pl.PlannerError, match="ReverseSequence"):
        from_onnx(model_of(REFUSED, w=w, zero=0), {"n": 2000})


def test_names_that_are_not_utf_8(from_onnx):
    def latin(text):
        data = model_of(text, w=W, zero=0).SerializeToString()
        return onnx.load_from_string(data.replace(b"mark", b"caf\xe9"))

    plan = from_onnx(latin("(float[2] mark) => (float[2] y) { [mark] y = Mul(mark, w) }"))
    assert (*plan.input_names, *plan.explain()["name"]) == (r"caf\xe9",) * 2
    assert plan(X).tolist() == from_onnx(latin(CALL), {"n": 2})(X).tolist() == [10, 200]
    with pytest.raises(pl.PlannerError, match=r"ReverseSequence.*caf\\xe9"):
        from_onnx(latin(REFUSED), {"n": 2})


def test_importing_keeps_neither_the_model_nor_its_weights(from_onnx, monkeypatch):
    def array(model, tensor):
        values = real(model, tensor)
        held.extend(map(weakref.ref, (model, values)))
        return values

    held, real = [], Model.array
    monkeypatch.setattr(Model, "array", array)
    gc.disable()
    try:
        from_onnx(model_of(CALL, w=W), {"n": 2})
        assert [each() for each in held] == [None, None]
    finally:
        gc.enable()
