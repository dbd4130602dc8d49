"""Launches that are bound once, so that a call only swaps its arrays in and enqueues."""

import copy
import itertools
import struct
import threading
import time
import warnings
from collections import deque
from collections.abc import Callable, Container, Iterable, Mapping, Sequence
from typing import Any, NamedTuple

import pyopencl as cl
from pyopencl.array import Array
from pyopencl.tools import ImmediateAllocator

from costmodels import PlannerWarning
from kernels_cl.errors import KernelError
from kernels_cl.faults import Bounds
from kernels_cl.kernel import Launch
from kernels_cl.keys import bucket
from kernels_cl.operand import Operand
from kernels_cl.resident.steps import Resident, Turn
from kernels_cl.runtime.environment import check_process
from kernels_cl.runtime.flags import Flags, Ticket
from kernels_cl.runtime.kernel_objects import set_arguments
from kernels_cl.runtime.launching import PART_S, BoundLaunch, cut
from kernels_cl.runtime.memories import place_of
from kernels_cl.runtime.ports import Port
from kernels_cl.runtime.results import DeviceArray, Lease, Spares, data_on, pass_on
from kernels_cl.runtime.session import BRIEF_S, Session, out_of_memory

FORK = -1
"""In a route's `waits`, everything that the main queue held when the call began."""
_SPARE_BYTES, _FEWEST_SPARES, _MOST_SPARES = 2**26, 2, 1024
"""How many of a port's dropped buffers are kept for later calls."""


class Route(NamedTuple):
    queue: int
    waits: tuple[int, ...] = ()
    """Earlier launches on other queues, by their index."""
    seconds: float = 0.0
    """The launch's predicted time."""
    label: object = ""
    """Its text names the step in an error."""


