"""The rule, the sampler and the budget, on made-up profiles, a fake clock and fake kernels."""

import math
from dataclasses import dataclass
from functools import partial

import pytest

import planner as pl
from calibration.decisions import DecisionCache
from costmodels import Work
from costmodels.calibrated import CalibratedCostModel
from costmodels.kernel_model import KernelModel
from costmodels.profile import Profile
from kernels_cl import Candidate
from kernels_cl.errors import KernelError
from kernels_cl.matmul.examples import dense_product
from planner.choosing.close_calls import close_calls, ratio_error
from planner.choosing.journal import Journal
from planner.choosing.menus import Choice, Menu, Option, fastest
from planner.choosing.places import Place
from planner.choosing.race import race
from planner.choosing.tuner import Tuner
from planner.lowering import Step
from tests.helpers import FIGURES, MADE_UP_GPU, FakeClock


def model_with(own_error=0.05, noise=0.0):
    """Kernels a to e take a millisecond for each step, and share a wide interval."""
    kernel = KernelModel(
        1,
        1.0,
        0.0,
        (0, 0),
        (0, 1e-3),
        (0, 0),
        0.2,
        (1e-3,) * 3,
        (0.5,) * 8,
        0.05,
        50,
        (own_error,) * 2,
    )
    kernels = dict.fromkeys([*"abcde", "b2"], kernel)
    return CalibratedCostModel(Profile(MADE_UP_GPU, FIGURES, None, kernels, timing_noise=noise))


MODEL = model_with()


@dataclass(frozen=True)
class Named(Candidate):
    strategy = "made_up"
    label: str
    works: tuple
    name = property(lambda self: self.label)
    launches = None

    def work(self):
        return self.works


def made_of(name, work, model):
    return Option.of(Named(name, work), Place(MADE_UP_GPU, given=model))


def option(name, ms, model=MODEL, kernel=None, before=()):
    work = (*before, Work(kernel or name, 40, (ms,), 1e9, "float32", 1, 1))
    return made_of(name, work, model)


def rivals(options, model=MODEL):
    return [rival.name for rival, _ in close_calls(options[0], options, model)]


def test_only_what_could_win_by_enough_is_a_close_call():
    assert rivals([option("a", 100), option("b", 101.5), option("c", 100.5), option("d", 120)]) == [
        "c",
        "b",
    ]


def test_one_candidate_stands_for_those_with_its_kernels():
    options = [option("a", 100), option("b", 101), option("b split", 100.5, kernel="b")]
    assert rivals([*options, option("c", 102)]) == ["b split", "c"]


def test_overlapping_intervals_alone_make_no_close_call():
    sure = model_with(own_error=0.01)
    a, b = option("a", 100, sure), option("b", 102, sure)
    assert b.prediction.low_s < a.prediction.predicted_s
    assert rivals([a, b], sure) == []


def test_a_gain_that_noise_would_hide_isnt_measured():
    assert rivals([option("a", 100), option("b", 103)], model_with(noise=0.15)) == []


def test_shared_launches_and_shared_kernels_cancel():
    apart = ratio_error(option("a", 10), option("b", 10), MODEL)
    assert apart == pytest.approx(0.05 * math.sqrt(2), rel=1e-2)
    assert ratio_error(option("a", 10), option("a2", 10.1, kernel="a"), MODEL) < 0.75 * apart
    shared = option("c", 90).work
    both = [option(name, 10, before=shared) for name in "ab"]
    assert ratio_error(*both, MODEL) == pytest.approx(apart / 10, rel=1e-2)


@pytest.mark.parametrize(("ms", "expected"), [(0.005, ["b"]), (50, [])])
def test_a_further_launch_makes_a_close_call_only_of_short_candidates(ms, expected):
    sure = model_with(own_error=0.01)
    first, second, whole = (
        Work(kernel, 40, (steps,), 1, "float32", 1, 1)
        for kernel, steps in (("a", ms), ("c", ms), ("b", 2.04 * ms + 0.001))
    )
    ways = {"a": (first, second), "b": (whole,)}
    options = [made_of(name, work, sure) for name, work in ways.items()]
    assert options[0].prediction < options[1].prediction
    assert rivals(options, sure) == expected


