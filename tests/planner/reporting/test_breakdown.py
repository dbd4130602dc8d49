"""Where a program's time goes, and advice that is priced by planning it."""

import json
import re

import numpy as np
import onnx
import pytest

import planner as pl
from planner.reporting.breakdown import WAITING, layer_of
from planner.reporting.text import short_name
from tests.helpers import invoke
from tests.planner.onnx.building import EXPORTS

pytestmark = pytest.mark.usefixtures("calibrated")

RESNET = EXPORTS / "resnet_script.onnx"


def test_a_report_starts_with_the_program_and_its_shares_add_up():
    report = pl.report(RESNET, shapes={"batch": 2}, effort="estimate", device="cpu")
    assert str(report).startswith("Inputs      input: 2×3×32×32 float32\nTime ")
    headings = ["Throughput", "Memory", "By operation", "By layer", "Slowest steps", "Advice"]
    places = [str(report).index(f"\n{x}") for x in (*headings, "Predicted against measured")]
    assert places == sorted(places)
    for table in (report.by_operation, report.by_layer):
        assert table["share"].sum() == pytest.approx(1, abs=0.002)
        assert table["steps"].sum() == len(report.steps)
    assert set(report.by_operation["op"]) - {WAITING} == set(report.steps["op"])
    assert report.by_layer["layer"].tolist()[:2] == ["/stem/stem.0", "/stem/stem.2"]
    assert report.slowest["time_s"].is_monotonic_decreasing
    assert report.slowest["of_bound"].between(0, 1, "right").all()
    assert any(line.startswith("8 times the batch would save") for line in report.advice)


@pytest.mark.parametrize(
    ("name", "layer"),
    [
        ("/encoder/layer.11/attention/self/MatMul", "/encoder/layer.11"),
        ("/layer2/layer2.0/conv1/Conv", "/layer2"),
        ("/embeddings/LayerNorm/Add_1", "/embeddings"),
        ("/Add_3", "(other)"),
        ("", "(other)"),
    ],
)
def test_a_layer_is_the_first_scope_with_a_number(name, layer):
    assert layer_of(name.split("/")[:-1], "/") == layer


def test_layers_come_from_the_newer_exporters_notes(tmp_path):
    model = onnx.load(EXPORTS / "resnet_dynamo.onnx")
    convolutions = [node for node in model.graph.node if node.op_type == "Conv"]
    for number, node in enumerate(convolutions):
        scopes = ["", "body", f"body.{number // 2}", f"body.{number // 2}.conv1", "conv2d_7"]
        node.metadata_props.add(key="pkg.torch.onnx.name_scopes", value=repr(scopes))
    onnx.save(model, tmp_path / "m.onnx")
    report = pl.report(tmp_path / "m.onnx", shapes={"input": (1, 3, 32, 32)}, effort="estimate")
    assert set(report.by_layer["layer"]) - {WAITING} == {"body.0", "body.1", "body.2", "(other)"}


@pytest.mark.parametrize("width", range(12, 50, 3))
def test_short_names_keep_their_layer_numbers(width):
    for form in ("/encoder/layer.{}/attention/self/query/MatMul +5", "model.h.{}.mlp.projection"):
        short = short_name(form.format(17), width)
        assert len(short) <= width
        assert "17" in short


def saving_of(text, start):
    return int(re.search(rf"{start}[^%]* would save (\d+)%", text)[1]) / 100


def test_advice_is_what_planning_the_alternative_gives(tmp_path):
    (tmp_path / "w.csv").write_text("m,n,k\n4096,4096,4096\n")
    page = invoke("explain", tmp_path / "w.csv", "--device", "h200", "--format", "html").stdout
    specs = [pl.Spec((4096, 4096))] * 2
    full, rounded = (
        pl.plan(np.matmul, *specs, device="h200", precision=x).predicted_s for x in ("fp32", "tf32")
    )
    assert saving_of(page, "TF32") == pytest.approx(1 - rounded / full, abs=0.006)
    assert "Predicted against measured" not in page


def test_a_pin_that_costs_time_is_pointed_out(plan, normal):
    x, free = normal(256, 256), plan(lambda x: x @ x, pl.Spec((256, 256)))
    slowest = free.candidates().dropna(subset="predicted_s").iloc[-1]
    pinned = plan(lambda x: x @ x, x, pin={0: slowest["kernel"]})
    saving = saving_of("\n".join(pinned.report(x).advice), "Dropping the pins")
    assert saving == pytest.approx(1 - free.predicted_s / pinned.predicted_s, abs=0.006)
    assert not any("pins" in line or "batch" in line for line in free.report(x).advice)


def test_a_plan_with_an_open_batch_is_advised_on_it(plan, normal):
    w = normal(64, 64)
    advice = plan(lambda x: x @ w, pl.Spec(("batch", 64))).report(normal(1, 64)).advice
    assert saving_of("\n".join(advice), "8 times the batch") > 0.5


def test_a_gather_waits_only_for_the_rows_that_it_reads():
    table = np.zeros((2**17, 256), np.float32)
    large, small = (
        pl.plan(lambda i, x=x: pl.take(x, i, 0), pl.Spec(4, "int64"), device="h200").predicted_s
        for x in (table, table[:64])
    )
    assert large < 1.2 * small


def test_a_sweep_marks_where_a_strategy_changes(normal):
    w = normal(2048, 2048)
    planned = pl.plan(lambda x: x @ w, pl.Spec(("batch", 2048)), device="h200")
    sizes = [4096, 1, 2048]
    large, small, middle = (planned.at(batch=n).explain()["strategy"][0] for n in sizes)
    assert small != middle == large
    changes = planned.sweep(batch=sizes)["changes"].fillna("").tolist()
    assert changes == ["", "", f"step 0 (matmul): {small} → {middle}"]


def test_the_command_prints_those_changes():
    sweep = "sweep", EXPORTS / "vit_script.onnx", "--over", "batch=1,4096", "--device", "h200"
    (_, row) = json.loads(invoke(*sweep, "--format", "json").stdout)
    assert "→" in row["changes"]
    assert "* On h200 at batch=4096, /" in invoke(*sweep).stdout
    assert "Where a strategy changes" in invoke(*sweep, "--format", "html").stdout


def test_a_function_that_refuses_a_larger_batch_still_gets_its_report(plan, normal):
    def function(x):
        assert len(x) != 8
        return np.exp(x)

    advice = plan(function, pl.Spec(("batch", 64))).report(normal(1, 64)).advice
    assert not any("batch" in line for line in advice)
