"""Whether a device's tensor cores are used, and through which instruction."""

import os

import pyopencl as cl

from costmodels import DeviceInfo, PlannerError
from costmodels.errors import unknown
from kernels_cl.runtime.probe import probe

_VARIABLE = "CLPLAN_TENSOR_CORES"
_GENERATIONS = {"mma": range(8, 100), "wgmma": range(9, 10)}
"""The major compute capabilities that have each instruction."""


def tensor_cores_of(handle: cl.Device, info: DeviceInfo, fresh: bool = False) -> str:
    """The instruction that was asked for, on an NVIDIA GPU where it gives right answers."""
    wanted = os.environ.get(_VARIABLE) or "none"
    if wanted not in (names := ["none", *_GENERATIONS]):
        raise unknown(f"{_VARIABLE} value", wanted, names)
    if wanted == "none" or "cl_nv_device_attribute_query" not in handle.extensions:
        return ""
    failure: str | None = f"its compute capability is {handle.compute_capability_major_nv}"
    if handle.compute_capability_major_nv in _GENERATIONS[wanted]:
        test = ("kernels_cl.matmul.tensor_probe", wanted)
        failure = probe(handle, f"{info.fingerprint} {wanted}", fresh, test).failure
    if failure is not None:
        raise PlannerError(
            f"{_VARIABLE}={wanted} can't work on {info.name}: {failure}. Change it or unset it."
        )
    return wanted
