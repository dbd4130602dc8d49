import errno
import json
import os
from dataclasses import replace

import numpy as np
import pytest

import planner as pl
from calibration import calibrate, host, sampling, store
from calibration.families import builds_of
from calibration.progress import progress_bars
from calibration.sampling import Visit
from calibration.workbench import Workbench
from costmodels.profile import Curve, Profile
from kernels_cl.dtypes import FLOAT_TYPES
from kernels_cl.home import device_folder
from kernels_cl.host import host_device
from kernels_cl.offers import applicable
from kernels_cl.pool2d import pixels
from kernels_cl.registry import operations, work_for
from kernels_cl.runtime.session import Session
from tests.helpers import FIGURES, run_python

pytestmark = pytest.mark.usefixtures("quick_sampling")


def run(session, dtypes=("float32",), force=False):
    work = work_for(session.info, ["pool2d"], list(dtypes))
    return calibrate.calibrate_device(session, work, force, progress_bars(False))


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
    assert (first.compiled, first.fitted) == (0, 3)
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
    assert kept == set(timed[:7])

    resumed = run(session)
    assert (resumed.fitted, resumed.model.profile.figures.upload) == (3, upload)
    assert not set(timed[8:]) & (kept - {timed[7]})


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


@pytest.fixture
def full_store(calibrated, new_store, cpu):
    """Every kernel has a model, and none has samples."""
    store.save_profile(calibrated.profile)
    return calibrated.profile


def stored_bytes(device):
    paths = (device_folder(device) / f"{name}.json" for name in ("profile", "samples"))
    return [path.read_bytes() for path in paths if path.exists()]


def stop_at(patch, owner, name, call, error=KeyboardInterrupt):
    """Returns the arguments of the calls. Only that one fails."""
    real, calls = getattr(owner, name), []

    def stopping(*arguments):
        calls.append(arguments)
        if len(calls) == call:
            raise error
        return real(*arguments)

    patch.setattr(owner, name, stopping)
    return calls


def test_a_stopped_forced_run_loses_nothing_and_resumes(full_store, session, cpu, monkeypatch):
    first = run(session, force=True).model.profile
    assert first.kernels.keys() == full_store.kernels.keys()
    before, samples = stored_bytes(cpu), store.load_samples(cpu)

    visits = stop_at(monkeypatch, sampling.Visit, "time", 8)
    stop_at(monkeypatch, calibrate, "measure_sgemm", 1, MemoryError)
    with pytest.raises(KeyboardInterrupt):
        run(session, force=True)
    assert run(session, ["float16"]).fitted == 0
    assert stored_bytes(cpu) == before
    with pytest.raises(MemoryError):
        run(session)
    assert stored_bytes(cpu) == before

    resumed = run(session).model.profile
    assert resumed.kernels.keys() == first.kernels.keys()
    assert {key for key, x in resumed.kernels.items() if x != first.kernels[key]} == set(samples)
    assert all(drawn != samples[key] for key, drawn in store.load_samples(cpu).items())
    assert visits[0][0].draw not in [visit.draw for visit, *_ in visits[8:]]
    assert run(session).fitted == 0


def test_stale_figures_stay_until_they_are_replaced(full_store, session, cpu, monkeypatch):
    store.save_profile(replace(full_store, figures=replace(full_store.figures, measured_with="")))
    before = store.load_profile(cpu)
    stop_at(monkeypatch, sampling.Visit, "time", 1)
    with pytest.raises(KeyboardInterrupt):
        run(session)
    assert store.load_profile(cpu) == before


def test_the_host_loses_nothing_to_a_forced_run(tmp_path, monkeypatch):
    def run_host(ops, force=False):
        return host.calibrate_host(
            work_for(host_device(), ops, ["float32"]), force, progress_bars(False)
        )

    monkeypatch.setenv("CLPLAN_HOME", str(tmp_path))
    monkeypatch.setattr(host, "_SAMPLES", 12)
    figures = replace(
        FIGURES, measured_with=host._VERSION, peak_gflops=dict.fromkeys(FLOAT_TYPES, 1)
    )
    monkeypatch.setattr(host, "_figures", lambda: Profile(host_device(), figures))
    before = run_host(["matmul", "pool2d", "reduce"]).model.profile
    samples = stop_at(monkeypatch, host, "_sample", 13)
    with pytest.raises(KeyboardInterrupt):
        run_host(["pool2d", "reduce"], force=True)
    assert store.load_profile(host_device()) == before
    after = run_host(["pool2d", "reduce"]).model.profile
    assert len(samples) == 13 + 12
    assert ["matmul" in key for key, x in before.kernels.items() if x == after.kernels[key]] == [1]


@pytest.mark.filterwarnings("ignore::planner.PlannerWarning")
@pytest.mark.parametrize(
    ("op", "rate", "taken"), [("pool2d", 1e6, False), ("matmul", 1, False), ("matmul", 1e6, True)]
)
def test_a_new_kernel_leaves_the_figures(full_store, session, cpu, monkeypatch, op, rate, taken):
    (key, _), *_ = builds_of(*operations([op]), "float32", cpu)
    figures = replace(full_store.figures, peak_gflops=dict.fromkeys(FLOAT_TYPES, 1e4))
    kernels = {name: each for name, each in full_store.kernels.items() if name != key}
    before = replace(full_store, figures=figures, kernels=kernels, timing_noise=1e-9)
    store.save_profile(before)
    measured = Curve((1.0,), (rate,))
    monkeypatch.setattr(calibrate, "measure_sgemm", lambda *_: (measured, 0.0))
    after = pl.calibrate(cpu, op=op, dtype="float32", progress=False).profile
    assert key in after.kernels
    assert after.sgemm == (measured if taken else before.sgemm)
    assert (after.figures, after.timing_noise) == (figures, 1e-9)


@pytest.mark.usefixtures("full_store")
@pytest.mark.parametrize("code", [errno.ENOLCK, errno.ENOSYS])
def test_a_file_system_without_locks_calibrates(session, cpu, monkeypatch, code):
    def flock(*_):
        raise OSError(code, os.strerror(code))

    (device_folder(cpu) / "calibrate.lock").touch()
    monkeypatch.setattr("fcntl.flock", flock)
    with pytest.warns(pl.PlannerWarning, match=f"calibrate.lock .{os.strerror(code)}"):
        assert pl.calibrate(cpu, op="pool2d", refit=True, progress=False).profile.kernels


@pytest.mark.parametrize("error", [TypeError, ValueError, KeyError])
def test_a_fault_in_the_code_doesnt_set_a_profile_aside(full_store, cpu, monkeypatch, error):
    stop_at(monkeypatch, Profile, "from_json", 1, error)
    with pytest.raises(error):
        store.load_profile(cpu)
    assert store.load_profile(cpu) == full_store


def test_sampling_holds_only_a_part_of_the_devices_memory(session):
    """Each operation has buffers of its own, which once added up to more than an H100 has."""
    small = Session(replace(session.info, memory_bytes=3 * 2**21), session.queue)
    bench, rng = Workbench(small), np.random.default_rng(0)
    for operation in operations(["matmul", "attention", "conv2d", "scatter", "narrow_matmul"]):
        problem = operation.sample(rng, "float32", 1e8, 2**21)
        candidate = applicable(problem, session.info)[0]
        Visit(0, problem, {candidate.work()[0].kernel: candidate}, False).time(bench, {}, None)
        own = {*problem.operands, *candidate.scratch()}
        assert sum(x.size for name, x in bench._buffers.items() if name not in own) <= 2**21
