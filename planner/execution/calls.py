"""Calls whose arrays aren't on the device in the planned layout: copies and transfers."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from calibration.vetting import failure_once_vetted
from costmodels import PlannerError
from kernels_cl.generated import Elementwise
from kernels_cl.offers import applicable
from kernels_cl.operand import Operand
from kernels_cl.runtime.environment import check_process
from kernels_cl.runtime.executable import Executable
from kernels_cl.runtime.flags import Ticket
from kernels_cl.runtime.link import Lender
from kernels_cl.runtime.opencl import Array, cl
from kernels_cl.runtime.ports import Port
from kernels_cl.runtime.results import DeviceArray, Lease, check, data_on, pass_on
from kernels_cl.runtime.session import Session, out_of_memory
from planner.execution.runner import Runner
from planner.ir.layouts import as_buffer, lies_as, operand_like, operand_of
from planner.lowering import Program


def call(
    runner: Runner,
    arrays: Sequence[Any],
    out: Sequence[Any] | None,
    carried: tuple[Sequence[Any], Sequence[Any]] = ((), ()),
) -> list[Any]:
    """The results: `out` if given, device arrays if any input is one, and NumPy arrays if not.

    `carried` are the last inputs and outputs, ready for `runner.run`. With those, a fault is
    always raised here, so that the caller can keep the state from before it.
    """
    home, (before, after) = runner.home, carried
    outputs = list(runner.schedule.program.outputs.values())
    del outputs[len(outputs) - len(after) :]
    _check_devices(home, (*arrays, *(out or ())))
    if out is None and not any(isinstance(array, Array) for array in arrays):
        out = [np.empty(each.shape, each.dtype) for each in outputs]
    hosted = [_landing(given, each) for given, each in zip(out or (), outputs, strict=False)]
    if home is None:
        runner.run([*_host_inputs(runner, arrays), *before, *hosted, *after])
    elif out is None:
        results: list[Any] = [home.allocate(port) for port in home.outputs[: len(outputs)]]
        tickets = runner.run([*_inputs(home, arrays, lend=None), *before, *results, *after])
        pass_on(tickets, arrays, [*results, None] if after else results)
        return results
    else:
        _call_into(runner, home, arrays, out, hosted, carried)
    for given, flat in zip(out or (), hosted, strict=True):
        if flat is not None and not np.may_share_memory(given, flat):
            given[...] = flat.reshape(given.shape)
    return list(out or ())


def call_directly(
    home: Executable, program: Program, arrays: Sequence[Any], out: Sequence[Any] | None
) -> Sequence[Any] | None:
    """The usual calls, without the checks and copies that take longer than a small program. None
    unless each array is its port's buffer as it lies."""
    if on_device := home.call(arrays, out):
        return on_device
    if out is not None or program.index_limits or not are_plain(home, arrays):
        return None
    return call_plainly(home, arrays, home.run)


def are_plain(home: Executable, arrays: Sequence[Any], carried: int = 0) -> bool:
    """Whether they are NumPy arrays that lie as their ports' buffers do, and no result is empty."""
    takes = (port.takes(x, None) for x, port in zip(arrays, home.inputs, strict=False))
    results = home.outputs[: len(home.outputs) - carried]
    return len(arrays) + carried == len(home.inputs) and all(takes) and all(x.size for x in results)


def call_plainly(
    home: Executable,
    arrays: Sequence[Any],
    run: Callable[..., Sequence[Ticket]],
    carried: Sequence[Any] = (),
) -> list[Any]:
    """On arrays that `are_plain`. Those that are `carried` are both read and written, and the
    caller then holds the lock."""
    check_process()
    home.session.idle()
    link, lend, ports = home.session.link, _lender(home.session), home.outputs
    results = [np.empty(port.shape, port.dtype) for port in ports[: len(ports) - len(carried)]]
    if carried and not lend:
        sent: list[Array] = list(map(home.kept, home.inputs[: len(arrays)]))
        rooms: list[Array] = list(map(home.kept, ports[: len(results)]))
        for array, x in zip(sent, arrays, strict=True):
            _write(home, array, x.ravel("K"))
    else:
        pairs = zip(arrays, home.inputs, strict=False)
        sent = [_sent(home, x.ravel("K"), port, lend) for x, port in pairs]
        rooms = [_room(home, x, port, lend) for x, port in zip(results, ports, strict=False)]
    try:
        tickets = run([*sent, *carried, *rooms, *carried], waited=True)
        for room, result in zip(rooms, results, strict=True):
            link.read(data_on(room, home.session), result)
    except BaseException:
        home.session.queue.finish()  # No kernel may outlive the memory that it was lent.
        raise
    check(tickets)
    return results


def staged(
    runner: Runner, arrays: Sequence[Any], carried: tuple[Sequence[Any], Sequence[Any]]
) -> list[Any]:
    """The inputs and room for the outputs, as `runner.run` takes them."""
    home, (before, after) = runner.home, carried
    _check_devices(home, arrays)
    count = len(runner.schedule.program.outputs) - len(after)
    if home is None:
        outputs = list(runner.schedule.program.outputs.values())[:count]
        rooms: list[Any] = [np.empty(each.size, each.dtype) for each in outputs]
        return [*_host_inputs(runner, arrays), *before, *rooms, *after]
    rooms = list(map(home.allocate, home.outputs[:count]))
    return [*_inputs(home, arrays, lend=None), *before, *rooms, *after]


