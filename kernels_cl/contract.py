"""Holds a candidate from outside the package to what the planner takes for granted."""

from numbers import Integral

import numpy as np

from costmodels import DeviceInfo, Work
from kernels_cl.algorithm import Candidate, Problem
from kernels_cl.compound import Compound
from kernels_cl.errors import DefinitionError
from kernels_cl.kernel import Launch


def unfit(problem: Problem, candidate: Candidate, device: DeviceInfo) -> str | None:
    """Why its launches can't run this problem here. It raises where they could run none."""
    if isinstance(candidate, Compound):
        return None
    launches, work = candidate.launches(), candidate.work()
    if mistake := _mistake(problem, candidate, launches, work):
        raise DefinitionError(f"The candidate {candidate.name} for {problem.op} {mistake}.")
    built_for = {launch.kernel.dtype for launch in launches}
    if problem.float_type and problem.float_type not in built_for:
        return f"is built for {' and '.join(sorted(built_for))}"
    if any(launch.groups < 1 for launch in launches) or any(each.groups < 1 for each in work):
        return "has a launch with no work-groups"
    if (items := max(launch.group_size for launch in launches)) > device.max_group_size:
        return f"needs groups of {items:,} items, over the {device.max_group_size:,} allowed"
    return None


def _mistake(problem: Problem, candidate: Candidate, launches: object, work: object) -> str | None:
    if not (_is_several(launches, Launch) and _is_several(work, Work)):
        return "must give a tuple of Launch from launches(), and a tuple of Work from work()"
    assert isinstance(launches, tuple | list)
    assert isinstance(work, tuple | list)
    if len(work) != sum(not launch.once for launch in launches):
        return f"has {len(launches)} launches and {len(work)} of Work. Give a Work for each launch"
    if not all(each.per_group for each in work):
        return "has a Work with no counts. Give one at least, such as a group's elements"
    sizes = (n for launch in launches for n in (launch.groups, launch.group_size))
    if not all(isinstance(each, Integral) for each in sizes):
        return "has a launch whose groups or group_size isn't an int. Round up with -(-n // size)"
    names = [*problem.operands, *candidate.scratch()]
    for argument in (each for launch in launches for each in launch.arguments):
        if isinstance(argument, str) and argument not in names:
            return f"passes the buffer {argument!r}. Use one of: {', '.join(names)}"
        if not isinstance(argument, str | bytes | np.generic | None):
            return f"passes {argument!r}, whose type in C isn't known. Write it like np.int32(7)"
    return None


def _is_several(values: object, kind: type) -> bool:
    several = values if type(values) in (tuple, list) else ()
    return bool(several) and all(isinstance(each, kind) for each in several)  # type: ignore[attr-defined]
