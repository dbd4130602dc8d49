"""Compiles the kernels that an operation's candidates use, ahead of their first use."""

from collections.abc import Sequence

from rich.progress import Progress

from kernels_cl.runtime.child_compiler import Build
from kernels_cl.runtime.compile_ahead import compile_ahead
from kernels_cl.runtime.session import Session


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
