"""What a step costs inside a program, beside what it costs alone."""

import numpy as np
import pytest

import planner as pl
from kernels_cl.runtime import eventless
from tests.helpers import MADE_UP_GPU, assert_close, wide
from tests.planner.models import Steady


def schedule_of(function, spec, model):
    return pl.plan(function, spec, device=model)._schedule


@pytest.mark.parametrize(("dispatch_ns", "launches"), [(100, 2), (9_000, 1)])
def test_a_program_that_waits_for_the_host_gives_up_split_k(dispatch_ns, launches):
    class Splitting(Steady):
        def launch_cost(self, work):
            seconds = 1e-7 if "combine" in work.kernel else 7e-6 if work.groups > 16 else 12e-6
            return super().launch_cost(work)._replace(device_s=seconds)

    def products(x):
        return [x[n:] @ x[n:].T for n in range(12)]

    model, x = Splitting(MADE_UP_GPU, dispatch_ns=dispatch_ns, queues=1), pl.Spec((28, 4096))
    (alone,) = schedule_of(lambda x: x @ x.T, x, model).choices
    assert len(alone.chosen.work) == 2
    for choice in schedule_of(products, x, model).choices:
        assert len(choice.chosen.work) == max(len(each.work) for each in choice.allowed) == launches


@pytest.mark.parametrize(("dispatch_ns", "most"), [(100, 2), (9_000, 1)])
def test_measuring_a_step_alone_cant_add_launches_that_the_host_has_no_time_for(dispatch_ns, most):
    def products(x):
        return [x[n:] @ x[n:].T for n in range(3)]

    model = Steady(MADE_UP_GPU, launch_s=1e-6, dispatch_ns=dispatch_ns, queues=1)
    for choice in schedule_of(products, pl.Spec((8, 4096)), model).choices:
        assert len(choice.chosen.work) == 1
        assert max(len(each.work) for each in choice.allowed) == most


def test_weights_that_the_program_pushes_out_of_the_cache_are_waited_for():
    class Cached(Steady):
        def memory_bw(self):
            return 1.0

        def bandwidth(self, working_set_bytes):
            return 10.0 if working_set_bytes < 2**22 else 1.0

    weights = np.random.default_rng(0).standard_normal((20, 256, 256), np.float32)

    def seconds_a_layer(count):
        def layers(x):
            for w in weights[:count]:
                x = x @ w
            return x

        schedule = schedule_of(layers, pl.Spec((4, 256)), Cached(MADE_UP_GPU))
        return schedule.prediction.predicted_s / count

    assert seconds_a_layer(20) - seconds_a_layer(4) == pytest.approx(1e-9 * weights[0].nbytes, 0.05)


@pytest.mark.parametrize("found", [True, False])
def test_only_the_last_launch_of_a_call_makes_an_event(plan, normal, monkeypatch, found):
    if not found:
        monkeypatch.setattr(eventless, "driver_function", lambda name: None)
    x = normal(8, 8)
    planned = plan(lambda x: x @ x @ x @ x, x, parallel=False)
    planned(x)
    events, enqueue = [], eventless.cl.enqueue_nd_range_kernel
    monkeypatch.setattr(
        eventless.cl,
        "enqueue_nd_range_kernel",
        lambda *args: events.append(enqueue(*args)) or events[-1],
    )
    assert_close(planned(x), np.linalg.matrix_power(*wide(x), 4))
    assert len(events) == (1 if found else len(planned._engine.executable.launches))