def test_weaker_predictions_are_measured_more():
    assert rivals([option("a", 100), option("b", 107)]) == []
    far = [option("a", 1000), option("b", 1070)]
    assert (far[0].prediction.source, rivals(far)) == ("extrapolated", ["b"])
    assert rivals([option("a", 0.15), option("new", 0)]) == ["new"]


def entrants(clock, **durations):
    return {name: lambda name=name: clock.run(name, *durations[name]) for name in durations}


def test_clear_losers_are_dropped_after_one_turn_and_the_rest_take_turns():
    clock = FakeClock()
    result = race(entrants(clock, a=[1.0], slow=[2.0], b=[0.97]), clock=clock)
    assert clock.order == ["a", "slow", "b", *"ab"]
    assert result.winner("a") == "b"


@pytest.mark.parametrize(("seconds", "rounds"), [(0.001, 5), (0.012, 2)])
def test_timings_that_disagree_get_all_five_rounds_unless_they_are_long(seconds, rounds):
    clock, rising = FakeClock(), [seconds * (1 + n / 200) for n in range(10)]
    result = race(entrants(clock, a=rising, b=[seconds]), clock=clock)
    assert [len(each) for each in result.bursts.values()] == [rounds] * 2


def test_a_gap_inside_the_noise_goes_to_the_leader():
    clock = FakeClock()
    result = race(entrants(clock, a=[1.0], b=[0.96, 1.02]), clock=clock)
    assert (result.fastest(), result.winner("a")) == ("b", "a")


def test_a_timing_of_zero_neither_wins_nor_stops_the_race():
    clock = FakeClock()
    result = race(entrants(clock, zero=[0.0], b=[1.0]), unbeatable_s=0.5, clock=clock)
    assert (result.winner("zero"), result.short_circuit) == ("b", None)


class FakeDevice:
    """Stands in for the workbench and its session. Building a kernel takes 0.1 s."""

    def __init__(self, **true_ms):
        self.clock, self.true_ms, self.built, self.session = FakeClock(), true_ms, [], self

    def reserve(self, *_):
        pass

    save_binaries = reserve

    def checked_runner(self, problem, candidate, longest_s):
        self.built.append((problem.straight.m, candidate.name))
        self.clock.now += 0.1
        if self.true_ms[candidate.name] is None:
            raise KernelError("it gave a wrong result")
        return self.clock.run(candidate.name, self.true_ms[candidate.name] / 1000)

    def settle(self, choices, budget_s=100.0):
        self.journal, self.built = Journal(), []
        place, deadline = Place(MADE_UP_GPU, given=MODEL), self.clock.now + budget_s
        tuner = Tuner(place, self.journal, deadline, self.clock)
        tuner._bench = self
        self.menus = tuner.corrected(choices, exhaustive=False)
        after = (Choice(None, menu, fastest(menu.allowed)) for menu in self.menus)
        return [(each.chosen.name, each.decided_by) for each in after]


def choice(m, *options):
    step = Step(0, dense_product("float32", m, 64, 64), {})
    return Choice(step, Menu(step.problem, options), options[0])


@pytest.fixture(autouse=True)
def _empty_store(tmp_path, monkeypatch):
    monkeypatch.setenv("CLPLAN_HOME", str(tmp_path))


CLOSE = option("a", 30), option("b", 30.3)


def test_a_decision_is_measured_once_and_then_remembered():
    device = FakeDevice(a=30, b=25)
    assert device.settle([choice(128, *CLOSE)] * 3) == [("b", "measured")] * 3
    assert device.journal.events == [
        pl.TuningStep("a", pytest.approx(0.030)),
        pl.TuningStep("b", pytest.approx(0.025)),
    ]
    assert device.settle([choice(128, *CLOSE), choice(120, *CLOSE)]) == [("b", "cache")] * 2
    assert device.built == []
    assert device.settle([choice(256, *CLOSE)]) == [("b", "measured")]


