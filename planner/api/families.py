"""Runs a graph with open sizes on one OpenCL device. Its passes ran once, for all of them."""

import contextlib
import logging
import math
import time
from collections import OrderedDict
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

from costmodels import PlannerError
from kernels_cl.errors import KernelError
from kernels_cl.host import HOST
from kernels_cl.keys import bucket
from kernels_cl.runtime.environment import check_process
from planner.api.checks import vetted
from planner.api.engines import Action, Call, EachAlone, Engine, T, finish
from planner.api.pipeline import Setting, Way
from planner.api.sources import Source
from planner.execution import calls
from planner.execution.arguments import check_call
from planner.execution.buffers import Arena
from planner.execution.runner import Runner
from planner.execution.state import Foreseen, State
from planner.execution.stretching import Stretchable
from planner.ir.calculations import numbers_of
from planner.ir.conditions import solved
from planner.ir.graph import Graph
from planner.ir.instances import instance
from planner.ir.sizes import NumberNeeded, Sizes, judged_at
from planner.ir.templates import is_open, resolved
from planner.lowering import Program
from planner.passes.siblings import with_views_into
from planner.scheduling.drafts import Drafts, Form, trimmed
from planner.scheduling.estimator import Estimator
from planner.tracing import is_tracing

_log = logging.getLogger("clplan.tuning")
_TYPICAL_ELEMENTS = 2**16
"""The passes are priced where the largest open array has about so many elements: there, neither
launches nor bytes are all that counts."""
_ATTEMPTS = 4
_KEPT_SIZES, _KEPT_DRAFTS = 128, 96
_SLOW_DRAFT_S, _AHEAD_S, _FURTHEST = 0.004, 1.0, 32
"""Where choosing kernels is that slow, the first call does it for so long for the sizes within
that factor of its own."""

_Key = tuple[int, ...]


class _Size(NamedTuple):
    runner: Runner
    draft: Stretchable
    numbers: dict[bool, list[Any]]
    """Those that follow from the sizes alone, on the host and on the device."""


class _Next(NamedTuple):
    """A call of a plan whose state grows, which is ready before it comes."""

    sizes: Sizes
    size: _Size
    state: Foreseen


def engine_for(source: Source, setting: Setting) -> tuple[Source, Engine]:
    """For a source with open sizes. The one that it gives is equal, and may take less memory."""
    assert source.graph is not None, "one that needs its function is retraced"
    alone = source, EachAlone(source, setting.at(best := setting.best_home))
    if setting.options.spread or best.info.kind == HOST or source.graph.has("host", "loop"):
        return alone
    defined = solved(source.graph.conditions)
    graph, conditions = instance(source.graph, defined), resolved(source.graph.conditions, defined)
    free, errors = (
        [name for name in source.signature.open_axes if name not in defined],
        list[PlannerError](),
    )
    for sizes in (dict.fromkeys(free, size) for size in _typical_sizes(graph, free)):
        if len(errors) < _ATTEMPTS and all(resolved(x, sizes).verdict for x in conditions):
            pipeline = setting.pipeline(sizes)
            try:
                with judged_at(sizes):
                    (way,) = pipeline.estimated(graph)
            except NumberNeeded:  # From a pass of the user's own.
                return alone
            except PlannerError as error:
                errors.append(error)
            else:
                pipeline.warn_of_guesses(way.schedule)
                estimator = pipeline.estimators[way.schedule.places[0]]
                source = replace(source, graph=with_views_into(source.graph, way.graph))
                return source, Family(source, setting, way, estimator, conditions)
    if errors:
        raise errors[0]
    return alone


def _typical_sizes(graph: Graph, names: Sequence[str]) -> list[int]:
    """What to take every size for, best first. The program may not allow the first few."""
    counts = {
        math.prod(node.shape) for node in (*graph.inputs, *graph.nodes) if is_open(node.shape)
    }
    powers = [2**n for n in range(1, _TYPICAL_ELEMENTS.bit_length())]
    largest = (max(resolved(tuple(counts), dict.fromkeys(names, n)), default=0) for n in powers)
    best = next(
        (n for n, most in zip(powers, largest, strict=True) if most >= _TYPICAL_ELEMENTS), 2
    )
    return [*sorted(powers, key=lambda n: abs(math.log(n / best))), *range(1, 1025)]


