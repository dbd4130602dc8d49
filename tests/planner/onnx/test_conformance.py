"""ONNX's own node tests, through the backend, on OpenCL kernels."""

import warnings
from functools import cache

import numpy as np
import onnx
import pytest
from onnx import TensorProto, helper, numpy_helper
from onnx.backend.test.loader import load_model_tests
from onnx.backend.test.runner import Runner

import planner as pl
from planner.onnx import backend
from planner.onnx.model import TYPES
from planner.onnx.operators import table
from planner.onnx.operators.registry import OPERATORS
from tests.helpers import ROOT
from tests.planner.onnx.building import model_of

SHARES = 16
LIMITS = {
    **dict.fromkeys(
        (f"test_training_dropout{x}" for x in ("", "_mask", "_default", "_default_mask")),
        "training_mode",
    ),
    "test_averagepool_3d_dilations_large_count_include_pad_is_1_ceil_mode_is_True": "needs pads",
    "test_scan_sum": "opset 8",
}
"""The cases that fall under a limit in the manual's table, with words from their refusal."""


@cache
def cases():
    with warnings.catch_warnings(action="ignore"):
        return {case.name: case for case in load_model_tests(kind="node")}


def model_and_data(case):
    def arrays(values):
        return [numpy_helper.to_array(x) if isinstance(x, TensorProto) else x for x in values]

    return case.model, [tuple(map(arrays, each)) for each in case.data_sets]


def unclaimed(graph):
    """The names of the operators and types in a graph that the manual doesn't list."""
    names = {node.op_type for node in graph.node if node.domain or node.op_type not in OPERATORS}
    numbers = [tensor.data_type for tensor in graph.initializer]
    numbers += filter(None, (each.type.tensor_type.elem_type for each in graph.output))
    for value in graph.input:
        kind = value.type.WhichOneof("value")
        if kind == "tensor_type":
            numbers.append(value.type.tensor_type.elem_type)
        elif kind:
            names.add(kind.removesuffix("_type"))
    for node in (node for node in graph.node if node.op_type not in names):
        for each in node.attribute:
            numbers += [each.i] * (each.name == "to") + [each.t.data_type] * each.HasField("t")
            names |= unclaimed(each.g)
    return names | {TensorProto.DataType.Name(n).lower() for n in numbers if n not in TYPES}


def claimed():
    return [name for name, case in cases().items() if not unclaimed(case.model.graph)]


@pytest.mark.parametrize("share", range(SHARES))
def test_every_case_of_the_claimed_operators_and_types_passes(share, calibrated):
    """Neighbours share their kernels, so a share is a run of them."""
    names = [name for name in claimed() if name not in LIMITS]
    assert len(names) >= 1000
    for name in np.array_split(names, SHARES)[share]:
        case = cases()[name]
        model, data = model_and_data(case)
        prepared = backend.prepare(model, "CPU", effort="estimate")
        for inputs, expected in data:
            try:
                Runner.assert_similar_outputs(expected, prepared.run(inputs), case.rtol, case.atol)
            except (AssertionError, pl.PlannerError) as error:
                pytest.fail(f"{name}: {error}")


def test_every_other_case_is_refused_by_name(calibrated):
    """Unless all that is unsupported lies in a branch that isn't taken."""
    refusals = {}
    for name, case in cases().items():
        if names := unclaimed(case.model.graph) or {LIMITS.get(name)} - {None}:
            model, [(inputs, expected), *_] = model_and_data(case)
            try:
                got = backend.run_model(model, inputs, effort="estimate")
            except pl.PlannerError as error:
                refusals[name] = any(each in str(error) for each in names)
            else:
                assert "If" in {node.op_type for node in model.graph.node}, name
                Runner.assert_similar_outputs(expected, got, case.rtol, case.atol)
    assert LIMITS.keys() < refusals.keys()
    assert [name for name, by_name in refusals.items() if not by_name] == []


def test_the_backend_plans_again_for_other_shapes_and_deciding_values(calibrated, normal):
    model = model_of("(float[n] x, int64[2] to) => (float[a, b] y) { y = Reshape(x, to) }")
    prepared = backend.prepare(model, effort="estimate")
    for count, shape in ((6, (2, 3)), (6, (3, 2)), (8, (2, 4)), (6, (2, 3))):
        x = normal(count)
        assert np.array_equal(prepared.run({"to": np.array(shape), "x": x})["y"], x.reshape(shape))
    with pytest.raises(pl.PlannerError, match="also needs to"):
        prepared.run(x)


def test_the_backend_runs_one_node_and_says_what_it_supports(calibrated, normal):
    x = normal(3, 4)
    (y,) = backend.run_node(helper.make_node("Mul", ["x", "x"], ["y"]), [x, x])
    assert np.array_equal(y, x * x)
    assert issubclass(backend.Backend, onnx.backend.base.Backend)
    assert backend.supports_device("CPU")
    assert not backend.supports_device("TPU")
    assert backend.is_compatible(model_of("(float[n] x) => (float[n] y) { y = Relu(x) }"))
    assert not backend.is_compatible(model_of("(float[n, n] x) => (float y) { y = Det(x) }"))


def test_the_manual_has_the_table_of_the_code():
    assert table() in (ROOT / "docs" / "onnx.md").read_text(), (
        "Run python -m planner.onnx.operators"
    )
