"""`plan`, and the questions that the model answers without making one."""

import os
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from costmodels import PlannerError
from costmodels.errors import unknown
from kernels_cl.runtime.opencl import Array
from planner.api.options import Options, checked_options
from planner.api.pipeline import Pipeline
from planner.api.plans import Plan
from planner.choosing.journal import Journal
from planner.choosing.pins import Pins
from planner.choosing.places import Device, Devices, Place, places_of
from planner.ir.graph import Graph
from planner.ir.layouts import planned_layout
from planner.passes import OptimizationPass
from planner.scheduling.schedule import Schedule
from planner.tracing import trace
from planner.tracing.randomness import traced_without_draws
from planner.tracing.refusals import check_callable

_OPTIONS = (
    *("device", "effort", "tune_budget", "pin", "precision"),
    *("memory_limit", "log", "parallel", "passes"),
)


def plan(
    fn: Callable[..., Any] | Graph,
    *args: Any,
    device: Devices = "auto",
    effort: str = "close_calls",
    tune_budget: float | None = None,
    pin: Pins | None = None,
    precision: str = "fp32",
    memory_limit: int | None = None,
    log: str | os.PathLike[str] | None = None,
    parallel: bool = True,
    passes: Sequence[OptimizationPass] | None = None,
    **unknown_options: object,
) -> Plan:
    """Trace `fn` on the shapes, types and layouts of `args`, and decide how to run it.

    `args` are NumPy arrays, pyopencl arrays or `Spec`s; their values are never read. Arrays that
    `fn` closes over are copied, and become constants of the plan.
    """
    for name in unknown_options:
        raise unknown("option", name, _OPTIONS)
    options = checked_options(
        device, effort, tune_budget, pin, precision, memory_limit, parallel, passes
    )
    source, journal = _traced(fn, args), Journal(log)
    allowed, homes = _places(device, args)
    if effort == "exhaustive" and any(place.given is not None for place in allowed):
        raise PlannerError(
            'effort="exhaustive" measures, and device= is only a cost model. Name a device.'
        )
    pipeline = Pipeline(options, allowed, homes, [not isinstance(x, Array) for x in args])
    way = pipeline.settled(pipeline.estimated(source), journal)
    return Plan(source.pruned(), options, way, journal.events)


def estimate_graph_cost(fn: Callable[..., Any], *args: Any, device: Devices = "auto") -> float:
    """The predicted seconds of one call, with the transfers of NumPy arguments and results.

    `device` may be a cost model, to price the function for a machine that isn't here.
    """
    return _estimated(fn, args, device, checked_options(device))[1]


def pick_best_device(fn: Callable[..., Any], *args: Any, device: Devices = "auto") -> str:
    """The id of the one device, of those that `device` allows, with the least estimated cost."""
    options = replace(checked_options(device), spread=False)
    return _estimated(fn, args, device, options)[0].places[0].info.id


def _estimated(
    fn: Callable[..., Any], args: Sequence[Any], device: Devices, options: Options
) -> tuple[Schedule, float]:
    source, on_host = _traced(fn, args), [not isinstance(each, Array) for each in args]
    pipeline = Pipeline(options, *_places(device, args), on_host)
    schedule = pipeline.estimated(source)[0].schedule
    pipeline.warn_of_guesses(schedule)
    return schedule, pipeline.total_s(schedule)


def _traced(fn: Callable[..., Any] | Graph, args: Sequence[Any]) -> Graph:
    if isinstance(fn, Graph):
        return fn
    check_callable(fn)
    layouts = [planned_layout(arg, position) for position, arg in enumerate(args)]
    scalars = [position for position, arg in enumerate(args) if isinstance(arg, np.generic)]
    return traced_without_draws(fn, partial(trace, fn, layouts, scalars))


def _places(device: Devices, args: Sequence[Any]) -> tuple[list[Place], list[Place]]:
    """Those that `device` allows, and those where calls may start and end. Arrays that are on a
    device already settle that, if it is allowed."""
    queue = next((arg.queue for arg in args if isinstance(arg, Array) and arg.queue), None)
    names: Sequence[Device] = device if isinstance(device, list | tuple) else [device]
    theirs = [] if queue is None else places_of(queue)
    homes = [
        x for x in theirs if any(each in ("auto", x.info.kind, x.info.id, x.info) for each in names)
    ]
    if homes and not isinstance(device, list | tuple):
        return homes, homes
    allowed = [homes[0] if homes and x.info == homes[0].info else x for x in places_of(device)]
    homes = homes or [each for each in allowed if each in theirs] or allowed
    return list(dict.fromkeys(homes + allowed)), homes
