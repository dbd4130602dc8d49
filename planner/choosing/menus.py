"""A problem's candidates on one device, ranked by their time. Nothing here touches a device."""

import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple, Self

from calibration.verdicts import FAILED
from costmodels import PlannerError, Prediction, Work
from costmodels.errors import TooLargeError
from costmodels.work import LaunchCost
from kernels_cl.algorithm import Candidate, Problem
from kernels_cl.compound import Compound
from kernels_cl.offers import offers
from kernels_cl.registry import operations
from planner.choosing.pins import matches
from planner.choosing.places import Place
from planner.lowering import Step

_WAYS = 3
"""How many of a sub-problem's best candidates are kept, each with different kernels."""
_EDGE = 0.999
"""A race's winner is the fastest, also where its timings say that it only drew."""


class Option(NamedTuple):
    """Reports show `costs` and `prediction`, which are the model's alone. Decisions go by the
    rest, which starts the same and takes in what is measured."""

    candidate: Candidate
    work: tuple[Work, ...]
    costs: tuple[LaunchCost, ...]
    prediction: Prediction
    guessed: bool
    """Its time is only a roofline's, which is optimistic."""
    expected_s: float
    expected_costs: tuple[LaunchCost, ...]

    @classmethod
    def of(cls, candidate: Candidate, place: Place) -> Self:
        work = candidate.work()
        costs = tuple(map(place.launch_cost, work))
        whole = place.overheads.call(costs)
        guessed = whole.source == "uncalibrated"
        return cls(candidate, work, costs, whole, guessed, whole.predicted_s, costs)

    @property
    def name(self) -> str:
        return self.candidate.name

    @property
    def scratch_bytes(self) -> int:
        return sum(self.candidate.scratch().values())

    def repriced(self, place: Place) -> Self:
        """For reports alone."""
        costs = tuple(map(place.launch_cost, self.work))
        return self._replace(costs=costs, prediction=place.overheads.call(costs))

    def taking(self, seconds: float) -> Self:
        """Its launches share the surprise, since the host's overheads are known."""
        device_s = sum(cost.device_s for cost in self.costs)
        scale = max(0.0, 1 + (seconds - self.prediction.predicted_s) / (device_s or math.inf))
        costs = tuple(cost._replace(device_s=scale * cost.device_s) for cost in self.costs)
        return self._replace(guessed=False, expected_s=seconds, expected_costs=costs)


def fastest(options: Iterable[Option]) -> Option:
    """A guess never beats a time that is known."""
    return min(options, key=lambda each: (each.guessed, each.expected_s))


@dataclass(frozen=True, eq=False)
class Menu:
    """Steps with the same problem share one."""

    problem: Problem
    ranked: tuple[Option, ...]
    """The candidates that apply, predicted fastest first."""
    rejected: tuple[tuple[Candidate, str], ...] = ()
    pin: str | None = None
    room_bytes: float = math.inf
    """The scratch memory that the candidates were allowed."""
    winner: str = ""
    settled_by: str = "model"
    """`measured` or `cache`, where a race found the winner."""

    @property
    def allowed(self) -> Sequence[Option]:
        pin = self.pin
        return (
            [each for each in self.ranked if matches(pin, each.candidate)] if pin else self.ranked
        )

    def named(self, name: str) -> Option | None:
        return next((each for each in self.ranked if each.name == name), None)

    def won_by(
        self, winner: str, leader: Option, timings_s: Mapping[str, float], settled_by: str
    ) -> Self:
        """Timings count only against each other: a busy machine slows all that were timed, and
        that mustn't favour the others. So the model's leader keeps its time, and the rest scale."""
        winner_s = timings_s.get(winner, math.inf)
        ratios = {name: max(1.0, each / winner_s) for name, each in timings_s.items()}
        best_s = leader.expected_s / ratios.get(leader.name, 1.0)
        ratios[winner] = _EDGE
        ranked = tuple(
            x.taking(best_s * ratios[x.name]) if x.name in ratios else x for x in self.ranked
        )
        return replace(self, ranked=ranked, winner=winner, settled_by=settled_by)

    def without(self, failures: Mapping[str, str]) -> Self:
        """Once these candidates have failed, each for its reason."""
        failed = [(x.candidate, failures[x.name]) for x in self.ranked if x.name in failures]
        if not failed:
            return self
        kept = tuple(each for each in self.ranked if each.name not in failures)
        menu = replace(self, ranked=kept, rejected=(*self.rejected, *failed))
        if not menu.allowed:
            raise PlannerError(
                f"Every kernel{' that the pin allows' * bool(self.pin)} failed for "
                f"{self.problem.kind} {self.problem}. {failed[-1][0].name}: "
                f"{failed[-1][1].rstrip('.')}. `pl.verify` checks them all."
            )
        return menu


