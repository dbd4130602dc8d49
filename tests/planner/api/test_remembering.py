"""Decisions, exports and saved plans, on a real device."""

import json
import logging
import pickle
import zipfile
from datetime import datetime

import numpy as np
import pytest
from typer.testing import CliRunner

import planner as pl
from kernels_cl.home import device_folder
from planner.cli import app
from tests.helpers import MADE_UP_GPU, assert_close, run_python, wide
from tests.planner.models import Steady


@pytest.fixture(autouse=True)
def _close_calls(own_store, monkeypatch):
    """Every step is a close call here, whatever the calibration came to."""
    monkeypatch.setattr(
        "planner.choosing.tuner.close_calls",
        lambda leader, options, model: [(each, 1.0) for each in options[:3] if each is not leader],
    )
    monkeypatch.setattr("planner.choosing.tuner._NEAR_LIMIT", 0)


def product(m=40, k=50, **options):
    return pl.plan(np.matmul, pl.Spec((m, k)), pl.Spec((k, 7)), device="cpu", **options)


def decided_by(plan):
    return plan.explain()["decided_by"][0]


def cache(*arguments):
    return CliRunner().invoke(app, ["cache", *map(str, arguments)], catch_exceptions=False).stdout


def test_events_are_in_the_plan_the_logger_and_the_file(tmp_path, caplog):
    with caplog.at_level(logging.INFO, "clplan.tuning"):
        plan = product(log=tmp_path / "log.jsonl")
    lines = [json.loads(line) for line in (tmp_path / "log.jsonl").read_text().splitlines()]
    assert [pl.TuningStep(line["name"], line["duration_s"]) for line in lines[:3]] == plan.events
    assert (lines[3]["event"], lines[3]["decided_by"]) == ("Decision", "measured")
    assert all(str(event) in caplog.text for event in plan.events)
    times = [datetime.fromisoformat(line["time"]) for line in lines]
    assert times == sorted(times)


def test_a_second_process_measures_nothing_and_the_profile_is_as_it_was(cpu):
    before = (device_folder(cpu) / "profile.json").read_bytes()
    kernel = product(effort="exhaustive").explain()["kernel"][0]
    script = """
import numpy as np, planner as pl
plan = pl.plan(np.matmul, pl.Spec((40, 50)), pl.Spec((50, 7)), device="cpu")
print(*plan.explain().loc[0, ["kernel", "decided_by"]], plan.events)
"""
    assert run_python("-c", script).stdout.split() == [kernel, "cache", "[]"]
    assert (device_folder(cpu) / "profile.json").read_bytes() == before
    assert decided_by(product(effort="estimate")) == "model"


def test_shapes_with_near_or_equal_keys_are_all_right(normal):
    for k in (128, 126, 125):
        a, b = normal(512, k), normal(k, 7)
        assert_close(product(512, k)(a, b), np.matmul(*wide(a, b)))


def test_refit_takes_in_the_timings(cpu, monkeypatch):
    monkeypatch.setattr("calibration.learning._BELIEVABLE", 1e9)
    product(400, 500)
    before = pl.cost_model(cpu).profile.kernels
    after = pl.calibrate(cpu, refit=True, progress=False).profile.kernels
    assert 1 <= sum(after[key].samples - before[key].samples for key in before) <= 3


def test_export_clear_and_import(cpu, tmp_path):
    product()
    profile, path = pl.cost_model(cpu).profile, tmp_path / "fleet.json"
    shown = json.loads(cache("show", "--device", "cpu", "--format", "json"))[0]
    assert (shown["decisions"], shown["timings"]) == (1, 3)
    assert "m40 n7 k50" in cache("show", "--decisions")
    cache("export", path)
    cache("clear", "--decisions")
    assert "m40" not in cache("show", "--decisions")
    assert pl.cost_model(cpu).profile == profile
    cache("clear")
    assert not device_folder(cpu).exists()

    text = path.read_text()
    bad = {
        "isn't a whole clplan export": text[:-99],
        "no device here is of that kind": text.replace(cpu.fingerprint, "other"),
        "format version 99": text.replace('"version": 2', '"version": 99'),
    }
    for message, content in bad.items():
        (tmp_path / "bad.json").write_text(content)
        with pytest.raises(pl.PlannerError, match=message):
            cache("import", tmp_path / "bad.json")
    assert not device_folder(cpu).exists()
    cache("import", path)
    assert (pl.cost_model(cpu).profile, decided_by(product())) == (profile, "cache")


@pytest.fixture
def saved(tmp_path, normal):
    x, w, b = np.asfortranarray(normal(33, 70)), normal(20, 70).T, normal(20)
    plan = pl.plan(
        lambda x: (y := np.maximum(x @ w + b, 0), y.T @ x), x, device="cpu", pin={1: "blocked"}
    )
    plan.save(tmp_path / "plan.clplan")
    return plan, x, tmp_path / "plan.clplan"


def test_a_loaded_plan_makes_the_same_choices_and_bits(saved, monkeypatch):
    plan, x, path = saved
    cache("clear", "--decisions")
    monkeypatch.setattr("planner.choosing.tuner.race", None)
    for loaded in (pl.load(path), pickle.loads(pickle.dumps(plan))):
        assert loaded.explain().equals(plan.explain())
        assert loaded.events == []
        assert all(map(np.array_equal, loaded(x), plan(x)))


