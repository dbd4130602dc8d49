"""What the manual of 0.1.0 shows. These tests use only the names that it documents, so that they
pass unchanged however the code is arranged. One that has to change is a break for CHANGELOG.md."""

from functools import partial

import onnx
import onnx.parser
import pytest

import planner as pl


@pytest.fixture
def plan(calibrated):
    return partial(pl.plan, device="cpu", effort="estimate")


@pytest.fixture
def model_file(tmp_path):
    model = onnx.parser.parse_model("""
        <ir_version: 9, opset_import: ["": 18]>
        scores (float[batch, 8] x, float[8, 4] w) => (float[batch, 4] y) {
            [product] z = MatMul(x, w)
            [activation] y = Relu(z)
        }
    """)
    onnx.save(model, tmp_path / "model.onnx")
    return tmp_path / "model.onnx"


@pytest.fixture
def workload(tmp_path):
    (tmp_path / "work.csv").write_text("name,m,n,k\nfirst,16,24,32\nsecond,8,8,64\n")
    return tmp_path / "work.csv"
