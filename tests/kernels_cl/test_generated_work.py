"""What generated kernels count: their functions, and their traffic through the caches."""

import numpy as np
import pytest

import planner as pl
from kernels_cl.generated import Elementwise
from kernels_cl.generated.caches import Caches, Loop, Stream, traffic
from kernels_cl.generated.census import timed_name
from kernels_cl.generated.functions import FUNCTIONS
from kernels_cl.offers import applicable
from kernels_cl.operand import Operand
from tests.helpers import MADE_UP_GPU

LINES = Caches((2**12, 2**16), 64)


def missed_bytes(lengths, strides, capacity):
    """By playing every access to a cache that drops the line that it used longest ago."""
    kept, misses = {}, 0
    for index in np.ndindex(*lengths[::-1]):
        line = 4 * int(np.dot(index[::-1], strides)) // 64
        misses += not kept.pop(line, False)
        kept[line] = True
        if len(kept) > capacity // 64:
            del kept[next(iter(kept))]
    return 64 * misses


@pytest.mark.parametrize(
    ("lengths", "strides"),
    [
        ((1, 256, 40), (0, 1, 256)),
        ((1, 32, 160), (0, 160, 1)),
        ((1, 160, 160), (0, 160, 1)),
        ((1, 512, 30), (0, 1, 0)),
        ((1, 4096, 6), (0, 1, 0)),
        ((1, 16, 300, 5), (0, 1, 64, 0)),
    ],
    ids=["dense", "tile of columns", "long columns", "short row", "long row", "gaps"],
)
def test_traffic_is_that_of_a_simulated_cache(lengths, strides):
    loops = [Loop(axis, length) for axis, length in enumerate(lengths)]
    found = traffic(loops, [Stream(strides, 4, 1)], LINES, len(loops))
    expected = [missed_bytes(lengths, strides, each) for each in LINES.capacities]
    assert [each.size_bytes for each in found] == pytest.approx(expected, rel=0.05)


def test_calibration_times_every_costly_function_of_every_type(calibrated):
    costly = [(name, each) for name, each in FUNCTIONS.items() if each.is_timed]
    types = ("float16", "float32", "float64", "uint8", "int64")
    wanted = {timed_name(name, x) for name, each in costly for x in types if each.template(x)}
    assert wanted == set(calibrated.profile.figures.function_ns)


def test_a_function_is_counted_once_for_each_vector_that_computes_it(calibrated, cpu):
    def calls(function):
        plan = pl.plan(function, pl.Spec((64, 1024)), device=cpu, effort="estimate")
        (work,) = plan._schedule.choices[0].chosen.work
        return {name: round(count * work.groups) for name, count in work.calls}

    vectors = 64 * 1024 // (cpu.vector_bytes // 4)
    assert calls(lambda x: np.sin(np.sin(x)) + x) == {"sin.float32": 2 * vectors}
    assert calls(lambda x: x + 1) == {}


def test_a_call_that_checks_indices_is_priced_with_its_flags():
    def added_s(function):
        plan = pl.plan(function, pl.Spec((9, 8)), pl.Spec(9, "int64"), device="h200")
        return plan.predicted_s - plan.explain()["predicted_s"][0]

    flags_s = 1e-9 * pl.cost_model("h200").flags_overhead_ns()
    assert added_s(lambda x, at: x[at]) == pytest.approx(flags_s)
    assert added_s(lambda x, at: x * (at[:, None] > 0)) == pytest.approx(0, abs=1e-9)


@pytest.mark.parametrize(
    ("start", "pitch", "moves"), [(24, 64, True), (26, 64, False), (24, 96, False)]
)
def test_a_launch_that_is_moved_is_the_one_for_its_new_place(start, pitch, moves):
    def appending(start, pitch):
        target = Operand("float32", (3, 8), (pitch, 1), start)
        problem = Elementwise.copy(Operand.dense("float32", (3, 8)), target)
        return problem, applicable(problem, MADE_UP_GPU)[0]

    (_, old), (problem, new) = appending(8, 64), appending(start, pitch)
    assert old.moved(problem, old.launches()) == (list(new.launches()) if moves else None)
