"""Host memory that a CPU's kernels read where it lies, for longer than one call."""

import contextlib
import ctypes
import os
import sys
from typing import Any

import pyopencl as cl
from numpy.typing import NDArray

from kernels_cl.runtime.session import Session, out_of_memory

_in_use: list[tuple[cl.Event | None, NDArray[Any]]] = []
"""What was dropped while kernels could still read it. They may run on as Python exits, so the list
is never freed."""
ctypes.pythonapi.Py_IncRef(ctypes.py_object(_in_use))


class Loan:
    """OpenCL keeps a buffer for the launches that use it, but not the memory behind it."""

    def __init__(self, session: Session, values: NDArray[Any]) -> None:
        self._session, self._values, self._process = session, values, os.getpid()
        self._list, self._is_ending = _in_use, sys.is_finalizing
        try:
            self.buffer = session.link.lend(values, writable=False)
        except cl.Error as error:
            raise out_of_memory(session.info, values.nbytes, error) from error
        _free_unused()

    def __del__(self) -> None:
        if self._is_ending():
            self._list.append((None, self._values))
        elif os.getpid() == self._process:
            session = self._session
            _in_use.append((session.last_event or cl.enqueue_marker(session.queue), self._values))
            _free_unused()


def _free_unused() -> None:
    for _ in range(len(_in_use)):
        with contextlib.suppress(IndexError):  # Another thread was faster.
            event, values = _in_use.pop(0)
            if event is None or event.command_execution_status > 0:
                _in_use.append((event, values))
