"""Whether a device's tensor cores are used, and through which instruction."""

import os
import warnings

import pyopencl as cl

from costmodels import DeviceInfo, PlannerError, PlannerWarning
from costmodels.errors import unknown
from kernels_cl.runtime.probe import probe

_VARIABLE = "CLPLAN_TENSOR_CORES"
_GENERATIONS = {"wgmma": range(9, 10), "mma": range(8, 100)}
"""The major compute capabilities that have each instruction, the faster first."""


def tensor_cores_of(handle: cl.Device, info: DeviceInfo, fresh: bool = False) -> str:
    """On an NVIDIA GPU, the instruction that was asked for, or else the best that works there."""
    wanted = os.environ.get(_VARIABLE) or "auto"
    if wanted not in (names := ["auto", "none", *_GENERATIONS]):
        raise unknown(f"{_VARIABLE} value", wanted, names)
    if wanted == "none" or "cl_nv_device_attribute_query" not in handle.extensions:
        return ""
    generation = handle.compute_capability_major_nv
    present = [name for name, generations in _GENERATIONS.items() if generation in generations]

    def failure_of(name: str) -> str | None:
        if name not in present:
            return f"its compute capability is {generation}"
        test = ("kernels_cl.matmul.tensor_probe", name)
        return probe(handle, f"{info.fingerprint} {name}", fresh, test).failure

    if wanted != "auto":
        if failure := failure_of(wanted):
            raise PlannerError(
                f"{_VARIABLE}={wanted} can't work on {info.name}: {failure}. Change it or unset it."
            )
        return wanted
    for name, following in zip(present, [*present[1:], "none"], strict=False):
        if (failure := failure_of(name)) is None:
            return name
        warnings.warn(
            f"The tensor cores of {info.name} can't be used through {name}, so products will be "
            f"slower: {failure}. Update the driver, or set {_VARIABLE}={following}.",
            PlannerWarning,
            stacklevel=2,
        )
    return ""
