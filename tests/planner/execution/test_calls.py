"""Device arrays, `out=`, queues and threads."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pyopencl as cl
import pyopencl.array as cla
import pytest

import planner as pl
from tests.helpers import assert_close, wide


def test_results_belong_to_the_caller(plan, normal):
    inputs = [normal(8, 8) for _ in range(4)]
    planned = plan(lambda x: x @ x @ x, inputs[0])
    results = [planned(planned.put(x)) for x in inputs]
    planned.finish()
    for x, result in zip(inputs, results, strict=True):
        assert isinstance(result, cla.Array)
        assert_close(result.get(), np.linalg.matrix_power(*wide(x), 3))


@pytest.mark.parametrize("shares_memory", [True, False])
@pytest.mark.parametrize("order", ["C", "F"])
def test_later_calls_on_numpy_arrays(plan, session, normal, monkeypatch, shares_memory, order):
    """After the first, those in the planned layout take a shorter way than the others."""
    monkeypatch.setattr(session.link, "shares_memory", shares_memory)
    planned = plan(lambda x: (x @ x, x.sum()), np.asarray(normal(6, 6), order=order))
    shifted = np.frombuffer(b"?" + normal(36).tobytes(), np.float32, offset=1).reshape(6, 6)
    inputs = [normal(6, 6), normal(6, 6), normal(6, 6).T, normal(6, 6)[::-1], shifted]
    inputs += [normal(6, 6, dtype=">f4"), normal(6, 12)[:, :6]]
    for x, (product, total) in zip(inputs, list(map(planned, inputs)), strict=True):
        assert_close(product, np.matmul(*wide(x, x)))
        assert total == pytest.approx(x.sum(dtype=float), abs=1e-5)
    for wrong, named in ((normal(6, 6).view(np.int32), "int32"), (normal(5, 6), "shape")):
        with pytest.raises(pl.PlannerError, match=named):
            planned(wrong)


def test_out_takes_host_and_device_arrays_in_any_layout(plan, normal):
    a, b = normal(5, 7), normal(7, 6)
    planned, expected = plan(np.matmul, a, b), np.matmul(*wide(a, b))
    blank = np.zeros((5, 6), np.float32)
    for arrays in ((a, b), (planned.put(a), planned.put(b)), (planned.put(a), b)):
        for make in (np.copy, np.asfortranarray):
            host, device = make(blank), planned.put(make(blank))
            assert planned(*arrays, out=host) is host
            assert planned(*arrays, out=device) is device
            assert_close(host, expected)
            assert_close(device.get(), expected)


def test_device_views_at_planning_and_at_calls(plan, normal):
    big, b = normal(12, 20), normal(9, 4)
    dense = plan(np.matmul, big[:5, :9].copy(), b)
    on_device = dense.put(big)
    pick = np.s_[10:0:-2, 3:12]
    for planned in (dense, plan(np.matmul, on_device[pick], b)):
        assert_close(planned(on_device[pick], b).get(), np.matmul(*wide(big[pick], b)))
        assert_close(planned(big[:5, :9], b), np.matmul(*wide(big[:5, :9], b)))


def test_a_call_returns_at_once_and_honours_an_arrays_events(plan, normal):
    x = normal(6, 6)
    planned = plan(lambda x: x @ x, x)
    late, source = planned.put(np.zeros_like(x)), planned.put(x)
    planned(late)
    gate, other = cl.UserEvent(late.context), cl.CommandQueue(late.context)
    late.add_event(cl.enqueue_copy(other, late.data, source.data, wait_for=[gate]))
    other.flush()
    result = planned(late)
    gate.set_status(cl.command_execution_status.COMPLETE)
    assert_close(result.get(), np.matmul(*wide(x, x)))


def test_the_users_own_queue(plan, session, normal):
    context = cl.Context([session.queue.device])
    queue = cl.CommandQueue(context)
    x = normal(6, 6)
    theirs = cla.to_device(queue, x)
    for planned in (pl.plan(lambda x: x @ x, x, device=queue), pl.plan(lambda x: x @ x, theirs)):
        result = planned(theirs)
        assert result.queue == queue
        assert_close(result.get(), np.matmul(*wide(x, x)))
    with pytest.raises(pl.PlannerError, match=r"another OpenCL context.*plan\.put"):
        plan(lambda x: x @ x, x)(theirs)


def test_threads_that_share_a_plan_get_their_own_answers(plan):
    eye = np.eye(24, dtype=np.float32)
    planned = plan(lambda x: x @ eye @ x, eye)

    def work(value):
        x = eye * value
        got = [planned(x) if turn % 2 else planned(planned.put(x)).get() for turn in range(40)]
        return all(np.array_equal(each, x * value) for each in got)

    with ThreadPoolExecutor(4) as pool:
        assert all(pool.map(work, range(1, 9)))