class Family:
    """Each size has launches of its own. One that has grown takes over those of the one before."""

    def __init__(
        self, source: Source, setting: Setting, way: Way, estimator: Estimator, conditions: Any
    ) -> None:
        self.home, self._graph, self._signature = estimator.place, way.graph, source.signature
        self._free, self._weights = list(estimator.sizes), setting.weights
        self._is_limited = setting.options.memory_limit is not None
        self._drafts = Drafts(
            way.graph, conditions, estimator, way.schedule, self._signature.growing
        )
        self._arena = Arena(sizes_vary=True)
        self._alone = EachAlone(source, setting.at(self.home), self._arena)
        self._lock = self._arena.commons.lock
        self._axes = [self._signature.open_axes[name] for name in self._free]
        self._drafted: OrderedDict[tuple[Form, _Key], Stretchable] = OrderedDict()
        self._before: Sizes = {}
        self._step: Sizes = {}
        """By how much each size grew, when last none shrank."""
        self._next: _Next | None = None
        self._sizes: OrderedDict[_Key, _Size] = OrderedDict()

    def directly(self, arrays: Sequence[Any], out: Sequence[Any] | None) -> Sequence[Any] | None:
        if is_tracing():
            return None
        try:
            key = tuple([arrays[position].shape[axis] for position, axis in self._axes])
        except (AttributeError, IndexError):
            return None
        check_process()
        with self._lock:
            if (size := self._known(key)) is None:
                return None
            home, program = size.runner.home, size.runner.schedule.program
            assert home is not None, "the host is no family's device"
            if len(home.inputs) > len(arrays) > 0:
                arrays = (*arrays, *self._numbers(size, key, hasattr(arrays[0], "queue")))
            return calls.call_directly(home, program, arrays, out)

    def onward(self, arrays: Sequence[Any], state: State) -> Sequence[Any] | None:
        """The results of the call that was foreseen. None for any other."""
        if self._next is None:
            return None
        check_process()
        with state.lock, self._lock:
            if (foreseen := self._next) is None or is_tracing():
                return None
            (sizes, size, appending), self._next = foreseen, None
            key, runner, program = tuple(sizes.values()), size.runner, appending.program
            if not (state.is_as(appending) and self._known(key) is size and runner.home):
                return None
            given = (*arrays, *self._numbers(size, key, False))
            if not calls.are_plain(runner.home, given, program.carried):
                return None
            check_call(program, arrays, None)
            call = partial(calls.call_plainly, runner.home, given, runner.run, appending.memories)
            try:
                results = self._growing(call, runner, sizes, state)
            except KernelError:
                return None  # `use` finds another kernel.
            state.append(appending)
            runner.save_binaries()
            return results

    def use(self, sizes: Sizes, action: Action[T]) -> T:
        check_process()
        free = {name: sizes[name] for name in self._free}
        key = tuple(free.values())
        with self._lock:
            if (size := self._known(key)) is not None and size.runner.has_run:
                return self._acted(action, size.runner, free)
            if (form := self._drafts.form(free)).program is None:
                return self._alone.use(sizes, action)
            if not self._drafted:
                self._draft_ahead(form, free)
            while True:
                try:
                    runner = size.runner if (size := self._known(key)) else self._new(form, free)
                    result = self._acted(action, runner, free)
                except KernelError as error:
                    self._give_up(error)
                else:
                    runner.save_binaries()
                    return result

    def finish(self) -> None:
        finish(self._arena, [self.home])

    def _acted(self, action: Action[T], runner: Runner, sizes: Sizes) -> T:
        state = action.state if isinstance(action, Call) else None
        return self._growing(partial(action, runner, self._graph), runner, sizes, state)

    def _growing(
        self, call: Callable[[], T], runner: Runner, sizes: Sizes, state: State | None
    ) -> T:
        """Sizes that grow will likely do so again, and the device has work meanwhile."""
        before, self._before, self._next = self._before, sizes, None
        if not any(before and sizes.get(x, 0) > before.get(x, 0) for x in self._signature.growing):
            return call()
        if min((step := {x: n - before[x] for x, n in sizes.items()}).values()) >= 0:
            self._step = step
        runner.meanwhile = partial(self._prepare, runner.schedule.program, state)
        try:
            return call()
        finally:
            runner.meanwhile = None

    def _prepare(self, running: Program, state: State | None) -> None:
        sizes = {x: self._before[x] + n for x, n in self._step.items()}
        if not sizes or not self._drafts.allows(sizes) or self._is_limited:
            return
        with contextlib.suppress(PlannerError):  # That is for its own call to raise.
            if (form := self._drafts.form(sizes)).program is not None:
                runner, key = self._new(form, sizes), tuple(sizes.values())
                program, session = runner.schedule.program, runner.sessions[0]
                foreseen = state and state.foreseen(running, program, session)
                if foreseen and self._signature.is_flat:
                    self._numbers(self._sizes[key], key, False)
                    self._next = _Next(sizes, self._sizes[key], foreseen)

    def _known(self, key: _Key) -> _Size | None:
        if (size := self._sizes.get(key)) is not None:
            self._sizes.move_to_end(key)
        return size

    def _numbers(self, size: _Size, key: _Key, on_device: bool) -> list[Any]:
        if on_device not in size.numbers:
            values = numbers_of(self._graph, (), dict(zip(self._free, key, strict=True)))
            session = self.home.session()
            size.numbers[on_device] = [calls.put(session, x) if on_device else x for x in values]
        return size.numbers[on_device]

    def _new(self, form: Form, sizes: Sizes) -> Runner:
        key, growths = tuple(sizes.values()), self._arena.growths
        assert form.program is not None
        program = form.program(sizes)
        for draft in self._drafts_for(form, sizes):
            spare = self._spare(draft) if self._signature.growing else None
            if self._is_limited and draft.held is None:
                self._keep_only(draft)
            if runner := draft.runner(program, self._arena, spare):
                break
        assert runner is not None, "a schedule fits its own sizes"
        if self._arena.growths > growths:
            self._sizes.clear()
            for other in self._drafted.values():
                other.release(weights=False, unless=draft)
        self._sizes[key] = _Size(runner, draft, {})
        if len(self._sizes) > _KEPT_SIZES:
            self._sizes.popitem(last=False)
        return runner

    def _spare(self, draft: Stretchable) -> Runner | None:
        """The draft's latest runner, which may be left from before a reset."""
        key = next((x for x, size in reversed(self._sizes.items()) if size.draft is draft), None)
        return None if key is None else self._sizes.pop(key).runner

    def _drafts_for(self, form: Form, sizes: Sizes) -> Iterator[Stretchable]:
        """That of the anchor, and if it won't do, that of these very sizes."""
        if (anchor := self._drafts.anchor(form, sizes)) != sizes:
            try:
                draft = self._draft(form, anchor)
            except PlannerError:
                pass  # It needs too much memory, or a pin doesn't apply there.
            else:
                yield draft
        yield self._draft(form, sizes)

    def _draft(self, form: Form, sizes: Sizes) -> Stretchable:
        if (key := (form, tuple(sizes.values()))) not in self._drafted:
            assert form.program is not None
            schedule = trimmed(vetted(self._drafts.schedule(form.program(sizes))))
            self._drafted[key] = Stretchable(schedule, self._weights, self._drafts.menu_beside)
            if schedule.openers:
                far = self._drafts.far_from(form, sizes)
                self._drafted[key].compare(form.program(far or sizes), far is not None)
        self._drafted.move_to_end(key)
        if len(self._drafted) > _KEPT_DRAFTS:
            self._drafted.popitem(last=False)
        return self._drafted[key]

    def _draft_ahead(self, form: Form, sizes: Sizes) -> None:
        """The buckets along each size, nearest first. That changes only when choices are made."""
        started = time.perf_counter()
        next(self._drafts_for(form, sizes))
        if self._signature.growing or time.perf_counter() - started < _SLOW_DRAFT_S:
            return
        ladder = {bucket(n << shift) for n in (1, 3) for shift in range(32)}
        others = [
            (abs(math.log(top / (n or 1))), x, top) for x, n in sizes.items() for top in ladder
        ]
        for distance, name, top in sorted(others):
            if time.perf_counter() - started > _AHEAD_S or distance > math.log(_FURTHEST):
                break
            if self._drafts.allows(other := {**sizes, name: top}):
                try:
                    if (form := self._drafts.form(other)).program is not None:
                        self._draft(form, self._drafts.anchor(form, other))
                except PlannerError:
                    continue

    def _keep_only(self, draft: Stretchable) -> None:
        """So that the limit on memory holds for all that the plan has."""
        self._sizes.clear()
        self._arena.clear()
        for other in self._drafted.values():
            other.release(weights=True, unless=draft)

    def _give_up(self, error: KernelError) -> None:
        """On a kernel, and the drafts that have it."""
        if (key := error.kernel_key) is None or key in self._drafts.failures:
            raise error
        _log.warning("Another kernel takes over. %s", error)
        self._drafts.failures[key] = str(error)
        kept = ((anchor, x) for anchor, x in self._drafted.items() if not x.has_kernel(key))
        self._drafted = OrderedDict(kept)
        for sizes in [sizes for sizes, x in self._sizes.items() if x.draft.has_kernel(key)]:
            del self._sizes[sizes]
