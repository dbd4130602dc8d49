"""Several queues: when they are used, what they cost in memory, and their timelines."""

import json
import pickle
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pyopencl as cl
import pytest

import planner as pl
from kernels_cl.runtime.session import Session
from planner.scheduling.scheduler import rescheduled
from tests.helpers import MADE_UP_GPU, assert_close, wide
from tests.planner.hazards import check_schedule
from tests.planner.models import Steady, use_models

EYE = np.eye(16, dtype=np.float32)


def branches(x):
    return [(EYE * (n + 1)) @ x @ x @ EYE for n in range(4)]


@pytest.fixture
def roomy(calibrated, monkeypatch):
    use_models(monkeypatch, Steady)


@pytest.mark.parametrize(
    ("figures", "queues"),
    [
        ({}, 4),
        ({"queues": 2}, 2),
        ({"queues": 1}, 1),
        ({"share": 1.0}, 1),
        ({"dispatch_ns": 2e6}, 1),
        ({"fork_ns": 2e7}, 1),
        ({"event_ns": 2e7}, 1),
    ],
    ids=str,
)
def test_queues_are_used_only_where_they_pay(plan, monkeypatch, figures, queues):
    use_models(monkeypatch, lambda info: Steady(info, **figures))
    parallel, serial = (plan(branches, EYE, parallel=each) for each in (True, False))
    assert parallel.explain()["queue"].nunique() == queues
    assert not serial.explain()["queue"].any()
    assert serial.predicted_s / parallel.predicted_s == pytest.approx(queues, rel=0.05)


@pytest.mark.usefixtures("roomy")
def test_the_longest_branch_goes_first_and_a_chain_stays_on_one_queue(plan):
    def uneven(x):
        return x @ x, x @ x.T, x.T @ x @ x @ x @ x

    schedule = plan(uneven, EYE)._schedule
    assert schedule.ordering.tasks[0].step == 2
    assert [task.queue for task in schedule.tasks[2:]] == [0] * 4
    assert schedule.prediction.predicted_s == pytest.approx(4e-3, rel=0.05)


class Gpu(Steady):
    def launch_cost(self, work):
        seconds = 1e-9 * work.flops / min(work.groups, 40) / 100
        fill = min(1, work.groups / 40)
        return super().launch_cost(work)._replace(device_s=1e-6 + seconds, fill=fill)


def eight_products(*xs):
    return [x @ x.T for x in xs]


GPU = Gpu(MADE_UP_GPU, queues=8, dispatch_ns=5e3)
SPECS = [pl.Spec((32, 2048 - 8 * n)) for n in range(8)]


def test_the_scheduler_picks_kernels_that_leave_room_for_the_others():
    parallel, serial = (
        pl.plan(eight_products, *SPECS, device=GPU, parallel=x) for x in (True, False)
    )
    assert parallel.predicted_s < 0.8 * serial.predicted_s
    assert parallel.explain()["kernel"].tolist() != serial.explain()["kernel"].tolist()


def test_the_scheduler_trades_kernels_by_their_measured_times():
    """It gives up a winner for rivals that were as fast as predicted, and not for slower ones."""
    serial = pl.plan(eight_products, *SPECS, device=GPU, parallel=False)._schedule
    kept = []
    for slowdown in (1, 50):
        menus = []
        for _, menu, chosen, _ in serial.choices:
            timings_s = {x.name: x.expected_s * (x is chosen or slowdown) for x in menu.ranked}
            menus.append(menu.won_by(chosen.name, chosen, timings_s, "measured"))
        choices = rescheduled(serial, menus, parallel=True).choices
        kept.append([each.decided_by for each in choices].count("measured"))
    assert kept[0] < kept[1] == 8


@pytest.mark.usefixtures("roomy")
def test_the_memory_limit_holds_across_queues(plan):
    def summed(x):
        return sum(each.sum(0) for each in branches(x))

    parallel, serial = (plan(summed, EYE, parallel=each) for each in (True, False))
    assert parallel.peak_bytes > serial.peak_bytes
    limited = plan(summed, EYE, memory_limit=serial.peak_bytes)
    assert limited.peak_bytes <= serial.peak_bytes
    assert_close(limited(EYE), summed(*wide(EYE)))


