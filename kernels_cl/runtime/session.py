"""A device in use: its one context, its main queue and its built programs."""

import copy
import hashlib
import logging
import re
import threading
import time
import warnings
import weakref
from collections import deque
from collections.abc import Mapping, Sequence
from typing import Any

import pyopencl as cl
from numpy.typing import NDArray

from costmodels import DeviceInfo, PlannerError
from kernels_cl.errors import KernelError
from kernels_cl.kernel import Kernel, Launch
from kernels_cl.needs import Needs, note
from kernels_cl.runtime import binaries, queries
from kernels_cl.runtime.avx512 import with_avx512
from kernels_cl.runtime.cautious import cautious
from kernels_cl.runtime.child_compiler import Build, ChildCompiler
from kernels_cl.runtime.discovery import describe, survey
from kernels_cl.runtime.environment import check_process
from kernels_cl.runtime.kernel_objects import new_kernel, set_arguments
from kernels_cl.runtime.launching import BoundLaunch
from kernels_cl.runtime.link import Link
from kernels_cl.runtime.retarget import retargeted

_log = logging.getLogger("clplan.build")
_LANGUAGE = "-cl-std=CL1.2"
"""Newer PoCLs default to a later one, in which a pointer without a space isn't private."""
_sessions: dict[object, "Session"] = {}
_borrowed: "weakref.WeakValueDictionary[int, Session]" = weakref.WeakValueDictionary()
"""Those on users' queues. Each lasts while a plan runs on it, or while it is among the recent."""
_recent: deque["Session"] = deque(maxlen=8)
_lock = threading.Lock()
_TRIAL_BYTES = 2**26
BRIEF_S = 0.1
"""Ctrl-C can't end a wait inside the driver, so none is begun that is predicted to last longer."""


