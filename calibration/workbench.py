"""Scratch data on a device, on which candidates are run without touching a user's arrays."""

import contextlib
import itertools
from collections import Counter
from collections.abc import Mapping, Sequence
from functools import cache
from typing import Any

import numpy as np
from numpy.typing import NDArray

from calibration.accuracy import relative_error
from calibration.timing import Run
from calibration.verdicts import Check, record
from calibration.vetting import failure_once_vetted
from kernels_cl import host
from kernels_cl.algorithm import Candidate, Problem
from kernels_cl.dtypes import FLOAT_TYPES
from kernels_cl.errors import FaultError, KernelError, WrongResultError
from kernels_cl.kernel import Launch
from kernels_cl.operand import Operand
from kernels_cl.runtime.launching import BoundLaunch, cut
from kernels_cl.runtime.opencl import cl
from kernels_cl.runtime.session import Session, out_of_memory

_PERIOD = 262_139
"""Inputs repeat this many random values: a prime, so that no stride falls into step with it."""
_TOLERANCE = {"float16": 5e-3, "bfloat16": 4e-2, "tf32": 5e-2, "float32": 1e-3, "float64": 1e-10}
"""Loose enough for sums of any length. It catches a broken kernel, not a slightly inexact one."""


def runner(session: Session, launches: Sequence[BoundLaunch]) -> Run:
    """Enqueue the launches as a call does, with an event for the last, and wait for them."""
    queue, earlier, last = session.queue, launches[:-1], launches[-1:]

    def run() -> None:
        for launch in earlier:
            launch.submit(queue)
        for launch in last:
            launch.enqueue(queue)
        try:
            queue.finish()
        except cl.Error as error:
            names = ", ".join(launch.launch.kernel.name for launch in launches)
            raise KernelError(f"The kernel {names} failed while running: {error}.") from error

    return run


