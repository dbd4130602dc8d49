"""The README, and the pages on the interface, scheduling, close calls, reports and calibration."""

import json
import logging
import os
import pickle
import warnings
import zipfile
from pathlib import Path

import numpy as np
import pyopencl as cl
import pyopencl.array
import pytest

import costmodels
import planner as pl
import planner.passes
from tests.released.expected import EXPLAIN, PROFILE, VERIFY, DataSheet, assert_close, softmax

PASSES = """DeadCodeElimination CommonSubexpressions ConstantFolding ActivationMatching ViewSinking
    ScaleFolding EpilogueFusion SiblingProducts LayoutChanges Fusion ChannelsLast
    AutoParallelization"""
W = np.linspace(-1, 1, 48, dtype=np.float32).reshape(8, 6)
X = np.linspace(-2, 3, 40, dtype=np.float32).reshape(5, 8)


def layer(x):
    return np.maximum(x @ W + W[0], 0)


def test_the_readme(calibrated):
    plan = pl.plan(layer, X)
    assert isinstance(plan, pl.Plan)
    assert "matmul" in str(plan)
    assert "<table" in plan._repr_html_()
    assert type(plan(X)) is np.ndarray
    assert_close(plan(X), layer(X))
    assert_close(plan(np.asfortranarray(X)), layer(X))


def test_device_arrays_and_out(plan):
    planned = plan(layer, pl.Spec((5, 8), "float32"))
    x = planned.put(X)
    y = planned(x)
    assert isinstance(y, cl.array.Array)
    assert_close(y.get(), layer(X))
    planned(planned.put(-X), out=y)
    planned.finish()
    assert_close(y.get(), layer(-X))
    assert_close(plan(layer, x)(x).get(), layer(X))


def test_results_are_the_callers_and_constants_are_copied(plan):
    constant = W.copy()
    planned = plan(lambda x: (x, constant, x @ constant), X)
    constant[:] = 0
    same, copied, product = planned(X)
    assert not np.shares_memory(same, X)
    for got, expected in [(same, X), (copied, W), (product, X @ W)]:
        assert_close(got, expected)


def test_the_tables_of_a_plan(plan, cpu):
    planned = plan(layer, X)
    (row,) = planned.explain().to_dict("records")
    assert set(row) >= EXPLAIN
    assert (row["step"], row["op"], row["device"], row["queue"]) == (0, "matmul", cpu.id, 0)
    assert (row["decided_by"], row["source"]) == ("model", "calibrated")
    assert row["bound"] in ("compute", "memory", "dispatch", "transfer")
    assert 0 < row["low_s"] <= row["predicted_s"] <= row["high_s"]
    assert planned.predicted_s > 0
    assert planned.peak_bytes >= X.nbytes + W.nbytes + layer(X).nbytes

    (timed,) = planned.profile(X).to_dict("records")
    assert set(timed) >= PROFILE
    assert timed["error"] == pytest.approx(timed["predicted_s"] / timed["measured_s"] - 1)
    assert timed["gflops"] == pytest.approx(2 * 5 * 8 * 6 / timed["measured_s"] / 1e9)

    assert set(planned.candidates()) >= {"step", "strategy", "kernel", "predicted_s", "chosen"}
    candidates = planned.candidates(step=0, measure=True)
    offered = candidates[candidates["rejected"].isna()]
    assert list(offered["kernel"][offered["chosen"]]) == [row["kernel"]]
    assert offered["predicted_s"].is_monotonic_increasing
    assert (offered["measured_s"] > 0).all()


@pytest.mark.filterwarnings("ignore::planner.PlannerWarning")
def test_each_way_to_name_a_device(plan, cpu):
    context = plan(layer, X).put(X).context
    queue = cl.CommandQueue(context)
    assert isinstance(cpu, costmodels.DeviceInfo)
    assert (cpu.id, cpu.kind, cpu.name) == ("cpu:0", "cpu", queue.device.name.strip())
    for device in ("auto", "cpu", "cpu:0", cpu, queue, "host", ["cpu:0", "host"]):
        assert_close(plan(layer, X, device=device)(X), layer(X))
    assert list(plan(layer, X, device="host").explain()["strategy"]) == ["numpy"]

    split = plan(lambda x: layer(x) @ W.T, X, device=["cpu", "host"], pin={0: "cpu:0", 1: "host"})
    assert list(split.explain()["device"][:2]) == ["cpu:0", "host"]
    assert "transfer" in set(split.explain()["op"])
    assert_close(split(X), layer(X) @ W.T)


