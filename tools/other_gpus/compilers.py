"""Compiles a kernel for a Radeon or for one of Intel's GPUs, and reads what it uses."""

import re
import subprocess
import tempfile
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

from costmodels import DeviceInfo
from kernels_cl.kernel import Kernel
from kernels_cl.runtime.cautious import cautious
from tools.other_gpus.packages import LIBRARIES, ROOT, environment

_RADEON = replace(DeviceInfo.typical("gpu:0", "gpu", 48), platform="OpenCL 2.1")
_INTEL = replace(_RADEON, compute_units=32, float64=False)
TARGETS = {"gfx1100": _RADEON, "gfx90a": _RADEON, "tgllp": _INTEL, "dg2": _INTEL}
"""Each is held to 32 KiB of local memory and to groups of 256, though it has more."""


class Usage(NamedTuple):
    """For a work-item, but for the local memory."""

    registers: int = 0
    spill_bytes: int = 0
    local_bytes: int = 0
    error: str = ""


def usage_of(kernel: Kernel, target: str) -> Usage:
    options = ["-cl-std=CL1.2", *kernel.options]
    options += ["-cl-fp32-correctly-rounded-divide-sqrt"] * kernel.exact_division
    with tempfile.TemporaryDirectory() as name:
        (source := Path(name, "kernel.cl")).write_text(cautious(kernel.source), encoding="utf-8")
        try:
            if TARGETS[target] is _RADEON:
                return _by_clang(source, options, target)
            return _by_ocloc(source, options, target, kernel.entry)
        except subprocess.CalledProcessError as error:
            return Usage(error=f"exit {error.returncode}: {error.stdout[-500:]}")


def _by_clang(source: Path, options: list[str], target: str) -> Usage:
    """Debian's device libraries are older than gfx1100, so clang gets them one by one."""
    bitcode = LIBRARIES / "amdgcn/bitcode"
    settings = ["abi_version_400", "daz_opt_off", "finite_only_off", "unsafe_math_off"]
    settings += ["correctly_rounded_sqrt_on"]
    is_wide = target.startswith("gfx9")
    settings += [f"isa_version_{target[3:] if is_wide else 1030}"]
    settings += [f"wavefrontsize64_{'on' if is_wide else 'off'}"]
    command = [ROOT / "usr/lib/llvm-19/bin/clang", "--target=amdgcn-amd-amdhsa", f"-mcpu={target}"]
    command += ["-nogpulib", "-mcode-object-version=4", "-O3", "-S", "-o-", *options, source]
    for name in ("opencl", "ocml", "ockl", *(f"oclc_{each}" for each in settings)):
        command += ["-Xclang", "-mlink-builtin-bitcode", "-Xclang", bitcode / f"{name}.bc"]
    text = _run(command, source.parent)
    fields = ("vgpr_count", "vgpr_spill_count", "group_segment_fixed_size")
    registers, spilled, local_bytes = (_total(rf"\.{each}: +(\d+)", text) for each in fields)
    return Usage(registers, 4 * spilled, local_bytes)


def _by_ocloc(source: Path, options: list[str], target: str, entry: str) -> Usage:
    """The binary describes each kernel in YAML. Its scratch memory is for all lanes of a thread."""
    command = [ROOT / "usr/bin/ocloc", "compile", "--format", "zebin", "-device", target]
    _run([*command, "-options", " ".join(options), "-file", source], source.parent)
    (binary,) = source.parent.glob("*.bin")
    described = (
        binary.read_bytes().decode("latin-1").partition("\nkernels:")[2].split("\n  - name:")
    )
    text = next(each for each in described if each.split()[:1] == [entry])
    registers, lanes, local_bytes = (
        _total(rf"{each}: +(\d+)", text) for each in ("grf_count", "simd_size", "slm_size")
    )
    return Usage(
        registers, _total(r"scratch\s+usage: +\w+\s+size: +(\d+)", text) // lanes, local_bytes
    )


def _run(command: list[Path | str], folder: Path) -> str:
    both = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT}
    return subprocess.run(
        command, cwd=folder, env=environment(), check=True, text=True, **both
    ).stdout


def _total(pattern: str, text: str) -> int:
    return sum(int(each) for each in re.findall(pattern, text))
