"""Small models for tests, and onnxruntime's results."""

from pathlib import Path

import numpy as np
import onnx
import pytest
from onnx import helper, numpy_helper

from calibration.accuracy import relative_error

EXPORTS = Path(__file__).with_name("exports")


def model_of(text, opset=18, **weights):
    """From ONNX's text syntax for a graph."""
    imports = f'<ir_version: 10, opset_import: ["": {opset}, "custom": 1, "com.microsoft": 1]>'
    model = onnx.parser.parse_model(f"{imports}\ngraph {text}")
    model.graph.initializer.extend(
        numpy_helper.from_array(np.asarray(values), name) for name, values in weights.items()
    )
    return model


def node_model(operator, inputs, fed, outputs=("float",), opset=21, **attributes):
    """Of one node. `inputs` are arrays by name, or None. Those that aren't `fed` are weights."""
    domain, _, name = operator.rpartition(".")
    given = [name * (x is not None) for name, x in inputs.items()]
    results = [f"y{n}" * bool(kind) for n, kind in enumerate(outputs)]
    declared = [
        helper.make_tensor_value_info(x, helper.np_dtype_to_tensor_dtype(y.dtype), y.shape)
        for x, y in inputs.items()
        if x in fed and y is not None
    ]
    weights = [numpy_helper.from_array(inputs[x], x) for x in given if x and x not in fed]
    made = [
        helper.make_tensor_value_info(x, getattr(onnx.TensorProto, kind.upper()), None)
        for x, kind in zip(results, outputs, strict=True)
        if kind
    ]
    node = helper.make_node(name, given, results, domain=domain, **attributes)
    imports = [helper.make_opsetid("", opset), helper.make_opsetid("com.microsoft", 1)]
    graph = helper.make_graph([node], name, declared, made, weights)
    model = helper.make_model(graph, opset_imports=imports, ir_version=10)
    return model, {each.name: inputs[each.name] for each in declared}


def by_onnxruntime(model, arrays, optimised=True):
    onnxruntime = pytest.importorskip("onnxruntime")
    options = onnxruntime.SessionOptions()
    options.log_severity_level, options.intra_op_num_threads = 3, 1
    if not optimised:  # Its rewrites of quantised models round activations to 8 bits.
        options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    source = model.SerializeToString() if isinstance(model, onnx.ModelProto) else model
    return onnxruntime.InferenceSession(source, options).run(None, arrays)


def assert_matches_onnxruntime(plan, model, arrays, optimised=True):
    results = plan(**arrays)
    several = results if isinstance(results, tuple) else [results]
    for got, expected in zip(several, by_onnxruntime(model, arrays, optimised), strict=True):
        assert (got.shape, got.dtype) == (expected.shape, expected.dtype)
        assert relative_error(got.astype(float), expected.astype(float)) < 1e-4
    return results
