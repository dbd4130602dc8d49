"""A model's partial sums keep their range, and its files are never written over."""

import numpy as np
import onnx
import pytest

import planner as pl
from tests.planner.onnx.building import model_of

pytestmark = pytest.mark.usefixtures("calibrated")


@pytest.mark.parametrize(("op", "place"), [("Conv", 0), ("ConvTranspose", 2)])
def test_a_float16_convolution_of_three_axes_sums_in_float32(op, place):
    """Two taps' parts are past float16's range, and cancel."""
    w = np.array([400, 1, -400], np.float16).reshape(1, 1, 3, 1, 1)
    text = f"(float16[1, 1, 3, 1, 1] x) => (float16[?, ?, ?, ?, ?] y) {{ y = {op}(x, w, b) }}"
    plan = pl.from_onnx(model_of(text, w=w, b=np.ones(1, np.float16)), effort="estimate")
    y = plan(np.full((1, 1, 3, 1, 1), 300, np.float16))
    assert (y.dtype, y.ravel()[place]) == (np.float16, 301)


def test_a_float16_einsum_of_three_operands_keeps_its_range():
    node = 'y = Einsum<equation="ij,jk,kl->il">(x, x, w)'
    text = f"(float16[2, 2] x) => (float16[2, 2] y) {{ {node} }}"
    plan = pl.from_onnx(model_of(text, w=np.full((2, 2), 2**-10, np.float16)), effort="estimate")
    y = plan(np.full((2, 2), 512, np.float16))
    assert (y.dtype, y.tolist()) == (np.float16, [[1024, 1024]] * 2)


def test_a_plan_writes_nothing_over_its_model(tmp_path):
    onnx.save(model_of("(float[n] x) => (float[n] y) { y = Neg(x) }"), path := tmp_path / "m.onnx")
    before, plan = path.read_bytes(), pl.from_onnx(path, effort="estimate")
    for write in (plan.save, plan.at(n=2).save, lambda to: plan.trace(to, np.ones(2, np.float32))):
        with pytest.raises(pl.PlannerError, match="would write over"):
            write(path)
    assert path.read_bytes() == before
