"""Finds the devices that work, and gives them ids that don't depend on the order of platforms."""

import hashlib
import os
import platform
import re
import shutil
import sys
import threading
from collections import Counter
from dataclasses import dataclass, replace
from functools import cache
from pathlib import Path

import pyopencl as cl

from costmodels import DeviceInfo, PlannerError
from kernels_cl.runtime import avx512, intel, queries
from kernels_cl.runtime.environment import check_process, driver_settings
from kernels_cl.runtime.probe import POCL, Probe, probe, runtime_of
from kernels_cl.runtime.tensor_cores import tensor_cores_of

_TESTED = {
    (POCL, "cpu"),
    ("Intel(R) OpenCL", "cpu"),
    ("NVIDIA CUDA", "gpu"),
    ("Oclgrind", "simulator"),
}
"""The platforms that the tests have run on, each with its kind of device."""
_lock = threading.Lock()


@dataclass(frozen=True)
class Found:
    info: DeviceInfo
    handle: cl.Device
    preferred: bool
    """Whether `PYOPENCL_CTX` allows it. Without that variable, every device is preferred."""


@dataclass(frozen=True)
class Attempt:
    """With neither a device nor a failure, another runtime gives the same CPU."""

    label: str
    kind: str
    found: Found | None = None
    failure: str | None = None


@dataclass(frozen=True)
class Survey:
    working: tuple[Found, ...]
    failures: tuple[str, ...]
    """One sentence for each device that was tried and doesn't work."""

    def require(self) -> tuple[Found, ...]:
        """The working devices, or the error that says how to get one."""
        if self.working:
            return self.working
        cause = " ".join(self.failures) or "No OpenCL runtime was found."
        raise PlannerError(f"There is no OpenCL device that works. {cause}\n{remedy()}")


def remedy() -> str:
    """Each command has a line of its own, to be copied."""
    if sys.platform != "linux":
        return (
            "Install your GPU's OpenCL driver, or a CPU runtime with the pyopencl that finds it:\n"
            "conda install -c conda-forge pocl pyopencl"
        )
    packaged = (
        "On Debian or Ubuntu, this installs the system's PoCL and the linker that it needs:\n"
        "sudo apt-get install pocl-opencl-icd gcc libc6-dev"
    )
    if shutil.which("apk"):
        return "On Alpine, this installs the system's PoCL:\napk add pocl gcc musl-dev"
    return f"{intel.advice()}\n{packaged}" if intel.OFFERED else packaged


def survey() -> Survey:
    check_process()
    with _lock:
        return _survey()


def describe(handle: cl.Device) -> DeviceInfo:
    """A device that the user brought, under its id if the survey has it."""
    for found in survey().working:
        if found.handle == handle:
            return found.info
    whole = handle
    while whole not in whole.platform.get_devices():
        whole = whole.parent_device
    result = probe(whole, reported(whole).fingerprint)
    if result.failure is not None:
        raise PlannerError(f"On {_label(handle)}, {result.failure}.\n{remedy()}")
    tensor_cores = tensor_cores_of(whole, reported(whole, result))
    return replace(reported(handle, result), id=f"{_kind(handle)}:queue", tensor_cores=tensor_cores)


@cache
def _survey() -> Survey:
    tried = attempts()
    working = sorted((each.found for each in tried if each.found), key=lambda x: x.info.kind)
    failures = (f"On {each.label}, {each.failure}." for each in tried if each.failure)
    return Survey(tuple(working), tuple(failures))


def attempts(fresh: bool = False) -> list[Attempt]:
    """Every device of every runtime. With `fresh`, one that worked before is tried again."""
    with driver_settings():
        handles = _listed()
    chosen = _chosen_by_environment() if handles else None
    tried, counts, cpu_platform = [], Counter[str](), None

    # Only one runtime gets to expose the CPU: the first in this order that works. PoCL comes before
    # the others, so that installing one doesn't take a calibrated device away.
    handles.sort(key=_newness, reverse=True)
    handles.sort(key=lambda each: _kind(each) == "cpu" and each.platform.name != POCL)
    handles.sort(key=lambda each: _kind(each) == "cpu" and each not in (chosen or ()))
    for handle in handles:
        kind, label = _kind(handle), _label(handle)
        if kind == "cpu" and cpu_platform not in (None, handle.platform):
            tried.append(Attempt(label, kind))
            continue
        result = probe(handle, reported(handle).fingerprint, fresh)
        if result.failure is not None:
            tried.append(Attempt(label, kind, failure=result.failure))
            continue
        if kind == "cpu":
            cpu_platform = handle.platform
        info = replace(reported(handle, result), id=f"{kind}:{counts[kind]}")
        info = replace(info, tensor_cores=tensor_cores_of(handle, info, fresh))
        counts[kind] += 1
        tried.append(Attempt(label, kind, Found(info, handle, chosen is None or handle in chosen)))
    return tried


