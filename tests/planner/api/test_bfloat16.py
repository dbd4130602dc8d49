"""bfloat16, wherever float16 works. Its tuned kernels are tested with those of the other types."""

import pickle

import numpy as np
import onnx
import pytest
from ml_dtypes import bfloat16
from onnx import TensorProto, helper, numpy_helper

import planner as pl
from tests.helpers import assert_close, invoke, wide

EVERY_VALUE = np.arange(2**16, dtype=np.uint16).view(bfloat16)


def assert_same_bits(got, expected):
    assert (got.dtype, got.shape) == (expected.dtype, expected.shape)
    assert np.array_equal(np.isnan(got), np.isnan(expected))
    assert got[~np.isnan(got)].tobytes() == expected[~np.isnan(got)].tobytes()


@pytest.mark.parametrize("device", ["cpu", "host"])
@pytest.mark.parametrize(
    "function",
    [
        lambda x: (x * 3 + x[::-1]) / 7,
        lambda x: np.where(np.isinf(x * x), -x, np.sqrt(np.abs(x))),
        lambda x: (x.astype(np.float16) + x).astype(bfloat16),
        lambda x: (x.astype(np.float64) * (1 + 2**-8 + 2**-40)).astype(bfloat16),
        lambda x: (x.astype(np.float32) * (1 + 2**-8)).astype(bfloat16)[::3],
        lambda x: np.round(x) + (x > 1),
    ],
)
@np.errstate(all="ignore")
def test_every_value_rounds_as_in_numpy(plan, function, device):
    assert_same_bits(plan(function, EVERY_VALUE, device=device)(EVERY_VALUE), function(EVERY_VALUE))


@pytest.mark.parametrize(
    "function",
    [
        lambda x: np.maximum(x[0, 0] @ x[1, 1].T + x[0, 1, 0, :20], 0),
        lambda x: x.sum((0, 2)),
        lambda x: (x * x).mean(-1),
        lambda x: x.std(1),
        lambda x: np.linalg.norm(x, axis=2),
        pl.softmax,
        pl.layer_norm,
        pl.gelu,
        lambda x: pl.avg_pool2d(x, 3, 2, 1),
        lambda x: pl.conv2d(x, x[:, :, :3, :3], padding=1),
        lambda x: pl.conv_transpose2d(x[:, :2], x[:, :, :3, :3], stride=2),
        lambda x: pl.attention(x, x, x, causal=True),
    ],
)
def test_operations_give_it_and_sum_in_float32(plan, normal, function):
    x = normal(2, 4, 20, 300, dtype=bfloat16)[..., :24]
    expected = plan(function, *wide(x), device="host")(*wide(x))
    assert_close(plan(function, x)(x), expected, "bfloat16")


def test_a_long_sum_doesnt_stall(plan):
    """NumPy's own stops at 256."""
    assert plan(np.sum, ones := np.ones(2**20, bfloat16))(ones) == 2**20


def test_plans_save_and_take_device_arrays_and_open_sizes(plan, normal):
    w, x = normal(24, 8, dtype=bfloat16), normal(5, 24, dtype=bfloat16)
    planned = plan(lambda x: x @ w, pl.Spec(("rows", 24), "bfloat16"))
    for each in (planned, pickle.loads(pickle.dumps(planned))):
        for got in (each(x), each(each.put(x)).get()):
            assert_close(got, np.matmul(*wide(x, w)), "bfloat16")


def test_an_onnx_model_runs_from_the_command(calibrated, normal, tmp_path):
    w, x = normal(24, 8, dtype=bfloat16), normal(5, 24, dtype=bfloat16)
    nodes = [
        helper.make_node("MatMul", ["x", "w"], ["y"]),
        helper.make_node("Softmax", ["y"], ["z"]),
    ]
    ends = (
        [helper.make_tensor_value_info(n, TensorProto.BFLOAT16, (5, k))]
        for n, k in [("x", 24), ("z", 8)]
    )
    graph = helper.make_graph(nodes, "g", *ends, [numpy_helper.from_array(w, "w")])
    onnx.save(helper.make_model(graph), tmp_path / "m.onnx")
    for given in (x, x.astype(np.float32)):
        np.save(tmp_path / "x.npy", given)
        files = "--input", f"x={tmp_path / 'x.npy'}", "--output", tmp_path / "out.npz"
        assert invoke("run", tmp_path / "m.onnx", *files, "--device", "cpu").exit_code == 0
        got = np.load(tmp_path / "out.npz")["z"].view(bfloat16)
        assert_close(got, pl.softmax(np.matmul(*wide(x, w))), "bfloat16")
