"""Launches that are bound once, so that a call only swaps its arrays in and enqueues."""

import threading
import weakref
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
import pyopencl as cl
from pyopencl.array import Array
from pyopencl.tools import ImmediateAllocator, MemoryPool

from kernels_cl.kernel import Launch
from kernels_cl.operand import Operand
from kernels_cl.runtime.environment import check_process
from kernels_cl.runtime.session import Session, out_of_memory

FORK = -1
"""In a route's `waits`, everything that the main queue held when the call began."""


class Route(NamedTuple):
    queue: int
    waits: tuple[int, ...] = ()
    """Earlier launches on other queues, by their index."""


class Port:
    """A buffer that the caller supplies: the layout that it must have, and who reads it."""

    __slots__ = ("dtype", "offset", "operand", "shape", "size", "size_bytes", "strides", "uses")

    def __init__(self, operand: Operand, uses: list[tuple[cl.Kernel, int]]) -> None:
        self.operand = operand
        self.uses = uses
        self.shape = operand.shape
        self.size = operand.size
        self.size_bytes = operand.buffer_bytes
        self.dtype = np.dtype(operand.dtype)
        self.strides = operand.byte_strides
        self.offset = operand.offset * operand.item_bytes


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
    ) -> None:
        """`tails` are the launches on other queues that nothing on the main queue waits for."""
        self.session = session
        self.lock = threading.RLock()
        self.launches = [session.bind(launch, buffers) for launch in launches]
        self.buffers = buffers
        self._routes, self._tails = routes, tails
        self._awaited = {index for route in routes for index in route.waits}.union(tails)
        self._queues = 1 + max((route.queue for route in routes), default=0)
        uses: dict[str, list[tuple[cl.Kernel, int]]] = {name: [] for name in (*inputs, *outputs)}
        for bound in self.launches:
            for index, argument in enumerate(bound.launch.arguments):
                if isinstance(argument, str) and argument in uses:
                    uses[argument].append((bound.kernel, index))
        self.inputs = [Port(operand, uses[name]) for name, operand in inputs.items()]
        self.outputs = [Port(operand, uses[name]) for name, operand in outputs.items()]
        self._ports = self.inputs + self.outputs
        self._last: cl.Event | None = None

        # A pool may hand a block out again at once only because all its users join one queue.
        self._pool = MemoryPool(ImmediateAllocator(session.queue), leading_bits_in_bin_id=10)
        weakref.finalize(self, self._pool.stop_holding)

    def call(self, arrays: Sequence[Any], out: Sequence[Any] | None) -> Sequence[Array] | None:
        """Run on device arrays that fit, and give the outputs. None for any other arguments."""
        if not arrays or len(arrays) != len(self.inputs):
            return None
        if out is None:
            if not self.fits(arrays):
                return None
            out = [self.allocate(port) for port in self.outputs]
            self.run((*arrays, *out))
        elif len(out) == len(self.outputs) and self.fits(every := (*arrays, *out)):
            self.run(every)
        else:
            return None
        return out

    def fits(self, arrays: Sequence[Any]) -> bool:
        """Whether these inputs, and outputs if any follow, can be passed to `run` as they are."""
        context = self.session.context
        for array, port in zip(arrays, self._ports, strict=False):
            if not (
                type(array) is Array
                and array.shape == port.shape
                and array.strides == port.strides
                and array.dtype == port.dtype
                and array.offset == port.offset
                and (array.context is context or array.context == context)
            ):
                return False
        if len(arrays) > len(self.inputs):
            buffers, inputs = [array.base_data for array in arrays], len(self.inputs)
            if len(arrays) == inputs + 1:
                return buffers.pop() not in buffers
            written = set(buffers[inputs:])
            return len(written) == len(arrays) - inputs and written.isdisjoint(buffers[:inputs])
        return True

    def allocate(self, port: Port) -> Array:
        try:
            data = self._pool.allocate(port.size_bytes) if port.size_bytes else None
        except cl.Error as error:
            raise out_of_memory(self.session.info, port.size_bytes, error) from error
        return self.array(port, data)

    def array(self, port: Port, data: Any) -> Array:
        # The public constructor checks the shape with NumPy, which costs more than a launch.
        return Array(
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

    def run(self, arrays: Sequence[Array], part: slice | None = None) -> None:
        """Enqueue the launches on the inputs and then the outputs, and return without waiting.

        A `part` of the launches goes on the main queue alone.
        """
        check_process()
        queue = self.session.queue
        with self.lock:
            wait_for: list[cl.Event] = []
            for array, port in zip(arrays, self._ports, strict=False):
                data: Any = array.base_data
                for kernel, index in port.uses:
                    kernel.set_arg(index, data)
                for event in array.events:
                    if event is not self._last:
                        wait_for.append(event)
            if not self.launches:
                return
            if self._queues > 1 and part is None:
                event = self._fork_and_join(wait_for)
            else:
                launches = self.launches[part] if part else self.launches
                if len(launches) > 1:
                    if wait_for:
                        cl.enqueue_barrier(queue, wait_for)
                        wait_for = []
                    for launch in launches[:-1]:
                        launch.submit(queue)
                event = launches[-1].enqueue(queue, wait_for or None)
            self._last = event
            for array in arrays[len(self.inputs) :]:
                array.events[:] = (event,)

    def _fork_and_join(self, wait_for: list[cl.Event]) -> cl.Event:
        """OpenCL asks for a queue to be flushed before another waits for one of its events."""
        queues, awaited = self.session.queues(self._queues), self._awaited
        main, launches, last = queues[0], self.launches, len(self.launches) - 1
        events: dict[int, cl.Event] = {}
        if wait_for or FORK in awaited:
            events[FORK] = cl.enqueue_barrier(main, wait_for or None)
            main.flush()
        try:
            for index, (queue, waits) in enumerate(self._routes):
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
