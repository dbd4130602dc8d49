"""What a plan carries from one call to the next.

A call writes only where the state isn't: past the end of what it appends to, or into a second
buffer. So nothing has changed until `commit`.
"""

import contextlib
import threading
from collections.abc import Sequence
from operator import attrgetter, le
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from kernels_cl.generated import Elementwise
from kernels_cl.keys import bucket
from kernels_cl.operand import Operand, Shape
from kernels_cl.runtime.opencl import cl
from kernels_cl.runtime.results import DeviceArray, Lease, data_on
from kernels_cl.runtime.session import Session
from planner.execution.calls import copy_between
from planner.lowering import Program


class _Held(NamedTuple):
    operand: Operand
    memory: Any
    """Flat bytes: a NumPy array, or a device array."""
    session: Session | None


class Foreseen(NamedTuple):
    """A call that is checked while the one `before` it runs."""

    before: Program
    memories: list[Any]
    program: Program
    operands: list[Any]


class State:
    """The layers of a cache are many and alike, so it keeps lists, and compares them whole."""

    def __init__(self, count: int) -> None:
        self.lock: Any = threading.RLock() if count else contextlib.nullcontext()
        """Calls that carry something take turns."""
        self._operands: list[Operand | None] = [None] * count
        self._memories: list[Any] = [None] * count
        self._sessions: list[Session | None] = [None] * count
        self._spares: list[Any] = [None] * count
        self._last: Program | None = None
        """That of the call which left it as it is."""

    @property
    def shapes(self) -> list[Shape | None]:
        """None where a value has yet to start as zeros."""
        return [None if x is None else x.shape for x in self._operands]

    def reset(self, values: Sequence[NDArray[Any] | None]) -> None:
        """The arrays are its own from now on, and in C order."""
        self._operands, self._memories, self._sessions = (
            [x if x is None else Operand.dense(x.dtype.name, x.shape) for x in values],
            [x if x is None else x.ravel().view("u1") for x in values],
            [None] * len(values),
        )

    def values(self) -> list[NDArray[Any] | None]:
        """Copies, on the host."""
        every = map(self._held, range(len(self._operands)))
        return [each and np.array(each.operand.view(_on_host(each))) for each in every]

    def ports(self, program: Program, session: Session | None) -> tuple[list[Any], list[Any]]:
        """The carried inputs and outputs of a call, as a runner takes them."""
        if not (count := len(self._operands)):
            return [], []
        if self._is_appended(program, session, self._operands):
            return self._memories, self._memories
        names, written = list(program.inputs)[-count:], list(program.outputs)[-count:]
        inputs, outputs = (list(x.values())[-count:] for x in (program.inputs, program.outputs))
        before, after = [], []
        for n, (given, result) in enumerate(zip(inputs, outputs, strict=True)):
            in_place = names[n] == written[n]
            before.append(
                self._placed(n, given, (result if in_place else given).buffer_bytes, session)
            )
            if not in_place and _size(self._spares[n]) < result.buffer_bytes:
                self._spares[n] = _allocated(result.buffer_bytes, self._spares[n], session)
            after.append(before[-1] if in_place else self._spares[n])
        return before, after

    def foreseen(
        self, running: Program, following: Program, session: Session | None
    ) -> Foreseen | None:
        """None unless the call after the running one would only append, to the memory there is."""
        count = len(self._operands)
        before, after = (list(x.outputs.values())[-count:] for x in (running, following))
        is_appended = count and self._is_appended(following, session, before)
        return Foreseen(running, self._memories, following, after) if is_appended else None

    def is_as(self, foreseen: Foreseen) -> bool:
        return self._last is foreseen.before and self._memories is foreseen.memories

    def append(self, foreseen: Foreseen) -> None:
        """`commit`, for that call."""
        self._operands, self._last = foreseen.operands, foreseen.program

    def _is_appended(self, program: Program, session: Session | None, held: Sequence[Any]) -> bool:
        count = len(self._operands)
        if list(program.inputs)[-count:] != list(program.outputs)[-count:]:
            return False
        inputs, outputs = (list(x.values())[-count:] for x in (program.inputs, program.outputs))
        needed = {each: each.buffer_bytes for each in set(outputs)}
        fits = map(le, map(needed.__getitem__, outputs), map(attrgetter("size"), self._memories))
        return inputs == held and self._sessions.count(session) == count and all(fits)

    def commit(
        self, program: Program, session: Session | None, ports: tuple[list[Any], list[Any]]
    ) -> None:
        count, triples = len(self._operands), zip(*ports, self._spares, strict=True)
        # In one statement, so that Ctrl-C leaves the old state or the new one.
        self._operands, self._memories, self._sessions, self._spares, self._last = (
            list[Operand | None](program.outputs.values())[len(program.outputs) - count :],
            ports[1],
            [session] * count,
            [spare if new is old else old for old, new, spare in triples],
            program,
        )

    def _held(self, n: int) -> _Held | None:
        operand = self._operands[n]
        return None if operand is None else _Held(operand, self._memories[n], self._sessions[n])

    def _placed(self, n: int, wanted: Operand, needed: int, session: Session | None) -> Any:
        """The same values in this layout, in a buffer of so many bytes at least."""
        held = self._held(n)
        is_there = held and held.session is session and held.memory.size >= needed
        if held and is_there and (held.operand == wanted or held.operand.same_places(wanted)):
            return held.memory
        spanned = (n * step for n, step in zip(wanted.shape, wanted.byte_strides, strict=True))
        grows = needed > wanted.buffer_bytes
        size_bytes = max(bucket(needed), *spanned) if grows else needed
        memory = _allocated(size_bytes, None, session)
        if wanted.size and session and held and held.session:
            copy_between(session, held.memory, memory, Elementwise.copy(held.operand, wanted))
            memory.events.clear()
        elif wanted.size:
            flat = np.zeros(wanted.buffer_bytes, np.uint8) if session else memory
            wanted.view(flat)[...] = held.operand.view(held.memory) if held else 0
            if session:
                session.link.write(data_on(memory, session), flat)
        # Zeros aren't kept, since a call that is refused mustn't fix their shape.
        if held:
            self._last = None
            self._operands[n], self._memories[n], self._sessions[n] = wanted, memory, session
        return memory


def _size(memory: Any) -> int:
    return -1 if memory is None else int(memory.size)


def _allocated(size_bytes: int, outgrown: Any, session: Session | None) -> Any:
    size_bytes = max(1, size_bytes if outgrown is None else bucket(size_bytes))
    if session is None:
        return np.empty(size_bytes, np.uint8)
    array = DeviceArray(session.queue, size_bytes, np.uint8, data=session.buffer(size_bytes))
    array.lease, array.mark = Lease(array.base_data, session), object()
    return array


def _on_host(held: _Held) -> Any:
    if held.session is None:
        return held.memory
    flat = np.empty(held.operand.buffer_bytes, np.uint8)
    if flat.size:
        held.session.idle()
        cl.enqueue_copy(held.session.queue, flat, data_on(held.memory, held.session))
    return flat