def put(session: Session, array: NDArray[Any]) -> Array:
    """Keeps the order of the axes, as planning from the same array does."""
    operand = operand_like(array)
    data = session.upload(as_buffer(array, operand)) if array.size else None
    strides = operand.byte_strides
    copy = DeviceArray(session.queue, array.shape, operand.dtype, data=data, strides=strides)
    copy.lease = None if data is None else Lease(data, session)
    return copy


def _check_devices(home: Executable | None, arrays: Sequence[Any]) -> None:
    for array in arrays:
        if isinstance(array, Array) and home is None:
            raise PlannerError(
                "The plan is for the host, and got a device array. Pass array.get()."
            )
        if isinstance(array, Array) and home is not None and array.context != home.session.context:
            raise PlannerError(
                "A device array belongs to another OpenCL context than the plan. Upload it with "
                "plan.put, or plan with device=array.queue."
            )


def _landing(given: Any, operand: Operand) -> NDArray[Any] | None:
    """The flat memory that a result for this NumPy array arrives in: its own, if it can."""
    if isinstance(given, Array):
        return None
    return (
        np.asarray(given).ravel()
        if lies_as(given, operand)
        else np.empty(given.size, operand.dtype)
    )


def _host_inputs(runner: Runner, arrays: Sequence[Any]) -> list[NDArray[Any]]:
    return list(map(as_buffer, map(np.asarray, arrays), runner.schedule.program.inputs.values()))


def _call_into(
    runner: Runner,
    home: Executable,
    arrays: Sequence[Any],
    out: Sequence[Any],
    hosted: Sequence[NDArray[Any] | None],
    carried: tuple[Sequence[Any], Sequence[Any]],
) -> None:
    """A call that waits for a result can let the device work on the caller's own memory."""
    session = home.session
    waited = any(each is not None and each.size for each in hosted)
    lend = _lender(session) if waited else None
    if waited:
        session.idle()
    results = []
    for given, flat, port in zip(out, hosted, home.outputs, strict=False):
        if flat is not None and flat.size:
            results.append(_room(home, flat, port, lend))
        else:
            results.append(given if _in_place(given, port) else home.allocate(port))
    inputs = _inputs(home, arrays, lend)
    try:
        tickets = runner.run([*inputs, *carried[0], *results, *carried[1]], waited)
        for result, given, flat in zip(results, out, hosted, strict=True):
            if flat is not None and flat.size:
                session.link.read(data_on(result, session), flat)
            elif flat is None and given is not result:
                _copy(session, result, given)
    except BaseException:
        runner.finish()  # No kernel may outlive the memory that it was lent.
        raise
    pass_on(tickets, arrays, [*out, None] if carried[1] else out)


def _inputs(home: Executable, arrays: Sequence[Any], lend: Lender | None) -> list[Array]:
    """Each on the device, in the planned layout."""
    session, ready = home.session, []
    for array, port in zip(arrays, home.inputs, strict=False):
        if _in_place(array, port):
            ready.append(array)
        elif isinstance(array, Array):
            ready.append(home.allocate(port))
            _copy(session, array, ready[-1])
        elif not port.size:
            ready.append(home.allocate(port))
        else:
            ready.append(_sent(home, as_buffer(np.asarray(array), port.operand), port, lend))
    return ready


def _lender(session: Session) -> Lender | None:
    return Lender(session.link, session.info.kind == "cpu") if session.link.shares_memory else None


def _sent(home: Executable, flat: NDArray[Any], port: Port, lend: Lender | None) -> Array:
    if lend and (buffer := lend.buffer_on(flat, writable=False)):
        return home.array(port, buffer)
    _write(home, array := home.allocate(port), flat)
    return array


def _write(home: Executable, array: Array, flat: NDArray[Any]) -> None:
    try:
        home.session.link.write(data_on(array, home.session), flat)
    except cl.Error as error:
        raise out_of_memory(home.session.info, flat.nbytes, error) from error


def _room(home: Executable, result: NDArray[Any], port: Port, lend: Lender | None) -> Array:
    """Where the device writes what ends up in `result`."""
    if lend and (buffer := lend.buffer_on(result, writable=True)):
        return home.array(port, buffer)
    return home.allocate(port)


def _in_place(array: Any, port: Port) -> bool:
    return isinstance(array, Array) and (
        not port.size or operand_of(array).same_places(port.operand)
    )


def _copy(session: Session, source: Array, target: Array) -> None:
    copy_between(session, source, target, Elementwise.copy(operand_of(source), operand_of(target)))


def copy_between(session: Session, source: Array, target: Array, problem: Elementwise) -> None:
    candidates = applicable(problem, session.info)
    if not candidates:
        raise PlannerError(
            f"An array of {len(problem.space)} scattered axes can't be copied. Use plan.put."
        )
    if failure := failure_once_vetted(session, problem, candidates[0]):
        raise PlannerError(f"The kernel that copies the array {failure}. Use plan.put.")
    for launch in candidates[0].launches():
        buffers = {"x0": data_on(source, session), "out": data_on(target, session)}
        bound = session.bind(launch, buffers)
        target.events[:] = [bound.enqueue(session.queue, source.events + target.events or None)]
    session.queue.flush()
