"""Random graphs give NumPy's answers: with any passes, on several queues and on two devices."""

import pickle
from dataclasses import replace

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import planner as pl
from planner.passes import default_passes
from tests.helpers import run_python
from tests.planner.hazards import check_schedule
from tests.planner.models import Steady, split_at_random, use_models
from tests.planner.programs import EVERYTHING, STRUCTURAL, Program, programs

pytestmark = pytest.mark.filterwarnings("ignore::planner.PlannerWarning")
NAMES = [each.name for each in default_passes()]


def checked(program, **options):
    plan = pl.plan(program, *program.arrays, effort="estimate", **options)
    check_schedule(plan)
    program.check(plan)
    return plan


def without(names):
    return [each for each in default_passes() if each.name not in names]


@pytest.mark.parametrize("off", [[], *([name] for name in NAMES), NAMES], ids=str)
@settings(max_examples=50)
@given(programs(EVERYTHING, 20))
def test_each_pass_on_and_off_with_numpy_as_the_device(off, program):
    checked(program, device="host", passes=without(off))


@pytest.mark.usefixtures("calibrated")
@settings(max_examples=20)
@given(programs(EVERYTHING, 10, [0.8]), st.sets(st.sampled_from(NAMES), max_size=3))
def test_any_passes_on_one_queue(program, off):
    plan = checked(program, device="cpu", passes=without(off), parallel=False)
    assert not plan.explain()["queue"].any()


@pytest.mark.usefixtures("calibrated")
def test_several_queues(monkeypatch):
    use_models(monkeypatch, Steady)
    queues = []

    @settings(max_examples=30)
    @given(programs(STRUCTURAL, 24, [0.3, 0.5]))
    def run(program):
        plan = checked(program, device="cpu")
        queues.append(plan.explain()["queue"].nunique())
        on_device = [plan.put(each) for each in program.arrays]
        results = [plan(*on_device) for _ in range(5)]
        program.check(lambda *_: [each.get() for each in results.pop(0)])

    run()
    assert max(queues) == 4
    assert sum(count > 1 for count in queues) > 20


def test_schedules_that_are_only_planned(cpu, monkeypatch):
    use_models(monkeypatch, Steady)
    for seed in range(60):
        program = Program(seed, EVERYTHING, 60, 0.4)
        check_schedule(pl.plan(program, *program.arrays, device=cpu, effort="estimate"))


def run_split(patch, devices):
    split_at_random(patch)
    counts = []

    @settings(max_examples=15, derandomize=True, deadline=None, database=None)
    @given(programs(STRUCTURAL, 16, [0.5]))
    def run(program):
        plan = checked(program, device=devices)
        counts.append((plan.explain()["op"] == "transfer").sum())
        program.check(pickle.loads(pickle.dumps(plan)))

    run()
    assert sum(count > 0 for count in counts) > 10


@pytest.mark.usefixtures("calibrated")
@pytest.mark.parametrize("devices", [["cpu", "host"], ["host", "cpu"]])
def test_a_device_and_the_host(monkeypatch, devices):
    run_split(monkeypatch, devices)


@pytest.mark.usefixtures("calibrated")
def test_two_pocl_devices(cpu):
    if "Portable" not in cpu.driver:
        pytest.skip("only PoCL can show one CPU as two devices")
    script = """
import pytest, tests.conftest
from tests.planner.test_random_graphs import run_split
run_split(pytest.MonkeyPatch(), ["cpu:0", "cpu:1"])
"""
    twice = "pthread pthread" if cpu.name.startswith("pthread") else "cpu cpu"
    done = run_python("-c", script, POCL_DEVICES=twice)
    assert done.returncode == 0, done.stderr


def test_the_check_finds_planted_hazards(cpu, monkeypatch):
    use_models(monkeypatch, Steady)
    plan = pl.plan(
        lambda a, b: (a @ a) @ (b @ b), *[pl.Spec((8, 8))] * 2, device=cpu, effort="estimate"
    )
    schedule = plan._schedule
    check_schedule(plan)
    *first, last = schedule.ordering.tasks
    hasty = schedule.ordering._replace(tasks=(*first, last._replace(waits=())), tails=(0, 1))
    names = {**schedule.memory.names, 1: schedule.memory.names[0]}
    faults = {
        "reads follow writes": replace(schedule, ordering=hasty),
        "reused while in use": replace(schedule, memory=replace(schedule.memory, names=names)),
    }
    for message, plan._engine.schedule in faults.items():
        with pytest.raises(AssertionError, match=message):
            check_schedule(plan)
