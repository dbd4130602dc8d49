"""Binds a schedule's launches to its buffers, and runs its steps."""

import copy
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any, Self

from kernels_cl import host
from kernels_cl.algorithm import Candidate, Problem
from kernels_cl.errors import FaultError
from kernels_cl.kernel import Launch
from kernels_cl.resident.constants import Word, differing
from kernels_cl.resident.steps import Turn, can_stay
from kernels_cl.runtime.executable import FORK, Commons, Executable, Route
from kernels_cl.runtime.flags import Ticket
from kernels_cl.runtime.moves import End, move
from kernels_cl.runtime.results import check, data_on
from kernels_cl.runtime.session import Session
from planner.scheduling.order import Task
from planner.scheduling.schedule import Schedule
from planner.scheduling.transfers import Transfer

_LEAST_STREAMED = 2**17
"""Bytes. A smaller constant is worth its place in the cache."""


class Fit:
    """Of a kernel to the problem of some steps, with each step's names for its buffers."""

    def __init__(
        self, problem: Problem, candidate: Candidate, steps: Mapping[int, Mapping[str, str]]
    ) -> None:
        self.problem, self.scratch, self.steps = problem, candidate.scratch(), steps
        self._candidate = candidate
        every = candidate.launches()
        self.packing = [each for each in every if each.once]
        self.launches = [each for each in every if not each.once]
        self.others: Sequence[Fit] | None = ()
        """At other sizes, which show what changes. With None, anything may."""

    def moved(self, problem: Problem) -> Self | None:
        """For a problem that needs only new offsets."""
        if (launches := self._candidate.moved(problem, self.launches)) is None:
            return None
        other = copy.copy(self)
        other.problem, other.launches = problem, launches
        return other

    def varying(self, n: int) -> frozenset[Word] | None:
        """In the scalars of a launch."""
        kernels = ([launch.kernel for launch in x.launches] for x in (self, *(self.others or ())))
        if self.others is None or len(set(map(tuple, kernels))) > 1:
            return None
        changes = (differing(self.launches[n], other.launches[n]) for other in self.others)
        return frozenset[Word]().union(*changes)

    @property
    def renamed(self) -> Mapping[int, list[Launch]]:
        return {n: [x.renamed(names) for x in self.launches] for n, names in self.steps.items()}


