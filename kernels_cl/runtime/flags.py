"""Where kernels note a value that is out of bounds, to be read at the next wait."""

import threading
from collections.abc import Sequence

import numpy as np
import pyopencl as cl

from kernels_cl.errors import FaultError
from kernels_cl.faults import Bounds
from kernels_cl.runtime.session import Session

Checks = Sequence[tuple[object, Bounds]]
"""Each with the label of its step."""

_CALLS = 128
"""Each call has flags of its own. After this many that nobody waited for, the next one waits."""


class Ticket:
    """Whether one call met a fault."""

    __slots__ = ("checks", "fault", "flags", "reported")

    def __init__(self, flags: "Flags", checks: Checks, reported: bool) -> None:
        self.checks = checks
        self.flags: Flags | None = flags
        """None once they have been read."""
        self.fault = ""
        self.reported = reported

    @property
    def is_clear(self) -> bool:
        return self.flags is None and not self.fault

    def check(self) -> None:
        """Waits for the call."""
        if (flags := self.flags) is not None:
            flags.read()
        if self.fault:
            self.reported = True
            raise FaultError(self.fault)


class Flags:
    """A long for each call and each of its checks, which stays 0 unless a kernel stores there."""

    def __init__(self, session: Session, count: int, lock: "threading.RLock") -> None:
        """`lock` is held from a call's `issue` until its launches are enqueued."""
        self.buffer = session.upload(np.zeros((_CALLS, count), np.int64))
        self._session, self._count, self._lock = session, count, lock
        self._unread: list[Ticket] = []
        self._faulty: list[Ticket] = []
        self._values = session.link.landing(self.buffer.size).view(np.int64).reshape(_CALLS, count)
        self._coming: cl.Event | None = None

    def issue(self, checks: Checks, reported: bool) -> tuple[Ticket, int]:
        """For a new call, with the place of its first flag. `reported`: its caller checks it."""
        if len(self._unread) == _CALLS:
            self.read()
        self._coming = None
        self._unread.append(Ticket(self, checks, reported))
        return self._unread[-1], (len(self._unread) - 1) * self._count

    def fetch(self) -> cl.Event:
        """Starts to read them behind what is enqueued, so that they need no wait of their own."""
        if self._coming is None:
            values, queue = self._values[: len(self._unread)], self._session.queue
            self._coming = cl.enqueue_copy(queue, values, self.buffer, is_blocking=False)
        return self._coming

    def read(self) -> None:
        with self._lock:
            if not self._unread:
                return
            values = self._values[: len(self._unread)]
            self._session.idle()
            self.fetch().wait()
            self._coming = None
            if np.count_nonzero(values):
                self._faulty = [each for each in self._faulty if not each.reported]
                for call in np.flatnonzero(values.any(1)):
                    ticket, first = self._unread[call], np.flatnonzero(values[call])[0]
                    label, bounds = ticket.checks[first]
                    ticket.fault = f"{label}: {bounds.complaint.format(values[call, first])}"
                    self._faulty.append(ticket)
                cl.enqueue_copy(self._session.queue, self.buffer, np.zeros_like(values))
            for ticket in self._unread:
                ticket.flags = None
            self._unread.clear()

    def report(self) -> None:
        """Raises the first of the faults that nothing has raised yet, once for them all."""
        with self._lock:
            self.read()
            faulty, self._faulty = self._faulty, []
        for ticket in faulty:
            if not ticket.reported:
                ticket.check()
