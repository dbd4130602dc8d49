"""`plan`: from a function to a `Plan`."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from pyopencl.array import Array

from calibration.store import cost_model_of
from calibration.workbench import Workbench
from costmodels import PlannerError
from costmodels.errors import unknown
from planner.graph import Spec
from planner.layouts import planned_layout
from planner.lowering import Program, lower
from planner.machine import DeviceName, Target, targets, warn_uncalibrated
from planner.passes import optimise
from planner.plans import Plan
from planner.schedule import Schedule, estimate, transfers_s
from planner.selection import Pins, check_pins
from planner.tracing import trace
from planner.tuning import choose_exhaustively

EFFORTS = ("estimate", "exhaustive")


def plan(
    fn: Callable[..., Any],
    *args: Any,
    device: DeviceName = "auto",
    effort: str = "estimate",
    pin: Pins | None = None,
    **unknown_options: object,
) -> Plan:
    """Trace `fn` once on the shapes, types and layouts of `args`, and decide how to run it.

    `args` are NumPy arrays, pyopencl arrays or `Spec`s; their values are never read. Arrays that
    `fn` closes over are copied, and become constants of the plan.
    """
    for name in unknown_options:
        raise unknown("option", name, ("device", "effort", "pin"))
    if effort not in EFFORTS:
        raise unknown("effort", effort, EFFORTS)
    if not callable(fn):
        raise PlannerError(f"plan takes a function first, not a {type(fn).__name__}: plan(fn, x).")
    pins = {} if pin is None else pin

    layouts = [planned_layout(arg, position) for position, arg in enumerate(args)]
    graph = trace(fn, [Spec(layout.shape, layout.dtype) for layout in layouts])
    program = lower(optimise(graph), layouts)
    check_pins(pins, program.steps)

    target, schedule = _fastest(program, _targets_for(device, args), args, pins)
    if effort == "exhaustive":
        choices = choose_exhaustively(Workbench(target.session()), schedule.choices)
        schedule = Schedule.of(program, target.info, cost_model_of(target.info), choices)
    if program.steps and schedule.prediction.source == "uncalibrated":
        warn_uncalibrated(target.info.id)
    return Plan(schedule, target)


def _targets_for(device: DeviceName, args: Sequence[Any]) -> list[Target]:
    """Arrays that are on a device already settle the choice, if `device` allows it."""
    queue = next((arg.queue for arg in args if isinstance(arg, Array) and arg.queue), None)
    if queue is not None and isinstance(device, str):
        (theirs,) = targets(queue)
        if device in ("auto", theirs.info.kind, theirs.info.id):
            return [theirs]
    return targets(device)


def _fastest(
    program: Program, allowed: Sequence[Target], args: Sequence[Any], pins: Pins
) -> tuple[Target, Schedule]:
    """A guessed time never beats a calibrated one. A device that can't run it is passed over."""
    on_host = [isinstance(arg, np.ndarray | np.generic) for arg in args]
    ranked, errors = [], []
    for target in allowed:
        model = cost_model_of(target.info)
        try:
            schedule = estimate(program, target.info, model, pins)
        except PlannerError as error:
            errors.append(error)
            continue
        seconds = schedule.prediction.predicted_s + transfers_s(program, model, on_host)
        ranked.append(((schedule.prediction.source == "uncalibrated", seconds), target, schedule))
    if not ranked:
        raise errors[0] if len(errors) == 1 else PlannerError(" ".join(map(str, errors)))
    return min(ranked, key=lambda entry: entry[0])[1:]