def test_a_constant_keeps_its_order_of_axes(normal):
    x, w = normal(3, 9, 40), normal(40, 3, 11).transpose(1, 0, 2)
    plan = pl.plan(lambda x: x @ w, x, device="cpu")
    loaded = pickle.loads(pickle.dumps(plan))
    assert loaded._schedule.program.steps == plan._schedule.program.steps
    assert np.array_equal(loaded(x), plan(x))


def edited(path, old, new):
    copy = path.with_name("edited.clplan")
    with zipfile.ZipFile(path) as source, zipfile.ZipFile(copy, "w") as target:
        for name in source.namelist():
            target.writestr(name, source.read(name).replace(old.encode(), new.encode()))
    return copy


def test_elsewhere_it_is_planned_again_and_says_so(saved, cpu):
    plan, x, path = saved
    for old, message in ((cpu.fingerprint, cpu.name), (".float32.", "whose kernels have changed")):
        with pytest.warns(pl.PlannerWarning, match="planned again") as warned:
            loaded = pl.load(edited(path, old, "other"), device="cpu")
        assert message in str(warned[0].message)
        assert_close(loaded(x)[1], *wide(plan(x)[1]))
        assert loaded.explain()["decided_by"][1] == "pinned"


def test_elsewhere_the_passes_run_again_on_the_source_graph(cpu, normal, tmp_path):
    """A machine that is slow to dispatch joins the products, and one that charges by size can't."""

    class ByWidth(Steady):
        def launch_cost(self, work):
            return super().launch_cost(work)._replace(device_s=work.unique_bytes**3)

    x, w = normal(4, 16), normal(3, 16, 16)

    def program(x):
        return (x @ w[0]) * (x @ w[1]) * (x @ w[2])

    planned = pl.plan(program, x, device=Steady(MADE_UP_GPU, launch_s=1))
    planned.save(tmp_path / "plan")
    with pytest.warns(pl.PlannerWarning, match="planned again"):
        loaded = pl.load(tmp_path / "plan", device=ByWidth(cpu))
    assert [each.explain()["op"].tolist().count("matmul") for each in (planned, loaded)] == [1, 3]
    assert_close(loaded(x), program(*wide(x)))


def test_weights_that_the_passes_leave_alone_are_saved_once(normal, tmp_path):
    w = normal(300, 300)
    pl.plan(lambda x: pl.relu(x @ w), pl.Spec((2, 300)), effort="estimate").save(tmp_path / "plan")
    assert (tmp_path / "plan").stat().st_size < 1.1 * w.nbytes


def test_only_a_pin_that_cannot_apply_is_dropped(tmp_path):
    pin = {0: "blocked", "reduce": "two_pass"}
    pl.plan(lambda x: (x @ x).sum(), pl.Spec((900, 900)), device="cpu", pin=pin).save(
        tmp_path / "plan"
    )
    with pytest.warns(pl.PlannerWarning, match="pin 'reduce': 'gone' can't apply here"):
        loaded = pl.load(edited(tmp_path / "plan", "two_pass", "gone"), device="cpu")
    assert [each == "pinned" for each in loaded.explain()["decided_by"]] == [True, False]


def test_a_damaged_or_newer_saved_plan_is_an_error(saved):
    path = saved[2]
    data = path.read_bytes()
    with pytest.raises(pl.PlannerError, match="format version 99"):
        pl.load(edited(path, '"version": 2', '"version": 99'))
    middle = len(data) // 2
    for content in (b"", data[:middle], data[:middle] + b"\0\1\2\3" + data[middle + 4 :]):
        path.write_bytes(content)
        with pytest.raises(pl.PlannerError, match="isn't a whole saved plan"):
            pl.load(path)
    with pytest.raises(pl.PlannerError, match="Can't read"):
        pl.load(path.with_name("missing"))


def test_without_replan_a_plan_has_its_saved_choices_or_is_refused(saved, tmp_path):
    plan, _, path = saved
    assert pl.load(path, replan=False).explain()["kernel"].equals(plan.explain()["kernel"])
    with pytest.raises(pl.PlannerError, match=r"was planned for .* without replan=False"):
        pl.load(path, device="h200", replan=False)
    pl.plan(np.negative, pl.Spec("n")).save(path)
    with pytest.raises(pl.PlannerError, match="has open sizes"):
        pl.load(path, replan=False)


def test_a_worker_with_an_export_compiles_and_measures_nothing(tmp_path, monkeypatch):
    script = """
import hashlib, logging, sys, numpy as np, planner as pl
logging.basicConfig(stream=sys.stdout, level=logging.INFO, format="%(name)s")
logging.getLogger("pyopencl").disabled = logging.getLogger("pytools").disabled = True
x = np.random.default_rng(0).standard_normal((50, 70), np.float32)
effort = sys.argv[1]
y = pl.plan(lambda x: np.cbrt(x @ x.T).sum(0), x, device="cpu", effort=effort, tune_budget=99)(x)
print(hashlib.sha256(y).hexdigest())
"""
    run_python("-c", script, "exhaustive")
    warm = run_python("-c", script, "close_calls")
    cache("export", tmp_path / "fleet.json", "--binaries")
    monkeypatch.setenv("CLPLAN_HOME", str(tmp_path / "worker"))
    cache("import", tmp_path / "fleet.json", "--binaries")
    new = run_python("-c", script, "close_calls")
    assert (new.returncode, "clplan" in new.stdout) == (0, False), new.stderr
    assert new.stdout.split()[-1] == warm.stdout.split()[-1]
