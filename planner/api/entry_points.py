"""`plan`, and the questions that the model answers without making one."""

import os
from collections.abc import Callable, Sequence
from typing import Any

import optree

from calibration.machines import path_of
from costmodels import PlannerError
from costmodels.errors import unknown
from kernels_cl.runtime.opencl import Array
from planner.api.carrying import Carry
from planner.api.options import check_weights, checked_options
from planner.api.pipeline import Pipeline, Setting, is_guess
from planner.api.plans import Plan
from planner.api.sources import Source, source_of, takes_keyword
from planner.choosing.pins import Pins
from planner.choosing.places import Device, Devices, Place, places_of
from planner.common.paths import check_apart
from planner.execution.weights import Weights
from planner.ir.graph import Graph
from planner.passes import OptimizationPass
from planner.reporting.current import current
from planner.tracing.refusals import check_callable

OPTIONS = (
    *("device", "effort", "tune_budget", "pin", "precision"),
    *("memory_limit", "log", "parallel", "passes", "carry", "weights"),
)


def plan(
    fn: Callable[..., Any] | Source | Graph,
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
    carry: Carry | None = None,
    weights: Any = None,
    **keywords: Any,
) -> Plan:
    """Trace `fn` on the shapes, types and layouts of `args`, and decide how to run it.

    `args` are NumPy arrays, pyopencl arrays, `Spec`s and Python numbers, which may be nested in
    tuples, lists and dicts; their values are never read. So are the `keywords` that `fn` takes.
    Arrays that `fn` closes over are copied, and become constants of the plan.
    """
    for name in (each for each in keywords if not takes_keyword(fn, each)):
        raise unknown("option", name, OPTIONS)
    options = effort, tune_budget, pin, precision, memory_limit, parallel, passes
    checked_options(device, *options)
    # Examples of a parameter of this name are arrays or numbers.
    if not isinstance(weights, str | None) and takes_keyword(fn, "weights"):
        keywords["weights"], weights = weights, None
    check_weights(weights)
    source = _source(fn, args, keywords, carry).narrowed(weights)
    return Plan(source, setting_for((args, keywords), device, *options, log=log))


def setting_for(
    examples: Any, device: Devices = "auto", *options: Any, log: Any = None, **named: Any
) -> Setting:
    checked = checked_options(device, *options, **named)
    arrays = [each for each in optree.tree_leaves(examples) if hasattr(each, "shape")]
    allowed, homes = _places(device, arrays)
    if checked.effort == "exhaustive" and any(place.given is not None for place in allowed):
        raise PlannerError(
            'effort="exhaustive" measures, and device= is only a cost model. Name a device.'
        )
    if log is not None:
        check_apart("log=", log, [path_of(x.info.id) for x in allowed if x.given])
    on_host = [not isinstance(each, Array) for each in arrays]
    return Setting(checked, allowed, homes, on_host, Weights(), log)


def estimate_graph_cost(fn: Callable[..., Any], *args: Any, device: Devices = "auto") -> float:
    """The predicted seconds of one call, with the transfers of NumPy arguments and results.

    `device` may be a machine that isn't here: a cost model, an export or a data sheet.
    """
    pipeline, graph = _pipeline(fn, args, device)
    schedule = pipeline.estimated(graph)[0].schedule
    pipeline.warn_of_guesses(schedule)
    return pipeline.total_s(current(schedule))


def pick_best_device(fn: Callable[..., Any], *args: Any, device: Devices = "auto") -> str:
    """The id of the one device, of those that `device` allows, with the least estimated cost."""
    pipeline, graph = _pipeline(fn, args, device)
    schedules = [way.schedule for way in pipeline.singles(graph)]
    best = min(schedules, key=lambda each: (is_guess(each), pipeline.total_s(current(each))))
    pipeline.warn_of_guesses(best)
    return best.places[0].info.id


def _pipeline(
    fn: Callable[..., Any], args: Sequence[Any], device: Devices
) -> tuple[Pipeline, Graph]:
    source = _source(fn, args, {}, None)
    if source.graph is None or source.signature.open_axes:
        raise PlannerError("A cost is for fixed shapes. Give each named size a number.")
    return setting_for(args, device).pipeline(), source.graph


def _source(fn: Any, args: Sequence[Any], keywords: dict[str, Any], carry: Carry | None) -> Source:
    if isinstance(fn, Source | Graph):
        return fn if isinstance(fn, Source) else Source.of(fn)
    check_callable(fn)
    return source_of(fn, args, keywords, carry)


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
