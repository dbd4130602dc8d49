import math
from dataclasses import replace

import pytest

from calibration.busy import why_busy
from calibration.sgemm import throttling
from calibration.timing import burst, measure
from tests.helpers import MADE_UP_GPU, FakeClock


def test_the_warm_up_and_freak_runs_dont_count():
    clock = FakeClock()
    assert burst(clock.run("a", 9e-3, 1e-6, 5e-4, 1e-4), 0.002, clock) == pytest.approx(1e-4)


def test_contestants_take_turns_and_keep_their_best_round():
    clock = FakeClock()
    seconds = measure([clock.run("a", 3, 1, 2), clock.run("b", 5, 7, 6)], rounds=3, clock=clock)
    assert (seconds, "".join(clock.order)) == ([1, 5], "ababab")


def test_a_timing_of_zero_never_wins():
    clock = FakeClock()
    assert measure([clock.run("a", 0.0), clock.run("b", 1.0)], clock=clock) == [math.inf, 1.0]


@pytest.mark.parametrize(("later_s", "slower"), [(0.0024, 1.2), (0.002, 1), (0.0019, 1)])
def test_throttling_compares_a_loaded_device_with_a_rested_one(later_s, slower):
    clock = FakeClock()
    run = clock.run("product", 0.005, *[0.002] * 20, later_s)
    assert math.exp(throttling(run, clock)) == pytest.approx(slower)


def test_a_busy_machine_is_told_from_an_idle_one():
    cpu = replace(MADE_UP_GPU, kind="cpu", compute_units=4)
    assert why_busy([(1.0, 3.9), (1.1, 3.9), (1.0, 3.8), (1.0, 3.9), (3.0, 1.0)], cpu) is None
    assert "only 2.0 CPUs" in why_busy([(2.0, 2.0)] * 4, cpu)
    assert "2.0 times" in why_busy([(1.0, 1.0), (2.0, 1.0)] * 2, MADE_UP_GPU)
