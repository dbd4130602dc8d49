"""The device arrays that plans hand out, and when their memory may be used again."""

import math
import weakref
from collections import deque
from collections.abc import Iterable, Sequence
from typing import Any, Self

import numpy as np
import pyopencl as cl
from numpy.typing import DTypeLike, NDArray
from pyopencl.array import Array

from kernels_cl.operand import Operand
from kernels_cl.runtime.flags import Ticket
from kernels_cl.runtime.session import Session

Spares = deque[cl.Buffer]


class Lease:
    """Puts a buffer among the spares when its array is dropped, unless anything else has seen it.

    Until then, all work on it is in the session's queue, and so ends before the next user's starts.
    No driver tells of work in other queues, so any other buffer is left to OpenCL to free.
    """

    __slots__ = ("buffer", "session", "spares")

    def __init__(self, buffer: cl.Buffer, session: Session, spares: Spares | None = None) -> None:
        self.buffer, self.session = buffer, session
        self.spares = None if spares is None else weakref.ref(spares)

    def __del__(self) -> None:
        if self.spares is not None and (spares := self.spares()) is not None:
            spares.append(self.buffer)


class DeviceArray(Array):
    """A pyopencl array that NumPy can read. Reading it raises the fault of a call behind it."""

    lease: Lease | None = None
    mark: object = None
    """Tells apart those that only a plan has, and only uses in its main queue. They need no events,
    and a port that had one before needn't be given it again."""

    def __init__(self, *args: Any, **options: Any) -> None:
        super().__init__(*args, **options)
        self.tickets: list[Ticket] = []
        """Its views have the same list."""

    @property
    def base_data(self) -> Any:
        if self.lease is not None:
            self.lease.spares = None
        return self._data

    @base_data.setter
    def base_data(self, data: Any) -> None:
        self._data = data

    def finish(self) -> None:
        self._check()
        super().finish()

    def get(self, queue: cl.CommandQueue | None = None, ary: NDArray[Any] | None = None) -> Any:
        self._check()
        return self._as(self.shape, self.strides, self.offset).get(queue, ary)

    def get_async(self, *args: Any, **options: Any) -> Any:
        check(self.tickets)
        return super().get_async(*args, **options)

    def map_to_host(self, *args: Any, **options: Any) -> Any:
        check(self.tickets)
        return super().map_to_host(*args, **options)

    def __array__(self, dtype: DTypeLike | None = None, copy: bool | None = None) -> NDArray[Any]:
        if copy is False:
            raise ValueError("A device array's values reach NumPy only as a copy.")
        if self.flags.forc:
            return np.asarray(self.get(), dtype)
        self._check()
        where = Operand("uint8", self.shape, self.strides, self.offset)
        start, size = where.start_bytes, self.dtype.itemsize
        span = self._as((-((start - where.buffer_bytes) // size),), (size,), start).get()
        view: NDArray[Any] = np.ndarray(
            self.shape, self.dtype, span, self.offset - start, self.strides
        )
        return np.array(view, dtype)

    def __float__(self) -> float:
        return float(self._item())

    def __int__(self) -> int:
        return int(self._item())

    def _item(self) -> Any:
        if self.size != 1:
            raise TypeError(f"An array of the shape {self.shape} isn't one number.")
        return np.asarray(self).item()

    def _check(self) -> None:
        if self.lease is not None:
            self.lease.session.idle(self.events)
        check(self.tickets)

    def _as(self, shape: tuple[int, ...], strides: tuple[int, ...], offset: int) -> Array:
        """For a read that ends before the buffer can be used again."""
        return Array(
            None,
            shape,
            self.dtype,
            data=self._data,
            offset=offset,
            strides=strides,
            events=self.events,
            _fast=True,
            _size=math.prod(shape),
            _context=self.context,
            _queue=self.queue,
        )

    def _new_with_changes(self, data: Any, *args: Any, **options: Any) -> Self:
        """pyopencl makes views with it."""
        other = super()._new_with_changes(data, *args, **options)
        other.tickets = [] if data is None else self.tickets
        return other

    def _new_like_me(self, *args: Any, **options: Any) -> Self:
        """pyopencl makes copies and the results of arithmetic with it."""
        other = super()._new_like_me(*args, **options)
        other.tickets = list(self.tickets)
        return other


def data_on(array: Array, session: Session) -> Any:
    """Its buffer, for work that is put in this session's queue or joins it."""
    if type(array) is DeviceArray and array.lease is not None and array.lease.session is session:
        return array.lease.buffer
    return array.base_data


def check(tickets: Iterable[Ticket]) -> None:
    for ticket in tickets:
        ticket.check()


def pass_on(own: Sequence[Ticket], arguments: Sequence[Any], results: Sequence[Any]) -> None:
    """Results get the tickets of their call and of its arguments. Where one can't hold them, as a
    NumPy array can't, they are checked now."""
    tickets = list(own)
    for array in arguments:
        if type(array) is DeviceArray and array.tickets:
            tickets += (each for each in array.tickets if not each.is_clear and each not in tickets)
    for array in results:
        if type(array) is DeviceArray and (tickets or array.tickets):
            whole = array.lease is not None or not array.size or array.nbytes == array._data.size
            kept = () if whole else [x for x in array.tickets if not (x.is_clear or x.reported)]
            array.tickets[:] = dict.fromkeys([*kept, *tickets])
    if tickets and any(type(array) is not DeviceArray for array in results):
        check(tickets)
