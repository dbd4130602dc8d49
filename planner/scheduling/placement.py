"""Splits a program between devices: each step where it ends first, with transfers between them."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import replace

from kernels_cl.host import HOST
from planner.choosing.menus import Choice
from planner.ir.graph import Slot
from planner.lowering import Program, Step
from planner.scheduling.schedule import Schedule
from planner.scheduling.transfers import Place, Transfer, transfer_choice, transfer_cost

Offers = Sequence[Mapping[int, Choice]]
"""For each step, its choice at each place that may run it."""


def placed(program: Program, places: Sequence[Place], offers: Offers) -> list[int]:
    """The place of each step. Steps are taken by the length of the path that starts with them.

    Inputs start at the first place and outputs end there. The pieces of one buffer stay together.
    """
    seconds = [{n: places[n].stream_s(x.chosen.work) for n, x in each.items()} for each in offers]
    rank = _ranks(program, [sum(each.values()) / len(each) for each in seconds])
    home = dict.fromkeys(program.inputs, 0)
    arrival_s = {(name, 0): 0.0 for name in program.inputs}
    free_s, placement = [0.0] * len(places), [0] * len(offers)

    def moving_s(name: str, source: int, target: int) -> float:
        size_bytes = _size_bytes(program, name)
        return (
            0.0
            if source == target
            else transfer_cost(size_bytes, places[source], places[target]).device_s
        )

    for number in sorted(program.order, key=lambda step: -rank[step]):
        *reads, out = program.steps[number].buffers.values()
        options = []
        for place, step_s in seconds[number].items():
            arrivals = {
                name: arrival_s.get(
                    (name, place), arrival_s[name, home[name]] + moving_s(name, home[name], place)
                )
                for name in reads
                if name in home
            }
            end_s = max([free_s[place], *arrivals.values()]) + step_s
            back_s = moving_s(out, place, 0) if out in program.outputs else 0.0
            options.append((home.get(out, place) != place, end_s + back_s, place, end_s, arrivals))
        *_, place, end_s, arrivals = min(options, key=lambda option: option[:3])
        placement[number], home[out], free_s[place] = place, place, end_s
        arrival_s[out, place] = end_s
        arrival_s.update(((name, place), at_s) for name, at_s in arrivals.items())
    return placement


def split(
    program: Program,
    places: Sequence[Place],
    choices: Sequence[Choice],
    placement: Sequence[int],
    memory_limit: int | None,
) -> Schedule | None:
    """A buffer has another name at each place but the first. None if one is written at two."""
    steps, sizes = list(program.steps), dict[str, int]()
    constants, where, choices = {}, list(placement), list(choices)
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
            choices.append(transfer_choice(steps[-1], cost))
            where.append(place)
            writers[name, place] = [steps[-1].number]
        return writers.get((name, place), [])

    for number in program.order:
        step, place = steps[number], placement[number]
        *reads, out = step.buffers.values()
        if home.setdefault(out, place) != place:
            return None
        after = tuple(sorted({writer for name in reads for writer in fetch(name, place)}))
        buffers = {role: local(name, place) for role, name in step.buffers.items()}
        steps[number] = replace(step, buffers=buffers, after=after)
        choices[number] = replace(choices[number], step=steps[number])
        writers.setdefault((out, place), []).append(number)
    for name in program.outputs:
        fetch(local(name, 0), 0)

    order = _dispatch_order(program, steps, choices, where, places)
    program = replace(program, constants=constants, steps=tuple(steps), order=order, sizes=sizes)
    slots = [Slot(number, where[number]) for number in order]
    return Schedule.of(program, places, choices, slots, memory_limit)


def _dispatch_order(
    program: Program,
    steps: Sequence[Step],
    choices: Sequence[Choice],
    where: Sequence[int],
    places: Sequence[Place],
) -> tuple[int, ...]:
    """The host starts all that it can before it waits for a transfer or computes with NumPy.

    A transfer waits for its source's whole queue, so nothing more is put there before it.
    """
    rank = _ranks(program, [choice.chosen.prediction.predicted_s for choice in choices])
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


def _ranks(program: Program, seconds: Sequence[float]) -> list[float]:
    """The longest path from each step on. A step's is more than those of its readers."""
    rank = list(seconds)
    for number in reversed(program.order):
        for earlier in program.steps[number].after:
            longer = math.nextafter(seconds[earlier] + rank[number], math.inf)
            rank[earlier] = max(rank[earlier], longer)
    return rank


def _size_bytes(program: Program, name: str) -> int:
    return program.inputs[name].buffer_bytes if name in program.inputs else program.sizes[name]
