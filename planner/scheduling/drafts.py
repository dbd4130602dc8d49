"""Schedules for a graph with open sizes, each of which serves a range of them.

The graph is lowered with its sizes open. That gives a `Form`, which holds wherever lowering would
have gone the same way. Kernels are chosen at an anchor: the sizes, rounded up to their buckets.
So a size's kernels follow from the size alone, and not from the sizes that came before it.
"""

from collections import ChainMap, Counter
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
from planner.ir.sizes import Guards, Sizes, judged_at, named_size
from planner.ir.templates import compiled, compiled_guards, resolved
from planner.lowering import Program, Step, lower
from planner.scheduling.estimator import Estimator
from planner.scheduling.schedule import Schedule
from planner.scheduling.scheduler import scheduled

Packing = tuple[Launch, ...]

_SHARED = Problem, Operand
_MOST_FORMS = 64
_LEAST_GROWN = 64
_WORTH_A_COPY = {True: 0.04, False: 0.005}
"""The share of a whole call that a kernel must save if it packs the weights in one more way: where
that takes the host's own memory, and elsewhere."""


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
        self._usual = {(), *map(_best_packing, {each.menu for each in typical.choices})}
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
        # With those written in, most steps of a decoder are the same for every token.
        ones = {name: 1 for name, size in sizes.items() if size == 1}
        guards |= {(named_size(name) - 1, "=="): None for name in ones}
        program = resolved(program, ones)
        form = Form(compiled_guards(guards), compiled(program, _SHARED) if program else None)
        self._forms = [*self._forms[1 - _MOST_FORMS :], form]
        return form

    def anchor(self, form: Form, sizes: Sizes) -> Sizes:
        """Each size as far up its bucket as the form allows.

        A size that grows passes through every bucket, so its buckets are wider. Those that are
        larger still, such as the length of a mask, may grow with it and keep their distance.
        """
        grown = max((sizes.get(name, 0) for name in self._growing), default=0)
        together = {name: n for name, n in sizes.items() if n >= grown > 1}
        most = max(together.values(), default=0)
        step = max(_LEAST_GROWN, 1 << (most - 1).bit_length()) - most
        moves = [{name: n + step for name, n in together.items()}]
        moves += ({name: bucket(n)} for name, n in sizes.items() if name not in together)
        if form.holds(anchor := {**sizes, **ChainMap(*moves)}):
            return anchor
        anchor = dict(sizes)
        for move in moves:
            for lower_by in (0, 1):
                other = anchor | {name: max(sizes[name], n - lower_by) for name, n in move.items()}
                if form.holds(other):
                    anchor = other
                    break
        return anchor

    def far_from(self, form: Form, sizes: Sizes) -> Sizes | None:
        """Where only growing sizes change: others of the form, and far from these."""
        if any(n != 1 for name, n in sizes.items() if name not in self._growing):
            return None
        for factor in (4, 1 / 4):
            moved = {x: int(factor * n) + 1 for x, n in sizes.items() if x in self._growing}
            if form.holds(far := {**sizes, **moved}):
                return far
        return None

    def schedule(self, program: Program) -> Schedule:
        estimator = self._estimator
        menus = estimator.menus(program)
        counts = Counter(menus)
        total_s = sum(n * fastest(menu.allowed).expected_s for menu, n in counts.items())
        worth_s = _WORTH_A_COPY[estimator.place.shares_memory] * total_s
        kept = {x: self._working(x) for x in counts}
        if estimator.place.misses_cache(program.constants.values()) and not estimator.memory_limit:
            kept = {x: _streaming(menu) for x, menu in kept.items()}
        kept = {x: self._thrifty(menu, worth_s / counts[x]) for x, menu in kept.items()}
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

    def _thrifty(self, menu: Menu, worth_s: float) -> Menu:
        """Without the leaders that would pack the weights again to save less than this."""
        most_s, passed = fastest(menu.allowed).expected_s + worth_s, dict[str, str]()
        for option in (each for each in menu.allowed if each.expected_s <= most_s):
            if not option.guessed and packing_of(option.candidate) in self._usual:
                return menu.without(passed)
            passed[option.name] = "would pack the weights in one more way"
        return menu


def _streaming(menu: Menu) -> Menu:
    """For weights that no cache holds. Most samples fit one, so the model sees no difference
    between kernels that wait for memory. Of those that it can't tell apart, these win."""
    best = fastest(menu.allowed)
    near = (x for x in menu.allowed if x.prediction.low_s <= best.prediction.high_s)
    names = {x.name for x in near if x.candidate.streams() and not x.guessed}
    if not (names and any(x.constant for x in menu.problem.operands.values())):
        return menu
    others = (x.name for x in menu.ranked if x.name not in names)
    return menu.without(dict.fromkeys(others, "would read its weights from memory more slowly"))


def _best_packing(menu: Menu) -> Packing:
    """Also where it wins only at other sizes."""
    return next(filter(None, (packing_of(each.candidate) for each in menu.allowed)), ())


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
