"""Ranks a step's candidates by predicted time. Nothing here touches a device."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

from calibration.verdicts import verdicts_of
from costmodels import BackendCostModel, DeviceInfo, PlannerError, Prediction, Work
from costmodels.errors import unknown
from kernels_cl.algorithm import Candidate
from kernels_cl.compound import Compound
from kernels_cl.offers import offers
from planner.lowering import Step

Pins = Mapping[str | int, str]

NO_PIN = "autotune"
KINDS = ("matmul", "conv2d", "conv_transpose2d", "reduce", "pool2d", "elementwise")
_WAYS = 3
"""How many of a sub-problem's best candidates are kept, each with different kernels."""


class Option(NamedTuple):
    candidate: Candidate
    work: tuple[Work, ...]
    prediction: Prediction

    @property
    def name(self) -> str:
        return self.candidate.name


@dataclass(frozen=True)
class Choice:
    step: Step
    ranked: tuple[Option, ...]
    """The candidates that apply, predicted fastest first."""
    rejected: tuple[tuple[Candidate, str], ...]
    chosen: Option
    pin: str | None
    settled_by: str
    """`model`, `measured` or `cache`: what chose among the candidates that the pin allows."""
    room_bytes: float = math.inf
    """The scratch memory that the candidates were allowed."""
    most_launches: int = 0
    """Set where the program as a whole can't afford more."""

    @property
    def decided_by(self) -> str:
        return "pinned" if self.pin else self.settled_by

    @property
    def allowed(self) -> Sequence[Option]:
        allowed = allowed_by(self.pin, self.ranked)
        if self.most_launches:
            return [each for each in allowed if len(each.work) <= self.most_launches] or allowed
        return allowed

    def without(self, failures: Mapping[str, str]) -> "Choice":
        """The choice once these candidates have failed, each for its reason."""
        if not failures:
            return self
        kept = tuple(each for each in self.ranked if each.name not in failures)
        failed = [(o.candidate, failures[o.name]) for o in self.ranked if o.name in failures]
        choice = replace(self, ranked=kept, rejected=(*self.rejected, *failed))
        if not choice.allowed:
            raise PlannerError(
                f"Every kernel{' that the pin allows' * bool(self.pin)} failed for "
                f"{self.step.problem}. {choice.rejected[-1][1]} `clplan verify` checks them all."
            )
        if self.chosen.name not in failures:
            return choice
        return replace(choice, chosen=leader(choice.allowed), settled_by="model")


def choose(
    step: Step,
    device: DeviceInfo,
    model: BackendCostModel,
    pin: str | None = None,
    room_bytes: float = math.inf,
    wanted: str | None = None,
    every_way: bool = False,
) -> Choice:
    """Only the best ways to solve a sub-problem are ranked, unless `every_way`. The candidate named
    `wanted` is among them if it applies, however slow it looks."""
    verdicts = verdicts_of(device)

    def shortlist(ways: Sequence[Compound]) -> Sequence[Compound]:
        def rank(way: Compound) -> tuple[int, float, frozenset[str]]:
            work = way.solver.work()
            predicted = model.predict(work)
            kernels = frozenset(each.kernel for each in work)
            doubt = 2 if verdicts.failure_of(way) else predicted.source == "uncalibrated"
            return doubt, predicted.predicted_s, kernels

        best: dict[frozenset[str], Compound] = {}
        for (*_, kernels), way in sorted(
            zip(map(rank, ways), ways, strict=True), key=lambda each: each[0][:2]
        ):
            best.setdefault(kernels, way)
        named = (way for way in ways if way.name in (pin, wanted)) if pin or wanted else ()
        return list({way.name: way for way in (*list(best.values())[:_WAYS], *named)}.values())

    options, rejected = [], []
    offered = offers(step.problem, device, room_bytes, list if every_way else shortlist)
    for candidate, reason in offered:
        if (reason := reason or verdicts.failure_of(candidate)) is None:
            work = candidate.work()
            options.append(Option(candidate, work, model.predict(work)))
        else:
            rejected.append((candidate, reason))
    options.sort(key=lambda option: option.prediction.predicted_s)

    allowed = allowed_by(pin, options)
    if not allowed:
        raise _nothing_applies(step, device, pin, options, rejected)
    return Choice(step, tuple(options), tuple(rejected), leader(allowed), pin, "model", room_bytes)


def leader(ranked: Sequence[Option]) -> Option:
    """A roofline is optimistic, so a kernel without coefficients mustn't win on it."""
    return next((each for each in ranked if each.prediction.source != "uncalibrated"), ranked[0])


def pin_for(step: Step, pins: Pins) -> str | None:
    """A step's number goes before its operation's name."""
    pin = pins.get(step.number, pins.get(step.problem.kind))
    return None if pin in (None, NO_PIN) else str(pin)


def allowed_by(pin: str | None, options: Sequence[Option]) -> Sequence[Option]:
    return [option for option in options if _matches(pin, option.candidate)] if pin else options


def check_pin_types(pins: object) -> None:
    if not isinstance(pins, Mapping) or not all(
        pin and isinstance(pin, str) for pin in pins.values()
    ):
        raise PlannerError(f'pin={pins!r} must map steps to names, like {{"matmul": "tiled"}}.')


def check_pins(pins: Pins, steps: Sequence[Step]) -> None:
    """A pin that names nothing in the plan is a mistake, not a no-op."""
    for key in pins:
        if isinstance(key, str):
            if key not in (
                names := list(dict.fromkeys([*KINDS, *(step.problem.kind for step in steps)]))
            ):
                raise unknown("operation to pin", key, names)
            if not any(step.problem.kind == key for step in steps):
                raise PlannerError(f"The plan has no {key} step to pin. Remove that pin.")
        elif key not in range(len(steps)):
            raise PlannerError(
                f"There is no step {key!r} to pin: the plan has {len(steps)}, numbered from 0."
            )


def _matches(pin: str, candidate: Candidate) -> bool:
    if isinstance(candidate, Compound) and candidate.inner is None:
        pin = pin.partition("+")[0]
    return pin in (candidate.strategy, candidate.name)


def _nothing_applies(
    step: Step,
    device: DeviceInfo,
    pin: str | None,
    options: Sequence[Option],
    rejected: Sequence[tuple[Candidate, str]],
) -> PlannerError:
    where = f"step {step.number} ({step.problem.kind} {step.problem}) on {device.id}"
    reasons = dict.fromkeys(why for each, why in rejected if pin is None or _matches(pin, each))
    if pin is None:
        return PlannerError(
            f"No kernel can run {where}: each one {'; or '.join(reasons)}. "
            "Compute it in smaller parts, or choose another device."
        )
    why = f"it {'; or '.join(reasons)}" if reasons else "nothing of that name is offered there"
    strategies = ", ".join(dict.fromkeys(option.candidate.strategy for option in options))
    return PlannerError(
        f"The pin {pin!r} can't apply to {where}: {why}. Pin one of the strategies {strategies}, "
        "or a kernel from plan.candidates()."
    )
