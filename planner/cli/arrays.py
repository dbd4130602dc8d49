"""A model's inputs from NumPy's files, and its outputs as one."""

import io
import itertools
import re
import zipfile
import zlib
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from tokenize import TokenError
from typing import Any

import numpy as np
from numpy.typing import NDArray

from costmodels import PlannerError

Arrays = dict[str, NDArray[Any]]

_DAMAGE = (ValueError, MemoryError, EOFError, RuntimeError, TokenError, SyntaxError)
_SEPARATOR = re.compile(r"[/\\\x00-\x1f]|(?<=^[A-Za-z]):(?![0-9])")
"""Of folders, and of a Windows drive. TensorFlow's `y:0` is no drive."""
_LONGEST_MEMBER = 1000


def load(path: Path) -> Arrays:
    """The arrays of an `.npz` by name. That of an `.npy` has an empty one."""
    try:
        with path.open("rb") as file:
            loaded = np.load(file, allow_pickle=False)
            arrays = {"": loaded} if isinstance(loaded, np.ndarray) else dict(loaded)
        if not arrays or not all(isinstance(x, np.ndarray) for x in arrays.values()):
            raise ValueError("it is an archive of something else")
    except OSError as error:
        raise PlannerError(f"Can't read {path}: {error.strerror}. Check the path.") from error
    except (*_DAMAGE, zipfile.BadZipFile, zlib.error) as error:
        raise PlannerError(
            f"{path} isn't a whole .npy or .npz file of numbers. Write it with np.save or np.savez."
        ) from error
    return arrays


def converted(name: str, values: NDArray[Any], dtype: str) -> NDArray[Any]:
    """Floats may round, if they stay finite and don't all vanish. All else must stay exact."""
    from kernels_cl.dtypes import from_file, is_float

    values = from_file(values) if dtype == "bfloat16" else values
    if values.dtype == dtype:
        return values
    problem = f"The input {name!r} is {values.dtype.name}, and the model takes {dtype}"
    if values.dtype.kind not in "biuf":
        raise PlannerError(f"{problem}. Save it as real numbers.")
    with np.errstate(all="ignore"):
        result = values.astype(dtype)
        if values.dtype.kind == "f" and is_float(result.dtype):
            lost = np.isinf(result) != np.isinf(values) if result.any() else values != 0
        else:
            lost = (result != values) | (result.astype(values.dtype) != values)
    if lost.any():
        raise PlannerError(
            f"{problem}, which can't hold its value {values[lost][0]}. Save values that fit."
        )
    return result


def member_names(outputs: Sequence[str]) -> dict[str, str]:
    """What each output is called in an archive. Those that need no change have the first pick."""
    members, taken = dict[str, str](), set[str]()
    for name in sorted(dict.fromkeys(outputs), key=lambda each: each != _without_path(each)):
        stem = _without_path(name)
        choices = itertools.chain([stem], (f"{stem}_{n}" for n in itertools.count(2)))
        members[name] = next(each for each in choices if taken.isdisjoint(_keys(each)))
        taken.update(_keys(members[name]))
    return members


def _without_path(name: str) -> str:
    parts = (each for each in _SEPARATOR.split(name) if each.strip("."))
    return "_".join(parts)[:_LONGEST_MEMBER] or "output"


def _keys(member: str) -> Iterable[str]:
    """`np.load` finds a member under both."""
    return member, f"{member}.npy"


def archive(arrays: Mapping[str, NDArray[Any]]) -> bytes:
    """`np.savez` would take an array named `file` for its own argument."""
    data = io.BytesIO()
    with zipfile.ZipFile(data, "w") as members:
        for name, values in arrays.items():
            with members.open(f"{name}.npy", "w", force_zip64=True) as file:
                np.save(file, values)
    return data.getvalue()
