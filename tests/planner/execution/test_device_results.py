"""A result is as safe as any pyopencl array, and its memory goes back when nothing reaches it."""

import gc
import os
import signal
import threading
import weakref
from functools import partial

import numpy as np
import pyopencl as cl
import pyopencl.array as cla
import pytest

import planner as pl
from kernels_cl.runtime.launching import BoundLaunch
from tests.helpers import run_python
from tests.planner.onnx.building import model_of

ONES = np.ones(4096, np.float32)


@pytest.fixture
def double(plan):
    planned = plan(lambda x: x * 2, ONES)
    planned(ONES)
    return planned


@pytest.mark.parametrize(
    ("keep", "read"),
    [
        (lambda y: y.map_to_host(), np.copy),
        (lambda y: y[8:], lambda view: view.get()),
        (lambda y: y.with_queue(y.queue), lambda other: other.get()),
        (lambda y: cla.Array(y.queue, 9, y.dtype, data=y.data), lambda other: other.get()),
        (
            lambda y: cla.Array(y.queue, 9, y.dtype, data=y.base_data.get_sub_region(0, 36)),
            lambda part: part.get(),
        ),
    ],
)
def test_what_was_taken_from_a_dropped_result_stays(double, keep, read):
    kept = keep(double(double.put(ONES)))
    for _ in range(3):
        double(double.put(5 * ONES))
    double.finish()
    assert (read(kept) == 2).all()


def test_a_dropped_result_lasts_until_another_queue_has_read_it(double, session):
    other = cl.CommandQueue(session.context)
    same = pl.plan(lambda x: x + 0, ONES, device=other, effort="estimate")
    same(ONES)
    inputs, gate = [double.put(n * ONES) for n in range(1, 6)], cl.UserEvent(session.context)
    cl.enqueue_barrier(other, [gate])
    results = [same(double(x)) for x in inputs]
    double.finish()
    gate.set_status(cl.command_execution_status.COMPLETE)
    assert [each.get()[0] for each in results] == [2, 4, 6, 8, 10]


def test_a_result_that_nothing_else_saw_lends_its_memory_to_the_next(double):
    x = double.put(ONES)
    assert len({double(x).lease.buffer.int_ptr for _ in range(20)}) == 1


def test_numpy_and_python_read_a_result(plan, normal):
    x = normal(5, 6)
    planned = plan(lambda x: (x + 1, x.max(), x.argmax()), x)
    y, top, place = planned(planned.put(x))
    for index in (np.s_[:], np.s_[::-2, 1:4], np.s_[:, 2], np.s_[:0]):
        np.testing.assert_array_equal(np.asarray(y[index]), x[index] + 1, strict=True)
    assert np.array(y.T, float).tolist() == (x.T + 1).tolist()
    assert (float(top), int(place)) == (x.max(), x.argmax())
    with pytest.raises(TypeError, match="isn't one number"):
        float(y)


