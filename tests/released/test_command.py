"""The page on the command, the variables, the extras, and the example of a kernel from outside."""

import io
import json
import os
import re
import shutil
import tomllib
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import kernels_cl
import planner as pl
from tests.helpers import clplan, invoke, run_python
from tests.released.expected import EXPLAIN, PROFILE, VERIFY, assert_close

HERE = Path(__file__).parent
QUICK = ("--device", "cpu", "--effort", "estimate")
POOLS = ("--device", "cpu", "--op", "pool2d", "--dtype", "float32")


def printed(*arguments):
    result = invoke(*arguments)
    assert result.exit_code == 0, result.output
    return result.stdout


def table(*arguments):
    return pd.read_csv(io.StringIO(printed(*arguments, "--format", "csv")))


@pytest.fixture
def own_store(calibrated, tmp_path, monkeypatch):
    shutil.copytree(os.environ["CLPLAN_HOME"], tmp_path / "store")
    monkeypatch.setenv("CLPLAN_HOME", str(tmp_path / "store"))


def test_the_command_and_the_extras_are_declared():
    project = tomllib.loads((HERE.parents[1] / "pyproject.toml").read_text())["project"]
    assert (project["name"], list(project["scripts"])) == ("clplan", ["clplan"])
    assert set(project["optional-dependencies"]) >= {"onnx", "plot"}


def test_devices_in_each_format(calibrated, cpu, tmp_path):
    assert "cpu:0" in printed("devices", "--format", "table")
    assert table("devices").set_index("id")["name"]["cpu:0"] == cpu.name
    ids = [each.id for each in pl.devices()]
    assert [each["id"] for each in json.loads(printed("devices", "--format", "json"))] == ids
    for name, read in [("devices.csv", pd.read_csv), ("devices.json", pd.read_json)]:
        assert printed("devices", "--output", tmp_path / name) == ""
        assert list(read(tmp_path / name)["id"]) == ids


def test_doctor_names_the_command_that_mends(tmp_path, monkeypatch):
    monkeypatch.setenv("CLPLAN_HOME", str(tmp_path))
    result = invoke("doctor")
    assert result.exit_code == 1
    assert "clplan calibrate" in result.stdout


def test_demo(calibrated):
    frame = table("demo", "--device", "cpu")
    assert set(frame) >= PROFILE
    assert set(frame["op"]) >= {"matmul", "conv2d"}


def test_verify(calibrated):
    frame = table("verify", *POOLS, "--dtype", "float64")
    assert set(frame) >= VERIFY
    assert (set(frame["op"]), set(frame["dtype"])) == ({"pool2d"}, {"float32", "float64"})
    assert frame["failures"].sum() == 0


@pytest.mark.usefixtures("own_store")
def test_calibrate():
    ops = "matmul conv2d conv_transpose2d reduce fused_reduce pool2d elementwise"
    each = [word for op in ops.split() for word in ("--op", op)]
    figures = r"(?s)sgemm.*dispatch.*roundtrip.*bandwidth.*threads.*error"
    assert re.search(figures, printed("calibrate", "--device", "cpu", *each))
    assert re.search(figures, printed("calibrate", *POOLS, "--refit"))
    files = list(Path(os.environ["CLPLAN_HOME"]).glob("devices/*/samples.json"))
    before = [path.read_bytes() for path in files]
    printed("calibrate", *POOLS, "--force")
    assert [path.read_bytes() for path in files] != before


def test_each_column_of_a_workload(calibrated, tmp_path):
    layer = {"in_channels": 4, "height": 9, "width": 7, "out_channels": 6}
    layer |= {"kernel_h": 3, "kernel_w": 2}
    options = {"batch": 2, "stride_h": 2, "stride_w": 1, "pad_h": 1, "pad_w": 0, "groups": 2}
    rows = [
        {"name": "a", "m": 4, "n": 5, "k": 6, "trans_a": 1, "trans_b": 1, "dtype": "float64"},
        {"name": "b", **layer, **options, "dilation_h": 1, "dilation_w": 2},
        {"name": "c", **layer, "stride_h": 2, "output_pad_h": 1, "output_pad_w": 0},
        {"name": "d", "outer": 2, "length": 50, "inner": 3, "reduction": "max"},
        {"name": "e", "op": "conv_transpose2d", **layer, "notes": "passed over"},
    ]
    pd.DataFrame(rows).to_csv(tmp_path / "work.csv", index=False)
    frame = table("report", tmp_path / "work.csv", *QUICK).set_index("name")
    transposed = "conv_transpose2d"
    assert list(frame["op"]) == ["matmul", "conv2d", transposed, "reduce", transposed]
    assert ("TT float64" in frame["key"]["a"], "max" in frame["key"]["d"]) == (True, True)
    flops, size = (frame[rate] * frame["measured_s"] * 1e9 for rate in ("gflops", "gb_per_s"))
    assert list(flops[["a", "b"]]) == pytest.approx([2 * 4 * 5 * 6, 2 * (2 * 6 * 5 * 5) * 12])
    values = [4 * 9 * 7 + 4 * 6 * 6 + 6 * 20 * 8, 2 * 50 * 3 + 2 * 3]
    assert list(size[["c", "d"]]) == pytest.approx([4 * each for each in values])


