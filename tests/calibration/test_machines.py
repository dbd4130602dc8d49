"""Machines that aren't here: exports, bundled profiles, data sheets and scaled models."""

import json
import pickle
import shutil
from dataclasses import replace

import numpy as np
import pytest

import planner as pl
from calibration import exchange, machines, store, verdicts
from costmodels.calibrated import CalibratedCostModel
from planner.choosing import places
from tests.helpers import MADE_UP_GPU, ROOT, invoke
from tests.planner.onnx.building import EXPORTS

SHEET = {
    "sgemm_gflops": 20_000,
    "dispatch_overhead_ns": 5000,
    "roundtrip_overhead_ns": 12_000,
    "memory_bw": 500,
    "num_threads": 40,
    "link_bw": 10,
}
WEIGHTS = np.ones((32, 16, 3, 3), np.float32)
IMAGES = pl.Spec((4, 16, 30, 30))
SQUARE = pl.Spec((4096, 4096))


def network(x):
    y = pl.max_pool2d(pl.relu(pl.conv2d(x, WEIGHTS, padding=1)), 2).reshape(4, -1)
    return pl.softmax(y @ y.T) ** -1.5


def square(x):
    return x @ x


def seconds(function, device, spec=SQUARE):
    return pl.plan(function, spec, device=device).predicted_s


@pytest.fixture
def export(own_store, cpu, tmp_path):
    exchange.export_store([cpu], path := tmp_path / "a colleague's.json")
    return path


@pytest.fixture
def sheet(tmp_path):
    (path := tmp_path / "card.json").write_text(json.dumps(SHEET))
    return path


@pytest.fixture
def no_opencl(monkeypatch):
    def forbid(patched=monkeypatch):
        patched.setattr(places, "survey", lambda: pytest.fail("OpenCL was started"))

    return forbid


def test_an_export_picks_and_predicts_as_its_machine(export, cpu, no_opencl, monkeypatch, tmp_path):
    first = pl.plan(network, IMAGES, device=cpu, effort="estimate")._schedule.choices[0]
    failed = verdicts.Check(first.step.problem, first.chosen.candidate, 1.0, "wrong")
    verdicts.record(cpu, [failed])
    pl.refresh(cpu)
    exchange.export_store([cpu], export)
    here = pl.plan(network, IMAGES, device=cpu, effort="estimate")
    assert here.explain()["kernel"][0] != first.chosen.name

    monkeypatch.setenv("CLPLAN_HOME", str(tmp_path / "elsewhere"))
    no_opencl()
    for device in (export, str(export), f"{export}:cpu"):
        there = pl.plan(network, IMAGES, device=device)
        assert there.explain().drop(columns="device").equals(here.explain().drop(columns="device"))
        assert (there.predicted_s, there.peak_bytes) == (here.predicted_s, here.peak_bytes)
    with pytest.raises(pl.PlannerError, match="explains, and can't run"):
        there(np.ones(IMAGES.shape, np.float32))
    assert not (tmp_path / "elsewhere").exists()


def test_an_export_of_several_devices_names_each(export, cpu):
    profile = store.load_profile(cpu)
    store.save_profile(replace(profile, device=MADE_UP_GPU, kernels={}))
    exchange.export_store([cpu, MADE_UP_GPU], export)
    ids = [each.device() for each in machines.models_of(str(export))]
    assert ids == [f"{export}:{cpu.id}", f"{export}:gpu:0"]
    assert pl.cost_model(ids[1]).info().name == pl.cost_model(f"{export}:gpu").info().name
    assert pl.pick_best_device(square, SQUARE, device=export) in ids
    with pytest.raises(pl.PlannerError, match=r"Unknown device of .*'tpu'.*gpu:0"):
        pl.cost_model(f"{export}:tpu")


def test_an_older_export_is_priced_from_its_five_figures_and_labelled(no_opencl):
    no_opencl()
    plan = pl.plan(square, SQUARE, device=ROOT / "tests" / "stored" / "1" / "export.json")
    assert list(plan.explain()["source"]) == ["uncalibrated"]
    assert plan.predicted_s == pytest.approx(2 * 4096**3 / 5000e9, rel=0.5)


@pytest.mark.parametrize("name", ["h100", "H200"])
def test_a_bundled_profile_needs_no_opencl_and_holds_only_a_profile(name, no_opencl):
    no_opencl()
    plan = pl.plan(network, IMAGES, device=name)
    assert name.upper() in repr(plan).splitlines()[0].partition("(")[2]
    assert set(plan.explain()["device"]) == {name}
    assert (
        f"Plan on {name}"
        in invoke(
            "explain", EXPORTS / "mobilenet_dynamo.onnx", "--shape", "batch=1", "--device", name
        ).stdout
    )
    (entry,) = json.loads(machines.path_of(name).read_bytes())["content"].values()
    assert (entry["samples"], entry["decisions"], entry["timings"]) == ({}, [], [])


@pytest.mark.parametrize("command", ["calibrate", "verify", "refresh", "cache clear"])
def test_what_needs_the_device_refuses_one_that_is_absent(command):
    with pytest.raises(pl.PlannerError, match="isn't a device of this machine"):
        invoke(*command.split(), "--device", "h200")