def test_the_other_options(plan):
    planned = plan(layer, X, precision="tf32", parallel=False, memory_limit=2**20, tune_budget=1)
    assert planned.peak_bytes <= 2**20
    assert_close(planned(X), layer(X))
    assert_close(plan(layer, X, precision="fp32", parallel=True)(X), layer(X))
    assert plan(layer, X, effort="close_calls", tune_budget=0).events == []
    for options in ({"memory_limit": 16}, {"pin": {"matmul": "tiled"}}, {"effort": "some"}):
        with pytest.raises(pl.PlannerError):
            plan(layer, X, **options)
    with pytest.raises(pl.PlannerError):
        plan(lambda x: x if x.sum() > 0 else -x, X)


def test_tuning_is_logged_and_remembered(plan, tmp_path, caplog):
    x, log = np.ones((37, 8), np.float32), tmp_path / "log.jsonl"
    with caplog.at_level(logging.INFO, "clplan.tuning"):
        planned = plan(layer, x, effort="exhaustive", log=log)
    assert list(planned.explain()["decided_by"]) == ["measured"]
    assert all(isinstance(each, pl.TuningStep | pl.ShortCircuit) for each in planned.events)
    timed = [each for each in planned.events if isinstance(each, pl.TuningStep)]
    assert min(each.duration_s for each in timed) > 0
    assert any(x.name == "clplan.tuning" and timed[0].name in x.message for x in caplog.records)
    lines = [json.loads(line) for line in log.read_text().splitlines()]
    assert all(set(line) >= {"event", "step", "key", "name"} for line in lines)
    assert [x["name"] for x in lines if x["event"] == "TuningStep"] == [x.name for x in timed]
    assert (lines[-1]["event"], lines[-1]["decided_by"]) == ("Decision", "measured")

    again = plan(layer, x, effort="close_calls").explain()
    assert (again["kernel"][0], again["decided_by"][0]) == (lines[-1]["name"], "cache")
    assert pl.ShortCircuit("kernel").name == pl.TuningStep("kernel", 1.0).name


def test_autotune_keys():
    key, layer = pl.AutotuneKey, (1, 8, 16, 16, 8, (3, 3))
    assert key.Matmul(m=100, n=7, k=126) == key.Matmul(m=128, n=8, k=128) != key.Matmul(96, 8, 128)
    keys = key.Matmul(4, 5, 6), key.ReduceDim(1, 9, 1), key.Conv2d(*layer)
    for each in (*keys, key.ConvTranspose2d(*layer)):
        assert key.from_json(each.to_json()) == each


def test_passes(plan):
    defaults = planner.passes.default_passes()
    wanted = [getattr(planner.passes, name) for name in PASSES.split()]
    assert [type(each) for each in defaults if type(each) in wanted] == wanted
    seen = []

    class Mine(planner.passes.OptimizationPass):
        name, uses_model = "mine", True

        def apply(self, graph):
            seen.append(graph.estimator)
            return graph

    assert len(plan(layer, X, passes=[*defaults, Mine()]).explain()) == 1
    assert [each is not None for each in seen] == [True]
    assert len(plan(layer, X, passes=[]).explain()) == 3
    assert len(plan(softmax, X).explain()) == 1


def test_a_trace(plan, tmp_path):
    plan(layer, X).trace(tmp_path / "trace.json", X)
    events = json.loads((tmp_path / "trace.json").read_text())["traceEvents"]
    names = [each["args"]["name"] for each in events if each["name"] == "process_name"]
    assert names == ["predicted", "measured"]


def test_a_saved_plan_and_a_pickle_give_the_same_bits(plan, tmp_path):
    planned, path = plan(layer, X), tmp_path / "layer.plan"
    planned.save(path)
    assert "plan.json" in zipfile.ZipFile(path).namelist()
    for again in (pl.load(path), pl.load(path, device="cpu"), pickle.loads(pickle.dumps(planned))):
        assert list(again.explain()["kernel"]) == list(planned.explain()["kernel"])
        assert (again(X).tobytes(), again.events) == (planned(X).tobytes(), [])


