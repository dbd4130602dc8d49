"""Adds the transfers to a program whose steps have been given their devices."""

from collections.abc import Sequence
from dataclasses import replace

from costmodels import PlannerError
from kernels_cl.host import HOST
from planner.choosing.menus import Menu, fastest
from planner.choosing.places import Place
from planner.lowering import Program, Step
from planner.scheduling.order import Slot, longest_paths
from planner.scheduling.transfers import Transfer, transfer_cost, transfer_menu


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
            sizes[own] = size_bytes_of(program, name)
        return own

    def fetch(name: str, place: int) -> list[int]:
        """The steps after which the buffer is there."""
        if name in home and (name, place) not in writers:
            source, size_bytes = home[name], size_bytes_of(program, name)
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
        earlier = {writer for name in step.reads for writer in fetch(name, place)}
        # An assignment writes over a part of what its copy wrote.
        earlier.update(n for out in step.writes for n in writers.get((out, place), ()))
        after = tuple(sorted(earlier))
        buffers = {role: local(name, place) for role, name in step.buffers.items()}
        steps[number] = Step(step.number, step.problem, buffers, after, step.names)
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


def size_bytes_of(program: Program, name: str) -> int:
    return program.inputs[name].buffer_bytes if name in program.inputs else program.sizes[name]
