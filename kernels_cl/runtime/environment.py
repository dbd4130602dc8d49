"""The process around OpenCL: settings that drivers read at start, forks and child processes."""

import os
import subprocess
import sys
import tempfile
from pathlib import Path

import platformdirs

from costmodels import PlannerError
from kernels_cl.home import home, is_writable

_loaded = False
_forked = False


def prepare() -> None:
    """Set what pyopencl reads when it is imported. The user's own settings win."""
    if not is_writable(platformdirs.user_cache_path()):
        os.environ.setdefault("PYOPENCL_NO_CACHE", "1")


def before_loading_drivers() -> None:
    global _loaded
    check_process()
    if _loaded:
        return
    _loaded = True
    if sys.platform != "win32":
        os.register_at_fork(after_in_child=_note_fork)

    # Unpinned, two of PoCL's threads often wake on one core and a short kernel takes twice as long.
    # PoCL pins thread i to CPU i, which is right only where the process may use them all.
    if sys.platform == "linux" and len(os.sched_getaffinity(0)) == os.cpu_count():
        os.environ.setdefault("POCL_AFFINITY", "1")

    # Without a folder to write to, PoCL lists no device.
    if "POCL_CACHE_DIR" not in os.environ and not is_writable(platformdirs.user_cache_path()):
        folder = home() / "pocl"
        os.environ["POCL_CACHE_DIR"] = (
            str(folder) if is_writable(folder) else tempfile.mkdtemp(prefix="clplan-")
        )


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

    Not `multiprocessing`, which would import the user's main script again.
    """
    packages = str(Path(__file__).parents[2])
    path = os.pathsep.join(filter(None, (os.environ.get("PYTHONPATH"), packages)))
    return subprocess.Popen(
        [sys.executable, "-P", "-m", module, *arguments],
        env={**os.environ, "PYTHONPATH": path, "OPENBLAS_NUM_THREADS": "1"},
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE if keep_errors else subprocess.DEVNULL,
    )
