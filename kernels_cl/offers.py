"""The candidates for a problem on a device, and why some of them don't apply."""

import math
import string
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import replace

from costmodels import DeviceInfo
from kernels_cl.algorithm import Algorithm, Candidate, Problem
from kernels_cl.compound import Compound
from kernels_cl.contract import unfit
from kernels_cl.errors import DefinitionError
from kernels_cl.needs import may_misfit, misfit_of
from kernels_cl.registry import algorithms_for

Offer = tuple[Candidate, str | None]
Shortlist = Callable[[Sequence[Compound]], Sequence[Compound]]


def offers(
    problem: Problem, device: DeviceInfo, room_bytes: float = math.inf, shortlist: Shortlist = list
) -> Iterator[Offer]:
    """Every candidate in order, each with the reason why it doesn't apply.

    `room_bytes` limits a candidate's scratch memory. A compound candidate comes once for each way
    to solve its sub-problem that `shortlist` keeps.
    """
    for algorithm in algorithms_for(problem.op, device):
        yield from _fitting(algorithm, problem, device, room_bytes, shortlist)


def _fitting(
    algorithm: Algorithm,
    problem: Problem,
    device: DeviceInfo,
    room_bytes: float,
    shortlist: Shortlist,
) -> Iterator[Offer]:
    """Where the driver allows a kernel only smaller groups, the algorithm is asked for those."""
    offered = _offered(algorithm, problem, device, room_bytes, shortlist)
    if not may_misfit(device):
        yield from offered
        return
    names, most = set(), device.max_group_size
    for candidate, reason in offered:
        if reason is None and (misfit := misfit_of(candidate, device)):
            reason, most = misfit.reason, min(most, misfit.items or most)
        elif reason is None:
            names.add(candidate.name)
        yield candidate, reason
    if most < device.max_group_size:
        narrower = replace(device, max_group_size=most)
        others = _fitting(algorithm, problem, narrower, room_bytes, shortlist)
        yield from (x for x in others if x[1] is None and x[0].name not in names)


def _offered(
    algorithm: Algorithm,
    problem: Problem,
    device: DeviceInfo,
    room_bytes: float,
    shortlist: Shortlist,
) -> Iterator[Offer]:
    tags = {operand.layout for operand in problem.operands.values()}
    for candidate in _candidates(algorithm, problem, device):
        if not tags.issubset(candidate.layouts):
            yield candidate, f"takes only the layouts {', '.join(candidate.layouts)}"
        elif reason := rejection(algorithm, problem, candidate, device):
            yield candidate, reason
        elif reason := _too_much_scratch(candidate, device, room_bytes):
            yield candidate, reason
            if smaller := candidate.within(int(min(room_bytes, device.max_buffer_bytes))):
                yield from _resolved(smaller, device, room_bytes, shortlist)
        else:
            yield from _resolved(candidate, device, room_bytes, shortlist)


def applicable(
    problem: Problem, device: DeviceInfo, room_bytes: float = math.inf, shortlist: Shortlist = list
) -> list[Candidate]:
    offered = offers(problem, device, room_bytes, shortlist)
    return [candidate for candidate, rejected in offered if rejected is None]


def rejection(
    algorithm: Algorithm, problem: Problem, candidate: Candidate, device: DeviceInfo
) -> str | None:
    if (reason := candidate.rejected()) or not algorithm.is_from_outside:
        return reason
    return unfit(problem, candidate, device)


def same_for(problem: Problem, device: DeviceInfo, other: Candidate) -> Candidate | None:
    """The candidate that has the name of another problem's. It prices nothing.

    The number that ends a name, such as that of splits, follows the size. So the nearest will do.
    """
    if (found := other.resized(problem)) is not None and not found.rejected():
        return found
    name = other.own_name if isinstance(other, Compound) else other.name
    stem, alike = name.rstrip(string.digits), []
    algorithms = (x for x in algorithms_for(problem.op, device) if x.strategy == other.strategy)
    for algorithm, each in ((x, y) for x in algorithms for y in x.candidates(problem, device)):
        own = each.name
        if own.rstrip(string.digits) == stem and not rejection(algorithm, problem, each, device):
            numbers = sorted(int(text[len(stem) :] or 0) + 1 for text in (own, name))
            alike.append((numbers[1] / numbers[0], each))
            if own == name:
                break
    _, found = min(alike, key=lambda pair: pair[0], default=(0, None))
    if isinstance(found, Compound) and isinstance(other, Compound):
        inner = same_for(found.subproblem(), device, other.solver)
        return replace(found, inner=inner) if inner else None
    return found


def _candidates(algorithm: Algorithm, problem: Problem, device: DeviceInfo) -> Iterable[Candidate]:
    if not algorithm.is_from_outside:
        return algorithm.candidates(problem, device)
    given = algorithm.candidates(problem, device)
    offered = list(given) if isinstance(given, Iterable) else [given]
    for each in offered:
        if not isinstance(each, Candidate) or not hasattr(each, "strategy"):
            raise DefinitionError(
                f"The algorithm {algorithm.strategy} offers {each!r}. Offer instances of a "
                "subclass of kernels_cl.Candidate that sets `strategy`."
            )
    names = [each.name for each in offered if not each.rejected()]
    if len(set(names)) < len(names):
        raise DefinitionError(
            f"The algorithm {algorithm.strategy} offers {', '.join(names)}. Give each candidate "
            "a `name` of its own."
        )
    return offered


def _resolved(
    candidate: Candidate, device: DeviceInfo, room_bytes: float, shortlist: Shortlist
) -> Sequence[Offer]:
    if not isinstance(candidate, Compound):
        return [(candidate, None)]
    subproblem = candidate.subproblem()
    left = room_bytes - sum(candidate.own_scratch().values())
    ways = [replace(candidate, inner=each) for each in applicable(subproblem, device, left)]
    if not ways:
        return [(candidate, f"finds no kernel for its {subproblem.op} {subproblem}")]
    return [(each, None) for each in shortlist(ways)]


def _too_much_scratch(candidate: Candidate, device: DeviceInfo, room_bytes: float) -> str | None:
    sizes = candidate.scratch().values()
    if not sizes:
        return None
    if max(sizes) > device.max_buffer_bytes:
        largest, allowed = max(sizes), device.max_buffer_bytes
        return f"needs a buffer of {largest:,} bytes, over the {allowed:,} allowed"
    if sum(sizes) > room_bytes:
        left = max(0, int(room_bytes))
        return f"needs {sum(sizes):,} bytes of scratch, and the memory limit leaves {left:,}"
    return None