def test_a_plan_for_an_absent_machine_is_planned_again_where_it_is_loaded(calibrated):
    with pytest.warns(pl.PlannerWarning, match="planned again"):
        plan = pickle.loads(pickle.dumps(pl.plan(square, pl.Spec((2, 2)), device="h200")))
    assert plan(np.ones((2, 2), np.float32)).tolist() == [[2, 2], [2, 2]]


def test_a_data_sheet_gives_its_figures_and_its_link(sheet, no_opencl):
    no_opencl()
    model = pl.cost_model(sheet)
    assert (model.info().kind, model.num_threads(), model.memory_bw()) == ("gpu", 40, 500)
    assert seconds(square, sheet) == pytest.approx(2 * 4096**3 / 20e12, rel=0.5)
    moved_s = pl.estimate_graph_cost(square, SQUARE, device=sheet) - seconds(square, sheet)
    assert moved_s == pytest.approx(2 * 4 * 4096**2 / 10e9, rel=0.01)


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16", "cp1252"])
def test_a_data_sheet_as_editors_save_it(tmp_path, sheet, encoding):
    lines = ["# Données", 'name = "Café"', *(f"{name} = {x:_}" for name, x in SHEET.items())]
    (path := tmp_path / "card.toml").write_bytes("\r\n".join(lines).encode(encoding))
    assert pl.cost_model(path).info().name == "Café"
    assert seconds(square, path) == seconds(square, sheet)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (json.dumps(SHEET | {"memory_bw": "500 GB/s"}), r"\$\.memory_bw"),
        (json.dumps(SHEET | {"num_threads": 0}), r"\$\.num_threads"),
        (json.dumps(SHEET | {"link_speed": 1}), "unknown field `link_speed`"),
        ("sgemm_gflops = 20,000", "line 1"),
        ("", "missing required field `sgemm_gflops`"),
        ('{"format": "clplan plan", "version": 1}', "isn't a clplan export"),
        ('{"format": "clplan export", "version": 2, "content": {}}', "holds no profile"),
        ('{"format": "clplan export", "version": 99}', "Upgrade clplan"),
    ],
)
def test_a_bad_file_is_refused_with_its_cause(sheet, text, message):
    sheet.write_text(text)
    with pytest.raises(pl.PlannerError, match=message):
        pl.cost_model(sheet)
    assert sheet.read_text() == text


def test_a_missing_file_and_an_unknown_name_say_so(tmp_path, cpu):
    with pytest.raises(pl.PlannerError, match="Can't read"):
        pl.cost_model(str(tmp_path / "none.json"))
    with pytest.raises(pl.PlannerError, match="h100, h200"):
        pl.cost_model("h300")


def test_a_machines_file_is_never_written_over(sheet, tmp_path):
    model = shutil.copy(EXPORTS / "mobilenet_dynamo.onnx", tmp_path)
    for command in ("explain", "sweep"):
        with pytest.raises(pl.PlannerError, match="would write over"):
            invoke(command, model, "--device", sheet, "--output", sheet)
    with pytest.raises(pl.PlannerError, match="would write over"):
        pl.plan(square, SQUARE, device=sheet, log=sheet)
    assert json.loads(sheet.read_text()) == SHEET


def test_the_best_device_is_picked_from_every_kind(calibrated, sheet, export):
    every = ["cpu", export, sheet]
    assert pl.pick_best_device(square, SQUARE, device=every) == str(sheet)
    assert pl.pick_best_device(square, SQUARE, device=[*every, "h100"]) == "h100"
    faster = pl.cost_model("h100").scaled(clock=2)
    assert pl.pick_best_device(square, SQUARE, device=["h100", faster]) == "h100 with clock ×2"


@pytest.mark.parametrize("kind", ["profile", "sheet"])
def test_a_scaled_machine_gains_where_that_was_its_bound(kind, sheet):
    model = pl.cost_model("h200" if kind == "profile" else sheet)
    large = pl.Spec((16384, 16384))

    def gains(**factors):
        other = model.scaled(**factors)
        return [seconds(f, model, large) / seconds(f, other, large) for f in (square, np.negative)]

    assert gains() == pytest.approx([1, 1])
    assert gains(units=2, bandwidth=2) == pytest.approx([2, 2], rel=0.12)
    assert gains(clock=0.5, bandwidth=0.5) == pytest.approx([0.5, 0.5], rel=0.05)
    computing, moving = gains(bandwidth=0.5)
    assert computing > 0.75
    assert moving == pytest.approx(0.5, rel=0.15)
    assert model.scaled(clock=2).dispatch_overhead_ns() == model.dispatch_overhead_ns()
    assert isinstance(model.scaled(units=2), CalibratedCostModel) == (kind == "profile")


@pytest.mark.parametrize("factor", [0, -1, float("nan"), float("inf"), "2", True, None])
def test_a_factor_is_a_positive_number(factor):
    with pytest.raises(pl.PlannerError, match="isn't a factor"):
        pl.cost_model("h100").scaled(clock=factor)
