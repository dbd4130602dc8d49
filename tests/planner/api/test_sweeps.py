"""`plan.sweep` and `clplan sweep`."""

import base64
import io
import json
import re

import numpy as np
import onnx
import pandas as pd
import pytest

import planner as pl
from planner.reporting.sweeps import COLUMNS
from tests.helpers import invoke
from tests.planner.onnx.building import model_of

pytestmark = pytest.mark.usefixtures("calibrated")

W = np.ones((512, 512), np.float32) / 512


def layer(x):
    return pl.softmax(x @ W)


@pytest.fixture
def plan():
    return pl.plan(layer, pl.Spec(("batch", "length", 512)), device="cpu", effort="estimate")


@pytest.fixture
def model(tmp_path):
    text = "(float[batch, 512] x) => (float[batch, 512] y) { h = MatMul(x, w) y = Relu(h) }"
    onnx.save(model_of(text, w=W), path := tmp_path / "<b>model.onnx")
    return path


def test_each_row_is_what_the_fixed_plan_predicts(plan):
    table = plan.sweep(batch=[1, 8], length=np.array([0, 64]), device=["cpu", "h200"])
    assert list(table) == ["batch", "length", *COLUMNS]
    assert table[["batch", "length"]].to_numpy().tolist() == [[1, 0], [1, 64], [8, 0], [8, 64]] * 2
    for row in table.itertuples():
        spec = pl.Spec((row.batch, row.length, 512))
        fixed = pl.plan(layer, spec, device=row.device, effort="estimate")
        assert (row.predicted_s, row.peak_bytes) == (fixed.predicted_s, fixed.peak_bytes)
        assert row.low_s <= row.predicted_s <= row.high_s
        assert row.items_per_s == pytest.approx(row.batch / row.predicted_s)


def test_what_bounds_it():
    def bounds(function, sizes):
        plan = pl.plan(function, pl.Spec(("n", 512)), device="h100")
        return list(plan.sweep(n=sizes)["bound"])

    assert bounds(lambda x: x + 1, [1, 2**20]) == ["dispatch", "memory"]
    assert bounds(lambda x: x @ x.T, [2**14]) == ["compute"]


def test_where_it_no_longer_fits():
    plan = pl.plan(np.tanh, pl.Spec(("n", 1024)), device="h100")
    small = pl.cost_model("h100").scaled(memory=0.01)
    table = plan.sweep(n=[2**10, 2**20], device=["h100", small])
    assert list(table["fits"]) == [True, True, True, False]
    assert table["peak_bytes"].tolist() == [2**23, 2**33] * 2
    assert np.isnan(table["predicted_s"][3])
    assert "The plan needs" in table["why_not"][3]
    limited = pl.plan(np.tanh, pl.Spec(("n", 1024)), device="h100", memory_limit=2**24)
    assert list(limited.sweep(n=[2**10, 2**12])["fits"]) == [True, False]


def test_a_size_past_the_kernels_limits_doesnt_fit():
    w = np.ones((64, 3, 3, 3), np.float32)
    plan = pl.plan(lambda x: pl.conv2d(x, w), pl.Spec(("n", 3, 224, 224)), device="h200")
    table = plan.sweep(n=[1, 4096])
    assert list(table["fits"]) == [True, False]
    assert "conv2d takes arrays of up to" in table["why_not"][1]


def test_measuring_leaves_absent_devices_out_and_the_state_alone():
    plan = pl.plan(lambda x, s: (x * 2, s + x.sum()), pl.Spec("n"), pl.Spec(()), carry={1: 1})
    plan(np.ones(3, np.float32))
    table = plan.sweep(n=1000, device=["cpu", "h100"], measure=True)
    assert list(table["measured_s"] > 0) == [True, False]
    assert table["error"][0] == table["predicted_s"][0] / table["measured_s"][0] - 1
    assert plan.state() == (3,)


def test_fixed_plans_and_functions_that_read_their_sizes():
    assert len(pl.plan(layer, pl.Spec((4, 512))).sweep(device=["h100", "h200"])) == 2
    table = pl.plan(lambda x: x / len(x), pl.Spec("measure")).sweep({"measure": [1, 2**20]})
    assert table["peak_bytes"][1] == 2**23


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"batch": [1]}, "leaves length open"),
        ({"batch": [], "length": 1}, "no values for batch"),
        ({"batch": [1.5], "length": 1}, "isn't a size"),
        ({"batch": "1,8", "length": 1}, "isn't a size"),
        ({"bach": [1]}, "Unknown open size 'bach'"),
        ({"batch": range(10**9), "length": 1}, "over 10,000 sizes"),
        ({"batch": 1, "length": 1, "device": "h100", "measure": True}, "can't measure"),
    ],
)
def test_a_bad_sweep_is_refused(plan, arguments, message):
    with pytest.raises(pl.PlannerError, match=message):
        plan.sweep(**arguments)


def test_the_command_gives_a_table_csv_and_json(model):
    command = ("sweep", model, "--over", "batch=1, 64,1000000000", "--device", "h100")
    printed = " ".join(invoke(*command, "--device", "cpu").stdout.split())
    assert "On h100, it doesn't fit at batch=1000000000" in printed
    table = pd.read_csv(io.StringIO(invoke(*command, "--format", "csv").stdout))
    rows = json.loads(invoke(*command, "--format", "json").stdout)
    assert list(table) == list(rows[0]) == ["batch", *COLUMNS]
    assert rows[1]["predicted_s"] == pytest.approx(table["predicted_s"][1])
    assert (rows[2]["fits"], rows[2]["predicted_s"]) == (False, None)
    for typed in ("batch=1..8", "batch=1,000", "1,8"):
        with pytest.raises(pl.PlannerError, match="batch=1,8,64"):
            invoke("sweep", model, "--over", typed)


def test_the_page_has_curves_and_keeps_text_as_text(model, tmp_path):
    sheet = tmp_path / "_$a^$<i>.toml"
    figures = "sgemm_gflops memory_bw num_threads dispatch_overhead_ns roundtrip_overhead_ns"
    sheet.write_text("\n".join(f"{name} = 100" for name in figures.split()))
    devices = ("--device", "cpu", "--device", sheet, "--measure")
    invoke("sweep", model, "--over", "batch=0,1,64", *devices, "--output", tmp_path / "s.html")
    page = (tmp_path / "s.html").read_text()
    pictures = [base64.b64decode(x).decode() for x in re.findall(r'base64,([^"]+)', page)]
    assert len(pictures) == 3
    assert all("_$a^$&lt;i&gt;.toml" in each for each in pictures)
    assert not re.search("<[bi]>|<script.*<script|https?:", page)
