"""Whether a schedule's launches can be one resident kernel, and in which phases they then run."""

from collections import Counter
from collections.abc import Sequence
from functools import cache

from kernels_cl.kernel import Launch
from kernels_cl.resident.steps import argument_bytes, can_stay
from kernels_cl.runtime.session import BRIEF_S
from planner.choosing.menus import Choice, Menu, Option, fastest
from planner.choosing.places import Place
from planner.lowering import Program
from planner.scheduling.memory import Memory

_LAUNCHES = 48, 4096
"""Fewer don't repay a build of some seconds."""
_MOST_FORMS = 48
_MOST_ARGUMENT_BYTES = 2**15 - 2**9
_MOST_DISPATCHES = 8
"""Where the mean launch lasts longer than this many, there is nothing to gain."""
_MOST_ARITHMETIC = 0.1
"""Of the time. Kernels that keep a unit busy need more registers and more groups than it has."""


def may_stay(choices: Sequence[Choice], place: Place) -> bool:
    """By what is quick to tell."""
    overheads = place.overheads
    if not overheads.resident_s or place.info.untested or not all(x.chosen.work for x in choices):
        return False
    costs = [cost.device_s for choice in choices for cost in choice.chosen.costs]
    most_s = min(BRIEF_S, _MOST_DISPATCHES * overheads.dispatch_s * len(costs))
    return _LAUNCHES[0] <= len(costs) <= _LAUNCHES[1] and sum(costs) < most_s


def mostly_wait(choices: Sequence[Choice], place: Place) -> bool:
    """Of the kernels that would be its steps."""
    works = (work for choice in choices for work in choice.chosen.work)
    busy_ns = sum(work.flops / place.model.ceiling_gflops(work.arithmetic) for work in works)
    total_s = sum(cost.device_s for choice in choices for cost in choice.chosen.costs)
    return 1e-9 * busy_ns < _MOST_ARITHMETIC * total_s


def staying(choices: Sequence[Choice]) -> list[Choice] | None:
    """With the fastest kernels that can be its steps."""

    @cache
    def best(menu: Menu) -> Option | None:
        first = fastest(menu.allowed)
        others = (x for x in menu.allowed if x is first or not x.guessed)
        return next((x for x in (first, *others) if all(map(can_stay, _at_calls(x)))), None)

    if not all(best(choice.menu) for choice in choices):
        return None
    return [Choice(x.step, x.menu, best(x.menu) or x.chosen) for x in choices]


def phase_openers(
    program: Program, choices: Sequence[Choice], order: Sequence[int], memory: Memory
) -> frozenset[int]:
    """The steps that touch what others of the phase so far write, or write what those read. There
    are none where the launches can't be one kernel."""
    if not _fit(choices, len(memory.sizes) + program.ports):
        return frozenset()
    openers, used, written = {order[0]}, set[str](), set[str]()
    for step in order:
        names, problem = memory.names[step], program.steps[step].problem
        inputs = problem.operands.keys() - problem.written
        reads, writes = ({names[x] for x in roles} for roles in (inputs, names.keys() - inputs))
        if reads & written or writes & used:
            openers.add(step)
        if step in openers or len(choices[step].chosen.work) > 1:
            used, written = set(), set()
        used, written = used | reads | writes, written | writes
    return frozenset(openers)


def _fit(choices: Sequence[Choice], buffers: int) -> bool:
    options = {id(x.chosen): x.chosen for x in choices}
    forms, size_bytes, groups = 0, 8 * buffers, 0
    for key, count in Counter(id(x.chosen) for x in choices).items():
        for launch in _at_calls(options[key]):
            if not can_stay(launch):
                return False
            own = count if launch.bounds else 1
            forms, groups = forms + own, groups + count * launch.groups
            size_bytes += count + own * argument_bytes(launch)
    return forms <= _MOST_FORMS and size_bytes <= _MOST_ARGUMENT_BYTES and groups < 2**30


def _at_calls(option: Option) -> list[Launch]:
    return [launch for launch in option.candidate.launches() if not launch.once]
