"""The operations and algorithms that clplan knows."""

import itertools

from costmodels import DeviceInfo, PlannerError
from costmodels.errors import unknown
from kernels_cl import host
from kernels_cl.algorithm import GPU_KINDS, Algorithm, Operation
from kernels_cl.dtypes import FLOAT_TYPES

_operations: dict[str, Operation] = {}
_algorithms: dict[str, list[Algorithm]] = {}


def register_operation(operation: Operation, *algorithms: Algorithm) -> None:
    _operations[operation.name] = operation
    _algorithms[operation.name] = [host.algorithm_for(operation.name), *algorithms]


def register(algorithm: Algorithm) -> None:
    """Have an algorithm calibrated, verified and offered to the planner."""
    if algorithm.op not in _operations:
        raise unknown("operation", algorithm.op, _operations)
    kinds = ("cpu", *GPU_KINDS)
    if not algorithm.device_kinds or not {*algorithm.device_kinds}.issubset(kinds):
        raise PlannerError(
            f"{algorithm.device_kinds!r} aren't kinds of device. Give a tuple of: "
            f"{', '.join(kinds)}."
        )
    if any(
        known.strategy == algorithm.strategy and {*known.device_kinds} & {*algorithm.device_kinds}
        for known in _algorithms[algorithm.op]
    ):
        raise PlannerError(
            f"{algorithm.op} already has a strategy named {algorithm.strategy!r}. "
            "Give the new algorithm another name."
        )
    _algorithms[algorithm.op].append(algorithm)


def operations(names: list[str] | None = None) -> list[Operation]:
    """The operations of these names, or all of them."""
    for name in names or ():
        if name not in _operations:
            raise unknown("operation", name, _operations)
    return [_operations[name] for name in dict.fromkeys(names or _operations)]


def types_for(device: DeviceInfo, names: list[str] | None = None) -> list[str]:
    """The types of these names, or all that the device computes in."""
    for name in names or ():
        if name not in FLOAT_TYPES:
            raise unknown("type", name, FLOAT_TYPES)
        require_type(name, device)
    usable = [name for name in FLOAT_TYPES if name != "float64" or device.float64]
    return list(dict.fromkeys(names or usable))


def work_for(
    device: DeviceInfo, ops: list[str] | None = None, dtypes: list[str] | None = None
) -> list[tuple[Operation, str]]:
    """Each of these operations in each of these types."""
    return list(itertools.product(operations(ops), types_for(device, dtypes)))


def require_type(dtype: str, device: DeviceInfo) -> None:
    if dtype == "float64" and not device.float64:
        raise PlannerError(
            f"{device} can't compute in float64, and clplan never narrows a type. Convert float64 "
            "arrays with astype(np.float32). NumPy also makes float64 of a mean or a quotient of "
            "integers or booleans, and of its own scalars: write (x > 0).mean(dtype=np.float32), "
            "and math.sqrt(64) for np.sqrt(64). Or leave those steps to NumPy, with device=[..., "
            '"host"].'
        )


def algorithms_for(op: str, device: DeviceInfo) -> list[Algorithm]:
    """A simulator stands in for every kind of OpenCL device."""
    kinds = {"cpu", *GPU_KINDS} if device.kind == "simulator" else {device.kind}
    return [each for each in _algorithms[op] if not kinds.isdisjoint(each.device_kinds)]