class Session:
    def __init__(self, info: DeviceInfo, queue: cl.CommandQueue, is_child: bool = False) -> None:
        self.info = info
        self.queue = queue
        self.context = queue.context
        self.link = Link(queue, shares_memory=info.kind == "cpu" or info.shared_memory)
        self.busy_until = 0.0
        """When the queue is predicted to be empty, by `time.perf_counter`."""
        self.last_event: cl.Event | None = None
        """It ends the last call of any plan. None while one is being enqueued."""
        self._queues = [queue]
        self._programs: dict[str, cl.Program] = {}
        self._unsaved: dict[str, Kernel] = {}
        self._lock = threading.RLock()
        self._child = ChildCompiler(queue.device) if info.untested and not is_child else None
        self._unbuildable: dict[str, str] = {}

    def with_units(self, units: int) -> "Session":
        """For measuring, on the same queue and programs."""
        other = copy.copy(self)
        other.info = self.info.with_units(units)
        return other

    def queues(self, count: int) -> list[cl.CommandQueue]:
        """The main queue, and more like it."""
        with self._lock:
            while len(self._queues) < count:
                main = self.queue
                self._queues.append(cl.CommandQueue(self.context, main.device, main.properties))
            return self._queues[:count]

    def idle(self, events: Sequence[cl.Event] | None = None) -> None:
        """Comes before a wait for these events, or for the queue. It sleeps through a long one."""
        if self.busy_until - (started := time.perf_counter()) > BRIEF_S:
            events = [cl.enqueue_marker(self.queue)] if events is None else events
            self.queue.flush()
            while any(event.command_execution_status > 0 for event in events):
                time.sleep(min((time.perf_counter() - started) / 100, BRIEF_S))

    def finish(self) -> None:
        self.idle()
        self.queue.finish()
        self.busy_until = 0.0

    def buffer(self, size_bytes: int) -> cl.Buffer:
        """OpenCL has no empty buffer, so there is always at least a byte."""
        try:
            return cl.Buffer(self.context, cl.mem_flags.READ_WRITE, max(1, size_bytes))
        except cl.Error as error:
            raise out_of_memory(self.info, size_bytes, error) from error

    def upload(self, values: NDArray[Any]) -> cl.Buffer:
        """A new buffer that holds a contiguous array."""
        buffer = self.buffer(values.nbytes)
        if values.size:
            try:
                self.link.write(buffer, values)
                self.queue.finish()
            except cl.Error as error:
                raise out_of_memory(self.info, values.nbytes, error) from error
        return buffer

    def bind(
        self, launch: Launch, buffers: Mapping[str, cl.Buffer], spare: cl.Kernel | None = None
    ) -> BoundLaunch:
        """Set every argument but the buffers that `buffers` lacks. The caller keeps them alive.

        `spare` is an unneeded object for the same kernel, since a new one is slow to make.
        """
        is_new = launch.kernel.key not in self._programs
        if is_new and self._child and not self.has_binary(launch.kernel):
            self._try_in(self._child, launch, buffers)
        try:
            kernel = spare or new_kernel(self.program(launch.kernel), launch.kernel.entry)
        except cl.Error as error:
            raise self._build_error(launch.kernel, error) from error
        is_asked = is_new and self.info.kind != "cpu"
        if is_asked and (spilled := queries.spill_bytes(kernel, self.queue.device)):
            note(self.info, Needs(spill_bytes={launch.kernel.key: spilled}))
        try:
            set_arguments(kernel, enumerate(launch.arguments), buffers)
        except cl.LogicError as error:
            raise KernelError(
                f"The kernel {launch.kernel.name} doesn't take its launch's "
                f"{len(launch.arguments)} arguments: {error}. Check their order and their types.",
                launch.kernel.key,
            ) from error
        return BoundLaunch(launch, kernel, self.info)

    def program(self, kernel: Kernel) -> cl.Program:
        """From memory, from the store, or compiled."""
        with self._lock:
            if kernel.key not in self._programs:
                self._programs[kernel.key] = self._stored(kernel) or self._compiled(kernel)
            return self._programs[kernel.key]

    def binary_of(self, kernel: Kernel) -> bytes:
        return self._binary(self.program(kernel))

    def kernel_in(self, binary: bytes, entry: str) -> cl.Kernel:
        """Of a program that isn't stored. The driver's own cache keeps its machine code."""
        key = hashlib.sha256(binary).hexdigest()
        try:
            with self._lock, warnings.catch_warnings(action="ignore", category=cl.CompilerWarning):
                if key not in self._programs:
                    program = cl.Program(self.context, [self.queue.device], [binary])
                    self._programs[key] = program.build(devices=[self.queue.device])
            return new_kernel(self._programs[key], entry)
        except cl.Error as error:
            raise KernelError(f"The driver refused it: {error}") from error

    def has_binary(self, kernel: Kernel) -> bool:
        return kernel.key in self._programs or binaries.load(self.info, kernel) is not None

    def save_binaries(self) -> None:
        """Store what was compiled. Call it after a launch: PoCL makes machine code only then."""
        with self._lock:
            if self._unsaved:
                self.finish()
            while self._unsaved:
                key, kernel = self._unsaved.popitem()
                binaries.save(self.info, kernel, self._binary(self._programs[key]))

    def _try_in(
        self, child: ChildCompiler, launch: Launch, buffers: Mapping[str, cl.Buffer]
    ) -> None:
        """What has built there won't abort this process."""
        kernel, sizes = launch.kernel, {x: buffers[x].size for x in launch.buffers if x in buffers}
        is_small = sizes.keys() == set(launch.buffers) and sum(sizes.values()) <= _TRIAL_BYTES
        build = Build(launch, sizes if is_small else None)
        if failure := self._unbuildable.get(kernel.key) or child.failure_of(build, self.info):
            self._unbuildable[kernel.key] = failure
            message = f"The kernel {kernel.name} doesn't work on {self.info.with_driver}. {failure}"
            raise KernelError(message, kernel.key)

    def _binary(self, program: cl.Program) -> bytes:
        return bytes(program.binaries[program.devices.index(self.queue.device)])

    def _stored(self, kernel: Kernel) -> cl.Program | None:
        binary = binaries.load(self.info, kernel)
        if binary is None:
            return None
        try:
            program = cl.Program(self.context, [self.queue.device], [binary])
            self._build(program, kernel)
        except cl.Error as error:
            _log.warning("The driver refused the stored binary of %s: %s", kernel.key, error)
            return None
        return program

    def _compiled(self, kernel: Kernel) -> cl.Program:
        _log.info("Compiling %s for %s", kernel.key, self.info.id)
        try:
            source = with_avx512(kernel) if self.info.hidden_avx512 else kernel.source
            program = cl.Program(self.context, cautious(source) if self.info.untested else source)
            self._build(program, kernel)
            if kernel.ptx_target:
                ptx = retargeted(self._binary(program), kernel)
                program = cl.Program(self.context, [self.queue.device], [ptx])
                self._build(program, kernel)
        except cl.Error as error:
            raise self._build_error(kernel, error) from error
        self._unsaved[kernel.key] = kernel
        return program

    def _build(self, program: cl.Program, kernel: Kernel) -> None:
        device = self.queue.device
        able = device.single_fp_config & cl.device_fp_config.CORRECTLY_ROUNDED_DIVIDE_SQRT
        exact = ["-cl-fp32-correctly-rounded-divide-sqrt"] if kernel.exact_division and able else []
        # PoCL's own cache knows a CPU by LLVM's name for it, which Zen 3 and Zen 4 can share. With
        # one home folder, it would give the first the AVX-512 code of the second.
        cpu = [f"-DCPU_{self.info.instruction_set}"] if self.info.instruction_set else []
        # NVIDIA's compiler always prints something, and pyopencl warns of that.
        with warnings.catch_warnings(action="ignore", category=cl.CompilerWarning):
            program.build([_LANGUAGE, *kernel.options, *exact, *cpu], devices=[device])

    def _build_error(self, kernel: Kernel, error: cl.Error) -> KernelError:
        mend = "Update the driver, or pin another kernel"
        if not kernel.is_ours:
            mend = f"Check {kernel.path}, which must have a `kernel void {kernel.entry}(...)`"
        said = re.sub(r"^(clBuildProgram failed: BUILD_PROGRAM_FAILURE - )+", "", str(error))
        return KernelError(
            f"The kernel {kernel.name} ({kernel.dtype}) failed to build on {self.info}. "
            f"{mend}. The driver said: {said}",
            kernel.key,
        )