@pytest.mark.usefixtures("roomy")
@pytest.mark.parametrize("parallel", [True, False])
def test_peak_bytes_is_what_is_allocated(plan, normal, monkeypatch, parallel):
    x, w = normal(1, 8, 20, 20), normal(8, 8, 3, 3)

    def block(x):
        both = [pl.conv2d(x, w, padding=1), pl.max_pool2d(np.exp(x), 3, 1, 1)]
        return pl.softmax(np.concatenate(both, 1), 1).sum((2, 3))

    planned = plan(block, x, parallel=parallel, pin={"conv2d": "gemm"})
    given = planned.put(x)
    result = planned(given)
    owned = sum(buffer.size for buffer in planned._engine.executable.buffers.values())
    assert planned.peak_bytes == owned + given.nbytes + result.nbytes
    monkeypatch.setattr(Session, "buffer", None)
    assert np.array_equal(planned(given, out=result).get(), planned(x))


@pytest.mark.usefixtures("roomy")
def test_threads_get_their_own_answers_from_several_queues(plan):
    planned = plan(branches, EYE)

    def work(value):
        x = EYE * value
        pending = [planned(x if turn % 2 else planned.put(x)) for turn in range(20)]
        got = [[each if turn % 2 else each.get() for each in y] for turn, y in enumerate(pending)]
        return all(np.array_equal(each, branches(x)) for each in got)

    with ThreadPoolExecutor(4) as pool:
        assert all(pool.map(work, range(1, 9)))


@pytest.mark.usefixtures("roomy")
def test_every_queue_honours_an_arrays_events(plan):
    planned = plan(branches, EYE)
    late, source = planned.put(0 * EYE), planned.put(2 * EYE)
    planned(late)
    planned.finish()
    gate, other = cl.UserEvent(late.context), cl.CommandQueue(late.context)
    late.add_event(cl.enqueue_copy(other, late.data, source.data, wait_for=[gate]))
    other.flush()
    results = planned(late)
    gate.set_status(cl.command_execution_status.COMPLETE)
    assert np.array_equal([each.get(other) for each in results], branches(2 * EYE))


@pytest.mark.usefixtures("roomy")
@pytest.mark.parametrize("effort", ["estimate", "close_calls"])
def test_a_saved_plan_keeps_its_queues(plan, effort):
    planned = plan(branches, EYE, effort=effort)
    loaded = pickle.loads(pickle.dumps(planned))
    check_schedule(loaded)
    assert loaded.explain().equals(planned.explain())
    assert loaded.explain()["queue"].nunique() == 4
    assert pickle.dumps(loaded) == pickle.dumps(planned)


@pytest.mark.usefixtures("roomy")
@pytest.mark.parametrize(
    ("options", "threads"),
    [
        ({}, 4),
        ({"device": "host"}, 1),
        ({"device": ["cpu", "host"], "pin": {0: "cpu:0", 1: "host"}}, 3),
    ],
)
def test_a_trace_has_both_timelines(plan, tmp_path, options, threads):
    planned = plan(branches, EYE, **options)
    planned.trace(tmp_path / "trace.json", EYE)
    events = json.loads((tmp_path / "trace.json").read_text())["traceEvents"]
    names = {each["pid"]: each["args"]["name"] for each in events if each["name"] == "process_name"}
    assert names == {1: "predicted", 2: "measured"}
    for pid in names:
        call, *spans = (each for each in events if each["ph"] == "X" and each["pid"] == pid)
        by_step = {each["args"]["step"]: each for each in spans}
        assert sorted(by_step) == planned.explain()["step"].tolist()
        assert len({each["tid"] for each in spans}) == threads
        assert pid == 2 or call["dur"] == pytest.approx(1e6 * planned.predicted_s)
        for step in planned._schedule.program.steps:
            own = by_step[step.number]
            same_clock = (
                by_step[n] for n in step.after if pid == 1 or by_step[n]["tid"] == own["tid"]
            )
            assert all(each["ts"] + each["dur"] <= own["ts"] + 1e-3 for each in same_clock)
    assert (planned.profile(EYE)["measured_s"] > 0).all()
    assert np.array_equal(planned(EYE), branches(EYE))
    with pytest.raises(pl.PlannerError, match="takes a path first"):
        planned.trace(EYE)
