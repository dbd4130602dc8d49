"""`load`: from a saved plan to a `Plan`, as it was or planned again."""

import os
import warnings
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from calibration import files
from costmodels import PlannerWarning
from kernels_cl.host import HOST
from planner.deciding import Decided, Decider
from planner.lowering import lower
from planner.machine import Devices, Target, targets
from planner.passes import AutoParallelization, ChannelsLast
from planner.placement import split
from planner.plans import Plan
from planner.saving import Saved, kernel_keys, loads
from planner.schedule import Schedule
from planner.selection import choose
from planner.tuning.events import Journal


def load(path: str | os.PathLike[str], *, device: Devices = "auto") -> Plan:
    """A plan that `Plan.save` wrote.

    On the same kinds of device and driver it makes the same choices, and measures nothing.
    Elsewhere it is planned again, with a warning.
    """
    return restore(files.read(Path(path)), str(path), device)


def restore(data: bytes, source: str = "The pickle", device: Devices = "auto") -> Plan:
    """Pickles name this function, so it has to stay where it is."""
    saved = loads(data, source)
    if device == "auto" and (on_host := [each.id == HOST for each in saved.devices]).count(True):
        device = HOST if all(on_host) else ["auto", HOST]
    allowed = targets(device)
    same = _matching(saved, allowed)
    if same and (schedule := _as_saved(saved, same)) is not None:
        return Plan(saved.options, Decided(saved.graph, schedule, tuple(same), 0.0), [])
    why = "kernels that have changed since" if same else " and ".join(x.name for x in saved.devices)
    dropped = " Its pins are dropped." if saved.options.pins else ""
    warnings.warn(
        f"{source} was planned for {why}, so it is planned again, and its results may differ in "
        f"their last bits.{dropped}",
        PlannerWarning,
        stacklevel=3,
    )
    options, journal, allowed = replace(saved.options, pins={}), Journal(), same or allowed
    decider = Decider(options, allowed, allowed, [True] * len(saved.graph.inputs))
    passes = [ChannelsLast(), *[AutoParallelization()] * options.parallel]
    ways = decider.fastest(replace(saved.graph, slots=()), passes)
    return Plan(options, decider.settled(ways, journal), journal.events)


def _matching(saved: Saved, allowed: Sequence[Target]) -> list[Target]:
    """A device of the same kind for each that the plan ran on, or none."""
    found: list[Target] = []
    for wanted in saved.devices:
        same = [x for x in allowed if x.info.fingerprint == wanted.fingerprint and x not in found]
        if not same:
            return []
        found.append(next((each for each in same if each.info.id == wanted.id), same[0]))
    return found


def _as_saved(saved: Saved, same: Sequence[Target]) -> Schedule | None:
    """None if a saved candidate is no longer offered, or its kernels aren't what they were."""
    places, limit = [target.place() for target in same], saved.options.memory_limit
    program = lower(saved.graph, len(places) == 1, saved.options.precision)
    if len(saved.choices) != len(program.steps):
        return None
    choices = []
    for step, kept in zip(program.steps, saved.choices, strict=True):
        choice = choose(step, *places[kept.place], room_bytes=kept.room_bytes, wanted=kept.name)
        option = next((each for each in choice.ranked if each.name == kept.name), None)
        if option is None or kernel_keys(option) != kept.kernels:
            return None
        choices.append(replace(choice, chosen=option, pin=kept.pin, settled_by=kept.settled_by))
    if len(places) > 1:
        return split(program, places, choices, [kept.place for kept in saved.choices], limit)
    return Schedule.of(program, places, choices, saved.graph.slots, limit)
