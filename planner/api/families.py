"""Runs a graph with open sizes on one OpenCL device. Its passes ran once, for all of them."""

import logging
import math
import time
from collections import OrderedDict
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

from costmodels import PlannerError
from kernels_cl.errors import KernelError
from kernels_cl.host import HOST
from kernels_cl.keys import bucket
from kernels_cl.runtime.environment import check_process
from planner.api.checks import vetted
from planner.api.engines import Action, EachAlone, Engine, T, finish
from planner.api.pipeline import Setting, Way
from planner.api.sources import Source
from planner.execution import calls
from planner.execution.buffers import Arena
from planner.execution.runner import Runner
from planner.execution.stretching import Stretchable
from planner.ir.calculations import numbers_of
from planner.ir.conditions import solved
from planner.ir.instances import instance
from planner.ir.sizes import NumberNeeded, Sizes, judged_at
from planner.ir.templates import resolved
from planner.scheduling.drafts import Drafts, Form, trimmed
from planner.scheduling.estimator import Estimator

_log = logging.getLogger("clplan.tuning")
_TYPICAL = (32, 64, 16, 128, 256, 8, 4, 2, *range(1, 1025))
"""What every size is taken to be for the passes: the first of these that the program allows."""
_ATTEMPTS = 4
_KEPT_SIZES, _KEPT_DRAFTS, _KEPT_KEYS = 128, 96, 4096
_SLOW_DRAFT_S, _AHEAD_S, _FURTHEST = 0.004, 1.0, 512
"""Where choosing kernels is that slow, the first call does it for so long for sizes up to that."""

_Key = tuple[int, ...]


class _Size(NamedTuple):
    runner: Runner
    draft: Stretchable
    numbers: dict[bool, list[Any]]
    """Those that follow from the sizes alone, on the host and on the device."""


def engine_for(source: Source, setting: Setting) -> Engine:
    """For a source with open sizes."""
    best = max(setting.homes, key=lambda place: place.merit)
    alone = EachAlone(source, setting.at(best))
    if source.graph is None or setting.options.spread or best.info.kind == HOST:
        return alone
    defined = solved(source.graph.conditions)
    graph, conditions = instance(source.graph, defined), resolved(source.graph.conditions, defined)
    free, errors = (
        [name for name in source.signature.open_axes if name not in defined],
        list[PlannerError](),
    )
    for sizes in (dict.fromkeys(free, size) for size in _TYPICAL):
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
                return Family(source, setting, way, estimator, conditions)
    if errors:
        raise errors[0]
    return alone


class Family:
    """A new size takes over the kernel objects of the one before it, if that was met only once."""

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
        self._sizes: OrderedDict[_Key, _Size] = OrderedDict()
        self._met: dict[_Key, None] = {}
        self._newest: _Key | None = None

    def directly(self, arrays: Sequence[Any], out: Sequence[Any] | None) -> Sequence[Any] | None:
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

    def use(self, sizes: Sizes, action: Action[T]) -> T:
        check_process()
        free = {name: sizes[name] for name in self._free}
        key = tuple(free.values())
        with self._lock:
            if (size := self._known(key)) is not None:
                return action(size.runner, self._graph)
            if (form := self._drafts.form(free)).program is None:
                return self._alone.use(sizes, action)
            if not self._drafted:
                self._draft_ahead(form, free)
            while True:
                try:
                    result = action(runner := self._new(form, free), self._graph)
                except KernelError as error:
                    self._give_up(error)
                else:
                    runner.save_binaries()
                    return result

    def finish(self) -> None:
        finish(self._arena, [self.home])

    def _known(self, key: _Key) -> _Size | None:
        if (size := self._sizes.get(key)) is not None:
            self._sizes.move_to_end(key)
            self._newest = None if key == self._newest else self._newest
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
        program, passing = form.program(sizes), key not in self._met or self._signature.growing
        for draft in self._drafts_for(form, sizes):
            newest, spare = self._sizes.get(self._newest or ()), None
            if passing and newest and newest.draft is draft:
                spare = self._sizes.pop(self._newest or ()).runner.home
            if self._is_limited and draft.weights is None:
                self._keep_only(draft)
            if runner := draft.runner(program, self._weights, self._arena, spare):
                break
        assert runner is not None, "a schedule fits its own sizes"
        if self._arena.growths > growths:
            self._sizes.clear()
            for other in self._drafted.values():
                other.release(weights=False, unless=draft)
        self._sizes[key], self._met[key] = _Size(runner, draft, {}), None
        self._newest = key if passing else self._newest
        for kept, most in ((self._sizes, _KEPT_SIZES), (self._met, _KEPT_KEYS)):
            if len(kept) > most:
                del kept[next(iter(kept))]
        return runner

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
            self._drafted[key] = Stretchable(schedule, self._drafts.menu_beside)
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
        ladder = {bucket(n) for n in range(1, _FURTHEST + 1)}
        others = [
            (abs(math.log(top / (n or 1))), x, top) for x, n in sizes.items() for top in ladder
        ]
        for _, name, top in sorted(others):
            if time.perf_counter() - started > _AHEAD_S:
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
        """On a kernel. The draft that was used last has it."""
        if error.kernel_key is None or error.kernel_key in self._drafts.failures:
            raise error
        _log.warning("Another kernel takes over. %s", error)
        self._drafts.failures[error.kernel_key] = str(error)
        _, draft = self._drafted.popitem()
        for key in [key for key, size in self._sizes.items() if size.draft is draft]:
            del self._sizes[key]
