"""Tries a device in a child process, since a runtime that can't work may abort and not raise."""

import contextlib
import hashlib
import json
import os
import shutil
import subprocess
import sys
from collections.abc import Sequence
from dataclasses import asdict, dataclass
from pathlib import Path

import numpy as np
import pyopencl as cl

from kernels_cl.home import home, keep_if_possible
from kernels_cl.runtime.environment import driver_settings, start_module

POCL = "Portable Computing Language"
_TIMEOUT_S = 120
_REVISION = 2
"""Raise it when a probe finds out more, to have the stored ones made again."""


@dataclass(frozen=True)
class Probe:
    failure: str | None = None
    vector_bytes: int = 0
    """What the compiler targets, or 0 where it doesn't say."""
    vector_registers: int = 0
    most_turns: int = 0


def is_unknown_cpu(failure: str) -> bool:
    return "unknown target cpu" in failure.lower()


def probe(
    device: cl.Device, identity: str, fresh: bool = False, test: Sequence[str] = (__name__,)
) -> Probe:
    """A success is stored for as long as `identity`, the linker and PoCL's settings stay the same.
    So is a failure that follows from them. Any other may pass, and is tried again.

    `test` is the module to run and its arguments, to which the device's address is added.
    """
    linker = shutil.which("ld")
    settings = sorted(each for each in os.environ.items() if each[0].startswith("POCL_"))
    digest = hashlib.sha256(repr((_REVISION, identity, linker, *settings)).encode()).hexdigest()[
        :16
    ]
    path = home() / "probes" / f"{digest}.json"
    if not fresh:
        with contextlib.suppress(OSError, ValueError, TypeError):
            return Probe(**json.loads(path.read_bytes()))
    result = _probe_in_child(device, *test)
    unlinked = linker is None and device.platform.name == POCL
    if result.failure is None or unlinked or is_unknown_cpu(result.failure):
        keep_if_possible(path, json.dumps(asdict(result)).encode())
    else:
        with contextlib.suppress(OSError):
            path.unlink()
    return result


def address_of(device: cl.Device) -> tuple[str, str]:
    """Where a child process finds this device. It may have more platforms than its parent, if the
    user loaded the drivers before we could add one."""
    return runtime_of(device.platform), str(device.platform.get_devices().index(device))


def device_at(runtime: str, index: str) -> cl.Device:
    with driver_settings():
        platform = next(each for each in cl.get_platforms() if runtime_of(each) == runtime)
        return platform.get_devices()[int(index)]


def runtime_of(platform: cl.Platform) -> str:
    return f"{platform.name} {platform.version}"


def _probe_in_child(device: cl.Device, module: str, *arguments: str) -> Probe:
    with start_module(module, *arguments, *address_of(device), keep_errors=True) as child:
        try:
            output, errors = child.communicate(timeout=_TIMEOUT_S)
        except subprocess.TimeoutExpired:
            child.kill()
            return Probe(f"a test kernel didn't finish in {_TIMEOUT_S} s")
    if child.returncode == 0:
        return Probe(None, *map(int, filter(bytes.isdigit, output.split()[-3:])))
    lines = errors.decode(errors="replace").strip().splitlines()
    said = next((line for line in reversed(lines) if "error" in line.lower()), "".join(lines[-1:]))
    how = "aborted the process" if child.returncode < 0 else "failed"
    return Probe(f"a test kernel {how}" + (f": {said.strip()[:300]}" if said else ""))


def _main() -> None:
    context = cl.Context([device_at(*sys.argv[1:])])
    queue = cl.CommandQueue(context)
    source = Path(__file__).with_suffix(".cl").read_text(encoding="utf-8")
    # PoCL needs a linker only for a kernel that it hasn't seen, so this one is new each time.
    salt = f"-DSALT={np.random.default_rng().integers(2**62)}"
    kernel = cl.Kernel(cl.Program(context, source).build(["-w", salt]), "probe")
    values = np.array([0, 0, 2**18, 0, 0, 1, 2, 3], np.float32)
    buffer = cl.Buffer(context, cl.mem_flags.COPY_HOST_PTR, hostbuf=values)
    kernel(queue, (1,), (1,), buffer)
    cl.enqueue_copy(queue, values, buffer)
    if not np.allclose(values[4:], np.exp(np.arange(4)), rtol=1e-4):
        sys.exit("error: its result was wrong")
    print(*map(int, values[:3]))


if __name__ == "__main__":
    _main()
