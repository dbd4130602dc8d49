"""What goes wrong on real machines. A fork and a read-only home are in test_runtime.py."""

import gc
import re
import subprocess
import sys
import time
import weakref
from dataclasses import replace

import numpy as np
import pyopencl as cl
import pytest

import planner as pl
from benchmarks import leaks
from calibration import store
from calibration.decisions import DecisionCache
from kernels_cl.runtime import session as sessions
from planner.choosing import race
from tests.helpers import ROOT, assert_close, wide

CALIBRATE = """
from calibration import passes, sampling
from planner.cli import main
passes._SAVE_EVERY_S, passes._SAVING_SHARE, sampling._TUNED_QUOTA = 0, 1, 30
main()
"""


def calibration():
    options = ["calibrate", "--device", "cpu", "--op", "pool2d", "--dtype", "float32"]
    command = [sys.executable, "-c", CALIBRATE, *options]
    return subprocess.Popen(command, cwd=ROOT, stdout=subprocess.PIPE, text=True)


def test_a_killed_calibration_keeps_its_samples_and_frees_its_lock(new_store, cpu):
    with calibration() as process:
        while process.poll() is None and not store.load_samples(cpu):
            time.sleep(0.002)
        process.kill()
    before = store.load_samples(cpu)
    assert before
    assert not store.load_profile(cpu).kernels
    with calibration() as process:
        assert "fitted 3 models" in process.communicate()[0]
    after = store.load_samples(cpu)
    assert all(after[key][n] == x for key, drawn in before.items() for n, x in drawn.items())


def test_of_four_calibrations_at_once_one_does_the_work(new_store, cpu):
    processes = [calibration() for _ in range(4)]
    fitted = [re.search(r"fitted (\d+)", each.communicate()[0])[1] for each in processes]
    assert sorted(fitted) == ["0", "0", "0", "3"]
    assert len(store.load_profile(cpu).kernels) == 3


def test_a_new_driver_starts_uncalibrated_and_the_old_profile_stays(calibrated, cpu):
    updated = replace(cpu, driver=f"{cpu.driver}.1")
    assert store.cost_model_of(updated).source() == "uncalibrated"
    assert store.load_profile(cpu).kernels


@pytest.mark.filterwarnings("ignore::planner.PlannerWarning")
def test_ctrl_c_while_tuning_keeps_the_decisions_so_far(new_store, cpu, monkeypatch, normal):
    x, burst, cache = normal(37, 41), race.burst, DecisionCache(cpu)
    before = len(cache.decisions())

    def interrupted(*args):
        if len(cache.decisions()) > before:
            raise KeyboardInterrupt
        return burst(*args)

    def two_products(x):
        return x @ x.T @ x

    with monkeypatch.context() as patch:
        patch.setattr(race, "burst", interrupted)
        with pytest.raises(KeyboardInterrupt):
            pl.plan(two_products, x, device=cpu, effort="exhaustive")
    assert len(cache.decisions()) == before + 1
    assert_close(pl.plan(two_products, x, device=cpu)(x), two_products(*wide(x)))


@pytest.mark.parametrize("failing", range(4))
def test_a_failed_allocation_in_the_middle_of_a_plan(calibrated, normal, monkeypatch, failing):
    x, w, v = normal(3, 40, 40)
    plan = pl.plan(lambda x: np.tanh(x @ w) @ v @ x, x, device="cpu", effort="estimate")
    real, made = cl.Buffer, []

    def scarce(context, flags, size):
        made.append(size)
        return real(context, flags, 0 if len(made) > failing else size)

    with monkeypatch.context() as patch:
        patch.setattr(sessions.cl, "Buffer", scarce)
        with pytest.raises(pl.PlannerError, match="couldn't allocate"):
            plan(x)
    assert_close(plan(x), np.tanh(np.matmul(*wide(x, w))) @ v @ x)


@pytest.mark.parametrize(("name", "count"), [("NumPy", 2000), ("device", 2000), ("plans", 300)])
def test_memory_stays_flat(calibrated, name, count):
    (action,) = (each for key, each in leaks.actions("cpu").items() if name in key)
    assert leaks.growth_bytes(count, action) < count * 2**16 / 4


def test_the_sessions_of_dropped_queues_are_freed(calibrated, session):
    def used():
        queue = cl.CommandQueue(session.context)
        assert pl.plan(np.negative, pl.Spec(3), device=queue)(np.ones(3, np.float32))[0] == -1
        return weakref.ref(sessions.session_on(queue))

    first, *_ = (used() for _ in range(10))
    gc.collect()
    assert first() is None
