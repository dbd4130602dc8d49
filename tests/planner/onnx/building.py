"""Small models for tests, and onnxruntime's results."""

from pathlib import Path

import numpy as np
import onnx
import pytest
from onnx import numpy_helper

from calibration.accuracy import relative_error

EXPORTS = Path(__file__).with_name("exports")


def model_of(text, opset=18, **weights):
    """From ONNX's text syntax for a graph."""
    imports = f'<ir_version: 9, opset_import: ["": {opset}, "custom": 1]>'
    model = onnx.parser.parse_model(f"{imports}\ngraph {text}")
    model.graph.initializer.extend(
        numpy_helper.from_array(np.asarray(values), name) for name, values in weights.items()
    )
    return model


def by_onnxruntime(model, arrays):
    onnxruntime = pytest.importorskip("onnxruntime")
    options = onnxruntime.SessionOptions()
    options.log_severity_level, options.intra_op_num_threads = 3, 1
    source = model.SerializeToString() if isinstance(model, onnx.ModelProto) else model
    return onnxruntime.InferenceSession(source, options).run(None, arrays)


def assert_matches_onnxruntime(plan, model, arrays):
    results = plan(**arrays)
    several = results if isinstance(results, tuple) else [results]
    for got, expected in zip(several, by_onnxruntime(model, arrays), strict=True):
        assert (got.shape, got.dtype) == (expected.shape, expected.dtype)
        assert relative_error(got.astype(float), expected.astype(float)) < 1e-4
    return results
