"""What makes a call wrong, found before a device is touched."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from costmodels import PlannerError
from costmodels.errors import unknown
from kernels_cl.errors import FaultError
from kernels_cl.faults import index_bounds
from kernels_cl.runtime.memories import HOST_MEMORY, may_be_map_of, place_of
from kernels_cl.runtime.opencl import Array
from planner.ir.layouts import operand_of, plain
from planner.lowering import Program


def in_order(
    names: Sequence[str], arrays: Sequence[Any], by_name: Mapping[str, Any]
) -> tuple[Any, ...]:
    """The arguments, of which the first come by position and the rest by name."""
    rest = names[len(arrays) :]
    for name in by_name:
        if not any(names):
            raise PlannerError(f"The plan got {name}=, and takes its arguments by position only.")
        if name not in names:
            raise PlannerError(
                f"{unknown('input', name, names)} One that has a default is a constant, unless "
                "`plan` got an example of it, or the `shapes` of from_onnx names it."
            )
        if name not in rest:
            raise PlannerError(f"The input {name!r} was given by position too. Give it once.")
    if missing := [name for name in rest if name not in by_name]:
        needed = ", ".join(name or f"argument {names.index(name, len(arrays))}" for name in missing)
        raise PlannerError(
            f"The plan takes {len(names)} argument{'s' * (len(names) != 1)}, and was given "
            f"{len(names) - len(missing)}. It also needs {needed}."
        )
    return (*arrays, *(by_name[name] for name in rest))


def check_call(program: Program, arrays: Sequence[Any], out: Sequence[Any] | None) -> None:
    """`arrays` suit the plan's signature. `out` is for the results that aren't carried."""
    for position, length in program.index_limits:
        if not isinstance(arrays[position], Array):
            try:
                index_bounds(length).check(np.asarray(arrays[position]))
            except FaultError as error:
                buffer = list(program.inputs)[position]
                readers = (step for step in program.steps if buffer in step.buffers.values())
                raise FaultError(f"{next(readers, f'Argument {position}')}: {error}") from None
    if out is None:
        return
    results = list(program.outputs.values())[: len(program.outputs) - program.carried]
    check_count("`out` array", out, len(results))
    for index, (array, result) in enumerate(zip(out, results, strict=True)):
        check_array(f"`out` array {index}", array, result.dtype)
        if array.shape != result.shape:
            raise PlannerError(
                f"The `out` array {index} has the shape {array.shape}, and the plan is for "
                f"{result.shape}. Pass one of that shape."
            )
        if not isinstance(array, Array) and not array.flags.writeable:
            raise PlannerError(f"`out` array {index} is read-only. Pass one that can be written.")
        if any(_overlap(array, other) for other in (*arrays, *out[:index])):
            raise PlannerError(
                f"`out` array {index} shares memory with an argument or another result, and "
                "inputs are never changed. Give each result memory of its own."
            )


def check_count(what: str, given: Sequence[Any], count: int) -> None:
    if len(given) != count:
        raise PlannerError(
            f"The plan takes {count} {what}{'s' * (count != 1)}, and was given {len(given)}. Pass "
            "one for each that it was planned with."
        )


def check_array(what: str, array: Any, dtype: str, other_kind: Any = Array) -> None:
    if not isinstance(array, (np.ndarray, np.generic, Array, other_kind)):
        raise PlannerError(
            f"The {what} is a {type(array).__name__}. Pass a NumPy or pyopencl array."
        )
    if isinstance(array, np.ndarray):
        plain(array)
    if array.dtype != dtype and array.dtype.newbyteorder("=") != dtype:
        raise PlannerError(
            f"The {what} is {array.dtype}, and the plan is for {dtype}. Convert it with "
            f"astype(np.{dtype}), or make a plan for its type."
        )


def _overlap(a: Any, b: Any) -> bool:
    if not isinstance(a, Array) and not isinstance(b, Array):
        return bool(np.shares_memory(a, b))
    if not (a.size and b.size):
        return False
    for values, array in ((a, b), (b, a)):
        if isinstance(values, np.ndarray) and may_be_map_of(values, array):
            return True
    (memory, low, high), (other, start, end) = _extent(a), _extent(b)
    return memory == other and low < end and start < high


def _extent(array: Any) -> tuple[int, int, int]:
    """Its memory, its first byte there, and the one after its last."""
    if not isinstance(array, Array):
        return HOST_MEMORY, *np.lib.array_utils.byte_bounds(np.asarray(array))
    (memory, start), operand = place_of(array), operand_of(array)
    return memory, start + operand.start_bytes, start + operand.buffer_bytes
