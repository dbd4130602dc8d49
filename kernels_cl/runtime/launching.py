"""A launch that is ready to enqueue, whole or in parts."""

import math
import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import lru_cache
from typing import Any

import pyopencl as cl

from costmodels import DeviceInfo
from kernels_cl.errors import KernelError
from kernels_cl.kernel import Kernel, Launch
from kernels_cl.needs import Needs, note
from kernels_cl.runtime import queries
from kernels_cl.runtime.eventless import submitter
from kernels_cl.runtime.kernel_objects import set_arguments

PART_S = 0.1
"""Windows ends a launch after 2 s, and an uncalibrated prediction can be far too short."""


def cut(launch: Launch, predicted_s: float, device: DeviceInfo) -> Launch:
    """Into parts that a watchdog lets be, each with a group for every unit."""
    if not device.watchdog or predicted_s <= PART_S:
        return launch
    parts = min(math.ceil(predicted_s / PART_S), launch.groups // device.compute_units)
    kernel = _in_parts(launch.kernel) if parts > 1 else None
    return replace(launch, kernel=kernel, parts=parts) if kernel else launch


@lru_cache(256)
def _in_parts(kernel: Kernel) -> Kernel | None:
    """None for one that goes by the size of its grid."""
    is_whole = re.search(r"\bget_(num_groups|global_size)\b", kernel.source)
    return None if is_whole else replace(kernel, in_parts=True)


class BoundLaunch:
    """A launch with a kernel object of its own, so that its arguments stay set."""

    __slots__ = (
        *("_device", "_launch", "_like", "_queue", "_submit"),
        *("global_size", "kernel", "local_size"),
    )

    def __init__(self, launch: Launch, kernel: cl.Kernel, device: DeviceInfo) -> None:
        self._launch = launch
        self._like: Launch | None = None
        self.kernel = kernel
        self.global_size = (launch.groups * launch.group_size,)
        self.local_size = (launch.group_size,)
        self._device = device
        self._queue: cl.CommandQueue | None = None
        self._submit: Callable[[], int] | None = None

    @property
    def launch(self) -> Launch:
        if (like := self._like) is not None:
            pairs = zip(self._launch.arguments, like.arguments, strict=True)
            arguments = tuple(own if type(own) is str else new for own, new in pairs)
            self._launch, self._like = replace(like, arguments=arguments), None
        return self._launch

    def follow(self, like: Launch, scalars: Sequence[tuple[int, Any]]) -> None:
        """Takes the grid of a launch on other buffers, and those of its scalars that are new."""
        set_arguments(self.kernel, scalars, {})
        self._like, items = like, like.groups * like.group_size
        if items != self.global_size[0]:
            self.global_size, self._queue = (items,), None

    def changed_to(self, launch: Launch, buffers: Mapping[str, cl.Buffer]) -> "BoundLaunch | None":
        """With this one's kernel object, on the same buffers. None for another kernel."""
        old = self.launch
        if launch is old:
            return self
        if launch.kernel.key != old.kernel.key:
            return None
        set_arguments(self.kernel, launch.arguments_since(old), buffers)
        if (launch.groups, launch.group_size) != (old.groups, old.group_size):
            return BoundLaunch(launch, self.kernel, self._device)
        self._launch = launch
        return self

    def submit(self, queue: cl.CommandQueue) -> None:
        """`enqueue` for a launch that nothing waits for. If it fails, pyopencl says why."""
        if queue is not self._queue and self._launch.parts == 1:
            self._queue = queue
            self._submit = submitter(queue, self.kernel, *self.global_size, *self.local_size)
        if self._submit is None or self._submit():
            self.enqueue(queue)

    def enqueue(self, queue: cl.CommandQueue, wait_for: list[cl.Event] | None = None) -> cl.Event:
        try:
            if self._launch.parts > 1:
                return self._enqueue_parts(queue, wait_for)
            return cl.enqueue_nd_range_kernel(
                queue, self.kernel, self.global_size, self.local_size, None, wait_for
            )
        except cl.Error as error:
            raise self._refusal(error, queue) from error

    def _enqueue_parts(self, queue: cl.CommandQueue, wait_for: list[cl.Event] | None) -> cl.Event:
        """Each is flushed, since a watchdog times all that a driver submits together."""
        (items,), parts = self.local_size, self.launch.parts
        for part in range(parts):
            first, end = (self.launch.groups * n // parts * items for n in (part, part + 1))
            grid = (end - first,), (items,), (first,)
            event = cl.enqueue_nd_range_kernel(queue, self.kernel, *grid, wait_for)
            queue.flush()
        return event

    def _refusal(self, error: cl.Error, queue: cl.CommandQueue) -> KernelError:
        kernel, codes = self.launch.kernel, cl.status_code
        mend = "Free some device memory, or pin another kernel"
        if error.code == codes.INVALID_KERNEL_ARGS:
            mend = f"It takes {self.kernel.num_args} arguments. Give its launch as many"
        elif error.code in (codes.INVALID_WORK_GROUP_SIZE, codes.OUT_OF_RESOURCES) and (
            misfit := queries.misfit(self.launch, self.kernel, queue.device, self._device)
        ):
            note(self._device, Needs(misfits={kernel.key: misfit}))
            mend = f"It {misfit.reason}"
        message = f"The kernel {kernel.name} failed to launch: {error}. {mend}."
        return KernelError(message, kernel.key)
