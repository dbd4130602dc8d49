"""What a plan carries from one call to the next.

A call writes only where the state isn't: past the end of what it appends to, or into a second
buffer. So nothing has changed until `commit`.
"""

import contextlib
import threading
from collections.abc import Sequence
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
    session: Session | None = None


class State:
    def __init__(self, count: int) -> None:
        self.lock: Any = threading.RLock() if count else contextlib.nullcontext()
        """Calls that carry something take turns."""
        self._held: list[_Held | None] = [None] * count
        self._spares: list[Any] = [None] * count

    @property
    def shapes(self) -> list[Shape | None]:
        """None where a value has yet to start as zeros."""
        return [each and each.operand.shape for each in self._held]

    def reset(self, values: Sequence[NDArray[Any] | None]) -> None:
        """The arrays are its own from now on, and in C order."""
        self._held = [
            x if x is None else _Held(Operand.dense(x.dtype.name, x.shape), x.ravel().view("u1"))
            for x in values
        ]

    def values(self) -> list[NDArray[Any] | None]:
        """Copies, on the host."""
        return [each and np.array(each.operand.view(_on_host(each))) for each in self._held]

    def ports(self, program: Program, session: Session | None) -> tuple[list[Any], list[Any]]:
        """The carried inputs and outputs of a call, as a runner takes them."""
        first = len(program.inputs) - len(self._held), len(program.outputs) - len(self._held)
        inputs = list(program.inputs.items())[first[0] :]
        outputs = list(program.outputs.items())[first[1] :]
        before, after = [], []
        for n, ((name, given), (written, result)) in enumerate(zip(inputs, outputs, strict=True)):
            needed = (result if name == written else given).buffer_bytes
            before.append(self._placed(n, given, needed, session))
            if name != written and _size(self._spares[n]) < result.buffer_bytes:
                self._spares[n] = _allocated(result.buffer_bytes, self._spares[n], session)
            after.append(before[-1] if name == written else self._spares[n])
        return before, after

    def commit(
        self, program: Program, session: Session | None, ports: tuple[list[Any], list[Any]]
    ) -> None:
        results = list(program.outputs.values())[len(program.outputs) - len(self._held) :]
        triples = list(zip(*ports, self._spares, strict=True))
        for _, new, _ in triples if session else ():
            new.events.clear()  # All work on it is in the main queue.
        # In one statement, so that Ctrl-C leaves the old state or the new one.
        self._held, self._spares = (
            [_Held(x, new, session) for x, new in zip(results, ports[1], strict=True)],
            [spare if new is old else old for old, new, spare in triples],
        )

    def _placed(self, n: int, wanted: Operand, needed: int, session: Session | None) -> Any:
        """The same values in this layout, in a buffer of so many bytes at least."""
        held = self._held[n]
        is_there = held and held.session is session and held.memory.size >= needed
        if held and is_there and (held.operand == wanted or held.operand.same_places(wanted)):
            return held.memory
        spanned = (n * step for n, step in zip(wanted.shape, wanted.byte_strides, strict=True))
        grows = needed > wanted.buffer_bytes
        size_bytes = max(bucket(needed), *spanned) if grows else needed
        memory = _allocated(size_bytes, None, session)
        if wanted.size and session and held and held.session:
            copy_between(session, held.memory, memory, Elementwise.copy(held.operand, wanted))
        elif wanted.size:
            flat = np.zeros(wanted.buffer_bytes, np.uint8) if session else memory
            wanted.view(flat)[...] = held.operand.view(held.memory) if held else 0
            if session:
                session.link.write(data_on(memory, session), flat)
        # Zeros aren't kept, since a call that is refused mustn't fix their shape.
        self._held[n] = held and _Held(wanted, memory, session)
        return memory


def _size(memory: Any) -> int:
    return -1 if memory is None else int(memory.size)


def _allocated(size_bytes: int, outgrown: Any, session: Session | None) -> Any:
    size_bytes = max(1, size_bytes if outgrown is None else bucket(size_bytes))
    if session is None:
        return np.empty(size_bytes, np.uint8)
    array = DeviceArray(session.queue, size_bytes, np.uint8, data=session.buffer(size_bytes))
    array.lease = Lease(array.base_data, session)
    return array


def _on_host(held: _Held) -> Any:
    if held.session is None:
        return held.memory
    flat = np.empty(held.operand.buffer_bytes, np.uint8)
    if flat.size:
        held.session.idle()
        cl.enqueue_copy(held.session.queue, flat, data_on(held.memory, held.session))
    return flat
