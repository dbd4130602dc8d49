"""The process around OpenCL: settings that drivers read at start, forks and child processes."""

import contextlib
import importlib
import os
import subprocess
import sys
from collections.abc import Iterator, Mapping
from functools import cache
from pathlib import Path

import platformdirs

from costmodels import PlannerError
from kernels_cl.home import home, is_writable
from kernels_cl.runtime import intel

_THREAD_COUNTS = (
    *("POCL_MAX_PTHREAD_COUNT", "POCL_PTHREAD_MIN_THREADS"),
    *("POCL_CPU_MAX_CU_COUNT", "POCL_CPU_MIN_CU_COUNT", "POCL_MAX_COMPUTE_UNITS"),
)
"""The variables that change how many threads PoCL starts, in its several versions."""

_forked = False


def import_pyopencl() -> None:
    """Its cache raises where it can't write, and can be switched off only before the import."""
    off = "PYOPENCL_NO_CACHE" not in os.environ and not is_writable(platformdirs.user_cache_path())
    with _variables({"PYOPENCL_NO_CACHE": "1"} if off else {}):
        importlib.import_module("pyopencl")


def driver_settings() -> contextlib.AbstractContextManager[None]:
    """To list platforms and their devices under. Drivers read these only then: PoCL waits for its
    threads to start before it lists a device. The user's own settings win."""
    check_process()
    _watch_forks()
    return _variables(_extra_driver() | _pinning() | _pocl_cache())


@contextlib.contextmanager
def _variables(values: Mapping[str, str]) -> Iterator[None]:
    """Set for a while. Left behind, they would reach the user's children, which they don't suit."""
    before = {name: os.environ[name] for name in values if name in os.environ}
    os.environ.update(values)
    try:
        yield
    finally:
        for name in values:
            os.environ.pop(name, None)
        os.environ.update(before)


def _extra_driver() -> dict[str, str]:
    """The loader takes OCL_ICD_FILENAMES beside the system's drivers, and OCL_ICD_VENDORS in their
    place."""
    if os.environ.get("OCL_ICD_VENDORS") or (library := intel.library()) is None:
        return {}
    libraries = filter(None, (os.environ.get("OCL_ICD_FILENAMES"), library))
    return {"OCL_ICD_FILENAMES": os.pathsep.join(libraries)}


def _pinning() -> dict[str, str]:
    """Unpinned, two of PoCL's threads often wake on one core, and a short kernel takes twice as
    long. PoCL pins thread i to CPU i, which is right only with a thread for each, and all allowed.
    """
    if sys.platform != "linux" or "POCL_AFFINITY" in os.environ:
        return {}
    cpus = os.cpu_count() or 0
    one_each = all(os.environ.get(name) in (None, str(cpus)) for name in _THREAD_COUNTS)
    all_allowed = os.sched_getaffinity(0) == set(range(cpus))
    return {"POCL_AFFINITY": "1"} if one_each and all_allowed else {}


@cache
def _pocl_cache() -> dict[str, str]:
    """Without a folder to write to, PoCL lists no device."""
    if sys.platform == "win32" or "POCL_CACHE_DIR" in os.environ:
        return {}
    if is_writable(platformdirs.user_cache_path()):
        return {}
    from kernels_cl.runtime import temporary  # Windows lacks its locks.

    temporary.remove_abandoned()
    folder = home() / "pocl"
    return {"POCL_CACHE_DIR": str(folder if is_writable(folder) else temporary.own_folder())}


@cache
def _watch_forks() -> None:
    if sys.platform != "win32":
        os.register_at_fork(after_in_child=_note_fork)


def _note_fork() -> None:
    global _forked
    _forked = True


def check_process() -> None:
    """Drivers' threads don't survive a fork: the child would hang at its first launch."""
    if _forked:
        raise PlannerError(
            "OpenCL was in use before this process was forked, and can't work in the child. "
            'Start workers with "spawn": multiprocessing.get_context("spawn").'
        )


def start_module(module: str, *arguments: str, keep_errors: bool) -> "subprocess.Popen[bytes]":
    """Run one of our modules in a new interpreter, with pipes to talk to it.

    Not `multiprocessing`, which would import the user's main script again. It shares our
    folder for PoCL, since it may be killed before it can remove one of its own.
    """
    packages = str(Path(__file__).parents[2])
    path = os.pathsep.join(filter(None, (os.environ.get("PYTHONPATH"), packages)))
    return subprocess.Popen(
        [sys.executable, "-P", "-m", module, *arguments],
        env={**os.environ, **_pocl_cache(), "PYTHONPATH": path, "OPENBLAS_NUM_THREADS": "1"},
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE if keep_errors else subprocess.DEVNULL,
    )
