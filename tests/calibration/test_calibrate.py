import json
from dataclasses import replace

import numpy as np
import pytest

import planner as pl
from calibration import calibrate, sampling, store
from calibration.families import builds_of
from calibration.progress import progress_bars
from kernels_cl.home import device_folder
from kernels_cl.operand import FLOAT_TYPES
from kernels_cl.pool2d import pixels
from kernels_cl.registry import operations
from tests.helpers import run_python

pytestmark = pytest.mark.usefixtures("quick_sampling")


def run(session, dtypes=("float32",), force=False):
    return calibrate.calibrate_device(
        session, ["pool2d"], list(dtypes), force, progress_bars(False)
    )


def test_every_kernel_of_every_type_gets_coefficients(calibrated, cpu):
    wanted = {key for op in operations() for t in FLOAT_TYPES for key, _ in builds_of(op, t, cpu)}
    assert set(calibrated.profile.kernels) == wanted
    assert calibrated.device() == cpu.id
    assert 1 <= calibrated.num_threads() <= cpu.compute_units
    figures = (
        calibrated.sgemm_gflops(9, 9, 9),
        calibrated.roundtrip_overhead_ns(),
        calibrated.memory_bw(),
    )
    assert all(0 < figure < np.inf for figure in (*figures, calibrated.transfer_s(100, True)))


@pytest.mark.usefixtures("calibrated")
def test_a_new_process_runs_new_shapes_without_compiling():
    script = """
import logging, numpy as np, planner as pl
logging.basicConfig(level=logging.INFO)
for dtype in ("float16", "float32", "float64"):
    for m, n, k in ((301, 77, 19), (1, 999, 31), (4, 4, 30011)):
        a, b = np.ones((m, k), dtype), np.ones((k, n), dtype)
        plan = pl.plan(np.matmul, a, b, device="cpu")
        assert plan(a, b)[0, 0] == np.dtype(dtype).type(k)
        assert plan.explain()["source"][0] != "uncalibrated"
"""
    done = run_python("-c", script)
    assert done.returncode == 0, done.stderr
    assert "Compiling" not in done.stderr


@pytest.mark.usefixtures("new_store")
def test_only_what_is_stale_is_done_again(session, monkeypatch):
    first = run(session)
    assert (first.compiled, first.fitted) == (0, 2)
    again = run(session)
    assert (again.compiled, again.fitted, again.model.profile) == (0, 0, first.model.profile)

    wider = run(session, ["float32", "float16"])
    assert wider.fitted == 2
    assert wider.model.profile.kernels.items() > first.model.profile.kernels.items()

    kernel = pixels.Pixels._kernel
    monkeypatch.setattr(pixels.Pixels, "_kernel", lambda self: replace(kernel(self), revision=9))
    edited = run(session)
    assert (edited.compiled, edited.fitted) == (1, 1)

    forced = run(session, force=True)
    assert forced.model.profile.figures.roundtrip_ns != first.model.profile.figures.roundtrip_ns
    assert set(forced.model.profile.kernels) == set(edited.model.profile.kernels)


@pytest.mark.usefixtures("new_store")
def test_ctrl_c_keeps_what_was_measured(session, cpu, monkeypatch):
    timed, time_visit = [], sampling.Visit.time

    def interrupted(visit, *arguments):
        timed.append(visit.draw)
        if len(timed) == 8:
            raise KeyboardInterrupt
        time_visit(visit, *arguments)

    monkeypatch.setattr(sampling.Visit, "time", interrupted)
    with pytest.raises(KeyboardInterrupt):
        run(session)
    upload = store.load_profile(cpu).figures.upload
    kept = {draw for drawn in store.load_samples(cpu).values() for draw in drawn}
    assert len(kept) == 7

    resumed = run(session)
    assert (resumed.fitted, resumed.model.profile.figures.upload) == (2, upload)
    assert not set(timed[8:]) & kept


@pytest.mark.usefixtures("new_store")
def test_a_busy_machine_is_flagged(session, monkeypatch):
    monkeypatch.setattr(calibrate.Microbenchmarks, "pulse", lambda self: (1.0, 0.1))
    with pytest.warns(pl.PlannerWarning, match=r"seemed busy.*--force"):
        assert run(session).busy


@pytest.mark.usefixtures("new_store")
def test_without_a_profile_planning_works_and_warns_once(cpu, normal, recwarn):
    x = normal(20, 20)
    plans = [pl.plan(np.matmul, x, x, device=cpu) for _ in range(2)]
    assert [str(each.message).count("clplan calibrate") for each in recwarn] == [1]
    assert plans[0].explain()["source"].tolist() == ["uncalibrated"]
    np.testing.assert_allclose(plans[0](x, x), x @ x, atol=1e-4)


@pytest.mark.usefixtures("new_store")
@pytest.mark.parametrize("text", ["", '{"format": "clplan pro', "[]", '{"format": "other"}'])
def test_a_damaged_profile_is_set_aside(cpu, text):
    path = device_folder(cpu) / "profile.json"
    path.write_text(text)
    with pytest.warns(pl.PlannerWarning, match="damaged"):
        assert store.cost_model_of(cpu).source() == "uncalibrated"
    assert path.with_suffix(".damaged").read_text() == text


@pytest.mark.usefixtures("new_store")
def test_a_newer_profile_is_refused_and_left_alone(session, cpu):
    path = device_folder(cpu) / "profile.json"
    text = json.dumps({"format": "clplan profile", "version": 99})
    path.write_text(text)
    with pytest.raises(pl.PlannerError, match="version 99"):
        run(session)
    assert path.read_text() == text


def test_calibrating_into_an_unwritable_store_is_refused_at_once(session, tmp_path, monkeypatch):
    (tmp_path / "file").touch()
    monkeypatch.setenv("CLPLAN_HOME", str(tmp_path / "file" / "store"))
    with pytest.raises(pl.PlannerError, match="CLPLAN_HOME"):
        run(session)
