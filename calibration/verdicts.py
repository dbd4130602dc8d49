"""Which kernels have failed a check on a device, and which from outside have passed theirs."""

import threading
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import msgspec

from calibration import files
from costmodels import DeviceInfo
from costmodels.stored import DamagedError, parsed
from kernels_cl.algorithm import Candidate, Problem
from kernels_cl.compound import Compound
from kernels_cl.home import device_folder, keep_if_possible

Kernels = frozenset[str]


@dataclass(frozen=True)
class Check:
    problem: Problem
    candidate: Candidate
    error: float
    failure: str | None


@dataclass(frozen=True)
class Failure:
    kernels: Kernels
    """Any of them may be at fault, so it rules out the candidates that launch them all."""
    problem: str
    reason: str


@dataclass(frozen=True)
class Verdicts:
    failed: tuple[Failure, ...] = ()
    passed: frozenset[Kernels] = frozenset()

    def failure_of(self, candidate: Candidate) -> str | None:
        kernels = kernels_of(candidate) if self.failed else ()
        for each in self.failed:
            if each.kernels.issubset(kernels):
                return f"failed a check on {each.problem} ({each.reason.rstrip('.')})"
        return None


_known: dict[Path, tuple[object, Verdicts]] = {}
_lock = threading.RLock()


def kernels_of(candidate: Candidate) -> Kernels:
    return frozenset(launch.kernel.key for launch in candidate.launches())


def from_outside(candidate: Candidate) -> bool:
    """Whether it, or what solves its sub-problem, isn't of this package."""
    inner = isinstance(candidate, Compound) and from_outside(candidate.solver)
    return inner or not type(candidate).__module__.startswith(("kernels_cl.", "planner."))


def verdicts_of(device: DeviceInfo) -> Verdicts:
    """They are read again whenever their file has changed."""
    path = _path(device)
    with _lock:
        stamp = files.stamp(path)
        if path not in _known or _known[path][0] != stamp:
            _known[path] = stamp, Verdicts() if stamp is None else _read(path)
        return _known[path][1]


def record(device: DeviceInfo, checks: Sequence[Check]) -> None:
    """A failure stands until its kernels pass on its problem, and fail on no other."""
    found = [(kernels_of(each.candidate), each) for each in checks]
    failed = {k: Failure(k, str(x.problem), x.failure) for k, x in reversed(found) if x.failure}
    tried = {(kernels, str(each.problem)) for kernels, each in found}
    passed = {kernels for kernels, each in found if from_outside(each.candidate)}
    with _lock:
        old, path = verdicts_of(device), _path(device)
        standing = {x.kernels: x for x in old.failed if (x.kernels, x.problem) not in tried}
        new = Verdicts(
            tuple((failed | standing).values()), old.passed.union(passed).difference(failed)
        )
        if new != old:
            keep_if_possible(path, files.encode("checks", msgspec.to_builtins(new)))
            _known[path] = files.stamp(path), new


def _path(device: DeviceInfo) -> Path:
    return device_folder(device) / "checks.json"


def _read(path: Path) -> Verdicts:
    try:
        return parsed(files.decode("checks", files.read(path), path), Verdicts)
    except DamagedError as error:
        files.set_aside(path, error)
        return Verdicts()
