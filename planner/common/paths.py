"""Paths as people give them, and the rule that nothing is written over an input."""

import os
from collections.abc import Iterable
from pathlib import Path

from costmodels import PlannerError


def expanded(path: str | os.PathLike[str]) -> Path:
    """A shell leaves the `~` of `--input x=~/x.npy` as it is."""
    return Path(os.path.expanduser(path))


def check_apart(option: str, path: object, inputs: Iterable[Path]) -> None:
    """Refuses to write to an input under any of its names. Only a path to a file can be one."""
    if not isinstance(path, str | os.PathLike) or not os.path.isfile(target := expanded(path)):
        return
    for each in inputs:
        if os.path.exists(each) and target.samefile(each):
            raise PlannerError(
                f"{option}{path} would write over the input {each}. Name another file."
            )
