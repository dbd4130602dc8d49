"""Splits a program between devices: each step where it ends first, with transfers between them."""

import contextlib
from collections.abc import Iterator, Mapping, Sequence

from costmodels import PlannerError
from planner.choosing.menus import Menu, fastest
from planner.choosing.pins import Pins, check_pins, pin_for
from planner.choosing.places import Place
from planner.lowering import Program
from planner.scheduling.crossings import size_bytes_of, with_transfers
from planner.scheduling.estimator import Estimator
from planner.scheduling.order import longest_paths
from planner.scheduling.schedule import Schedule
from planner.scheduling.scheduler import scheduled
from planner.scheduling.transfers import transfer_cost

Offers = Sequence[Mapping[int, Menu]]
"""For each step, its menu at each place that may run it."""


def splits(
    program: Program,
    estimators: Mapping[Place, Estimator],
    homes: Sequence[Place],
    pins: Pins,
    on_guesses: bool,
) -> Iterator[Schedule]:
    """One for each of `homes`, where the inputs and outputs may be. `pins` name devices."""
    check_pins(pins, program.steps)
    menus = {place: dict(_menus(program, x, pins, on_guesses)) for place, x in estimators.items()}
    for home in homes:
        places, limit = [home, *(x for x in estimators if x != home)], estimators[home].memory_limit
        offers = [
            {n: menus[place][step] for n, place in enumerate(places) if step in menus[place]}
            for step in range(len(program.steps))
        ]
        if not all(offers):
            return
        placement = placed(program, places, offers)
        if len(set(placement)) < 2 and not pins:
            continue
        used = sorted({0, *placement})
        own = [each[place] for each, place in zip(offers, placement, strict=True)]
        places = [places[n] for n in used]
        # A buffer would be written at two places, or the copies pass the limit on memory.
        with contextlib.suppress(PlannerError):
            whole, own, slots = with_transfers(
                program, places, own, list(map(used.index, placement))
            )
            yield scheduled(whole, places, own, limit, slots=slots)


def _menus(
    program: Program, estimator: Estimator, pins: Pins, on_guesses: bool
) -> Iterator[tuple[int, Menu]]:
    """Of the steps that this device can run, and may."""
    for step, room_bytes in zip(program.steps, estimator.rooms(program), strict=True):
        wanted = pin_for(step, pins)
        with contextlib.suppress(PlannerError):
            menu = estimator.menu(step, pin_for(step, estimator.pins), room_bytes)
            trusted = on_guesses or not fastest(menu.allowed).guessed
            if wanted == estimator.device.id or (wanted is None and trusted):
                yield step.number, menu


def placed(program: Program, places: Sequence[Place], offers: Offers) -> list[int]:
    """The place of each step. Steps are taken by the length of the path that starts with them.

    Inputs start at the first place and outputs end there. The pieces of one buffer stay together.
    """
    seconds = [
        {n: places[n].overheads.price_s(fastest(menu.allowed).costs) for n, menu in each.items()}
        for each in offers
    ]
    rank = longest_paths([sum(x.values()) / len(x) for x in seconds], program.after, program.order)
    home = dict.fromkeys(program.inputs, 0)
    arrival_s = {(name, 0): 0.0 for name in program.inputs}
    free_s, placement = [0.0] * len(places), [0] * len(offers)

    def moving_s(name: str, source: int, target: int) -> float:
        ends = places[source], places[target]
        return (
            0.0 if source == target else transfer_cost(size_bytes_of(program, name), *ends).device_s
        )

    for number in sorted(program.order, key=lambda step: -rank[step]):
        step, options = program.steps[number], []
        for place, step_s in seconds[number].items():
            arrivals = {
                name: arrival_s.get(
                    (name, place), arrival_s[name, home[name]] + moving_s(name, home[name], place)
                )
                for name in step.reads
                if name in home
            }
            end_s = max([free_s[place], *arrivals.values()]) + step_s
            back_s = sum(moving_s(out, place, 0) for out in step.writes if out in program.outputs)
            apart = any(home.get(out, place) != place for out in step.writes)
            options.append((apart, end_s + back_s, place, end_s, arrivals))
        *_, place, end_s, arrivals = min(options, key=lambda option: option[:3])
        placement[number], free_s[place] = place, end_s
        for out in step.writes:
            home[out], arrival_s[out, place] = place, end_s
        arrival_s.update(((name, place), at_s) for name, at_s in arrivals.items())
    return placement
