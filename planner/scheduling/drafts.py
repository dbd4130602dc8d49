"""Schedules for a graph with open sizes, each of which serves a range of them.

The graph is lowered with its sizes open. That gives a `Form`, which holds wherever lowering would
have gone the same way. Kernels are chosen at an anchor: the sizes, rounded up to their buckets.
So a size's kernels follow from the size alone, and not from the sizes that came before it.
"""

import math
from collections.abc import Callable, Collection
from dataclasses import replace
from typing import NamedTuple

from kernels_cl.algorithm import Candidate, Problem
from kernels_cl.kernel import Launch
from kernels_cl.keys import bucket
from kernels_cl.operand import Operand
from planner.choosing.menus import Choice, Menu, fastest, menu_for
from planner.ir.conditions import Condition
from planner.ir.graph import Graph
from planner.ir.sizes import Guards, Sizes, judged_at
from planner.ir.templates import compiled, compiled_guards
from planner.lowering import Program, Step, lower
from planner.scheduling.estimator import Estimator
from planner.scheduling.schedule import Schedule
from planner.scheduling.scheduler import scheduled

Packing = tuple[Launch, ...]

_SHARED = (Problem, Operand)
_MOST_FORMS = 64
_LEAST_GROWN = 32
"""The least anchor of a size that grows with each call, and so passes through every bucket."""
_WORTH_A_COPY = {True: 1.2, False: 1.03}
"""How much faster a kernel must be that packs the weights in one more way: where that takes the
host's own memory, and elsewhere."""


class Form(NamedTuple):
    holds: Callable[[Sizes], bool]
    program: Callable[[Sizes], Program] | None
    """None where a fused fold has no terms. Such a size has to be planned on its own."""


class Drafts:
    def __init__(
        self,
        graph: Graph,
        conditions: Collection[Condition],
        estimator: Estimator,
        typical: Schedule,
        growing: Collection[str],
    ) -> None:
        """`typical` is the schedule that the passes were priced for. Others prefer its packings."""
        self._graph, self._estimator, self._growing = graph, estimator, growing
        self._guards: Guards = {
            (x.left - x.right, "==" if x.equal else ">="): None for x in conditions
        }
        self.allows = compiled_guards(self._guards)
        self._usual = {(), *(packing_of(each.chosen.candidate) for each in typical.choices)}
        self._forms: list[Form] = []
        self.failures: dict[str, str] = {}
        """Of kernels that didn't build or launch, by their keys."""

    def form(self, sizes: Sizes) -> Form:
        for form in reversed(self._forms):
            if form.holds(sizes):
                return form
        with judged_at(sizes, guards := dict(self._guards)):
            formulas = ((node.formula, node.shape) for node in self._graph.nodes)
            idle = any(x and x.reduced and 0 in x.space and 0 not in shape for x, shape in formulas)
            program = None if idle else lower(self._graph, precision=self._estimator.precision)
        form = Form(compiled_guards(guards), compiled(program, _SHARED) if program else None)
        self._forms = [*self._forms[1 - _MOST_FORMS :], form]
        return form

    def anchor(self, form: Form, sizes: Sizes) -> Sizes:
        """Each size as far up its bucket as the form allows."""
        tops = {
            name: bucket(max(n, _LEAST_GROWN) if n and name in self._growing else n)
            for name, n in sizes.items()
        }
        if form.holds(tops):
            return tops
        anchor = dict(sizes)
        for name, top in tops.items():
            for value in (top, top - 1):
                if value > sizes[name] and form.holds(anchor | {name: value}):
                    anchor[name] = value
                    break
        return anchor

    def schedule(self, program: Program) -> Schedule:
        estimator = self._estimator
        menus = estimator.menus(program)
        kept = {menu: self._thrifty(self._working(menu)) for menu in dict.fromkeys(menus)}
        estimator.forget_all_but({menu.problem for menu in kept})
        place, limit, parallel = estimator.place, estimator.memory_limit, self._graph.parallel
        return scheduled(program, (place,), [kept[menu] for menu in menus], limit, parallel)

    def menu_beside(self, step: Step, choice: Choice) -> Menu:
        """For another size of a step, under the same pin and limit."""
        menu = choice.menu
        return self._working(menu_for(step, self._estimator.place, menu.pin, menu.room_bytes))

    def _working(self, menu: Menu) -> Menu:
        failed = {}
        for option in menu.ranked if self.failures else ():
            for launch in option.candidate.launches():
                if launch.kernel.key in self.failures:
                    failed[option.name] = self.failures[launch.kernel.key]
        return menu.without(failed)

    def _thrifty(self, menu: Menu) -> Menu:
        """Without the leaders that would pack the weights again for too little."""
        margin, passed = _WORTH_A_COPY[self._estimator.place.shares_memory], dict[str, str]()
        best_s = fastest(menu.allowed).expected_s if len(menu.allowed) > 1 else -math.inf
        for option in (each for each in menu.allowed if each.expected_s < margin * best_s):
            if not option.guessed and packing_of(option.candidate) in self._usual:
                return menu.without(passed)
            passed[option.name] = "would pack the weights in one more way"
        return menu


def packing_of(candidate: Candidate) -> Packing:
    return tuple(launch for launch in candidate.launches() if launch.once)


def trimmed(schedule: Schedule) -> Schedule:
    """Without the candidates that lost, which take most of its memory."""
    menus: dict[tuple[Menu, str], Menu] = {}
    choices = []
    for choice in schedule.choices:
        menu, chosen = choice.menu, choice.chosen
        if (menu, chosen.name) not in menus:
            menus[menu, chosen.name] = replace(menu, ranked=(chosen,), rejected=())
        choices.append(choice._replace(menu=menus[menu, chosen.name]))
    return replace(schedule, choices=tuple(choices))
