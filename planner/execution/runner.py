"""Gives a schedule its buffers and its compiled kernels, and runs its steps on them."""

import copy
import threading
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, Self

import numpy as np

from kernels_cl import host
from kernels_cl.errors import FaultError
from kernels_cl.kernel import Launch
from kernels_cl.runtime.executable import FORK, Executable, Route
from kernels_cl.runtime.flags import Ticket
from kernels_cl.runtime.moves import End, move
from kernels_cl.runtime.opencl import cl
from kernels_cl.runtime.results import check, data_on
from kernels_cl.runtime.session import Session
from planner.scheduling.order import Task
from planner.scheduling.schedule import Schedule
from planner.scheduling.transfers import Transfer


class Runner:
    """`ports` are a call's inputs and then its outputs: device arrays in their planned layouts,
    or flat NumPy arrays where the first place is the host."""

    def __init__(self, schedule: Schedule, sessions: Sequence[Session | None]) -> None:
        self.schedule = schedule
        self.parts: dict[int, slice] = {}
        """Each step's launches, among those of its place."""
        self._arrays: dict[str, Any] = {}
        self.stations = [self._bound(place, each) for place, each in enumerate(sessions)]
        """The executable of each place, or None for the host."""
        self.lock = threading.RLock() if self.home is None else self.home.lock
        self._ports = [*schedule.program.inputs, *schedule.program.outputs]

    @property
    def home(self) -> Executable | None:
        return self.stations[0]

    @property
    def sole(self) -> Executable | None:
        """The executable, where one OpenCL device runs all of it."""
        return self.home if len(self.stations) == 1 else None

    def run(self, ports: Sequence[Any], waited: bool = False) -> tuple[Ticket, ...]:
        """On one OpenCL device it only enqueues. Otherwise the host waits where the plan says, and
        at the end. The caller checks the tickets of a call that is `waited` for."""
        if (sole := self.sole) is not None:
            return sole.run(ports, waited=waited)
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
        elif station is None:
            buffers = {role: self._end(task.place, x, ports).buffer for role, x in names.items()}
            try:
                host.run(problem, buffers)
            except FaultError as error:
                raise FaultError(f"{self.schedule.program.steps[task.step]}: {error}") from None
        else:
            station.run(() if task.place else ports, self.parts[task.step], waited)
            station.session.queue.flush()

    def finish(self) -> None:
        for station in filter(None, self.stations):
            station.session.finish()

    def on(self, stations: Sequence[Executable | None]) -> Self:
        """The same buffers and lock, with other executables for them."""
        other = copy.copy(self)
        other.stations = list(stations)
        return other

    def _end(self, place: int, name: str, ports: Sequence[Any]) -> End:
        station = self.stations[place]
        given = ports[self._ports.index(name)] if name in self._ports else None
        if station is None:
            return End(None, self._arrays[name] if given is None else given)
        data = station.buffers[name] if given is None else data_on(given, station.session)
        return End(station.session, data)

    def _bound(self, place: int, session: Session | None) -> Executable | None:
        program, memory = self.schedule.program, self.schedule.memory
        own = [name for name in memory.sizes if memory.places[name] == place]
        if session is None:
            for name in own:
                values = program.constants.get(name)
                size_bytes = memory.sizes[name]
                self._arrays[name] = np.empty(size_bytes, np.uint8) if values is None else values
            return None
        buffers: dict[str, cl.Buffer] = {}
        for step, names in memory.packings.items():
            if memory.places[min(names)] == place:
                buffers |= self._allocated(names - memory.passing - buffers.keys(), session)
                self._pack(
                    step, buffers | self._allocated(names & memory.passing, session), session
                )
        buffers |= self._allocated(set(own) - memory.passing - buffers.keys(), session)

        launches, routes = list[Launch](), list[Route]()
        for task in (each for each in self.schedule.ordering.tasks if each.place == place):
            waits = tuple(FORK if n == FORK else self.parts[n].stop - 1 for n in task.waits)
            first, choice = len(launches), self.schedule.choices[task.step]
            each_call = [launch for launch in self._launches(task.step) if not launch.once]
            for launch in each_call:
                seconds = choice.chosen.prediction.predicted_s / len(each_call)
                label = str(program.steps[task.step]) if launch.bounds else ""
                routes.append(Route(task.queue, waits * (len(launches) == first), seconds, label))
                launches.append(launch)
            self.parts[task.step] = slice(first, len(launches))
        tails = [self.parts[step].stop - 1 for step in self.schedule.ordering.tails]
        ports = ({}, {}) if place else (program.inputs, program.outputs)
        return Executable(session, launches, buffers, *ports, routes, tails)

    def _allocated(self, names: Iterable[str], session: Session) -> dict[str, cl.Buffer]:
        constants, sizes = self.schedule.program.constants, self.schedule.memory.sizes
        return {
            name: session.upload(constants[name])
            if name in constants
            else session.buffer(sizes[name])
            for name in sorted(names)
        }

    def _pack(self, step: int, buffers: Mapping[str, cl.Buffer], session: Session) -> None:
        """Waits, so that what the packing alone used is freed before the next."""
        for launch in self._launches(step):
            if launch.once:
                session.bind(launch, buffers).enqueue(session.queue)
                session.queue.finish()

    def _launches(self, step: int) -> list[Launch]:
        launches = self.schedule.choices[step].chosen.candidate.launches()
        return [launch.renamed(self.schedule.memory.names[step]) for launch in launches]
