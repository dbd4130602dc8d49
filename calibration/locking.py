"""Gives one process at a time a device's profile and samples."""

import contextlib
import warnings
from collections.abc import Iterator

from filelock import FileLock, Timeout
from rich.progress import Progress

from costmodels import DeviceInfo, PlannerError, PlannerWarning
from kernels_cl.atomic import clear_leftovers
from kernels_cl.home import device_folder, home, is_writable

LOCK = "calibrate.lock"


@contextlib.contextmanager
def alone(device: DeviceInfo, bars: Progress) -> Iterator[None]:
    """Two calibrations would spoil each other's timings. The second finds the work done."""
    folder = device_folder(device)
    if not is_writable(folder):
        raise PlannerError(
            f"The store {home()} isn't writable, so a calibration would be lost. "
            "Set CLPLAN_HOME to a writable folder."
        )
    # A soft lock is a file's existence, so one left by any earlier run could be waited on for ever.
    lock = FileLock(folder / LOCK, fallback_to_soft=False)
    try:
        lock.acquire(blocking=False)
    except Timeout:
        task = bars.add_task(f"{device.id} waiting for another calibration", total=1)
        lock.acquire()
        bars.advance(task)
    except OSError as error:
        warnings.warn(
            f"Can't lock {lock.lock_file} ({error.strerror}), so nothing holds back a second "
            f"calibration of {device.id}. Run one at a time, or set CLPLAN_HOME to a local folder.",
            PlannerWarning,
            stacklevel=3,
        )
    try:
        clear_leftovers(folder)
        clear_leftovers(folder / "binaries")
        yield
    finally:
        lock.release()
