import io
import json

import numpy as np
import pandas as pd
import pytest

import planner as pl
from planner.cli import demo_programs
from planner.reporting.frames import EXPLAIN_COLUMNS, PROFILE_COLUMNS, REPORT_COLUMNS
from tests.fakes import register_fakes
from tests.helpers import LAYER, clplan, invoke
from tests.planner.onnx.building import EXPORTS, model_of

pytestmark = pytest.mark.usefixtures("calibrated")


@pytest.fixture
def workload(tmp_path):
    path = tmp_path / "workload.csv"
    path.write_text("set,m,n,k,trans_a,trans_b,gflop\na,33,20,10,1,0,0\nb,5,70,64,0,1,0\n")
    return path


def test_report_prints_only_the_table_to_standard_output(workload):
    done = clplan("report", workload, "--format", "csv", "--device", "cpu", "--seconds", 0)
    frame = pd.read_csv(io.StringIO(done.stdout))
    assert tuple(frame) == PROFILE_COLUMNS + REPORT_COLUMNS
    assert frame["key"].tolist() == ["m33 n20 k10 TN float32", "m5 n70 k64 NT float32"]
    assert (frame["measured_s"] > 0).all()


def test_explain_writes_the_format_that_the_file_name_says(workload, tmp_path):
    path = tmp_path / "out.json"
    assert invoke("explain", workload, "--output", path).stdout == ""
    assert [tuple(row) for row in json.loads(path.read_text())] == [EXPLAIN_COLUMNS] * 2


def test_devices(cpu):
    rows = json.loads(invoke("devices", "--format", "json").stdout)
    assert [row["id"] for row in rows] == [info.id for info in pl.devices()]
    assert cpu.name in invoke("devices").stdout


def test_calibrate_ends_with_the_five_figures_and_the_error():
    text = invoke("calibrate", "--device", "cpu", "--op", "matmul", "--dtype", "float16").stdout
    for word in ("sgemm", "dispatch", "roundtrip", "bandwidth", "threads", "held-out", "fitted 0"):
        assert word in text


def test_demo(monkeypatch):
    monkeypatch.setattr(demo_programs, "_BATCH_SIZES", (1, 2))
    text = invoke("demo", "--device", "cpu").stdout
    assert "predicted measured" in " ".join(text.split())
    assert "ResNet conv2d" in text
    assert "All 13 results match" in text


def test_explain_and_report_name_a_models_nodes():
    model = EXPORTS / "resnet_script.onnx"
    text = invoke("explain", model, "--shape", "input=1,3,32,32", "--device", "cpu").stdout
    assert "/fc/Gemm" in text
    assert "peak memory" in text
    assert (
        "A whole call"
        in invoke("report", model, "--shape", "batch=2", "--effort", "estimate").stdout
    )
    text = invoke("report", model, "--shape", "1,3,32,32", "--format", "csv").stdout
    assert tuple(pd.read_csv(io.StringIO(text))) == (*PROFILE_COLUMNS, "name", *REPORT_COLUMNS)


def test_run_writes_each_output_by_its_name(tmp_path, normal, workload):
    model, given, output = (tmp_path / name for name in ("m.onnx", "x.npy", "y.npz"))
    text = "(float[n] x) => (float[n] file, bool[n] b) { file = Neg(x) b = IsNaN(x) }"
    model.write_bytes(model_of(text).SerializeToString())
    np.save(given, x := normal(5))
    invoke("run", model, "--input", f"x={given}", "--output", output)
    with np.load(output) as results:
        assert {name: results[name].tolist() for name in results} == {
            "file": (-x).tolist(),
            "b": [False] * 5,
        }
    np.save(tmp_path / "wide.npy", np.full(5, 1e300))
    for arguments, words in (
        ([], "also needs x"),
        (["--input", f"y={given}"], "Unknown input 'y'"),
        (["--input", model], r"isn't a whole \.npy"),
        (["--input", tmp_path / "none.npy"], "No such file"),
        (["--input", tmp_path / "wide.npy"], "'x' is float64"),
        (["--input", given, "--input", given], "twice"),
    ):
        with pytest.raises(pl.PlannerError, match=words):
            invoke("run", model, *arguments, "--output", output)
    for arguments, words in (
        ([model], "--shape x=1"),
        ([model, "--shape", "x=a"], "whole numbers"),
        ([workload, "--shape", "x=1"], "for models"),
    ):
        with pytest.raises(pl.PlannerError, match=words):
            invoke("explain", *arguments)


def test_verify_exits_non_zero_on_a_mismatch(monkeypatch, tmp_path):
    arguments = ("verify", "--device", "cpu", "--op", "pool2d", "--dtype", "float32")
    assert invoke(*arguments).exit_code == 0
    register_fakes(monkeypatch, tmp_path, "pool2d", ["lazy"])
    result = invoke(*arguments)
    assert result.exit_code == 1
    assert "mismatch: cpu:0 fake_lazy" in result.stderr


@pytest.mark.parametrize(
    ("text", "options", "message"),
    [
        ("m,n,k\n1,1,1\n999999,999999,9\n", (), "line 3: The plan needs"),
        ("m,n,k\n1,1,1\n", ("--device", "tpu"), "error: Unknown device 'tpu'"),
        ("m,n,k\n1,1,1\n", ("--output", "no/such/folder.csv"), "a folder that exists"),
    ],
)
def test_an_error_is_one_message_and_a_non_zero_exit(workload, text, options, message):
    workload.write_text(text)
    done = clplan("report", workload, *options)
    assert (done.returncode, done.stdout, done.stderr.count("\n")) == (1, "", 1)
    assert message in done.stderr


@pytest.mark.parametrize(
    ("text", "ops"),
    [
        (f"{LAYER}\n3,9,9,4,3,3\n", ["conv2d"]),
        (f"{LAYER},stride_h,output_pad_h\n3,9,9,4,3,3,2,1\n", ["conv_transpose2d"]),
        (f"op,{LAYER}\nconv_transpose2d,3,9,9,4,3,3\n", ["conv_transpose2d"]),
        ("reduction,length,m,n,k\nargmax,99,,,\n,,2,3,4\n", ["reduce", "matmul"]),
    ],
)
def test_the_columns_say_which_operation_it_is(workload, text, ops):
    workload.write_text(text)
    for command in ("explain", "report"):
        rows = json.loads(invoke(command, workload, "--format", "json").stdout)
        assert [row["op"] for row in rows] == ops


def test_calibrate_takes_only_what_a_file_needs(new_store, quick_sampling, cpu, tmp_path):
    def calibrated_kinds():
        return {tuple(key.split(".")[:2]) for key in pl.cost_model("cpu").profile.kernels}

    (path := tmp_path / "sums.csv").write_text("length,dtype\n5000,float64\n")
    assert "needs reduce float64." in invoke("calibrate", path, "--device", "cpu").stderr
    assert {dtype for _, dtype in calibrated_kinds()} == {"float64"}
    assert ",uncalibrated" not in invoke("explain", path, "--format", "csv").stdout

    text = "(float[n, 4, h, h] x) => (float[n, 4, ?, ?] y) { y = MaxPool<kernel_shape=[3, 3]>(x) }"
    (path := tmp_path / "pool.onnx").write_bytes(model_of(text).SerializeToString())
    before = calibrated_kinds()
    assert "needs pool2d float32." in invoke("calibrate", path, "--device", "cpu").stderr
    assert {dtype for _, dtype in calibrated_kinds() - before} == {"float32"}
    shape = ("--shape", "x=9,4,50,50", "--format", "csv")
    assert ",uncalibrated" not in invoke("explain", path, *shape).stdout
