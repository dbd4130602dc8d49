"""NumPy as a device: one candidate for each problem, which calls the problem's `compute`."""

import os
import platform
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cache
from typing import Any

import numpy as np
from numpy.typing import NDArray

from costmodels import DeviceInfo, Work
from kernels_cl.algorithm import Algorithm, Candidate, Problem
from kernels_cl.kernel import Launch
from kernels_cl.runtime.discovery import instruction_set

HOST = "host"
_REVISION = 0
"""Raise it when a `compute` or its counts change, to have the host fitted again."""


@cache
def host_device() -> DeviceInfo:
    """One unit, since a NumPy call returns only when it is done."""
    known = hasattr(os, "sysconf")
    memory_bytes = os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES") if known else 2**62
    return DeviceInfo(
        id=HOST,
        name=f"NumPy on {os.cpu_count()} {platform.machine()} cores",
        kind=HOST,
        platform=platform.system(),
        driver=f"NumPy {np.__version__}",
        compute_units=1,
        clock_mhz=0,
        memory_bytes=memory_bytes,
        max_buffer_bytes=memory_bytes,
        cache_bytes=0,
        local_bytes=0,
        max_group_size=1,
        vector_bytes=0,
        vector_registers=0,
        float64=True,
        instruction_set=instruction_set(),
    )


def key_of(op: str, dtype: str) -> str:
    return f"numpy_{op}.{dtype}.{_REVISION}"


@dataclass(frozen=True, slots=True)
class NumPy(Candidate):
    strategy = "numpy"

    problem: Problem

    def work(self) -> tuple[Work, ...]:
        p = self.problem
        return (p.work(key_of(p.op, p.dtype), 1, p.numpy_counts(), p.flops),)

    def launches(self) -> tuple[Launch, ...]:
        return ()


def run(problem: Problem, buffers: Mapping[str, NDArray[Any]]) -> None:
    """`buffers` are flat, and go by the names of the problem's operands."""
    views = {name: operand.view(buffers[name]) for name, operand in problem.operands.items()}
    outs = {name: views.pop(name) for name in problem.written}
    first, *others = outs.values()
    with np.errstate(all="ignore"):
        results = problem.compute(views, (first, *others) if others else first)
        for name, result in problem.by_name(results).items():
            if result is not outs[name]:
                np.copyto(outs[name], result, "unsafe")


def algorithm_for(op: str) -> Algorithm:
    return Algorithm(op, NumPy.strategy, (HOST,), lambda problem, device: [NumPy(problem)])
