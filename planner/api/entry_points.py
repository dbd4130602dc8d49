"""`plan`, and the questions that the model answers without making one."""

import math
import os
from collections.abc import Callable, Sequence
from functools import partial
from numbers import Real
from typing import Any

import numpy as np

from costmodels import BackendCostModel, PlannerError
from costmodels.errors import unknown
from kernels_cl.algorithm import PRECISIONS
from kernels_cl.runtime.opencl import Array
from planner.api.collector import fewer_full_collections
from planner.api.pipeline import EFFORTS, Decided, Decider, Options
from planner.api.plans import Plan
from planner.choosing.journal import Journal
from planner.choosing.menus import Pins, check_pin_types
from planner.choosing.places import DeviceName, Devices, Target, targets
from planner.ir.graph import Graph
from planner.ir.layouts import planned_layout
from planner.passes import AutoParallelization, OptimizationPass, default_passes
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
    device: Devices | BackendCostModel = "auto",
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
    """Trace `fn` once on the shapes, types and layouts of `args`, and decide how to run it.

    `args` are NumPy arrays, pyopencl arrays or `Spec`s; their values are never read. Arrays that
    `fn` closes over are copied, and become constants of the plan.
    """
    for name in unknown_options:
        raise unknown("option", name, _OPTIONS)
    if effort not in EFFORTS:
        raise unknown("effort", effort, EFFORTS)
    if precision not in PRECISIONS:
        raise unknown("precision", precision, PRECISIONS)
    if tune_budget is not None and not (isinstance(tune_budget, Real) and tune_budget >= 0):
        raise PlannerError(f"tune_budget={tune_budget!r} isn't seconds. Give a number, 0 or more.")
    if memory_limit is not None and not (
        isinstance(memory_limit, Real) and 1 <= memory_limit < math.inf and memory_limit is not True
    ):
        raise PlannerError(f"memory_limit={memory_limit!r} isn't bytes. Give a number, like 2**30.")
    if parallel not in (True, False):
        raise PlannerError(f"parallel={parallel!r} must be True or False.")
    if isinstance(device, BackendCostModel):
        if effort == "exhaustive":
            raise PlannerError(
                'effort="exhaustive" measures, and device= is only a cost model. Name a device.'
            )
        effort = "estimate"
    pins = {} if pin is None else pin
    check_pin_types(pins)
    passes = _checked(passes, parallel)

    budget = None if tune_budget is None else float(tune_budget)
    limit = None if memory_limit is None else int(memory_limit)
    on_queues = any(isinstance(each, AutoParallelization) for each in passes)
    spread = isinstance(device, list | tuple)
    options = Options(effort, budget, dict(pins), limit, on_queues, spread, precision)
    with fewer_full_collections():
        graph, journal = _traced(fn, args), Journal(log)
        decider = _decider(options, device, args)
        ways = decider.fastest(graph, passes)
    return Plan(options, decider.settled(ways, journal), journal.events)


def estimate_graph_cost(
    fn: Callable[..., Any], *args: Any, device: Devices | BackendCostModel = "auto"
) -> float:
    """The predicted seconds of one call, with the transfers of NumPy arguments and results.

    `device` may be a cost model, to price the function for a machine that isn't here.
    """
    return _estimated(fn, args, device, isinstance(device, list | tuple)).total_s


def pick_best_device(fn: Callable[..., Any], *args: Any, device: Devices = "auto") -> str:
    """The id of the one device, of those that `device` allows, with the least estimated cost."""
    return _estimated(fn, args, device, spread=False).targets[0].info.id


def _estimated(
    fn: Callable[..., Any], args: Sequence[Any], device: Devices | BackendCostModel, spread: bool
) -> Decided:
    graph = _traced(fn, args)
    decider = _decider(Options("estimate", None, {}, None, True, spread), device, args)
    decided = decider.fastest(graph, default_passes())[0]
    decider.warn_of_guesses(decided)
    return decided


def _checked(passes: object, parallel: bool) -> list[OptimizationPass]:
    given = default_passes() if passes is None else passes
    if not isinstance(given, Sequence) or not all(isinstance(x, OptimizationPass) for x in given):
        raise PlannerError(
            f"passes={passes!r} isn't a list of passes. Start from planner.passes.default_passes()."
        )
    return [each for each in given if parallel or not isinstance(each, AutoParallelization)]


def _traced(fn: Callable[..., Any] | Graph, args: Sequence[Any]) -> Graph:
    if isinstance(fn, Graph):
        return fn
    check_callable(fn)
    layouts = [planned_layout(arg, position) for position, arg in enumerate(args)]
    scalars = [position for position, arg in enumerate(args) if isinstance(arg, np.generic)]
    return traced_without_draws(fn, partial(trace, fn, layouts, scalars))


def _decider(options: Options, device: Devices | BackendCostModel, args: Sequence[Any]) -> Decider:
    """Arrays that are on a device already settle where calls start and end, if `device` allows."""
    on_host = [not isinstance(arg, Array) for arg in args]
    if isinstance(device, BackendCostModel):
        absent = [Target(device.info(), model=device)]
        return Decider(options, absent, absent, on_host)
    queue = next((arg.queue for arg in args if isinstance(arg, Array) and arg.queue), None)
    names: Sequence[DeviceName] = device if isinstance(device, list | tuple) else [device]
    theirs = [] if queue is None else targets(queue)
    homes = [
        x for x in theirs if any(each in ("auto", x.info.kind, x.info.id, x.info) for each in names)
    ]
    if homes and not options.spread:
        return Decider(options, homes, homes, on_host)
    allowed = [homes[0] if homes and x.info == homes[0].info else x for x in targets(device)]
    homes = homes or [each for each in allowed if each in theirs] or allowed
    return Decider(options, list(dict.fromkeys(homes + allowed)), homes, on_host)
