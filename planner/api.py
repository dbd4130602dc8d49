"""`plan` and `load`: from a function or a file to a `Plan`."""

import math
import os
import warnings
from collections.abc import Callable, Sequence
from dataclasses import replace
from numbers import Real
from pathlib import Path
from typing import Any

import numpy as np
from pyopencl.array import Array

from calibration import files
from calibration.store import cost_model_of
from costmodels import DeviceInfo, PlannerError, PlannerWarning
from costmodels.errors import unknown
from planner.graph import Spec
from planner.layouts import planned_layout
from planner.lowering import Program, lower
from planner.machine import DeviceName, Target, targets, warn_uncalibrated
from planner.passes import optimise
from planner.plans import Plan
from planner.saving import Recipe, Saved, kernel_keys, loads
from planner.schedule import Schedule, estimate, transfers_s
from planner.selection import Pins, check_pins, choose, pin_for
from planner.tracing import trace
from planner.tuning.events import Journal
from planner.tuning.tuner import Tuner

EFFORTS = ("estimate", "close_calls", "exhaustive")
_OPTIONS = ("device", "effort", "tune_budget", "pin", "memory_limit", "log")
_BUDGETS_S = {"close_calls": 2.0, "exhaustive": math.inf}


def plan(
    fn: Callable[..., Any],
    *args: Any,
    device: DeviceName = "auto",
    effort: str = "close_calls",
    tune_budget: float | None = None,
    pin: Pins | None = None,
    memory_limit: int | None = None,
    log: str | os.PathLike[str] | None = None,
    **unknown_options: object,
) -> Plan:
    """Trace `fn` once on the shapes, types and layouts of `args`, and decide how to run it.

    `args` are NumPy arrays, pyopencl arrays or `Spec`s; their values are never read. Arrays that
    `fn` closes over are copied, and become constants of the plan.
    """
    for name in unknown_options:
        raise unknown("option", name, _OPTIONS)
    if effort not in EFFORTS:
        raise unknown("effort", effort, EFFORTS)
    if tune_budget is not None and not (isinstance(tune_budget, Real) and tune_budget >= 0):
        raise PlannerError(f"tune_budget={tune_budget!r} isn't seconds. Give a number, 0 or more.")
    if memory_limit is not None and not (
        isinstance(memory_limit, Real) and 1 <= memory_limit < math.inf and memory_limit is not True
    ):
        raise PlannerError(f"memory_limit={memory_limit!r} isn't bytes. Give a number, like 2**30.")
    if not callable(fn):
        raise PlannerError(f"plan takes a function first, not a {type(fn).__name__}: plan(fn, x).")
    pins = {} if pin is None else pin

    layouts = tuple(planned_layout(arg, position) for position, arg in enumerate(args))
    graph = optimise(trace(fn, [Spec(layout.shape, layout.dtype) for layout in layouts]))
    program = lower(graph, layouts)
    check_pins(pins, program.steps)
    budget = None if tune_budget is None else float(tune_budget)
    limit = None if memory_limit is None else int(memory_limit)
    recipe = Recipe(graph, layouts, effort, budget, dict(pins), limit)
    on_host = [isinstance(arg, np.ndarray | np.generic) for arg in args]
    return _decide(recipe, program, _targets_for(device, args), on_host, Journal(log))


def load(path: str | os.PathLike[str], *, device: DeviceName = "auto") -> Plan:
    """A plan that `Plan.save` wrote.

    On the same kind of device and driver it makes the same choices, and measures nothing.
    Elsewhere it is planned again, with a warning.
    """
    return restore(files.read(Path(path)), str(path), device)


def restore(data: bytes, source: str = "The pickle", device: DeviceName = "auto") -> Plan:
    """Pickles name this function, so it has to stay where it is."""
    saved = loads(data, source)
    recipe, allowed = saved.recipe, targets(device)
    program = lower(recipe.graph, recipe.layouts)
    same = [target for target in allowed if target.info.fingerprint == saved.fingerprint]
    if same:
        target = min(same, key=lambda each: each.info.id != saved.device_id)
        schedule = _as_saved(saved, program, target.info)
        if schedule is not None:
            return Plan(recipe, schedule, target, [])
    why = "kernels that have changed since" if same else saved.device_name
    dropped = " Its pins are dropped." if recipe.pins else ""
    warnings.warn(
        f"{source} was planned for {why}, so it is planned again, and its results may differ in "
        f"their last bits.{dropped}",
        PlannerWarning,
        stacklevel=3,
    )
    on_host = [False] * len(recipe.layouts)
    return _decide(replace(recipe, pins={}), program, same or allowed, on_host, Journal())


def _as_saved(saved: Saved, program: Program, device: DeviceInfo) -> Schedule | None:
    """None if a saved candidate is no longer offered, or its kernels aren't what they were."""
    model = cost_model_of(device)
    if len(saved.choices) != len(program.steps):
        return None
    choices = []
    for step, (name, settled_by, keys, room) in zip(program.steps, saved.choices, strict=True):
        choice = choose(step, device, model, room_bytes=room, wanted=name)
        option = next((each for each in choice.ranked if each.name == name), None)
        if option is None or kernel_keys(option) != keys:
            return None
        pin = pin_for(step, saved.recipe.pins)
        choices.append(replace(choice, chosen=option, pin=pin, settled_by=settled_by))
    return Schedule.of(program, device, model, choices, saved.recipe.memory_limit)


def _decide(
    recipe: Recipe,
    program: Program,
    allowed: Sequence[Target],
    on_host: Sequence[bool],
    journal: Journal,
) -> Plan:
    target, schedule = _fastest(program, allowed, on_host, recipe)
    if recipe.effort != "estimate":
        model = cost_model_of(target.info)
        budget_s = _BUDGETS_S[recipe.effort] if recipe.tune_budget is None else recipe.tune_budget
        tuner = Tuner(target.info, target.session, model, journal, budget_s)
        choices = tuner.settle(schedule.choices, exhaustive=recipe.effort == "exhaustive")
        schedule = Schedule.of(program, target.info, model, choices, recipe.memory_limit)
    for choice in schedule.choices:
        journal.decided(choice)
    if program.steps and schedule.prediction.source == "uncalibrated":
        warn_uncalibrated(target.info.id)
    return Plan(recipe, schedule, target, journal.events)


def _targets_for(device: DeviceName, args: Sequence[Any]) -> list[Target]:
    """Arrays that are on a device already settle the choice, if `device` allows it."""
    queue = next((arg.queue for arg in args if isinstance(arg, Array) and arg.queue), None)
    if queue is not None and isinstance(device, str):
        (theirs,) = targets(queue)
        if device in ("auto", theirs.info.kind, theirs.info.id):
            return [theirs]
    return targets(device)


def _fastest(
    program: Program, allowed: Sequence[Target], on_host: Sequence[bool], recipe: Recipe
) -> tuple[Target, Schedule]:
    """A guessed time never beats a calibrated one. A device that can't run it is passed over."""
    ranked, errors = [], []
    for target in allowed:
        model = cost_model_of(target.info)
        try:
            options = recipe.pins, recipe.memory_limit, recipe.effort == "exhaustive"
            schedule = estimate(program, target.info, model, *options)
        except PlannerError as error:
            errors.append(error)
            continue
        seconds = schedule.prediction.predicted_s + transfers_s(program, model, on_host)
        ranked.append(((schedule.prediction.source == "uncalibrated", seconds), target, schedule))
    if not ranked:
        raise errors[0] if len(errors) == 1 else PlannerError(" ".join(map(str, errors)))
    return min(ranked, key=lambda entry: entry[0])[1:]
