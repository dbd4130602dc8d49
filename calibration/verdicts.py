"""Which kernels have failed a check on a device, and which that needed one have passed it."""

import threading
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import msgspec

from calibration import files
from costmodels import DeviceInfo
from costmodels.stored import DamagedError, parsed
from kernels_cl.algorithm import Candidate, Problem
from kernels_cl.compound import Compound
from kernels_cl.home import device_folder, keep_if_possible

Kernels = frozenset[str]
FAILED = "failed a check"


@dataclass(frozen=True)
class Check:
    problem: Problem
    candidate: Candidate
    error: float
    failure: str | None
    scope: str = ""
    """The variant of problems that a failure is held against, if not against all."""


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

    def vouch_for(self, problem: Problem, candidate: Candidate) -> bool:
        return _vouched(problem, candidate) in self.passed

    @cached_property
    def proven(self) -> Kernels:
        """Each has passed a check, alone or beside others."""
        return Kernels().union(*self.passed)

    def failure_of(self, candidate: Candidate, problem: Problem) -> str | None:
        kernels = _vouched(problem, candidate) if self.failed else ()
        for each in self.failed:
            if each.kernels.issubset(kernels):
                return f"{FAILED} on {each.problem} ({each.reason.rstrip('.')})"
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


def record(device: DeviceInfo, checks: Sequence[Check], vetted: Problem | None = None) -> None:
    """A failure stands until its kernels pass on its problem, and fail on no other.

    A problem with a variant is a user's, whose functions may be what has changed. So verifying
    lifts its failures, and only the check of a step, which is `vetted`, vouches for kernels.
    """
    found = [(kernels_of(each.candidate), each) for each in checks]
    scoped = ((kernels.union(filter(None, [x.scope])), x) for kernels, x in reversed(found))
    failed = {k: Failure(k, str(x.problem), x.failure) for k, x in scoped if x.failure}
    tried = {(kernels, str(each.problem)) for kernels, each in found}
    lifted = {kernels for kernels, each in found if each.problem.variant and not vetted}
    passed = frozenset(
        _vouched(vetted or each.problem, each.candidate)
        for each in checks
        if (device.untested or from_outside(each.candidate))
        and (vetted or not each.problem.variant)
    )
    with _lock:
        old = verdicts_of(device)
        kept = (x for x in old.failed if (x.kernels, x.problem) not in tried)
        standing = tuple(each for each in kept if not any(map(each.kernels.issuperset, lifted)))
        _store(device, Verdicts(standing, old.passed), Verdicts(tuple(failed.values()), passed))


def merge(device: DeviceInfo, theirs: Verdicts) -> None:
    """With those of another machine of the kind. A failure on either side stands."""
    with _lock:
        _store(device, verdicts_of(device), theirs)


def _store(device: DeviceInfo, first: Verdicts, second: Verdicts) -> None:
    failed = {each.kernels: each for each in (*second.failed, *first.failed)}
    passed = (x for x in first.passed | second.passed if not any(map(x.issuperset, failed)))
    new, path = Verdicts(tuple(failed.values()), frozenset(passed)), _path(device)
    if new != verdicts_of(device):
        keep_if_possible(path, files.encode("checks", msgspec.to_builtins(new)))
        _known[path] = files.stamp(path), new


def _vouched(problem: Problem, candidate: Candidate) -> Kernels:
    return kernels_of(candidate).union(filter(None, [problem.variant]))


def _path(device: DeviceInfo) -> Path:
    return device_folder(device) / "checks.json"


def _read(path: Path) -> Verdicts:
    try:
        return parsed(files.decode("checks", files.read(path), path), Verdicts)
    except DamagedError as error:
        files.set_aside(path, error)
        return Verdicts()
