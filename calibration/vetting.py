"""Checks kernels before their first use: those from outside, and all on an untested driver."""

import contextlib
import itertools
import random
from collections.abc import Iterable, Iterator
from dataclasses import replace

import numpy as np

from calibration.families import cases_of
from calibration.verdicts import Check, from_outside, kernels_of, record, verdicts_of
from calibration.verify import check, run_candidate
from costmodels import DeviceInfo
from kernels_cl import registry
from kernels_cl.algorithm import Candidate, Problem
from kernels_cl.compound import Compound
from kernels_cl.errors import DefinitionError, KernelError
from kernels_cl.generated.miniatures import disagreement, inputs_for
from kernels_cl.generated.problem import Generated
from kernels_cl.needs import misfit_of
from kernels_cl.offers import applicable
from kernels_cl.runtime.session import Session

_QUICK_FLOPS, _QUICK_BYTES = 1e8, 2**25
"""Up to these, a float64 reference takes under a second."""
_CASES = 8
"""For each of the package's tuned kernels."""


def is_trusted(device: DeviceInfo, problem: Problem, candidate: Candidate) -> bool:
    """Whether it needs no check, or has passed it."""
    if from_outside(candidate):
        return verdicts_of(device).vouch_for(problem, candidate)
    return not device.untested or kernels_of(candidate) <= verdicts_of(device).proven


def failure_once_vetted(session: Session, problem: Problem, candidate: Candidate) -> str | None:
    """It is vetted unless that has been done, or needn't be."""
    device = session.info
    if not is_trusted(device, problem, candidate):
        if not verdicts_of(device).failure_of(candidate, problem):
            (_vet_outside if from_outside(candidate) else _vet_own)(session, problem, candidate)
        if misfit := misfit_of(candidate, device):
            return misfit.reason
    return verdicts_of(device).failure_of(candidate, problem)


def check_miniature(session: Session, problem: Generated, candidate: Candidate) -> Check:
    inputs = inputs_for(problem)
    try:
        out = run_candidate(session, problem, candidate, inputs)["out"]
    except KernelError as error:
        return Check(problem, candidate, np.nan, str(error))
    return Check(problem, candidate, np.nan, disagreement(problem, inputs, out))


def _vet_outside(session: Session, problem: Problem, candidate: Candidate) -> None:
    """Checks the kernels of a candidate from outside, and stores the verdict.

    They run on the operation's cases and on small random problems. They also run on this one if it
    is small too, or if none of those is like it.
    """
    if isinstance(candidate, Compound) and from_outside(candidate.solver):
        _vet_outside(session, candidate.subproblem(), candidate.solver)
    device, kernels, checks = session.info, kernels_of(candidate), list[Check]()
    (operation,) = registry.operations([problem.op])
    with contextlib.suppress(DefinitionError):  # Its samples may lack a keyword that a call has.
        for case in cases_of(operation, problem.dtype, device):
            alike = [each for each in applicable(case, device) if kernels_of(each) == kernels]
            checks += check(session, case, alike) if alike else ()
    is_small = problem.flops <= _QUICK_FLOPS and problem.unique_bytes <= _QUICK_BYTES
    is_unlike = all(each.problem.variant != problem.variant for each in checks)
    if is_small or is_unlike:
        # What fails only on a problem that is unlike the samples may be the caller's mistake.
        scope = problem.variant * is_unlike
        checks += (replace(each, scope=scope) for each in check(session, problem, [candidate]))
    record(device, checks, problem)
    session.save_binaries()


def _vet_own(session: Session, problem: Problem, candidate: Candidate) -> None:
    """Each new kernel runs on small problems, and on this one only if none of those reaches it."""
    if isinstance(candidate, Compound):
        failure_once_vetted(session, candidate.subproblem(), candidate.solver)
    device, own = session.info, kernels_of(candidate)
    (operation,) = registry.operations([problem.op])
    for key in sorted(own):
        known = verdicts_of(device)
        if key in known.proven or known.failure_of(candidate, problem):
            continue
        small = list(candidate.miniatures()) or _mixed(cases_of(operation, problem.dtype, device))
        trials = list(itertools.islice(_trials(device, small, key, own), _CASES))
        checks = [
            check_miniature(session, case, each)
            if isinstance(case, Generated)
            else next(check(session, case, [each]))
            for case, each in trials or [(problem, candidate)]
        ]
        if misfit_of(candidate, device):
            return
        failed = [each for each in checks if each.failure]
        # The kernels that it was tried beside may not be this candidate's.
        strangers = (x for x in failed[:1] if not kernels_of(x.candidate) <= own)
        record(device, [*(failed or checks), *(replace(x, candidate=candidate) for x in strangers)])
    session.save_binaries()


def _mixed(cases: Iterable[Problem]) -> list[Problem]:
    """A tiny case leaves most of a kernel idle, so the larger half comes first, shuffled."""
    by_size, shuffler = sorted(cases, key=lambda each: -each.flops), random.Random(0)
    halves = by_size[: len(by_size) // 2], by_size[len(by_size) // 2 :]
    return [case for half in halves for case in shuffler.sample(half, len(half))]


def _trials(
    device: DeviceInfo, problems: Iterable[Problem], key: str, own: frozenset[str]
) -> Iterator[tuple[Problem, Candidate]]:
    """Candidates that launch a kernel, beside as few others than `own` as can be."""

    def strangers(candidate: Candidate) -> int:
        return len(kernels_of(candidate) - own)

    for problem in problems:
        for each in dict.fromkeys([device, replace(device, many_registers=True)]):
            offered = applicable(problem, each)
            if found := [x for x in offered if key in kernels_of(x)]:
                yield problem, min(found, key=strangers)
                break
