"""Copies between two devices, which have a context each, through the host's memory."""

import contextlib
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from kernels_cl.runtime.session import Session


class End(NamedTuple):
    session: Session | None
    buffer: Any
    """A device's buffer, or with no session, a flat NumPy array."""

    @property
    def shares_memory(self) -> bool:
        return self.session is None or self.session.link.shares_memory


def move(source: End, target: End, size_bytes: int) -> None:
    """It follows what both queues hold. A CPU's buffer is mapped, so one copy is enough."""
    if not size_bytes:
        return
    if target.shares_memory:
        with _opened(target, size_bytes, writable=True) as values:
            if source.session is None:
                np.copyto(values, source.buffer.view(np.uint8)[:size_bytes])
            else:
                source.session.link.read(source.buffer, values)
    else:
        assert target.session is not None
        with _opened(source, size_bytes, writable=False) as values:
            target.session.link.write(target.buffer, values)


@contextlib.contextmanager
def _opened(end: End, size_bytes: int, writable: bool) -> Iterator[NDArray[np.uint8]]:
    if end.session is None:
        yield end.buffer.view(np.uint8)[:size_bytes]
    elif end.shares_memory:
        with end.session.link.mapped(end.buffer, size_bytes, writable) as values:
            yield values
    else:
        values = np.empty(size_bytes, np.uint8)
        end.session.link.read(end.buffer, values)
        yield values