class Choice(NamedTuple):
    """What the scheduler took from a step's menu."""

    step: Step
    menu: Menu
    chosen: Option
    most_launches: int = 0
    """Set where the program as a whole can't afford more."""

    @property
    def allowed(self) -> Sequence[Option]:
        allowed, most = self.menu.allowed, self.most_launches
        return (most and [each for each in allowed if len(each.work) <= most]) or allowed

    @property
    def settled_by(self) -> str:
        return self.menu.settled_by if self.chosen.name == self.menu.winner else "model"

    @property
    def decided_by(self) -> str:
        return "pinned" if self.menu.pin else self.settled_by


def menu_for(
    step: Step,
    place: Place,
    pin: str | None = None,
    room_bytes: float = math.inf,
    wanted: str | None = None,
    every_way: bool = False,
) -> Menu:
    """Only the best ways to solve a sub-problem are ranked, unless `every_way`. The candidate named
    `wanted` is among them if it applies, however slow it looks."""
    verdicts = place.verdicts

    def shortlist(ways: Sequence[Compound]) -> Sequence[Compound]:
        def rank(way: Compound) -> tuple[int, float, frozenset[str]]:
            work = way.solver.work()
            costs = list(map(place.launch_cost, work))
            guessed = any(cost.source == "uncalibrated" for cost in costs)
            standing = 2 if verdicts.failure_of(way, step.problem) else guessed
            return standing, place.overheads.stream_s(costs), frozenset(x.kernel for x in work)

        best: dict[frozenset[str], Compound] = {}
        for ranked, way in sorted(((rank(x), x) for x in ways), key=lambda pair: pair[0][:2]):
            best.setdefault(ranked[2], way)
        named = (way for way in ways if way.name in (pin, wanted)) if pin or wanted else ()
        return list({way.name: way for way in (*list(best.values())[:_WAYS], *named)}.values())

    device, options, rejected = place.measured, [], []
    ways = list if every_way else shortlist
    offered = list(offers(step.problem, device, room_bytes, ways))
    # A tile that isn't offered, since it may spill, still runs for whoever names it.
    for name in filter(None, () if device.is_roomy else {pin, wanted}):
        if not any(matches(name, each) for each, _ in offered):
            others = offers(step.problem, replace(device, many_registers=True), room_bytes, ways)
            offered += (each for each in others if matches(name, each[0]))
    for candidate, reason in offered:
        if (reason := reason or verdicts.failure_of(candidate, step.problem)) is None:
            options.append(Option.of(candidate, place))
        else:
            rejected.append((candidate, reason))
    options.sort(key=lambda option: option.expected_s)
    menu = Menu(step.problem, tuple(options), tuple(rejected), pin, room_bytes)
    if not menu.allowed:
        raise _nothing_applies(step, place, menu)
    return menu


def _nothing_applies(step: Step, place: Place, menu: Menu) -> PlannerError:
    pin = menu.pin
    where = f"step {step.number} ({step.problem.kind} {step.problem}) on {place.info.id}"
    reasons = dict.fromkeys(why for each, why in menu.rejected if pin is None or matches(pin, each))
    if (pin is None or not menu.ranked) and operations([step.problem.op])[0].is_from_outside:
        found = f"each one {'; or '.join(reasons)}" if reasons else "none is registered there"
        mend = "Mend that" if reasons else "Register an Algorithm for it"
        return PlannerError(
            f"No kernel can run {where}: {found}. {mend}, or let its "
            'reference run with device=[..., "host"].'
        )
    if pin is None and (failed := [why for why in reasons if why.startswith(FAILED)]):
        return PlannerError(
            f"No kernel can run {where}, which is {place.info.with_driver}: one {failed[0]}. "
            "Update the driver, or choose another device."
        )
    if pin is None:
        return TooLargeError(
            f"No kernel can run {where}: each one {'; or '.join(reasons)}. "
            "Compute it in smaller parts, or choose another device."
        )
    why = f"it {'; or '.join(reasons)}" if reasons else "nothing of that name is offered there"
    strategies = ", ".join(dict.fromkeys(option.candidate.strategy for option in menu.ranked))
    return PlannerError(
        f"The pin {pin!r} can't apply to {where}: {why}. Pin one of the strategies {strategies}, "
        "or a kernel from plan.candidates()."
    )