def test_out_may_not_reach_an_arguments_memory_by_any_way(plan, session):
    def over(data, size=ONES.size):
        return cla.Array(session.queue, size, np.float32, data=data)

    def lent(values):
        flags = cl.mem_flags.READ_WRITE | cl.mem_flags.USE_HOST_PTR
        return over(cl.Buffer(session.context, flags, hostbuf=values))

    planned, host = plan(lambda x: x[::-1] * 1, ONES), np.arange(ONES.size, dtype=np.float32)
    x, both = planned.put(host), planned.put(np.tile(host, 2))
    first, middle, second = (
        over(both.base_data.get_sub_region(n * host.nbytes // 2, host.nbytes)) for n in range(3)
    )
    planned(x)
    for argument, out in [
        (x, over(x.base_data.get_sub_region(0, x.nbytes))),
        (first, middle),
        (both[: ONES.size], middle),
        (lent(host), lent(host)),
        (host, lent(host)),
        (x, x.map_to_host()),
    ]:
        with pytest.raises(pl.PlannerError, match="shares memory"):
            planned(argument, out=out)
    assert np.array_equal(planned(first, out=second).get(), host[::-1])


def test_a_result_of_the_largest_size_that_the_device_allows(calibrated, cpu):
    if "pocl" not in f"{cpu.platform} {cpu.driver}".lower().replace("portable computing l", "pocl"):
        pytest.skip("only PoCL's memory can be limited")
    script = """
import numpy as np, planner as pl
most = next(x for x in pl.devices() if x.kind == "cpu").max_buffer_bytes
one = np.ones(1, np.uint8)
plan = pl.plan(lambda x: np.broadcast_to(x, most) + 1, one, device="cpu", effort="estimate")
print(plan(plan.put(one))[most - 2 :].get())
"""
    done = run_python("-c", script, POCL_MEMORY_LIMIT="1")
    assert done.stdout.split() == ["[2", "2]"], done.stderr


def test_ctrl_c_leaves_most_of_a_long_call_undone(plan, monkeypatch, request):
    def chain(x):
        for _ in range(steps):
            x = x @ x
        return x

    eye, submitted, submit = np.eye(512, dtype=np.float32), [], BoundLaunch.submit
    steps = int(2 / plan(np.matmul, eye, eye).predicted_s)
    planned = plan(chain, eye)
    planned(eye)

    def counted(launch, queue):
        submitted.append(launch)
        submit(launch, queue)

    monkeypatch.setattr(BoundLaunch, "submit", counted)
    request.addfinalizer(partial(signal.signal, signal.SIGINT, signal.getsignal(signal.SIGINT)))
    signal.signal(signal.SIGINT, signal.default_int_handler)  # A background job ignores it.
    (timer := threading.Timer(0.2, os.kill, (os.getpid(), signal.SIGINT))).start()
    with pytest.raises(KeyboardInterrupt):
        planned(eye), timer.join()
    assert 0 < len(submitted) < len(planned._engine.executable.launches) - 1
    assert np.array_equal(planned(eye), eye)


def test_a_dropped_plans_memory_goes_back_to_the_system(calibrated):
    script = """
import numpy as np, psutil, planner as pl
x, resident, kept = np.ones((8, 1024), np.float32), [], []
for count in (1, 30, 30):
    plan = pl.plan(lambda x: sum(x @ np.full((1024, 1024), n, "f") for n in range(count)), x)
    kept.append(plan(x))
    del plan
    resident.append(psutil.Process().memory_info().rss)
print((resident[-1] - resident[0]) / (30 * 2**22))
"""
    run_python("-c", script)  # A compiler's memory stays, so the kernels are built beforehand.
    done = run_python("-c", script)
    assert float(done.stdout) < 0.75, done.stderr


@pytest.mark.parametrize("effort", ["estimate", "close_calls"])
@pytest.mark.parametrize("source", ["function", "model"])
def test_a_dropped_plan_is_freed_without_the_garbage_collector(calibrated, normal, source, effort):
    x, w, i = normal(8, 64), normal(64, 64), np.array([1, 2])
    text = """(float[8, 64] x, int64[2] i) => (float[2, 64] y) {
        a = MatMul(x, w) b = Mul(a, s) c = Softmax(b) j = Neg(i) y = Gather(c, j) }"""
    gc.collect()
    gc.disable()
    try:
        if source == "model":
            planned = pl.from_onnx(model_of(text, w=w, s=w[0]), device="cpu", effort=effort)
        else:
            planned = pl.plan(lambda x, i: pl.softmax(x @ w * w[0])[-i], x, i, effort=effort)
        planned(x, i)
        planned(planned.put(x), planned.put(i))
        held = [planned._engine.executable, *planned._schedule.program.constants.values()]
        held = list(map(weakref.ref, held))
        del planned
        assert all(each() is None for each in held)
        gc.set_debug(gc.DEBUG_SAVEALL)
        gc.collect()
        assert [each for each in gc.garbage if type(each).__name__ == "Node"] == []
    finally:
        gc.set_debug(0)
        gc.garbage.clear()
        gc.enable()
