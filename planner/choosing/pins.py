"""Pins: which of a step's candidates the user allows."""

from collections.abc import Mapping, Sequence

from costmodels import PlannerError
from costmodels.errors import unknown
from kernels_cl.algorithm import Candidate
from kernels_cl.compound import Compound
from kernels_cl.registry import operations
from planner.lowering import Step

Pins = Mapping[str | int, str]

_NO_PIN = "autotune"


def pin_for(step: Step, pins: Pins) -> str | None:
    """A step's number goes before its operation's name."""
    pin = pins.get(step.number, pins.get(step.problem.kind))
    return None if pin in (None, _NO_PIN) else str(pin)


def check_pin_types(pins: object) -> None:
    if not isinstance(pins, Mapping) or not all(
        pin and isinstance(pin, str) for pin in pins.values()
    ):
        raise PlannerError(f'pin={pins!r} must map steps to names, like {{"matmul": "tiled"}}.')


def check_pins(pins: Pins, steps: Sequence[Step]) -> None:
    """A pin that names nothing in the plan is a mistake, not a no-op."""
    for key in pins:
        if isinstance(key, str):
            if key not in (names := [each.name for each in operations()]):
                raise unknown("operation to pin", key, names)
            if not any(step.problem.kind == key for step in steps):
                raise PlannerError(f"The plan has no {key} step to pin. Remove that pin.")
        elif key not in range(len(steps)):
            raise PlannerError(
                f"There is no step {key!r} to pin: the plan has {len(steps)}, numbered from 0."
            )


def matches(pin: str, candidate: Candidate) -> bool:
    if isinstance(candidate, Compound) and candidate.inner is None:
        pin = pin.partition("+")[0]
    return pin in (candidate.strategy, candidate.name)
