"""The page on ONNX."""

import re

import numpy as np
import onnx
import onnx.backend.base
import pytest

import planner as pl
from planner.onnx import backend
from tests.helpers import run_python
from tests.released.expected import assert_close

OPERATORS = """Abs Acos Acosh Add And ArgMax ArgMin Asin Asinh Atan Atanh AveragePool
    BatchNormalization BitShift BitwiseAnd BitwiseNot BitwiseOr BitwiseXor Cast CastLike Ceil Celu
    Clip Concat Constant ConstantOfShape Conv ConvTranspose Cos Cosh DepthToSpace Div Dropout Einsum
    Elu Equal Erf Exp Expand Expm1 EyeLike Flatten Floor Gather GatherElements GatherND Gelu Gemm
    GlobalAveragePool GlobalMaxPool Greater GreaterOrEqual GroupNormalization HardSigmoid HardSwish
    Hardmax Identity If InstanceNormalization IsInf IsNaN LRN LayerNormalization LeakyRelu Less
    LessOrEqual Log Log1p LogSoftmax LpNormalization MatMul Max MaxPool Mean Min Mish Mod Mul Neg
    Not OneHot Or PRelu Pad Pow RMSNormalization Range Reciprocal ReduceL1 ReduceL2 ReduceLogSum
    ReduceLogSumExp ReduceMax ReduceMean ReduceMin ReduceProd ReduceSum ReduceSumSquare Relu Reshape
    Resize Round Selu Shape Shrink Sigmoid Sign Sin Sinh Size Slice Softmax Softplus Softsign
    SpaceToDepth Split Sqrt Squeeze Sub Sum Swish Tan Tanh ThresholdedRelu Tile Transpose Trilu
    Unsqueeze Upsample Where Xor"""


def test_a_model_from_a_file_and_from_memory(calibrated, model_file, normal):
    x, w = normal(2, 8), normal(8, 4)
    for model, shapes in [(model_file, {"batch": 2}), (onnx.load(model_file), {"x": (2, 8)})]:
        plan = pl.from_onnx(model, shapes=shapes, device="cpu", effort="estimate")
        assert (list(plan.input_names), list(plan.output_names)) == (["x", "w"], ["y"])
        assert list(plan.explain()["name"]) == ["product + activation"]
        for got in (plan(x, w), plan(x, w=w), plan(w=w, x=x)):
            assert_close(got, np.maximum(x @ w, 0))


def test_an_unknown_operator_is_refused_with_its_node(model_file):
    model = onnx.load(model_file)
    model.graph.node[1].op_type = "StringNormalizer"
    with pytest.raises(pl.PlannerError, match=r"(?s)(?=.*StringNormalizer)(?=.*activation)"):
        pl.from_onnx(model, shapes={"batch": 2})


def test_the_backend(calibrated, model_file, normal):
    assert issubclass(backend.Backend, onnx.backend.base.Backend)
    assert backend.supports_device("CPU")
    assert backend.supports_device("CUDA") == any(each.kind == "gpu" for each in pl.devices())
    prepared, w = backend.prepare(onnx.load(model_file), "CPU"), normal(8, 4)
    for x in (normal(2, 8), normal(3, 8)):
        assert_close(prepared.run([x, w])[0], np.maximum(x @ w, 0))


def test_every_operator_is_still_listed():
    listed = re.findall(r"\w+", run_python("-m", "planner.onnx.operators").stdout)
    assert set(OPERATORS.split()) <= set(listed)