class Commons:
    """What executables on the same buffers have in common: a lock, flags, and spare results."""

    def __init__(self, sizes_vary: bool = False) -> None:
        self.lock = threading.RLock()
        self._sizes_vary = sizes_vary
        self._flags: dict[tuple[Session, int], Flags] = {}
        self._spares: dict[tuple[Session, int, int], Spares] = {}

    def flags(self, session: Session, count: int) -> Flags:
        if (session, count) not in self._flags:
            self._flags[session, count] = Flags(session, count, self.lock)
        return self._flags[session, count]

    def spares(self, session: Session, port: int, size_bytes: int) -> tuple[Spares, int]:
        """With the size of each buffer there."""
        size_bytes = bucket(size_bytes) if self._sizes_vary else size_bytes
        most = min(max(_SPARE_BYTES // size_bytes, _FEWEST_SPARES), _MOST_SPARES)
        key = session, port, min(size_bytes, session.info.max_buffer_bytes)
        return self._spares.setdefault(key, deque(maxlen=most)), key[2]

    def report(self) -> None:
        """Raises a fault that nothing else has."""
        for flags in list(self._flags.values()):
            flags.report()


def _resident(session: Session, *steps: Any) -> Resident | None:
    try:
        return Resident(session, *steps)
    except KernelError as error:
        if error.kernel_key is not None:
            raise
        message = f"The plan's steps aren't one kernel on {session.info}, so it is slower. {error}"
        warnings.warn(message, PlannerWarning, stacklevel=2)
        return None


class Executable:
    """A call is enqueued under one lock. It forks from the session's main queue, and joins it."""

    def __init__(
        self,
        session: Session,
        launches: Sequence[Launch],
        buffers: Mapping[str, cl.Buffer],
        inputs: Mapping[str, Operand],
        outputs: Mapping[str, Operand],
        routes: Sequence[Route] = (),
        tails: Sequence[int] = (),
        commons: Commons | None = None,
        spare: "Executable | None" = None,
        turns: Sequence[Turn] = (),
    ) -> None:
        """`tails` are the launches on other queues that nothing on the main queue waits for.

        `spare` is one on the same buffers that won't run again. Its kernel objects are taken over.
        With `turns`, a whole call is one resident kernel.
        """
        self.session, self._commons = session, commons or Commons()
        self.lock = self._commons.lock
        if routes and session.info.watchdog:
            timed = zip(launches, routes, strict=True)
            launches = [cut(launch, route.seconds, session.info) for launch, route in timed]
        earlier = itertools.chain(spare.launches if spare else (), itertools.repeat(None))
        self._launches: list[BoundLaunch] = [
            (old and old.changed_to(launch, buffers)) or session.bind(launch, buffers)
            for launch, old in zip(launches, earlier, strict=False)
        ]
        self._owed: dict[int, tuple[Launch, dict[int, Any], Sequence[int]]] = {}
        """Changes that only the resident kernel has followed yet, by their first launch."""
        self.buffers = buffers
        self._routes, self._tails = routes, tails
        self._awaited = {index for route in routes for index in route.waits}.union(tails)
        self._queues = 1 + max((route.queue for route in routes), default=0)
        uses: dict[str, list[tuple[cl.Kernel, int]]] = {name: [] for name in (*inputs, *outputs)}
        ports = frozenset(uses)
        for bound in (
            each for each in self.launches if not ports.isdisjoint(each.launch.arguments)
        ):
            for index, argument in enumerate(bound.launch.arguments):
                if argument in ports:
                    uses[str(argument)].append((bound.kernel, index))
        self.resident = resident = _resident(session, launches, turns, buffers) if turns else None
        for name in ports:
            uses[name] += resident.uses_of(name) if resident else ()
        named = enumerate((*inputs.items(), *outputs.items()))
        # An output that is appended to an input is that array again.
        self._ports = [
            Port(operand, uses.pop(name, []), number) for number, (name, operand) in named
        ]
        self.inputs, self.outputs = self._ports[: len(inputs)], self._ports[len(inputs) :]
        self._last: cl.Event | None = None
        self._allocator = ImmediateAllocator(session.queue)

        self._seconds, self._pauses = 0.0, set[int]()
        self._behind: cl.Event | None = None
        self._checks = checks = list[tuple[object, Bounds]]()
        self._flagging: list[tuple[cl.Kernel, int, int]] = []
        """Each with the place of its first two arguments, and of its first flag."""
        for index, (bound, route) in enumerate(zip(self.launches, routes, strict=False)):
            if (self._seconds + route.seconds) // BRIEF_S > self._seconds // BRIEF_S:
                self._pauses.add(index)
            self._seconds += route.seconds
            if bound.launch.bounds:
                places = [(bound.kernel, 0), *(resident.places_of(index, 0) if resident else ())]
                self._flagging += ((kernel, place, len(checks)) for kernel, place in places)
                checks += ((route.label, bounds) for bounds in bound.launch.bounds)
        self.flags: Flags | None = None
        if checks:
            self.flags = self._commons.flags(session, len(checks))
            for kernel, place, _ in self._flagging:
                kernel.set_arg(place, self.flags.buffer)

    @property
    def launches(self) -> list[BoundLaunch]:
        while self._owed:
            _, (like, scalars, indices) = self._owed.popitem()
            for n in indices:
                self._launches[n].follow(like, list(scalars.items()))
        return self._launches

    def by(self, launches: list[BoundLaunch]) -> "Executable":
        """With these in place of its own, and no resident kernel."""
        other = copy.copy(self)
        other._launches, other._owed, other.resident = launches, {}, None
        return other

    def stretched(
        self,
        changes: Iterable[tuple[Launch, Launch, Sequence[int]]],
        operands: Mapping[int, Operand],
        label: Callable[[Any], object],
    ) -> "Executable | None":
        """With these operands for some ports, and a new `label` for each old one. Each change has
        what some launches are like, what they are to be like, and their indices.

        This one won't run again, unless more changes than grids and scalars, which gives None."""
        found = [(new, new.scalars_since(old), indices) for old, new, indices in changes]
        is_cut = self.session.info.watchdog and self._seconds > PART_S
        if is_cut or any(scalars is None for _, scalars, _ in found):
            return None
        if self.resident and not all(self.resident.takes(x[0], y or ()) for _, y, x in found):
            return None
        for new, scalars, indices in found:
            if self.resident:
                for n in indices if new.bounds else indices[:1]:
                    self.resident.follow(n, new.groups, scalars or ())
                _, earlier, _ = self._owed.get(indices[0], (new, {}, indices))
                self._owed[indices[0]] = new, earlier | dict(scalars or ()), indices
            else:
                for n in indices:
                    self._launches[n].follow(new, scalars or ())
        other = copy.copy(self)
        other._checks = [(label(old), bounds) for old, bounds in self._checks]
        other._ports = ports = list(self._ports)
        for n, operand in operands.items():
            if ports[n].operand is not operand:
                ports[n] = Port(operand, ports[n].uses, n)
        other.inputs, other.outputs = ports[: len(self.inputs)], ports[len(self.inputs) :]
        return other

    def call(self, arrays: Sequence[Any], out: Sequence[Any] | None) -> Sequence[Array] | None:
        """Run on device arrays that fit, and give the outputs. None for any other arguments."""
        if not arrays or len(arrays) != len(self.inputs):
            return None
        if out is None:
            if not self.fits(arrays):
                return None
            out = [self.allocate(port) for port in self.outputs]
            tickets = self.run((*arrays, *out))
        elif len(out) == len(self.outputs) and self.fits(every := (*arrays, *out)):
            tickets = self.run(every)
        else:
            return None
        pass_on(tickets, arrays, out)
        return out

    def fits(self, arrays: Sequence[Any]) -> bool:
        """Whether these inputs, and outputs if any follow, can be passed to `run` as they are."""
        context = self.session.context
        for array, port in zip(arrays, self._ports, strict=False):
            if not port.takes(array, context):
                return False
        if len(arrays) > len(self.inputs):
            buffers, inputs = [place_of(array)[0] for array in arrays], len(self.inputs)
            if len(arrays) == inputs + 1:
                return buffers.pop() not in buffers
            written = set(buffers[inputs:])
            return len(written) == len(arrays) - inputs and written.isdisjoint(buffers[:inputs])
        return True

    def allocate(self, port: Port) -> DeviceArray:
        if not port.size_bytes:
            return self.array(port, None)
        if port.spares is None:
            port.spares = self._commons.spares(self.session, port.number, port.size_bytes)
        spares, size_bytes = port.spares
        try:
            data = spares.pop()
        except IndexError:
            data = self._new_buffer(max(size_bytes, port.size_bytes))
        array = self.array(port, data)
        array.lease = Lease(data, self.session, spares)
        return array

    def kept(self, port: Port) -> DeviceArray:
        """The same each time, for calls that hold the lock until they have ended."""
        if port.kept is None:
            port.kept = self.allocate(port)
            port.kept.mark = object()
        return port.kept

    def _new_buffer(self, size_bytes: int) -> Any:
        try:
            return self._allocator(size_bytes)
        except cl.Error as error:
            raise out_of_memory(self.session.info, size_bytes, error) from error

    def array(self, port: Port, data: Any) -> DeviceArray:
        # The public constructor checks the shape with NumPy, which costs more than a launch.
        return DeviceArray(
            None,
            port.shape,
            port.dtype,
            data=data,
            offset=port.offset,
            strides=port.strides,
            _fast=True,
            _size=port.size,
            _context=self.session.context,
            _queue=self.session.queue,
        )

    def tickets(self, waited: bool) -> tuple[Ticket, ...]:
        """Gives the launches that follow new flags, if they have any. The caller holds the lock."""
        if self.flags is None:
            return ()
        ticket, first = self.flags.issue(self._checks, waited)
        for kernel, place, own in self._flagging:
            set_arguments(kernel, [(place + 1, struct.pack("i", first + own))], {})
        return (ticket,)

    def run(
        self, arrays: Sequence[Array], part: slice | None = None, waited: bool = False
    ) -> tuple[Ticket, ...]:
        """Enqueue the launches on the inputs and then the outputs, and return without waiting.

        A `part` of the launches goes on the main queue alone, with the last tickets. A call that is
        `waited` for anyway keeps only a little ahead of the device, so that Ctrl-C can stop it.
        """
        check_process()
        session, queue = self.session, self.session.queue
        with self.lock:
            tickets = () if part else self.tickets(waited)
            wait_for: list[cl.Event] = []
            for array, port in zip(arrays, self._ports, strict=False):
                if (mark := getattr(array, "mark", None)) is port.mark:
                    continue
                data, port.mark = data_on(array, session), ()
                for kernel, index in port.uses:
                    kernel.set_arg(index, data)
                port.mark = mark or ()
                for event in array.events:
                    if event is not self._last:
                        wait_for.append(event)
            if not self._launches:
                return tickets
            session.last_event = None
            if part is None and self.resident:
                event = self.resident.enqueue(queue, wait_for or None)
            elif part is None and (self._queues > 1 or (waited and self._pauses)):
                event = self._fork_and_join(wait_for, self._pauses if waited else ())
            else:
                launches = self.launches[part] if part else self.launches
                if len(launches) > 1:
                    if wait_for:
                        cl.enqueue_barrier(queue, wait_for)
                        wait_for = []
                    for launch in launches[:-1]:
                        launch.submit(queue)
                event = launches[-1].enqueue(queue, wait_for or None)
                if waited and part and not self._pauses.isdisjoint(range(part.start, part.stop)):
                    self._pause(queue)
            if not (waited or part):
                session.busy_until = max(session.busy_until, time.perf_counter()) + self._seconds
            if waited and tickets and self.flags:
                self.flags.fetch()
            queue.flush()  # Until then, another queue may wait for the event for ever.
            self._last = session.last_event = event
            for array in arrays[len(self.inputs) :]:
                if getattr(array, "mark", None) is None:
                    array.events[:] = (event,)
        return tickets

    def _pause(self, queue: cl.CommandQueue) -> None:
        """Waits for what was enqueued before the last pause. The device has what came since."""
        behind, self._behind = self._behind, cl.enqueue_marker(queue)
        queue.flush()
        if behind is not None:
            behind.wait()

    def _fork_and_join(self, wait_for: list[cl.Event], pauses: Container[int]) -> cl.Event:
        """OpenCL asks for a queue to be flushed before another waits for one of its events."""
        queues, awaited = self.session.queues(self._queues), self._awaited
        main, launches, last = queues[0], self.launches, len(self.launches) - 1
        events: dict[int, cl.Event] = {}
        if wait_for or FORK in awaited:
            events[FORK] = cl.enqueue_barrier(main, wait_for or None)
            main.flush()
        try:
            for index, (queue, waits, _, _) in enumerate(self._routes):
                if index in pauses:
                    self._pause(queues[queue])
                if not (waits or index in awaited or index == last):
                    launches[index].submit(queues[queue])
                    continue
                wait_for = [events[each] for each in waits]
                event = launches[index].enqueue(queues[queue], wait_for or None)
                if index in awaited:
                    events[index] = event
                    queues[queue].flush()
        except BaseException:
            for each in queues:
                each.finish()
            raise
        return cl.enqueue_barrier(main, [events[n] for n in self._tails]) if self._tails else event
