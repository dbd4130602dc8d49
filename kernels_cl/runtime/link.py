"""Bytes between NumPy arrays and a device: through pinned memory, or with no copy."""

import contextlib
import threading
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from functools import cache
from typing import Any

import numpy as np
import pyopencl as cl
from numpy.typing import NDArray

from kernels_cl.operand import ceil_div, round_up

_CHUNK_BYTES = 2**19, 2**23
"""The least and the most. The host fills one chunk while the device takes the other."""
_THREADS = 4
_THREADED_BYTES = 2**22

_Bytes = NDArray[np.uint8]


class Link:
    """Arrays are flat and contiguous. Transfers take their turn in the queue."""

    def __init__(self, queue: cl.CommandQueue, shares_memory: bool) -> None:
        self.shares_memory = shares_memory
        self._queue = queue
        self._lock = threading.Lock()
        self._slots: list[_Bytes] = []
        self._busy: list[cl.Event | None] = [None, None]
        self._turn = 0

    def lend(self, values: NDArray[Any], writable: bool) -> cl.Buffer:
        """A buffer on the array's own memory. What kernels write counts after a `read` into it."""
        access = cl.mem_flags.READ_WRITE if writable else cl.mem_flags.READ_ONLY
        return cl.Buffer(self._queue.context, access | cl.mem_flags.USE_HOST_PTR, hostbuf=values)

    @contextlib.contextmanager
    def mapped(self, buffer: cl.Buffer, size_bytes: int, writable: bool) -> Iterator[_Bytes]:
        access = cl.map_flags.WRITE_INVALIDATE_REGION if writable else cl.map_flags.READ
        values = self._map(buffer, access, size_bytes)
        try:
            yield values
        finally:
            values.base.release(self._queue).wait()

    def write(self, buffer: cl.Buffer, values: NDArray[Any]) -> None:
        """The array may be changed when this returns, though the bytes may be on their way."""
        if self.shares_memory:
            cl.enqueue_copy(self._queue, buffer, values)
            return
        with self._lock:
            for start, chunk in self._chunks(values):
                slot = self._next_slot(chunk.size)
                _copy(slot, chunk)
                self._busy[self._turn] = cl.enqueue_copy(
                    self._queue, buffer, slot, dst_offset=start, is_blocking=False
                )

    def read(self, buffer: cl.Buffer, values: NDArray[Any]) -> None:
        """Waits for the bytes."""
        if self.shares_memory:
            cl.enqueue_copy(self._queue, values, buffer)
            return
        with self._lock:
            coming: list[tuple[cl.Event, _Bytes, _Bytes]] = []
            chunks = self._chunks(values)
            for index in range(len(chunks) + 1):
                if index < len(chunks):
                    start, chunk = chunks[index]
                    slot = self._next_slot(chunk.size)
                    event = self._busy[self._turn] = cl.enqueue_copy(
                        self._queue, slot, buffer, src_offset=start, is_blocking=False
                    )
                    coming.append((event, chunk, slot))
                if index:
                    event, chunk, slot = coming.pop(0)
                    event.wait()
                    _copy(chunk, slot)

    def landing(self, size_bytes: int) -> _Bytes:
        """Memory that the device can be read into without a wait."""
        return np.empty(size_bytes, np.uint8) if self.shares_memory else self._pinned(size_bytes)

    def _chunks(self, values: NDArray[Any]) -> list[tuple[int, _Bytes]]:
        """Also makes the slots large enough for them."""
        flat = values.reshape(-1).view(np.uint8)
        least, most = _CHUNK_BYTES
        size = min(max(round_up(flat.size // 4, 4096), least), most)
        if not self._slots or self._slots[0].size < size:
            self._queue.finish()
            self._slots = [self._pinned(least if size == least else most) for _ in self._busy]
        return [(start, flat[start : start + size]) for start in range(0, flat.size, size)]

    def _pinned(self, size_bytes: int) -> _Bytes:
        flags = cl.mem_flags.READ_WRITE | cl.mem_flags.ALLOC_HOST_PTR
        buffer = cl.Buffer(self._queue.context, flags, size_bytes)
        return np.asarray(self._map(buffer, cl.map_flags.READ | cl.map_flags.WRITE, size_bytes))

    def _map(self, buffer: cl.Buffer, access: Any, size_bytes: int) -> Any:
        shape, dtype = (size_bytes,), np.dtype(np.uint8)
        return cl.enqueue_map_buffer(self._queue, buffer, access, 0, shape, dtype)[0]

    def _next_slot(self, size_bytes: int) -> _Bytes:
        self._turn = 1 - self._turn
        if (event := self._busy[self._turn]) is not None:
            event.wait()
        return self._slots[self._turn][:size_bytes]


class Lender:
    """For one call. OpenCL leaves buffers on overlapping host memory undefined."""

    def __init__(self, link: Link, is_cpu: bool) -> None:
        self._link, self._is_cpu = link, is_cpu
        self._lent: dict[tuple[int, int], cl.Buffer] = {}

    def buffer_on(self, values: NDArray[Any], writable: bool) -> cl.Buffer | None:
        """None where they have to be copied. A GPU's kernels load aligned fours."""
        start = values.__array_interface__["data"][0]
        span = start, (end := start + values.nbytes)
        if span in self._lent and not writable:
            return self._lent[span]
        if not self._is_cpu and start % (4 * values.itemsize):
            return None
        if any(first < end and start < last for first, last in self._lent):
            return None
        buffer = self._lent[span] = self._link.lend(values, writable)
        return buffer


def _copy(target: _Bytes, source: _Bytes) -> None:
    """One thread copies at a fifth of what the bus carries."""
    if source.size < _THREADED_BYTES:
        np.copyto(target, source)
        return
    step = ceil_div(source.size, _THREADS)
    parts = [slice(start, start + step) for start in range(0, source.size, step)]
    list(_copiers().map(lambda part: np.copyto(target[part], source[part]), parts))


@cache
def _copiers() -> ThreadPoolExecutor:
    return ThreadPoolExecutor(_THREADS, "clplan-copy")
