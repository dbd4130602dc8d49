import gc
import sys

import pytest

import planner as pl
from planner.api.collector import fewer_full_collections

pytestmark = pytest.mark.skipif(
    sys.version_info >= (3, 14) and gc.get_threshold()[2] == 0,
    reason="An incremental collector makes no full collections.",
)


@pytest.fixture(autouse=True)
def _thresholds():
    before = gc.get_threshold()
    gc.set_threshold(500, 7, 9)
    yield
    gc.set_threshold(*before)


def test_only_full_collections_are_rarer_and_only_while_planning(calibrated):
    seen = []

    def negated(x):
        seen.append(gc.get_threshold())
        return -x

    pl.plan(negated, pl.Spec(3), device="cpu", effort="estimate")
    ((young, middle, full),) = seen
    assert (young, middle) == (500, 7)
    assert full > 9
    assert gc.get_threshold() == (500, 7, 9)


def test_a_failed_plan_restores_the_threshold():
    with pytest.raises(pl.PlannerError):
        pl.plan(lambda x: x @ x, pl.Spec((2, 3)))
    assert gc.get_threshold() == (500, 7, 9)


@pytest.mark.parametrize("leaves_first", [0, 1])
def test_overlapping_callers_leave_the_threshold_as_it_was(leaves_first):
    callers = [fewer_full_collections() for _ in range(2)]
    for each in callers:
        each.__enter__()
    for each in (callers[leaves_first], callers[1 - leaves_first]):
        each.__exit__(None, None, None)
    assert gc.get_threshold() == (500, 7, 9)


def test_thresholds_that_were_set_meanwhile_stay():
    with fewer_full_collections():
        gc.set_threshold(900, 8, 20)
    assert gc.get_threshold() == (900, 8, 20)


def test_a_higher_threshold_is_not_lowered():
    gc.set_threshold(500, 7, 5000)
    with fewer_full_collections():
        assert gc.get_threshold() == (500, 7, 5000)
    assert gc.get_threshold() == (500, 7, 5000)