def out_of_memory(device: DeviceInfo, size_bytes: int, error: Exception) -> PlannerError:
    return PlannerError(
        f"{device} couldn't allocate {size_bytes:,} bytes ({error}). Free other arrays and "
        "plans, or compute in smaller parts."
    )


def session_of(device: DeviceInfo) -> Session:
    """The process's one session on a device of the survey."""
    (found,) = (found for found in survey().working if found.info.id == device.id)
    with _lock:
        if device.id not in _sessions:
            # On Intel's runtime, a queue doesn't keep its context alive.
            context = cl.Context([found.handle])
            _sessions[device.id] = Session(found.info, cl.CommandQueue(context))
            _sessions[_sessions[device.id].queue] = _sessions[device.id]
        return _sessions[device.id]


def is_ours(session: Session) -> bool:
    """Whether it is the one that `session_of` gives for its device."""
    return _sessions.get(session.info.id) is session


def session_on(queue: cl.CommandQueue) -> Session:
    """The session whose main queue is the user's own."""
    check_process()
    if queue.properties & cl.command_queue_properties.OUT_OF_ORDER_EXEC_MODE_ENABLE:
        raise PlannerError(
            "The queue given as `device` runs out of order, and a plan's launches depend on "
            "their order. Pass a queue made without OUT_OF_ORDER_EXEC_MODE_ENABLE."
        )
    with _lock:
        session = _sessions.get(queue) or _borrowed.get(queue.int_ptr)
        if session is None:
            session = _borrowed[queue.int_ptr] = Session(describe(queue.device), queue)
            _recent.append(session)
        return session
