"""Checks of the portable GPU kernels on a device that is no GPU. Run as a script under Oclgrind."""

import sys
from dataclasses import replace

import planner as pl
from calibration.families import cases_of
from calibration.verify import check, every_form
from kernels_cl import Compound
from kernels_cl.attention.gpu import GpuCandidate
from kernels_cl.registry import operations
from kernels_cl.runtime.session import session_of

# One tile of each kind: plain, uneven loads, slices, float64. And every other kernel's source.
GPU_SUBSET = (
    *("tiled_128x64", "tiled_128x48", "tiled_32x32", "tiled_64x64x8", "skinny", "vector"),
    *(f"implicit_{form}{tile}" for form in ("", "complex_") for tile in ("128x64", "32x32")),
    *(f"implicit_{form}64x64x16_4x4" for form in ("", "complex_")),
    *("direct_8x4", "direct_4x1", "depthwise", "pointwise", "im2col", "winograd", "col2im"),
    *("item", "group", "two_pass", "tiles", "rows", "columns", "pixels"),
    *("blocks", "select", "insertion", "owners", "histogram", "sorted", "narrow", "widen"),
)
_INNER = ("tiled_32x32", "tiled_64x64x8", "blocked_6x", "blocks")


def as_gpu(info):
    return replace(info, kind="gpu", compute_units=64, many_registers=True)


def among(prefixes, candidate):
    """A matmul inside a convolution is on one tile: its own tests cover the others."""
    if prefixes is GPU_SUBSET and isinstance(candidate, GpuCandidate):
        return True
    if isinstance(candidate, Compound) and not candidate.inner.name.startswith(_INNER):
        return False
    return candidate.name.startswith(prefixes)


def path_of(problem, candidate):
    """What decides the branches that a candidate takes."""
    if isinstance(candidate, Compound):
        return problem, candidate.own_name
    kernels = tuple(launch.kernel.key for launch in candidate.launches())
    if problem.op != "matmul":
        return problem, kernels, candidate.name if problem.kind == "reduce" else None
    p = candidate.product
    layout = (p.a.across == 1, p.b.down == 1, p.a_aligned, p.b_aligned, p.out_aligned, p.swapped)
    return kernels, layout, len(p.addends), p.epilogue


def misjudged(session, candidate):
    """Oclgrind widens a vector of true to 255 and not to 1, which spoils this kernel's indices."""
    names = [launch.kernel.name for launch in candidate.launches()]
    return session.info.kind == "simulator" and "cpu_item_argmax" in names


def counts_truths(session, problem):
    """The same fault spoils these results, though races and stray accesses are still found."""
    terms = getattr(problem, "expression", ())
    counts = any(term.op == "cast" and terms[term.args[0]].dtype == "bool" for term in terms)
    return session.info.kind == "simulator" and counts


def check_subset(session, device, operation, dtype, prefixes, most_flops):
    """One check of each wanted kernel on each path. Returns the kernels that ran."""
    seen, kernels = set(), set()
    for problem in sorted(
        (*cases_of(operation, dtype, device), *operation.checks(dtype)), key=lambda each: each.flops
    ):
        chosen = []
        for candidate in every_form(problem, device):
            flops = sum(work.flops for work in candidate.work())
            wanted = flops <= most_flops and among(prefixes, candidate)
            wanted = wanted and not misjudged(session, candidate)
            if wanted and (path := path_of(problem, candidate)) not in seen:
                seen.add(path)
                kernels.update(launch.kernel.name for launch in candidate.launches())
                chosen.append(candidate)
        for result in check(session, problem, chosen) if chosen else ():
            right = result.failure is None or counts_truths(session, problem)
            assert right, f"{result.candidate.name}, {problem}: {result.failure}"
    return kernels


if __name__ == "__main__":
    kind, op, dtype, most_flops, *prefixes = sys.argv[1:]
    (simulator,) = pl.devices()
    cpu = replace(simulator, kind="cpu", compute_units=2, vector_bytes=16)
    device = cpu if kind == "cpu" else as_gpu(simulator)
    subset = *operations([op]), dtype, tuple(prefixes), float(most_flops)
    print(*sorted(check_subset(session_of(simulator), device, *subset)))