def _listed() -> list[cl.Device]:
    """A runtime that is registered twice lists each device twice."""
    try:
        platforms = cl.get_platforms()
    except cl.Error:
        return []
    handles: dict[cl.Device, None] = {}
    seen = set()
    for each in platforms:
        if runtime_of(each) not in seen:
            seen.add(runtime_of(each))
            try:
                handles.update(dict.fromkeys(each.get_devices()))
            except cl.Error:
                continue  # A driver without its hardware answers DEVICE_NOT_FOUND.
    return list(handles)


def _chosen_by_environment() -> list[cl.Device] | None:
    answer = os.environ.get("PYOPENCL_CTX")
    if not answer:
        return None
    try:
        return list(cl.choose_devices(interactive=False))
    except (cl.Error, RuntimeError, ValueError, IndexError) as error:
        raise PlannerError(
            f"PYOPENCL_CTX={answer!r} names no device ({error}). Correct it or unset it."
        ) from error


def _newness(handle: cl.Device) -> tuple[str, list[int], str]:
    numbers = [int(number) for number in re.findall(r"\d+", handle.driver_version)]
    return handle.platform.name, numbers, handle.name


def _kind(handle: cl.Device) -> str:
    """Oclgrind claims every type at once."""
    is_cpu, is_gpu = (bool(handle.type & bit) for bit in (cl.device_type.CPU, cl.device_type.GPU))
    if is_cpu and is_gpu:
        return "simulator"
    return "cpu" if is_cpu else "gpu" if is_gpu else "accelerator"


def _label(handle: cl.Device) -> str:
    return f"{handle.name.strip()} with {handle.platform.name} {handle.driver_version}"


def reported(handle: cl.Device, result: Probe | None = None) -> DeviceInfo:
    """With no id."""
    result = result or Probe()
    kind = _kind(handle)
    reported = 4 * handle.native_vector_width_float
    vector_bytes = min(reported, result.vector_bytes or reported, 64)
    is_narrowed = handle.platform.name == POCL and result.vector_bytes == 32
    untested = (handle.platform.name, kind) not in _TESTED
    # A CPU runtime without vectors of its own has a work-item in each lane, as a GPU does.
    is_in_lanes = kind == "cpu" and untested and handle.native_vector_width_float == 1
    info = DeviceInfo(
        id="",
        name=handle.name.strip(),
        kind="accelerator" if is_in_lanes else kind,
        platform=handle.platform.version.strip(),
        driver=f"{handle.platform.name} {handle.driver_version}",
        compute_units=handle.max_compute_units,
        clock_mhz=handle.max_clock_frequency,
        memory_bytes=handle.global_mem_size,
        max_buffer_bytes=handle.max_mem_alloc_size,
        cache_bytes=handle.global_mem_cache_size,
        local_bytes=handle.local_mem_size,
        max_group_size=min(handle.max_work_group_size, handle.max_work_item_sizes[0]),
        vector_bytes=vector_bytes,
        vector_registers=result.vector_registers or (32 if vector_bytes == 64 else 16),
        float64=bool(handle.double_fp_config),
        instruction_set=instruction_set() if kind == "cpu" else "",
        hidden_avx512=is_narrowed and set(avx512.FEATURES) <= set(_cpu_facts()),
        shared_memory=is_in_lanes or (kind == "gpu" and bool(handle.host_unified_memory)),
        watchdog=kind == "gpu" and queries.has_watchdog(handle),
        most_turns=result.most_turns,
        untested=untested,
    )
    return info.with_units(queries.units_of(handle)) if kind == "gpu" else info


def instruction_set() -> str:
    """A digest of the CPU's model and features."""
    facts = _cpu_facts()
    return hashlib.sha256(repr(facts).encode()).hexdigest()[:8] if facts else platform.machine()


@cache
def _cpu_facts() -> list[str]:
    """The model and the vector extensions: other flags come and go with the kernel's version."""
    try:
        first = Path("/proc/cpuinfo").read_text(encoding="utf-8").split("\n\n")[0]
    except OSError:
        return []
    facts = re.findall(r"^(?:cpu family|model|CPU part)\s*:.*$", first, re.MULTILINE)
    return facts + sorted(set(re.findall(r"\b(?:avx|sse|fma|f16c|asimd|sve)\w*", first)))
