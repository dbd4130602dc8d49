"""What a driver says of a device and of a built kernel, where pyopencl has no name for it."""

import ctypes
from typing import Any, cast

import pyopencl as cl

from costmodels import DeviceInfo
from kernels_cl.kernel import Launch
from kernels_cl.needs import Misfit
from kernels_cl.runtime.eventless import driver_function

_EUS_PER_SUB_SLICE_INTEL = 0x4254
_SPILL_MEM_SIZE_INTEL = 0x4109
_FEW_BYTES = 128
"""Less private memory than this is a small table, and not a main loop's sums."""
_Query = cl.kernel_work_group_info


def units_of(device: cl.Device) -> int:
    """Those that a work-group runs on. Intel counts the execution units inside them."""
    units, each = device.max_compute_units, 0
    if "cl_intel_device_attribute_query" in device.extensions:
        each = _number("clGetDeviceInfo", _EUS_PER_SUB_SLICE_INTEL, ctypes.c_uint32(), device)
    return max(1, units // (each or 1))


def has_watchdog(gpu: cl.Device) -> bool:
    """Any GPU may drive a display, and only one driver says whether it does."""
    tells = "cl_nv_device_attribute_query" in gpu.extensions
    return bool(gpu.kernel_exec_timeout_nv) if tells else True


def spill_bytes(kernel: cl.Kernel, device: cl.Device) -> int:
    """Of each work-item's values, those that the compiler found no registers for."""
    spilled = _asked(kernel, _Query.PRIVATE_MEM_SIZE, device)
    if "cl_intel_required_subgroup_size" in device.extensions:
        query = "clGetKernelWorkGroupInfo", _SPILL_MEM_SIZE_INTEL, ctypes.c_uint64()
        spilled += _number(*query, kernel, device)
    return spilled if spilled >= _FEW_BYTES else 0


def misfit(launch: Launch, kernel: cl.Kernel, device: cl.Device, info: DeviceInfo) -> Misfit | None:
    """Why a launch was refused. Drivers run more than they report, in both respects, so a report
    alone rejects nothing."""
    if 0 < (items := _asked(kernel, _Query.WORK_GROUP_SIZE, device)) < launch.group_size:
        reason = f"needs {launch.group_size} work-items in a group; the driver allows it {items}"
        return Misfit(reason, 1 << items.bit_length() - 1)
    if (size_bytes := _asked(kernel, _Query.LOCAL_MEM_SIZE, device)) > info.local_bytes:
        reason = f"needs {size_bytes:,} bytes of local memory; the device has {info.local_bytes:,}"
        return Misfit(reason, launch.group_size // 2)
    return None


def _asked(kernel: cl.Kernel, query: int, device: cl.Device) -> int:
    try:
        return int(cast(Any, kernel).get_work_group_info(query, device))
    except cl.Error:
        return 0


def _number(
    function: str, query: int, value: ctypes.c_uint32 | ctypes.c_uint64, *of: cl.Kernel | cl.Device
) -> int:
    """0 where the driver has no answer."""
    ask, handles = driver_function(function), (ctypes.c_void_p(each.int_ptr) for each in of)
    size = ctypes.c_size_t(ctypes.sizeof(value))
    return value.value if ask and not ask(*handles, query, size, ctypes.byref(value), None) else 0
