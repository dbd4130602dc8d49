"""`load`: from a saved plan to a `Plan`, as it was or planned again."""

import contextlib
import copyreg
import os
import warnings
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from calibration import files
from costmodels import PlannerError, PlannerWarning
from kernels_cl.host import HOST
from planner.api.checks import vetted
from planner.api.pipeline import Setting, Way
from planner.api.plans import Plan
from planner.api.saved_plans import Saved, kernel_keys, loads
from planner.choosing.menus import Choice, fastest, menu_for
from planner.choosing.pins import Pins
from planner.choosing.places import Devices, Place, places_of
from planner.execution.weights import Weights
from planner.ir.graph import Graph
from planner.lowering import lower
from planner.lowering.host_steps import HostCall, HostStep
from planner.scheduling.crossings import with_transfers
from planner.scheduling.estimator import Estimator
from planner.scheduling.schedule import Schedule


def load(path: str | os.PathLike[str], *, device: Devices = "auto", replan: bool = True) -> Plan:
    """A plan that `Plan.save` wrote.

    On the same kinds of device and driver it makes the same choices, and measures nothing.
    Elsewhere it is planned again with the pins that can apply, and a warning says what differs.
    Without `replan`, that is an error.
    """
    return restore(files.read(Path(path)), str(path), device, replan)


def restore(
    data: bytes, source: str = "The pickle", device: Devices = "auto", replan: bool = True
) -> Plan:
    """Pickles name this function, so it has to stay where it is."""
    saved = loads(data, source)
    if device == "auto" and (hosts := [each.id == HOST for each in saved.devices]).count(True):
        device = HOST if all(hosts) else ["auto", HOST] if saved.options.spread else device
    allowed = places_of(device)
    is_helped = saved.graph and saved.graph.has("host") and not saved.options.spread
    helpers = places_of(HOST) if is_helped else []
    same = _matching(saved, [*allowed, *helpers])
    places = same[: 1 if helpers else None] or allowed
    on_host = [True] * len(saved.source.signature.labels)

    def setting(pins: Pins) -> Setting:
        homes = places[:1] if same and saved.graph is None else places
        return Setting(replace(saved.options, pins=pins), places, homes, on_host, Weights())

    def planned(pins: Pins, way: Way | None = None) -> Plan:
        plan = Plan(saved.source, setting(pins), way)
        plan._state.reset(saved.state)
        return plan

    if saved.graph is None and not replan:
        raise PlannerError(
            f"{source} has open sizes, whose kernels are chosen where it runs. Save plan.at(...), "
            "or load it without replan=False."
        )
    if same and saved.graph is None:
        return planned(saved.options.pins)
    found = (
        _as_saved(saved, saved.graph, same)
        if same and saved.graph
        else _other_devices(saved, allowed)
    )
    if isinstance(found, Schedule) and saved.graph:
        checked = vetted(found)
        if replan or checked is found:
            return planned(saved.options.pins, Way(saved.graph, checked))
        found = "with a kernel that has failed its check here"
    if not replan:
        raise PlannerError(f"{source} was planned {found}. Load it without replan=False.")

    def applies(pins: Pins) -> bool:
        trial = setting(pins)
        with contextlib.suppress(PlannerError):
            return bool(
                Plan(
                    saved.source, trial._replace(options=replace(trial.options, effort="estimate"))
                )
            )
        return False

    pins, dropped = dict(saved.options.pins), ""
    if pins and not applies(pins):
        pins = {}
        for key, pin in saved.options.pins.items():
            if applies(pins | {key: pin}):
                pins[key] = pin
            else:
                dropped += f" Its pin {key!r}: {pin!r} can't apply here, and is dropped."
    warnings.warn(
        f"{source} was planned {found}. So it is planned again, and its results may differ in "
        f"their last bits.{dropped}",
        PlannerWarning,
        stacklevel=3,
    )
    return planned(pins)


def _other_devices(saved: Saved, allowed: Sequence[Place]) -> str:
    theirs, ours = [x.name for x in saved.devices], [x.info.with_driver for x in allowed]
    alike = ", with another instruction set or number of units" * {*theirs}.issubset(ours)
    return f"for {' and '.join(theirs)}, and here is {' and '.join(ours)}{alike}"


def _matching(saved: Saved, allowed: Sequence[Place]) -> list[Place]:
    """A device of the same kind for each that the plan ran on, or none."""
    found: list[Place] = []
    for wanted in saved.devices:
        same = [x for x in allowed if x.info.fingerprint == wanted.fingerprint and x not in found]
        if not same:
            return []
        found.append(next((each for each in same if each.info.id == wanted.id), same[0]))
    return found


def _as_saved(saved: Saved, graph: Graph, same: Sequence[Place]) -> Schedule | str:
    """Or what differs: a saved candidate is no longer offered, or its kernels have changed."""
    program = lower(graph, len(same) == 1, saved.options.precision)
    own = [step for step in program.steps if not isinstance(step.problem, HostStep)]
    if len(saved.choices) != len(own):
        return f"in {len(saved.choices)} steps, and takes {len(own)} now"
    menus, slots, left, placement = [], saved.slots, iter(saved.choices), []
    for step in program.steps:
        if isinstance(step.problem, HostStep):
            kinds = [place.info.kind for place in same]
            placement.append(kinds.index(HOST) if isinstance(step.problem, HostCall) else 0)
            estimator = Estimator(same[placement[-1]], precision=saved.options.precision)
            menus.append(estimator.menu(step))
            continue
        placement.append((kept := next(left)).place)
        menu = menu_for(step, same[kept.place], room_bytes=kept.room_bytes, wanted=kept.name)
        if (option := menu.named(kept.name)) is None:
            why = next((why for x, why in menu.rejected if x.name == kept.name), "isn't offered")
            return f"with {kept.name} for step {step.number}, which {why}"
        if kernel_keys(option) != kept.kernels:
            return f"with {kept.name} for step {step.number}, whose kernels have changed since"
        menu = menu.won_by(kept.name, fastest(menu.ranked), {}, kept.settled_by)
        menus.append(replace(menu, pin=kept.pin))
    if len(same) > 1:
        program, menus, slots = with_transfers(program, same, menus, placement)
    pairs = zip(program.steps, menus, strict=True)
    choices = [Choice(step, menu, fastest(menu.ranked)) for step, menu in pairs]
    return Schedule.of(program, same, choices, slots, saved.options.memory_limit)


# Pickles name `restore`, so it stays here.
copyreg.pickle(Plan, lambda plan: (restore, (plan._dumps(),)))
