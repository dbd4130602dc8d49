"""A child process that builds kernels into the store, and takes a compiler's abort with it."""

import pickle
import threading
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import pyopencl as cl

from costmodels import DeviceInfo
from kernels_cl.kernel import Launch
from kernels_cl.needs import needs_of
from kernels_cl.runtime.environment import start_module
from kernels_cl.runtime.probe import address_of

_WORKER = "kernels_cl.runtime.compile_ahead"
_IDLE_S = 3.0
"""A child holds a context on the device, so it ends when no build has come for so long."""


@dataclass(frozen=True)
class Build:
    """A launch of the kernel to compile. Some drivers make machine code only at a launch."""

    launch: Launch
    buffer_bytes: Mapping[str, int] | None
    """None where the launch is too large to try."""


class ChildCompiler:
    """It has one build at a time, so that a crash is put down to that."""

    def __init__(self, handle: cl.Device) -> None:
        self._handle = handle
        self._child: Any = None
        self._timer: threading.Timer | None = None
        self._lock = threading.RLock()

    def failure_of(self, build: Build, device: DeviceInfo) -> str | None:
        with self._lock:
            if self._timer:
                self._timer.cancel()
            if self._child is None:
                self._child = start_module(_WORKER, *address_of(self._handle), keep_errors=False)
            try:
                pickle.dump((device, build), self._child.stdin)
                self._child.stdin.flush()
                failure: str | None = pickle.load(self._child.stdout)
            except (OSError, EOFError, pickle.UnpicklingError):
                self.end()
                return "The compiler or the first launch ended the process."
            except BaseException:
                self.end()  # Its reply would be taken for the next build's.
                raise
            self._timer = threading.Timer(_IDLE_S, self.end)
            self._timer.daemon = True
            self._timer.start()
        needs_of(device, reread=True)
        return failure

    def end(self) -> None:
        with self._lock:
            if self._timer:
                self._timer.cancel()
            if self._child is not None:
                self._child.kill()
                self._child.communicate()
            self._child = None
