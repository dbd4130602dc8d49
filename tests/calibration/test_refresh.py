"""A refresh rescales predictions, and lets a device borrow a profile."""

from dataclasses import replace

import numpy as np
import pytest

import planner as pl
from calibration import exchange, refresh, store
from costmodels.profile import Drift, HostOverheads
from planner.reporting import drift
from tests.calibration.test_machines import IMAGES, network
from tests.helpers import invoke

pytestmark = pytest.mark.usefixtures("own_store")


def slower(profile, factor):
    overheads = (factor * getattr(profile.figures, name) for name in HostOverheads._fields)
    return Drift(HostOverheads(*overheads), 1 / factor, 1 / factor)


def pretend(monkeypatch, factor):
    monkeypatch.setattr(refresh, "drift_of", lambda session, profile: slower(profile, factor))


def planned():
    return pl.plan(network, IMAGES, device="cpu", effort="estimate")


def test_a_machine_that_is_twice_as_slow_doubles_every_prediction(monkeypatch, cpu):
    before, kernels = planned(), store.load_profile(cpu).kernels
    pretend(monkeypatch, 2)
    for _ in range(2):
        now = pl.refresh("cpu")
    after = planned()
    assert now.dispatch_overhead_ns() == 2 * pl.cost_model("cpu").dispatch_overhead_ns()
    assert after.predicted_s == pytest.approx(2 * before.predicted_s)
    for table in ("explain", "candidates"):
        old, new = (getattr(plan, table)()["predicted_s"].dropna() for plan in (before, after))
        assert list(new) == pytest.approx(list(2 * old))
    assert store.load_profile(cpu).kernels == kernels


@pytest.mark.parametrize("factor", [0.5, 3])
def test_the_interval_allows_for_the_host_going_back(monkeypatch, factor):
    def tiny():
        return pl.plan(np.negative, pl.Spec(1), device="cpu", effort="estimate")._schedule

    before, model = tiny().prediction, pl.cost_model("cpu")
    pretend(monkeypatch, factor)
    pl.refresh("cpu")
    moved_s = 1e-9 * (factor - 1) * (model.call_overhead_ns() + model.roundtrip_overhead_ns())
    after = tiny().prediction
    assert after.predicted_s == pytest.approx(factor * before.predicted_s)
    assert after.low_s < after.predicted_s - max(moved_s, 0)
    assert after.high_s > after.predicted_s - min(moved_s, 0)


def test_a_refresh_changes_no_choice(cpu):
    before, profile = planned(), store.load_profile(cpu)
    lopsided = Drift(slower(profile, 1000).overheads, 30.0, 0.01)
    store.save_profile(replace(profile, drift=lopsided))
    after, x = planned(), np.random.default_rng(0).random(IMAGES.shape, np.float32) / 500
    assert after.predicted_s > 5 * before.predicted_s
    assert after.explain()[["key", "kernel"]].equals(before.explain()[["key", "kernel"]])
    assert np.array_equal(after(x), before(x))


def test_the_command_measures_and_stores_a_drift(cpu):
    printed = invoke("refresh", "--device", "cpu").stdout
    found = store.load_profile(cpu).drift
    assert f"{found.arithmetic:.2f} times as fast" in printed
    assert min(found.overheads.roundtrip_ns, found.arithmetic, found.memory) > 0


def test_a_device_borrows_a_profile_until_it_is_calibrated(cpu, tmp_path, quick_sampling):
    exchange.export_store([cpu], export := tmp_path / "other.json")
    with pytest.raises(pl.PlannerError, match="would lose that"):
        pl.refresh("cpu", like=export)
    for name in ("profile", "samples"):
        store._path(cpu, name).unlink()
    with pytest.raises(pl.PlannerError, match="none is bundled"):
        pl.refresh("cpu")
    with pytest.raises(pl.PlannerError, match="no profile of the kernels"):
        pl.refresh("cpu", like="h200")

    assert "borrowed models" in invoke("refresh", "--device", "cpu", "--like", export).stdout
    plan, borrowed = planned(), store.load_profile(cpu).borrowed
    assert "uncalibrated" not in set(plan.explain()["source"])
    assert plan(np.zeros(IMAGES.shape, np.float32)) == pytest.approx(8)
    for op, dtype in (("pool2d", "float32"), ("pool2d", "float64")):
        profile = pl.calibrate("cpu", op=op, dtype=dtype, progress=False).profile
        assert set(profile.borrowed) < set(borrowed)
        assert set(profile.kernels) >= set(borrowed)
        borrowed = profile.borrowed


@pytest.mark.parametrize(("machine", "cause"), [(3, "machine is busier"), (1, "model is wrong")])
def test_a_report_tells_a_busy_machine_from_a_wrong_model(monkeypatch, cpu, machine, cause):
    plan = planned()
    steps = plan.explain().assign(source="calibrated")
    steps = steps.assign(measured_s=3 * steps["predicted_s"], high_s=steps["predicted_s"])
    pretend(monkeypatch, machine)
    said = drift.drift_of_steps(steps, drift.launches_of(plan._schedule))
    assert cause in said
    assert "clplan calibrate" in said
    assert store.load_profile(cpu).drift is None
