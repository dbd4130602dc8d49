"""Calls whose arrays aren't on the device in the planned layout: checks, copies and transfers."""

from collections.abc import Sequence
from typing import Any, cast

import numpy as np
import pyopencl as cl
from numpy.typing import NDArray
from pyopencl.array import Array

from costmodels import PlannerError
from kernels_cl.elementwise import Elementwise
from kernels_cl.offers import applicable
from kernels_cl.operand import Operand
from kernels_cl.runtime.executable import Executable, Port
from kernels_cl.runtime.session import Session
from planner.layouts import operand_like, operand_of
from planner.lowering import Program


def check_call(program: Program, arrays: Sequence[Any], out: Sequence[Any] | None) -> None:
    """Raises on anything that is wrong with a call, before the device is touched."""
    _check_arrays("argument", arrays, list(program.inputs.values()))
    if out is None:
        return
    _check_arrays("`out` array", out, list(program.outputs.values()))
    for index, array in enumerate(out):
        if not isinstance(array, Array) and not array.flags.writeable:
            raise PlannerError(f"`out` array {index} is read-only. Pass one that can be written.")
        if any(_overlap(array, other) for other in (*arrays, *out[:index])):
            raise PlannerError(
                f"`out` array {index} shares memory with an argument or another result, and "
                "inputs are never changed. Give each result memory of its own."
            )


def call(executable: Executable, arrays: Sequence[Any], out: Sequence[Any] | None) -> list[Any]:
    """The results: `out` if given, device arrays if any input is one, and NumPy arrays if not."""
    inputs = stage_inputs(executable, arrays, out or ())
    ports = executable.outputs
    results = [
        given if _in_place(given, port) else executable.allocate(port)
        for given, port in zip(out or [None] * len(ports), ports, strict=True)
    ]
    executable.run([*inputs, *results])
    session = executable.session
    if out is None:
        if any(isinstance(array, Array) for array in arrays):
            return results
        out = [np.empty(port.shape, port.dtype) for port in ports]
    for result, given in zip(results, out, strict=True):
        if not isinstance(given, Array):
            _download(session, result, given)
        elif given is not result:
            _copy(session, result, given)
    return list(out)


def stage_inputs(executable: Executable, arrays: Sequence[Any], out: Sequence[Any]) -> list[Array]:
    """Each input on the device, in the planned layout."""
    session = executable.session
    for array in (*arrays, *out):
        if isinstance(array, Array) and array.context != session.context:
            raise PlannerError(
                "A device array belongs to another OpenCL context than the plan. Upload it with "
                "plan.put, or plan with device=array.queue."
            )
    staged = []
    for array, port in zip(arrays, executable.inputs, strict=True):
        ready = array if _in_place(array, port) else executable.allocate(port)
        if isinstance(array, Array):
            if ready is not array:
                _copy(session, array, ready)
        elif port.size:
            cl.enqueue_copy(
                session.queue, _data(ready), _as_buffer(np.asarray(array), port.operand)
            )
        staged.append(ready)
    return staged


def put(session: Session, array: NDArray[Any]) -> Array:
    """Keeps the order of the axes, as planning from the same array does."""
    operand = operand_like(array)
    data = session.upload(_as_buffer(array, operand)) if array.size else None
    return Array(session.queue, array.shape, operand.dtype, data=data, strides=operand.byte_strides)


def _check_arrays(what: str, arrays: Sequence[Any], operands: Sequence[Operand]) -> None:
    if len(arrays) != len(operands):
        raise PlannerError(
            f"The plan takes {len(operands)} {what}{'s' * (len(operands) != 1)}, and was given "
            f"{len(arrays)}. Pass one for each that it was planned with."
        )
    for index, (array, operand) in enumerate(zip(arrays, operands, strict=True)):
        if not isinstance(array, np.ndarray | np.generic | Array):
            raise PlannerError(
                f"The {what} {index} is a {type(array).__name__}. Pass a NumPy or pyopencl array."
            )
        if array.shape != operand.shape:
            raise PlannerError(
                f"The {what} {index} has the shape {array.shape}, and the plan is for "
                f"{operand.shape}. Make a plan for each shape."
            )
        if array.dtype.type is not np.dtype(operand.dtype).type:
            raise PlannerError(
                f"The {what} {index} is {array.dtype}, and the plan is for {operand.dtype}. "
                f"Convert it with astype(np.{operand.dtype}), or make a plan for its type."
            )


def _overlap(a: Any, b: Any) -> bool:
    if not isinstance(a, Array) and not isinstance(b, Array):
        return bool(np.shares_memory(a, b))
    if not (isinstance(a, Array) and isinstance(b, Array) and a.size and b.size):
        return False
    first, second = operand_of(a), operand_of(b)
    apart = first.buffer_bytes <= second.start_bytes or second.buffer_bytes <= first.start_bytes
    return a.base_data == b.base_data and not apart


def _in_place(array: Any, port: Port) -> bool:
    return isinstance(array, Array) and (
        not port.size or operand_of(array).same_places(port.operand)
    )


def _data(array: Array) -> cl.Buffer:
    """A pool's buffer serves wherever a plain one does, though pyopencl's types don't say so."""
    return cast(cl.Buffer, array.base_data)


def _as_buffer(array: NDArray[Any], operand: Operand) -> NDArray[Any]:
    """The bytes of a buffer that holds the array as `operand`, without a copy if it lies so."""
    if array.dtype.isnative and array.flags.forc and operand_like(array).same_places(operand):
        return array.ravel("K")
    buffer = np.empty(operand.buffer_bytes // operand.item_bytes, operand.dtype)
    operand.view(buffer)[...] = array
    return buffer


def _download(session: Session, result: Array, out: NDArray[Any]) -> None:
    if out.size:
        direct = out.flags.c_contiguous and out.dtype.isnative
        host = out if direct else np.empty(result.shape, result.dtype)
        cl.enqueue_copy(session.queue, host, _data(result))
        if not direct:
            out[...] = host


def _copy(session: Session, source: Array, target: Array) -> None:
    """Between two layouts, on the device."""
    problem = Elementwise(operand_of(source), operand_of(target))
    candidates = applicable(problem, session.info)
    if not candidates:
        raise PlannerError(
            f"An array of {source.ndim} scattered axes can't be copied. Use plan.put."
        )
    for launch in candidates[0].launches():
        bound = session.bind(launch, {"x": _data(source), "out": _data(target)})
        target.events[:] = [bound.enqueue(session.queue, source.events + target.events or None)]