class Runner:
    """`ports` are a call's inputs and then its outputs: device arrays in their planned layouts,
    or flat NumPy arrays where the first place is the host."""

    def __init__(
        self,
        schedule: Schedule,
        sessions: Sequence[Session | None],
        buffers: Sequence[Mapping[str, Any]],
        commons: Commons,
        fits: Sequence[Fit] = (),
        spare: Executable | None = None,
    ) -> None:
        """There are `buffers` for each place. `fits` have the launches of each step, if they
        aren't the schedule's own."""
        self.schedule, self.commons, self.lock = schedule, commons, commons.lock
        self.parts: dict[int, slice] = {}
        """Each step's launches, among those of its place."""
        self.loops: dict[int, Callable[[Mapping[str, Any]], object]] = {}
        """What runs each step that is a loop or a wait, given its buffers."""
        self.has_run = False
        self.meanwhile: Callable[[], None] | None = None
        """What the host does once a call is enqueued."""
        self.sessions, self._buffers, self._fits = sessions, buffers, fits
        self.stations = [
            self._bound(place, session, spare) if session else None
            for place, session in enumerate(sessions)
        ]
        """The executable of each place, or None for the host."""
        self._starts = [[self.parts[step].start for step in fit.steps] for fit in fits]
        self._ports = [*schedule.program.inputs, *schedule.program.outputs]

    @property
    def home(self) -> Executable | None:
        return self.stations[0]

    @property
    def sole(self) -> Executable | None:
        """The executable, where one OpenCL device runs all of it."""
        return self.home if len(self.stations) == 1 and not self.loops else None

    def run(self, ports: Sequence[Any], waited: bool = False) -> tuple[Ticket, ...]:
        """On one OpenCL device it only enqueues. Otherwise the host waits where the plan says, and
        at the end. The caller checks the tickets of a call that is `waited` for."""
        if (sole := self.sole) is not None:
            enqueued = sole.run(ports, waited=waited)
            self.has_run = True
            if self.meanwhile is not None:
                sole.session.queue.flush()
                self.meanwhile()
            return enqueued
        with self.lock:
            self.before_steps(ports)
            tickets = [x for station in filter(None, self.stations) for x in station.tickets(True)]
            try:
                for task in self.schedule.ordering.tasks:
                    self.run_step(task, ports, waited=True)
            finally:
                self.finish()
            check(tickets)
        return ()

    def before_steps(self, ports: Sequence[Any]) -> None:
        """A transfer doesn't look at an array's events."""
        for array in ports if self.home is not None else ():
            array.finish()

    def run_step(self, task: Task, ports: Sequence[Any], waited: bool = False) -> None:
        """On its place's main queue."""
        problem = self.schedule.program.steps[task.step].problem
        names, station = self.schedule.memory.names[task.step], self.stations[task.place]
        if isinstance(problem, Transfer):
            source = self._end(problem.source, names["x"], ports)
            move(source, self._end(task.place, names["out"], ports), problem.size_bytes)
        elif station is None or task.step in self.loops:
            buffers = {role: self._end(task.place, x, ports).buffer for role, x in names.items()}
            if station is not None:
                station.session.finish()
            try:
                self.loops.get(task.step, partial(host.run, problem))(buffers)
            except FaultError as error:
                raise FaultError(f"{self.schedule.program.steps[task.step]}: {error}") from None
        else:
            station.run(() if task.place else ports, self.parts[task.step], waited)
            station.session.queue.flush()

    def finish(self) -> None:
        for station in filter(None, self.stations):
            station.session.finish()

    def save_binaries(self) -> None:
        for station in filter(None, self.stations):
            station.session.save_binaries()

    def on(self, stations: Sequence[Executable | None]) -> Self:
        """The same buffers and lock, with other executables for them."""
        other = copy.copy(self)
        other.stations = list(stations)
        return other

    def stretched(self, schedule: Schedule, fits: Sequence[Fit]) -> Self | None:
        """In place of this one, which has fits for the same steps. It costs only what changes."""
        changes = []
        for old, new, starts in zip(self._fits, fits, self._starts, strict=True):
            if len(old.launches) != len(new.launches):
                return None
            pairs = zip(old.launches, new.launches, strict=True) if new is not old else ()
            for n, pair in enumerate(pairs):
                changes.append((*pair, [start + n for start in starts] if n else starts))
        program = schedule.program
        inputs, outputs = (list(x.values()) for x in (program.inputs, program.outputs))
        # Nothing asks how a carried array's port lies.
        ports = dict(enumerate(inputs[: len(inputs) - program.carried]))
        ports.update(enumerate(outputs[: len(outputs) - program.carried], len(inputs)))
        home = self.home and self.home.stretched(changes, ports, lambda x: program.steps[x.number])
        if home is None:
            return None
        other = self.on([home])
        other.schedule, other._fits, other.has_run, other.meanwhile = schedule, fits, False, None
        return other

    def _end(self, place: int, name: str, ports: Sequence[Any]) -> End:
        session = self.sessions[place]
        if name not in self._ports:
            return End(session, self._buffers[place][name])
        given = ports[self._ports.index(name)]
        return End(session, data_on(given, session) if session else given)

    def _bound(self, place: int, session: Session, spare: Executable | None) -> Executable:
        schedule, launches, routes = self.schedule, list[Launch](), list[Route]()
        program, given = schedule.program, dict[int, list[Launch]]()
        for fit in self._fits:
            given |= fit.renamed
        for task in (each for each in schedule.ordering.tasks if each.place == place):
            step, first, chosen = task.step, len(launches), schedule.choices[task.step].chosen
            if (own := given.get(step)) is None:
                names = schedule.memory.names[step]
                own = [x.renamed(names) for x in chosen.candidate.launches() if not x.once]
            route = Route(
                task.queue, (), chosen.prediction.predicted_s / (len(own) or 1), program.steps[step]
            )
            launches += own
            routes += [route] * len(own)
            if task.waits and own:
                waits = (FORK if n == FORK else self.parts[n].stop - 1 for n in task.waits)
                routes[first] = route._replace(waits=tuple(waits))
            self.parts[step] = slice(first, len(launches))
        tails = [self.parts[step].stop - 1 for step in schedule.ordering.tails]
        ports = ({}, {}) if place else (program.inputs, program.outputs)
        buffers = self._buffers[place]
        turns = self._turns(launches) if schedule.openers and all(map(can_stay, launches)) else ()
        return Executable(
            session, launches, buffers, *ports, routes, tails, self.commons, spare, turns
        )

    def _turns(self, launches: Sequence[Launch]) -> list[Turn]:
        """A launch that checks values has flags of its own, and so a form."""
        schedule, turns = self.schedule, list[Turn]()
        fits = {step: fit for fit in self._fits for step in fit.steps}
        varying = {id(x): list(map(x.varying, range(len(x.launches)))) for x in self._fits}
        constants, streamed = schedule.program.constants, frozenset[str]()
        if schedule.places[0].misses_cache(constants.values()):
            streamed = frozenset(n for n, x in constants.items() if x.nbytes >= _LEAST_STREAMED)
        for step, part in self.parts.items():
            alike = id(fits.get(step) or schedule.choices[step].chosen)
            for n, launch in enumerate(launches[part]):
                form = alike, n, step * bool(launch.bounds)
                opens = n > 0 or step in schedule.openers
                turns.append(
                    Turn(form, opens, streamed, varying[alike][n] if fits else frozenset())
                )
        return turns
