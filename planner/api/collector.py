"""Keeps Python's garbage collector from walking a large graph again and again as it grows."""

import contextlib
import gc
from collections.abc import Iterator

_RARELY = 100
"""Middle-generation collections to a full one, where Python's default is 10."""


@contextlib.contextmanager
def fewer_full_collections() -> Iterator[None]:
    """They free little, since the graphs stay alive. Young collections go on.

    The threshold is the process's, so only the caller that raised it puts it back, and only if
    nobody has set another since.
    """
    young, middle, full = gc.get_threshold()
    if full >= _RARELY:
        yield
        return
    gc.set_threshold(young, middle, _RARELY)
    try:
        yield
    finally:
        young, middle, now = gc.get_threshold()
        if now == _RARELY:
            gc.set_threshold(young, middle, full)
