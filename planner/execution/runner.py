"""Binds a schedule's launches to its buffers, and runs its steps."""

import copy
from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import partial
from typing import Any, Self

from kernels_cl import host
from kernels_cl.errors import FaultError
from kernels_cl.kernel import Launch
from kernels_cl.runtime.executable import FORK, Commons, Executable, Route
from kernels_cl.runtime.flags import Ticket
from kernels_cl.runtime.moves import End, move
from kernels_cl.runtime.results import check, data_on
from kernels_cl.runtime.session import Session
from planner.scheduling.order import Task
from planner.scheduling.schedule import Schedule
from planner.scheduling.transfers import Transfer


class Runner:
    """`ports` are a call's inputs and then its outputs: device arrays in their planned layouts,
    or flat NumPy arrays where the first place is the host."""

    def __init__(
        self,
        schedule: Schedule,
        sessions: Sequence[Session | None],
        buffers: Sequence[Mapping[str, Any]],
        commons: Commons,
        launches: Mapping[int, Sequence[Launch]] | None = None,
        spare: Executable | None = None,
    ) -> None:
        """There are `buffers` for each place. `launches` are those of each step, if they aren't
        the schedule's own."""
        self.schedule, self.commons, self.lock = schedule, commons, commons.lock
        self.parts: dict[int, slice] = {}
        """Each step's launches, among those of its place."""
        self.loops: dict[int, Callable[[Mapping[str, Any]], object]] = {}
        """What runs each step that is a loop or a wait, given its buffers."""
        self.has_run = False
        self.meanwhile: Callable[[], None] | None = None
        """What the host does once a call is enqueued."""
        self.sessions, self._buffers, self._given = sessions, buffers, launches or {}
        self.stations = [
            self._bound(place, session, spare) if session else None
            for place, session in enumerate(sessions)
        ]
        """The executable of each place, or None for the host."""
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

    def stretched(
        self, schedule: Schedule, launches: Mapping[int, Sequence[Launch]]
    ) -> Self | None:
        """In place of this one, which had its launches given too. It costs only what changes."""
        changed: dict[int, Launch] = {}
        for step, own in launches.items():
            if own is not self._given[step]:
                if len(own) != len(self._given[step]):
                    return None
                changed.update(enumerate(own, self.parts[step].start))
        ports = *schedule.program.inputs.values(), *schedule.program.outputs.values()
        steps = schedule.program.steps
        home = self.home and self.home.stretched(changed, ports, lambda old: steps[old.number])
        if home is None:
            return None
        other = self.on([home])
        other.schedule, other._given = schedule, launches
        other.has_run, other.meanwhile = False, None
        return other

    def _end(self, place: int, name: str, ports: Sequence[Any]) -> End:
        session = self.sessions[place]
        if name not in self._ports:
            return End(session, self._buffers[place][name])
        given = ports[self._ports.index(name)]
        return End(session, data_on(given, session) if session else given)

    def _bound(self, place: int, session: Session, spare: Executable | None) -> Executable:
        schedule, launches, routes = self.schedule, list[Launch](), list[Route]()
        program = schedule.program
        for task in (each for each in schedule.ordering.tasks if each.place == place):
            step, first, chosen = task.step, len(launches), schedule.choices[task.step].chosen
            own = self._given.get(step) or at_calls(chosen.candidate.launches(), schedule, step)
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
        return Executable(session, launches, buffers, *ports, routes, tails, self.commons, spare)


def at_calls(launches: Iterable[Launch], schedule: Schedule, step: int) -> list[Launch]:
    """Those that run at each call, on the step's buffers."""
    names = schedule.memory.names[step]
    return [launch.renamed(names) for launch in launches if not launch.once]
