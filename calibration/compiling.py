"""Compiles the kernels that an operation's candidates use, ahead of their first use."""

from collections.abc import Sequence

from rich.progress import Progress

from costmodels import DeviceInfo
from kernels_cl.algorithm import Operation
from kernels_cl.registry import applicable
from kernels_cl.runtime.compile_ahead import Build, compile_ahead
from kernels_cl.runtime.session import Session


def builds_of(operation: Operation, dtype: str, device: DeviceInfo) -> dict[str, Build]:
    """By the name of a set of coefficients, of which one kernel may have several.

    The operation's cases reach every kernel, and the first to reach one is its trial launch.
    """
    builds: dict[str, Build] = {}
    for problem in operation.cases(dtype):
        sizes = {name: operand.buffer_bytes for name, operand in problem.operands.items()}
        for candidate in applicable(problem, device):
            works = candidate.work()
            if any(work.kernel not in builds for work in works):
                launches = [launch for launch in candidate.launches() if not launch.once]
                for work, launch in zip(works, launches, strict=True):
                    builds.setdefault(work.kernel, Build(launch, {**sizes, **candidate.scratch()}))
    return builds


def compile_missing(
    session: Session, builds: Sequence[Build], bars: Progress
) -> tuple[int, dict[str, str]]:
    """How many were compiled, and why the others failed."""
    distinct = {build.launch.kernel.key: build for build in builds}
    missing = [each for each in distinct.values() if not session.has_binary(each.launch.kernel)]
    broken = {}
    if missing:
        task = bars.add_task(f"{session.info.id} compiling", total=len(missing))
        for build, failure in compile_ahead(session, missing):
            bars.advance(task)
            if failure is not None:
                broken[build.launch.kernel.key] = failure
    return len(missing) - len(broken), broken