def host_runner(problem: Problem) -> Run:
    """Compute a problem with NumPy, on scratch data of its own."""
    buffers = {
        name: np.resize(_values(name, each.dtype), each.buffer_bytes // each.item_bytes)
        for name, each in problem.operands.items()
    }
    buffers |= {name: values.ravel() for name, values in problem.values().items()}

    def run() -> None:
        with contextlib.suppress(FaultError):  # Scratch data may make an index out of range.
            host.run(problem, buffers)

    return run


class Workbench:
    """Its buffers grow as needed and are shared by everything that is bound to it.

    Inputs are periodic, so the host knows any element of them without reading it back.
    """

    def __init__(self, session: Session) -> None:
        self.session = session
        self._buffers: dict[str, cl.Buffer] = {}
        self._filled: dict[str, tuple[str | None, int]] = {}
        self._spares: dict[str, cl.Kernel] = {}
        self._expected: tuple[Problem, dict[str, NDArray[Any]]] | None = None
        self.checks = Counter[str]()
        """For sampling: how many results it has checked, by the name of a kernel's model."""

    def reserve(self, problem: Problem, candidates: Sequence[Candidate]) -> None:
        """Make room for these candidates. Launches that were bound before may lose their data."""
        own = problem.values()
        for name, operand in problem.operands.items():
            filling = None if name in problem.written or name in own else operand.dtype
            self._reserve(name, operand.buffer_bytes, filling)
            if name in own and operand.size:
                cl.enqueue_copy(self.session.queue, self._buffers[name], own[name])
        for candidate in candidates:
            for name, size_bytes in candidate.scratch().items():
                self._reserve(name, size_bytes, None)

    def let_go(self, most_bytes: int) -> None:
        """Frees its largest buffers until it holds no more. Nothing bound to it may run again."""
        while sum(each.size for each in self._buffers.values()) > most_bytes:
            name = max(self._buffers, key=lambda name: self._buffers[name].size)
            del self._buffers[name]
            self._filled.pop(name, None)

    def bind(self, launch: Launch) -> BoundLaunch:
        return self.session.bind(launch, {name: self._buffers[name] for name in launch.buffers})

    def lone_runner(self, launch: Launch) -> Run:
        """Cheap to make, and good only until the next one is made."""
        bound = self.session.bind(launch, self._buffers, self._spares.get(launch.kernel.key))
        self._spares[launch.kernel.key] = bound.kernel
        return runner(self.session, [bound])

    def checked_runner(self, problem: Problem, candidate: Candidate, longest_s: float = 0.0) -> Run:
        """Run a candidate once and check a few of its results. What runs once is left out after.

        `longest_s` is predicted for the longest of its launches.
        """
        device = self.session.info
        is_vetted = problem.variant or device.untested
        if is_vetted and (failure := failure_once_vetted(self.session, problem, candidate)):
            raise WrongResultError(f"It {failure}.")
        launches = [self.bind(cut(each, longest_s, device)) for each in candidate.launches()]
        checked, run = problem, launches
        if shortened := candidate.shortened():
            checked, run = shortened[0], list(map(self.bind, shortened[1].launches()))
        try:
            self._check(checked, candidate.name, run)
        except WrongResultError as error:
            record(self.session.info, [Check(problem, candidate, np.nan, str(error))])
            raise
        return runner(self.session, [each for each in launches if not each.launch.once])

    def _check(self, problem: Problem, name: str, launches: Sequence[BoundLaunch]) -> None:
        part = problem.excerpt()
        if part is None:
            runner(self.session, launches)()
            return
        results, elements, queue = {}, list[Any](), self.session.queue
        for role in part.written:
            dtype, places = part.operands[role].dtype, _places(part.operands[role])
            got = np.full(places.shape, np.nan if dtype in FLOAT_TYPES else -1).astype(dtype)
            offsets = (places.ravel() * got.itemsize).tolist()
            elements += zip(itertools.repeat(self._buffers[role]), got.reshape(-1, 1), offsets)
            results[role] = got
        for buffer, element, offset in elements:
            cl.enqueue_copy(queue, buffer, element, dst_offset=offset)
        runner(self.session, launches)()
        for buffer, element, offset in elements:
            cl.enqueue_copy(queue, element, buffer, src_offset=offset)
        if self._expected is None or self._expected[0] != part:
            self._expected = part, part.by_name(part.reference(_inputs(part)))
        for role, got in results.items():
            expected = np.asarray(self._expected[1][role], np.float64)
            # So few results may all be near zero by chance, so one of typical size joins both.
            error = relative_error(*(np.append(x, 1.0) for x in (got, expected)))
            rounding = "tf32" if problem.precision == "tf32" else got.dtype.name
            if not error < _TOLERANCE.get(rounding, 1e-12):
                raise WrongResultError(f"The kernel {name} gave a result wrong by {error:.2g}.")

    def _reserve(self, name: str, size_bytes: int, dtype: str | None) -> None:
        filled_with, filled_bytes = self._filled.get(name, (None, -1))
        if filled_with == dtype and filled_bytes >= size_bytes:
            return
        self._filled.pop(name, None)
        if name not in self._buffers or self._buffers[name].size < size_bytes:
            self._buffers.pop(name, None)
            self._buffers[name] = self.session.buffer(size_bytes)
        buffer = self._buffers[name]
        size_bytes = min(buffer.size, max(1, 2 * size_bytes))
        period = _values(name, dtype) if dtype else np.zeros(_PERIOD, np.float32)
        try:
            self._fill(buffer, period, size_bytes)
        except cl.Error as error:
            raise out_of_memory(self.session.info, size_bytes, error) from error
        self._filled[name] = dtype, size_bytes

    def _fill(self, buffer: cl.Buffer, period: NDArray[Any], size: int) -> None:
        """Upload one period and double it on the device."""
        queue = self.session.queue
        done = min(size, period.nbytes)
        cl.enqueue_copy(queue, buffer, period.view(np.uint8)[:done])
        while done < size:
            count = min(done, size - done)
            cl.enqueue_copy(queue, buffer, buffer, byte_count=count, dst_offset=done)
            done += count
        queue.finish()


@cache
def _values(name: str, dtype: str) -> NDArray[Any]:
    """Small enough that a long sum of their products stays within float16."""
    rng = np.random.default_rng(list(name.encode()))
    if name == "codes":  # Of narrow weights, in any format. Other integers may be indices: 0.
        return (rng.integers(0, 2**32, _PERIOD) & 0x3F3F3F3F).astype(dtype)
    if name == "whole":
        return rng.integers(-3, 4, _PERIOD).astype(dtype)
    return rng.uniform(-0.5, 0.5, _PERIOD).astype(dtype)


def _places(operand: Operand) -> NDArray[np.int64]:
    """The index of each element in its buffer."""
    places = np.full(operand.shape, operand.offset, np.int64)
    for index, stride in zip(np.indices(operand.shape, sparse=True), operand.strides, strict=True):
        places += index * stride
    return places


def _inputs(problem: Problem) -> Mapping[str, NDArray[np.float64]]:
    return {
        name: _values(name, operand.dtype)[_places(operand) % _PERIOD].astype(np.float64)
        for name, operand in problem.operands.items()
        if name not in problem.written
    }
