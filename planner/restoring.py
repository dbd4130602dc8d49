"""`load`: from a saved plan to a `Plan`, as it was or planned again."""

import os
import warnings
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from calibration import files
from costmodels import PlannerError, PlannerWarning
from kernels_cl.host import HOST
from planner.api.checks import vetted
from planner.api.pipeline import Decided, Decider, Options
from planner.api.plans import Plan
from planner.api.saved_plans import Saved, kernel_keys, loads
from planner.choosing.journal import Journal
from planner.choosing.menus import Pins, choose
from planner.choosing.places import Devices, Target, targets
from planner.lowering import lower
from planner.passes import AutoParallelization, ChannelsLast
from planner.scheduling.placement import split
from planner.scheduling.schedule import Schedule


def load(path: str | os.PathLike[str], *, device: Devices = "auto") -> Plan:
    """A plan that `Plan.save` wrote.

    On the same kinds of device and driver it makes the same choices, and measures nothing.
    Elsewhere it is planned again with the pins that can apply, and a warning says what differs.
    """
    return restore(files.read(Path(path)), str(path), device)


def restore(data: bytes, source: str = "The pickle", device: Devices = "auto") -> Plan:
    """Pickles name this function, so it has to stay where it is."""
    saved = loads(data, source)
    if device == "auto" and (on_host := [each.id == HOST for each in saved.devices]).count(True):
        device = HOST if all(on_host) else ["auto", HOST]
    allowed = targets(device)
    same = _matching(saved, allowed)
    found = _as_saved(saved, same) if same else _other_devices(saved, allowed)
    if isinstance(found, Schedule):
        decided = Decided(saved.graph, vetted(found, same), tuple(same), 0.0)
        return Plan(saved.options, decided, [])

    graph, allowed = replace(saved.graph, slots=()), same or allowed
    passes = [ChannelsLast(), *[AutoParallelization()] * saved.options.parallel]

    def planned(pins: Pins) -> tuple[Options, Decider, list[Decided]]:
        options = replace(saved.options, pins=pins)
        decider = Decider(options, allowed, allowed, [True] * len(graph.inputs))
        return options, decider, decider.fastest(graph, passes)

    dropped = ""
    try:
        options, decider, ways = planned(saved.options.pins)
    except PlannerError:
        options, decider, ways = planned({})
        for key, pin in saved.options.pins.items():
            try:
                options, decider, ways = planned({**options.pins, key: pin})
            except PlannerError:
                dropped += f" Its pin {key!r}: {pin!r} can't apply here, and is dropped."
    warnings.warn(
        f"{source} was planned {found}. So it is planned again, and its results may differ in "
        f"their last bits.{dropped}",
        PlannerWarning,
        stacklevel=3,
    )
    journal = Journal()
    return Plan(options, decider.settled(ways, journal), journal.events)


def _other_devices(saved: Saved, allowed: Sequence[Target]) -> str:
    theirs, ours = [x.name for x in saved.devices], [x.info.with_driver for x in allowed]
    alike = ", with another instruction set or number of units" * {*theirs}.issubset(ours)
    return f"for {' and '.join(theirs)}, and here is {' and '.join(ours)}{alike}"


def _matching(saved: Saved, allowed: Sequence[Target]) -> list[Target]:
    """A device of the same kind for each that the plan ran on, or none."""
    found: list[Target] = []
    for wanted in saved.devices:
        same = [x for x in allowed if x.info.fingerprint == wanted.fingerprint and x not in found]
        if not same:
            return []
        found.append(next((each for each in same if each.info.id == wanted.id), same[0]))
    return found


def _as_saved(saved: Saved, same: Sequence[Target]) -> Schedule | str:
    """Or what differs: a saved candidate is no longer offered, or its kernels have changed."""
    places, limit = [target.place() for target in same], saved.options.memory_limit
    program = lower(saved.graph, len(places) == 1, saved.options.precision)
    if len(saved.choices) != len(program.steps):
        return f"in {len(saved.choices)} steps, and takes {len(program.steps)} now"
    choices = []
    for step, kept in zip(program.steps, saved.choices, strict=True):
        choice = choose(step, *places[kept.place], room_bytes=kept.room_bytes, wanted=kept.name)
        option = next((each for each in choice.ranked if each.name == kept.name), None)
        if option is None:
            why = next((why for x, why in choice.rejected if x.name == kept.name), "isn't offered")
            return f"with {kept.name} for step {step.number}, which {why}"
        if kernel_keys(option) != kept.kernels:
            return f"with {kept.name} for step {step.number}, whose kernels have changed since"
        choices.append(replace(choice, chosen=option, pin=kept.pin, settled_by=kept.settled_by))
    if len(places) > 1:
        placement = [kept.place for kept in saved.choices]
        return split(program, places, choices, placement, limit) or "for another split"
    return Schedule.of(program, places, choices, saved.graph.slots, limit)