@pytest.mark.parametrize(
    ("separator", "encoding"), [(";", "cp1252"), ("\t", "utf-16"), ("|", "utf-8")]
)
def test_a_workload_as_people_save_it(calibrated, tmp_path, separator, encoding):
    text = "My sizes\n\nName,M,N,K,Trans A\n# a remark\nfirst,1024.0,1e3,1 024,yes\n"
    (tmp_path / "work.csv").write_text(text.replace(",", separator), encoding)
    (row,) = table("explain", tmp_path / "work.csv", *QUICK).to_dict("records")
    assert set(row) >= EXPLAIN
    assert (row["name"], row["key"]) == ("first", "m1024 n1000 k1024 TN float32")


def test_a_model_is_explained_run_and_reported(calibrated, model_file, normal, monkeypatch):
    monkeypatch.chdir(model_file.parent)
    for shape in ("batch=3", "x=3,8"):
        frame = table("explain", model_file, "--shape", shape, *QUICK, "--precision", "fp32")
        assert frame["key"][0].startswith("m3 n4 k8")
    x, w = normal(3, 8), normal(8, 4)
    np.save("x.npy", x)
    np.save("w.npy", w)
    inputs = ("--input", "x=x.npy", "--input", "w=w.npy", *QUICK, "--precision", "tf32")
    printed("run", model_file, *inputs, "--output", "y.npz")
    with np.load("y.npz") as results:
        assert_close(results["y"], np.maximum(x @ w, 0))
    assert set(table("report", model_file, *inputs, "--exhaustive")) >= {*PROFILE, "loss"}
    printed("report", model_file, "--shape", "batch=3", *QUICK, "--output", "report.html")
    assert "product + activation" in Path("report.html").read_text()


@pytest.mark.usefixtures("own_store")
def test_the_cache_is_shown_exported_cleared_and_imported(workload, tmp_path):
    printed("cache", "clear", "--decisions", "--device", "cpu")
    tuned = table("explain", workload, "--device", "cpu", "--effort", "exhaustive")
    assert set(table("cache", "show", "--decisions")["kernel"]) >= set(tuned["kernel"])
    assert "cpu:0" in set(table("cache", "show", "--device", "cpu")["device"])
    printed("cache", "export", tmp_path / "export.json", "--device", "cpu")
    printed("cache", "clear", "--decisions")
    assert table("cache", "show", "--decisions").empty
    # The tests calibrate on few samples, so a kernel's may all be far from these shapes.
    assert set(table("explain", workload, *QUICK)["source"]) <= {"calibrated", "extrapolated"}
    printed("cache", "clear")
    with pytest.warns(pl.PlannerWarning):
        assert set(table("explain", workload, *QUICK)["source"]) == {"uncalibrated"}
    printed("cache", "import", tmp_path / "export.json", "--device", "cpu")
    again = table("explain", workload, "--device", "cpu", "--effort", "close_calls")
    assert set(again["decided_by"]) == {"cache"}
    assert list(again["source"]) == list(tuned["source"])
    assert "uncalibrated" not in set(again["source"])


def test_the_variables(cpu):
    runtime = cpu.driver.split()[0]
    done = clplan("devices", "--format", "csv", PYOPENCL_CTX=runtime, CLPLAN_TENSOR_CORES="none")
    assert "cpu:0" in done.stdout, done.stderr
    done = clplan("devices", CLPLAN_TENSOR_CORES="some")
    assert (done.returncode, done.stdout, len(done.stderr.splitlines())) == (1, "", 1)
    assert all(value in done.stderr for value in ("auto", "none", "wgmma", "mma"))


def test_the_example_of_a_kernel_from_outside(own_store):
    script = f"""
import runpy, numpy as np, planner as pl
runpy.run_path({str(HERE / "own_kernel.py")!r}, run_name="__main__")
x = np.random.default_rng(0).standard_normal((2, 3, 8, 70), np.float32)
plan = pl.plan(lambda x: pl.max_pool2d(x, 2), x, device="cpu", pin={{"pool2d": "squares"}})
right = np.array_equal(plan(x), x.reshape(2, 3, 4, 2, 35, 2).max((3, 5)))
print(*plan.explain().loc[0, ["kernel", "source"]], right)
"""
    done = run_python("-c", script)
    assert re.search(r"squares +12 +0\n", done.stdout), done.stdout + done.stderr
    assert done.stdout.endswith("squares calibrated True\n")
    assert issubclass(kernels_cl.Compound, kernels_cl.Candidate)
