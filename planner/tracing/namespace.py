"""What `__array_namespace__` gives: NumPy, whose new arrays are traced ones."""

from functools import partial
from typing import Any

import numpy as np

from planner.tracing.creation import as_array
from planner.tracing.traced import call, recorder_of

_CREATING = ("zeros", "ones", "empty", "full", "eye", "arange")


def asarray(obj: Any, /, *, dtype: Any = None, device: Any = None, copy: Any = None) -> Any:
    return recorder_of().ruled(as_array, obj, dtype, copy=copy)


def __getattr__(name: str) -> Any:
    if name in _CREATING:
        return partial(_created, getattr(np, name))
    if name in ("__path__", "__file__"):
        raise AttributeError(name)
    return getattr(np, name)


def _created(function: Any, *args: Any, device: Any = None, **options: Any) -> Any:
    return call(function, *args, **options)
