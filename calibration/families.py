"""The kernels that calibration and verification cover, by operation and type."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from costmodels import DeviceInfo
from kernels_cl.algorithm import Operation, Problem
from kernels_cl.dtypes import FLOAT_TYPES
from kernels_cl.offers import applicable, rejection
from kernels_cl.registry import algorithms_for, operations
from kernels_cl.runtime.child_compiler import Build

_DRAWS, _OWN_CASES = 1000, 12


@dataclass(frozen=True)
class Family:
    """The kernels that are sampled on the problems of one operation and type."""

    operation: Operation
    dtype: str
    builds: Mapping[str, Build]
    """By the name of a set of coefficients. One kernel may have several."""
    others: Sequence[Build]
    """Kernels that share their coefficients with one of `builds`, as generated ones do."""


def families_of(work: Sequence[tuple[Operation, str]], device: DeviceInfo) -> list[Family]:
    """These families, and those whose kernels they launch too. A kernel belongs to the first."""
    found: dict[tuple[str, str], dict[tuple[str, str], Build]] = {}
    waiting = list(work)
    while waiting:
        operation, dtype = waiting.pop()
        if (operation.name, dtype) not in found:
            builds = found[operation.name, dtype] = builds_of(operation, dtype, device)
            used = [operation, *(operations(list(operation.uses)) if operation.uses else ())]
            types = {build.launch.kernel.dtype for build in builds.values()} & {*FLOAT_TYPES}
            waiting += ((each, name) for each in used for name in types)

    families, owned = [], set[str]()
    for operation in sorted(operations(), key=lambda each: bool(each.uses)):
        for dtype in FLOAT_TYPES:
            builds = found.get((operation.name, dtype), {})
            if own := {key: build for (key, _), build in builds.items() if key not in owned}:
                others = [b for (key, _), b in builds.items() if own.get(key, b) is not b]
                families.append(Family(operation, dtype, own, others))
                owned.update(own)
    return families


def cases_of(operation: Operation, dtype: str, device: DeviceInfo) -> Iterator[Problem]:
    """The operation's own, with their twins, and those for algorithms from outside."""
    for problem in operation.cases(dtype):
        yield problem
        yield from problem.twins(device)
    yield from outside_cases(operation, dtype, device)


def outside_cases(operation: Operation, dtype: str, device: DeviceInfo) -> Iterator[Problem]:
    """For each algorithm from outside the package, small random problems that it applies to.

    They go on, and at last grow, for as long as one of its candidates has applied to none.
    """
    for algorithm in algorithms_for(operation.name, device):
        if algorithm.is_from_outside:
            rng, reached, missed, count = np.random.default_rng(0), set[str](), set[str](), 0
            for size in (*10 ** rng.uniform(3, 5.5, _DRAWS), *10 ** np.linspace(5.5, 7.5, 9)):
                problem = operation.sample(rng, dtype, 10 * size, size)
                offered = list(algorithm.candidates(problem, device))
                suited = {x.name for x in offered if not rejection(algorithm, problem, x, device)}
                if suited and (count < _OWN_CASES or suited & missed):
                    count += 1
                    yield problem
                reached |= suited
                missed = missed.union(each.name for each in offered) - reached
                if count >= _OWN_CASES and not missed:
                    break


def builds_of(operation: Operation, dtype: str, device: DeviceInfo) -> dict[tuple[str, str], Build]:
    """By the name of a set of coefficients and the key of a kernel.

    The operation's cases reach every kernel, and the first to reach one is its trial launch. Of the
    ways to solve a sub-problem, one is enough here: the other operation's cases reach them all.
    """
    builds: dict[tuple[str, str], Build] = {}
    for problem in cases_of(operation, dtype, device):
        sizes = {name: operand.buffer_bytes for name, operand in problem.operands.items()}
        for candidate in applicable(problem, device, shortlist=lambda ways: ways[:1]):
            launches = [launch for launch in candidate.launches() if not launch.once]
            for work, launch in zip(candidate.work(), launches, strict=True):
                if (key := (work.kernel, launch.kernel.key)) not in builds:
                    builds[key] = Build(launch, {**sizes, **candidate.scratch()})
    return builds