def test_a_pickle_that_the_release_wrote(calibrated):
    data = (Path(__file__).parents[1] / "stored" / "1" / "function.pickle").read_bytes()
    with warnings.catch_warnings(action="ignore", category=pl.PlannerWarning):
        rows, sums = pickle.loads(data)(X, np.array([4, -1, 0]))
    assert_close(rows, softmax(np.maximum(X @ W, 0))[[4, -1, 0]])
    assert_close(sums, X.sum(0))


def test_the_report_of_a_plan(plan, tmp_path):
    report = plan(layer, X).report(X, exhaustive=True)
    assert isinstance(report, pl.Report)
    assert set(report.steps) >= {*PROFILE, "best_kernel", "loss"}
    total = report.summary.set_index(["op", "strategy"]).loc["all", "all"]
    error = abs(report.steps["error"][0])
    assert list(total[["median_error", "p90_error"]]) == pytest.approx([error, error])
    assert list(total[["steps", "by_model", "by_measuring", "by_cache"]]) == [1, 1, 0, 0]
    assert total["mean_loss"] == total["worst_loss"] == report.steps["loss"][0]
    assert total["interval_held"] in (0, 1)
    assert (list(report.misses["step"]), report.drift) == ([0], None)
    assert "matmul" in str(report)
    report.save_html(tmp_path / "report.html")
    assert report.steps["kernel"][0] in (tmp_path / "report.html").read_text()


def test_the_report_of_a_file(calibrated, workload, model_file):
    options = {"exhaustive": False, "progress": False, "device": "cpu", "effort": "estimate"}
    assert list(pl.report(workload, **options).steps["name"]) == ["first", "second"]
    for given in ({"shapes": {"batch": 5}}, {"inputs": {"x": X, "w": W[:, :4]}}):
        (row,) = pl.report(model_file, **given, **options).steps.to_dict("records")
        assert row["name"] == "product + activation"
        assert row["gflops"] == pytest.approx(2 * 5 * 8 * 4 / row["measured_s"] / 1e9)


def test_the_cost_model_and_the_store(calibrated):
    model = pl.calibrate("cpu", op="pool2d", dtype="float32", force=False, progress=False)
    assert isinstance(model, costmodels.BackendCostModel)
    assert model.device() == pl.cost_model("cpu").device() == "cpu:0"
    assert model.memory_bw() == pl.cost_model("cpu").memory_bw() > 0
    assert min(model.sgemm_gflops(m=64, k=64, n=64), model.ceiling_gflops("float64")) > 0
    assert min(model.dispatch_overhead_ns(), model.roundtrip_overhead_ns()) > 0
    assert min(model.fork_overhead_ns(), model.event_overhead_ns()) >= 0
    assert min(model.num_threads(), model.concurrent_queues()) >= 1
    assert model.bandwidth(2**21) > 0
    assert model.transfer_s(2**30, True) >= model.transfer_s(8, True) >= 0
    stored = {path.name for path in Path(os.environ["CLPLAN_HOME"]).glob("devices/*/*")}
    assert stored >= {"profile.json", "samples.json", "binaries"}


@pytest.mark.filterwarnings("ignore::planner.PlannerWarning")
def test_costs_here_and_on_a_machine_that_isnt(calibrated):
    large = [pl.Spec((8192, 8192), "float32")] * 2
    slow, fast = (pl.estimate_graph_cost(np.matmul, *large, device=DataSheet(x)) for x in (1, 10))
    assert slow == pytest.approx(2 * 8192**3 / 1e9, rel=0.5)
    assert slow == pytest.approx(10 * fast, rel=0.05)
    assert 0 < pl.estimate_graph_cost(layer, X) < pl.estimate_graph_cost(np.matmul, *large)
    assert pl.pick_best_device(layer, X, device="cpu") == "cpu:0"


def test_verify(calibrated):
    frame = pl.verify("cpu", op="pool2d", dtype="float32", progress=False)
    assert set(frame) >= VERIFY
    assert set(frame["strategy"]) >= {"pixels", "separable"}
    assert (frame["checks"].min() > 0, frame["failures"].sum()) == (True, 0)


def test_an_uncalibrated_machine_plans_with_a_warning(tmp_path, monkeypatch):
    monkeypatch.setenv("CLPLAN_HOME", str(tmp_path))
    with pytest.warns(pl.PlannerWarning, match="clplan calibrate"):
        planned = pl.plan(layer, X, device="cpu", effort="estimate")
    assert list(planned.explain()["source"]) == ["uncalibrated"]
