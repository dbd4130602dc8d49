"""Runs every candidate on awkward problems and holds it to a float64 reference."""

from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from calibration.accuracy import relative_error
from calibration.families import cases_of, families_of
from calibration.verdicts import Check, from_outside, record
from costmodels import DeviceInfo
from kernels_cl.algorithm import Candidate, Operation, Problem
from kernels_cl.compound import Compound
from kernels_cl.dtypes import FLOAT_TYPES, is_float
from kernels_cl.errors import KernelError
from kernels_cl.offers import applicable
from kernels_cl.operand import Operand
from kernels_cl.runtime.opencl import cl
from kernels_cl.runtime.session import Session

if TYPE_CHECKING:
    from rich.progress import Progress

TOLERANCE = {"float16": 5e-4, "bfloat16": 4e-3, "float32": 5e-7, "float64": 1e-15}
"""Relative, in norm. The inputs are small multiples of 1/4, so every sum is exact in any order,
and only an activation or a 16-bit store rounds. A candidate that rounds more states its bound."""
_ROUNDING = {"float16": 5e-3, "bfloat16": 4e-2, "float32": 1e-4, "float64": 1e-12}
"""For a user's own operation, whose samples round at every step."""
_GUARD_BYTES = 2**20
_STRAY = {True: np.nan, False: 0}


def verify_device(
    session: Session, operations: Sequence[Operation], dtypes: Sequence[str], bars: "Progress"
) -> list[Check]:
    """Every candidate on every case of these operations and types. Failures are stored."""
    from calibration.compiling import compile_missing  # rich is slow to import.

    device = session.info
    families = families_of([(x, dtype) for x in operations for dtype in dtypes], device)
    builds = [build for each in families for build in (*each.builds.values(), *each.others)]
    compile_missing(session, builds, bars)
    problems = [
        problem
        for each in operations
        for dtype in dtypes
        for problem in (*cases_of(each, dtype, device), *each.checks(dtype))
    ]
    checks: list[Check] = []
    try:
        for problem in bars.track(problems, description=f"{device.id} verifying"):
            forms = every_form(problem, device)
            if problem.precision == "tf32":
                forms = [x for x in forms if any(work.arithmetic == "tf32" for work in x.work())]
            checks += check(session, problem, forms)
    finally:
        record(device, checks)
    return checks


def every_form(problem: Problem, device: DeviceInfo) -> list[Candidate]:
    """The candidates, and the forms that they take with a third of their scratch memory."""
    found = {candidate.name: candidate for candidate in applicable(problem, device)}
    sizes = {
        sum(each.own_scratch().values()) for each in found.values() if isinstance(each, Compound)
    }
    for size_bytes in sorted(sizes - {0}):
        for each in applicable(problem, device, size_bytes // 3, lambda ways: ways[:1]):
            found.setdefault(each.name, each)
    return list(found.values())


def check(session: Session, problem: Problem, candidates: Sequence[Candidate]) -> Iterator[Check]:
    """Outputs, scratch memory and the gaps between inputs start with all bits set: NaN."""
    rng, own, host, views = np.random.default_rng(0), problem.values(), {}, {}
    for name, operand in problem.operands.items():
        if name not in problem.written:
            host[name] = _blank(operand, any(map(from_outside, candidates)))
            # Other bits than a result's guard has, or a stray copy would change nothing there.
            host[name][operand.buffer_bytes // operand.item_bytes :] = _STRAY[
                operand.dtype in FLOAT_TYPES
            ]
            views[name] = operand.view(host[name])
            views[name][...] = own[name] if name in own else problem.example(rng, name)
    wide = {name: x.astype(np.float64) if is_float(x.dtype) else x for name, x in views.items()}
    references = [problem.by_name(problem.reference(wide))]
    tolerances = TOLERANCE
    if not problem.has_exact_examples:
        # Where a rounding decides, as in a comparison, NumPy in the same type is as right.
        references.append(problem.by_name(problem.reference(views)))
        tolerances = _ROUNDING

    for candidate in candidates:
        try:
            after = run_candidate(session, problem, candidate, host)
        except KernelError as error:
            yield Check(problem, candidate, np.nan, str(error))
            continue
        errors, failure = [], None
        if any(not np.array_equal(host[name], after[name], equal_nan=True) for name in host):
            failure = "it changed an input"
        if any((after[name][size:] != 0xFF).any() for name, size in candidate.scratch().items()):
            failure = "it wrote past its scratch memory"
        for name in problem.written:
            got = problem.operands[name].view(after[name])
            errors.append(np.fmin.reduce([relative_error(got, each[name]) for each in references]))
            usual = tolerances.get(got.dtype.name, 0)
            if not errors[-1] <= (most := candidate.error_bounds.get(got.dtype.name, usual)):
                failure = f"the error in {name} is {errors[-1]:.3g}, over {most:g}"
                if np.any(got.view(f"i{got.itemsize}")[references[0][name] != -1] == -1):
                    failure += ", so it may leave results unwritten or read outside its inputs"
            elif _is_written_around(problem.operands[name], after[name]):
                failure = "it wrote outside its result"
        yield Check(problem, candidate, float(np.max(errors)), failure)


def run_candidate(
    session: Session, problem: Problem, candidate: Candidate, inputs: dict[str, NDArray[Any]]
) -> dict[str, NDArray[Any]]:
    """Every buffer after a run on `inputs`, which are flat copies of their buffers."""
    host = {name: values.copy() for name, values in inputs.items()}
    host |= {x: _blank(problem.operands[x], from_outside(candidate)) for x in problem.written}
    for name, size_bytes in candidate.scratch().items():
        host[name] = _blank(Operand.dense("uint8", (size_bytes,)), from_outside(candidate))
    buffers = {name: session.upload(values) for name, values in host.items()}
    for launch in candidate.launches():
        session.bind(launch, buffers).enqueue(session.queue)
    try:
        for name, values in host.items():
            if values.size:
                cl.enqueue_copy(session.queue, values, buffers[name])
    except cl.Error as error:
        raise KernelError(f"The kernel {candidate.name} failed while running: {error}.") from error
    return host


def _blank(operand: Operand, guarded: bool) -> NDArray[Any]:
    """A kernel that lacks a test of its bounds meets the guard, and not other memory."""
    size_bytes = operand.buffer_bytes + guarded * _GUARD_BYTES
    return np.full(size_bytes, 0xFF, np.uint8).view(operand.dtype)


def _is_written_around(operand: Operand, buffer: NDArray[Any]) -> bool:
    bits = buffer.view(f"i{buffer.itemsize}").copy()
    operand.but(dtype=bits.dtype.name).view(bits)[...] = -1
    return bool(np.any(bits != -1))
