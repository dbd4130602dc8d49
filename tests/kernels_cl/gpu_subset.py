"""Checks of the portable GPU kernels on a device that is no GPU. Run as a script under Oclgrind."""

import sys
from dataclasses import replace

import planner as pl
from calibration.verify import check
from kernels_cl.offers import applicable
from kernels_cl.registry import operations
from kernels_cl.runtime.session import session_of


def as_gpu(info):
    return replace(info, kind="gpu", compute_units=64)


def path_of(problem, candidate):
    """What decides the branches that a candidate takes, whatever its kernel."""
    if problem.op != "matmul":
        return problem
    p = candidate.product
    layout = (p.a.across == 1, p.b.down == 1, p.a_aligned, p.b_aligned, p.out_aligned, p.swapped)
    return layout, min(candidate.splits, 2), candidate.splits > 16, len(p.addends), p.epilogue


def check_subset(session, device, dtypes, wanted, most_flops):
    """One check of each wanted kernel on each path. Returns the kernels that ran."""
    seen, kernels = set(), set()
    for operation in operations():
        for dtype in dtypes:
            for problem in sorted(operation.cases(dtype), key=lambda each: each.flops):
                for candidate in applicable(problem, device):
                    names = [launch.kernel.name for launch in candidate.launches()]
                    path = (dtype, *names, path_of(problem, candidate))
                    flops = sum(work.flops for work in candidate.work())
                    if path not in seen and flops <= most_flops and wanted(candidate):
                        seen.add(path)
                        kernels.update(names)
                        (result,) = check(session, problem, [candidate])
                        assert result.failure is None, (
                            f"{candidate.name}, {problem}: {result.failure}"
                        )
    return kernels


if __name__ == "__main__":
    kind, dtype, most_flops, *prefixes = sys.argv[1:]
    (simulator,) = pl.devices()
    cpu = replace(simulator, kind="cpu", compute_units=2, vector_bytes=16)
    device = cpu if kind == "cpu" else as_gpu(simulator)
    ran = check_subset(
        session_of(simulator),
        device,
        [dtype],
        lambda candidate: candidate.name.startswith(tuple(prefixes)),
        float(most_flops),
    )
    print(*sorted(ran))