def test_timings_correct_the_menu_only_against_each_other_and_alike_from_the_cache():
    """The machine is three times as slow as when it was calibrated, and `c` isn't a close call."""
    device, menus = FakeDevice(a=90, b=75), []
    for _ in range(2):
        device.settle([choice(128, *CLOSE, option("c", 40))])
        menus += device.menus
    for menu in menus:
        assert [x.expected_s for x in menu.ranked] == pytest.approx([0.030, 0.025, 0.040], 2e-3)
        assert [x.prediction for x in menu.ranked[:2]] == [x.prediction for x in CLOSE]
    assert [each.settled_by for each in menus] == ["measured", "cache"]


def test_a_cached_winner_is_checked_again_for_the_exact_shape():
    device = FakeDevice(a=30, b=25, c=28)
    device.settle([choice(128, *CLOSE)])
    assert device.settle([choice(120, option("a", 30), option("b", 60))]) == [("a", "model")]
    missing = choice(116, option("a", 30), option("c", 30.2))
    assert device.settle([missing]) == [("c", "measured")]
    worse = choice(112, option("a", 30), option("a2", 30.01, kernel="a"), option("b", 60))
    device.true_ms["a2"] = 40
    assert device.settle([worse]) == [("a", "measured")]
    assert device.settle([choice(128, *CLOSE), missing]) == [("b", "cache"), ("c", "cache")]


def test_an_edited_kernel_lapses_only_the_decisions_that_involved_it():
    device, other = (
        FakeDevice(a=30, b=25, c=30, d=20),
        choice(512, option("c", 30), option("d", 30.3)),
    )
    device.settle([choice(128, *CLOSE), other])
    edited = option("b", 30.3, kernel="b2")
    far_behind = choice(512, *other.menu.ranked, option("b", 90, kernel="b2"))
    settled = device.settle([choice(128, CLOSE[0], edited), far_behind])
    assert settled == [("b", "measured"), ("d", "cache")]


def test_the_budget_goes_where_most_is_saved_and_is_overrun_by_one_candidate_at_most():
    device = FakeDevice(a=30, b=25)
    small = option("a", 25), option("b", 25.3)
    settled = device.settle([choice(8, *CLOSE), *[choice(64, *small)] * 2], budget_s=0.2)
    assert settled == [("a", "model"), ("b", "measured"), ("b", "measured")]
    assert device.clock.now <= 0.2 + 0.1 + 0.030
    assert device.settle([choice(1024, *CLOSE)], budget_s=0) == [("a", "model")]


def test_a_race_that_was_cut_short_isnt_remembered():
    device = FakeDevice(a=30, b=25, c=10)
    device.settle([choice(128, *CLOSE, option("c", 30.4))], budget_s=0.2)
    assert [name for _, name in device.built] == ["a", "b"]
    assert DecisionCache(MADE_UP_GPU).decisions() == []


def test_a_candidate_at_the_devices_limit_ends_the_race():
    device = FakeDevice(a=0.0104, b=0.001)
    assert device.settle([choice(128, *CLOSE)]) == [("a", "measured")]
    assert device.journal.events[1:] == [pl.ShortCircuit("a")]


def test_when_all_entrants_fail_the_next_in_line_takes_over(caplog):
    device = FakeDevice(a=None, b=None, c=None, d=90)
    assert device.settle([choice(128, *CLOSE, option("c", 80), option("d", 90))]) == [
        ("d", "measured")
    ]
    assert caplog.text.count("is thrown out") == 3
    with pytest.raises(pl.PlannerError, match=r"Every kernel failed.*wrong result"):
        device.settle([choice(999, *CLOSE)])


def test_a_race_tells_of_each_candidate_as_it_leaves():
    def broken():
        raise KernelError("It doesn't build.")

    clock, heard = FakeClock(), []
    entrants = {x: partial(clock.run, x, s) for x, s in {"a": 1, "slow": 9, "b": 1.01}.items()}
    race({"bad": broken} | entrants, clock=clock, retired=lambda x, _: heard.append((x, clock())))
    assert heard == [("bad", 0), ("slow", 10), ("a", clock()), ("b", clock())]
