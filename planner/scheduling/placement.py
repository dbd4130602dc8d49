"""Splits a program between devices: each step where it ends first, with transfers between them."""

import contextlib
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace

from costmodels import PlannerError
from kernels_cl.host import HOST
from planner.choosing.menus import Menu, fastest
from planner.choosing.pins import Pins, check_pins, pin_for
from planner.choosing.places import Place
from planner.lowering import Program, Step
from planner.scheduling.estimator import Estimator
from planner.scheduling.order import Slot, longest_paths
from planner.scheduling.schedule import Schedule
from planner.scheduling.scheduler import scheduled
from planner.scheduling.transfers import Transfer, transfer_cost, transfer_menu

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
            0.0 if source == target else transfer_cost(_size_bytes(program, name), *ends).device_s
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


def with_transfers(
    program: Program, places: Sequence[Place], menus: Sequence[Menu], placement: Sequence[int]
) -> tuple[Program, list[Menu], list[Slot]]:
    """A buffer has another name at each place but the first."""
    steps, sizes = list(program.steps), dict[str, int]()
    constants, where, menus = {}, list(placement), list(menus)
    home = dict.fromkeys(program.inputs, 0)
    writers: dict[tuple[str, int], list[int]] = {(name, 0): [] for name in program.inputs}

    def local(name: str, place: int) -> str:
        own = f"{name}@{place}" if place else name
        if name in program.constants:
            constants[own] = program.constants[name]
        elif own not in program.inputs:
            sizes[own] = _size_bytes(program, name)
        return own

    def fetch(name: str, place: int) -> list[int]:
        """The steps after which the buffer is there."""
        if name in home and (name, place) not in writers:
            source, size_bytes = home[name], _size_bytes(program, name)
            problem = Transfer(size_bytes, source, places[source].info.id)
            buffers = {"x": local(name, source), "out": local(name, place)}
            steps.append(Step(len(steps), problem, buffers, tuple(writers[name, source])))
            cost = transfer_cost(size_bytes, places[source], places[place])
            menus.append(transfer_menu(problem, cost))
            where.append(place)
            writers[name, place] = [steps[-1].number]
        return writers.get((name, place), [])

    for number in program.order:
        step, place = steps[number], placement[number]
        if any(home.setdefault(out, place) != place for out in step.writes):
            raise PlannerError(f"{step} writes part of an array that another device holds.")
        after = tuple(sorted({writer for name in step.reads for writer in fetch(name, place)}))
        buffers = {role: local(name, place) for role, name in step.buffers.items()}
        steps[number] = replace(step, buffers=buffers, after=after)
        for out in step.writes:
            writers.setdefault((out, place), []).append(number)
    for name in program.outputs:
        fetch(local(name, 0), 0)

    rank = longest_paths(
        [fastest(x.allowed).expected_s for x in menus], program.after, program.order
    )
    order = _dispatch_order(steps, rank, where, places)
    program = replace(program, constants=constants, steps=tuple(steps), order=order, sizes=sizes)
    return program, menus, [Slot(number, where[number]) for number in order]


def _dispatch_order(
    steps: Sequence[Step], rank: Sequence[float], where: Sequence[int], places: Sequence[Place]
) -> tuple[int, ...]:
    """The host starts all that it can before it waits for a transfer or computes with NumPy.

    A transfer waits for its source's whole queue, so nothing more is put there before it.
    """
    missing = [len(step.after) for step in steps]
    readers: list[list[int]] = [[] for _ in steps]
    for step in steps:
        for earlier in step.after:
            readers[earlier].append(step.number)
    ready, order = [step.number for step in steps if not step.after], []
    working: set[int] = set()
    sources = {s.number: s.problem.source for s in steps if isinstance(s.problem, Transfer)}

    def urgency(number: int) -> tuple[int, float]:
        if number in sources:
            turn = 0 if working.isdisjoint((sources[number], where[number])) else 3
            return turn, -max((rank[each] for each in readers[number]), default=0.0)
        on_host = places[where[number]].info.kind == HOST
        return 2 if on_host else 4 if where[number] in awaited else 1, -rank[number]

    while ready:
        awaited = {sources[number] for number in ready if number in sources}
        ready.remove(number := min(ready, key=urgency))
        order.append(number)
        if number in sources:
            working -= {sources[number], where[number]}
        elif places[where[number]].info.kind != HOST:
            working.add(where[number])
        for reader in readers[number]:
            missing[reader] -= 1
            if not missing[reader]:
                ready.append(reader)
    return tuple(order)


def _size_bytes(program: Program, name: str) -> int:
    return program.inputs[name].buffer_bytes if name in program.inputs else program.sizes[name]
