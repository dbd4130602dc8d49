"""Makes kernel objects and sets their scalars, without what pyopencl adds to the driver's time.

Each size of a plan has an object for each launch, so this is most of what a new size costs.
"""

import threading
from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np
import pyopencl as cl
from pyopencl import invoker

_generate: Any = invoker.generate_enqueue_and_set_args
_generated: dict[object, Any] = {}
_lock = threading.Lock()


def new_kernel(program: cl.Program, entry: str) -> cl.Kernel:
    """pyopencl reads a wrapper from its disk cache for each object, which takes 0.3 ms. So for this
    moment, it is given one that has been read already."""
    with _lock:
        invoker.generate_enqueue_and_set_args = _remembered
        try:
            return cl.Kernel(program, entry)
        finally:
            invoker.generate_enqueue_and_set_args = _generate


def set_arguments(
    kernel: cl.Kernel,
    arguments: Iterable[tuple[int, str | bytes | np.generic | None]],
    buffers: Mapping[str, cl.Buffer],
) -> None:
    """All but the buffers that `buffers` lacks. `set_arg` takes 20 µs to find that it has bytes."""
    for index, argument in arguments:
        if argument is None:
            kernel.set_arg(index, None)
        elif type(argument) is not str:
            kernel._set_arg_buf(index, argument)  # type: ignore[attr-defined]
        elif argument in buffers:
            kernel.set_arg(index, buffers[argument])


def _remembered(*args: Any, **options: Any) -> Any:
    """A wrapper follows from the kernel's name and its counts of arguments."""
    key = args[:3]
    if key not in _generated:
        _generated[key] = _generate(*args, **options)
    return _generated[key]
