"""Runs an executable's launches on profiling queues, and says when each ran by the host's clock."""

import time

import pyopencl as cl

from kernels_cl.runtime.executable import Executable
from kernels_cl.runtime.launching import BoundLaunch
from kernels_cl.runtime.session import Session


class RecordedLaunch(BoundLaunch):
    __slots__ = ("_enqueued_s", "_event")

    def enqueue(self, queue: cl.CommandQueue, wait_for: list[cl.Event] | None = None) -> cl.Event:
        self._enqueued_s = time.perf_counter()
        self._event = super().enqueue(queue, wait_for)
        return self._event

    def submit(self, queue: cl.CommandQueue) -> None:
        self.enqueue(queue)

    def stamps(self) -> tuple[float, float, float]:
        """Of its last run: the least that the device's clock is behind the host's, and its start
        and its end by the device's clock."""
        profile = self._event.profile
        return self._enqueued_s - 1e-9 * profile.queued, 1e-9 * profile.start, 1e-9 * profile.end


def recording(executable: Executable) -> Executable:
    """On the same buffers and kernels. The caller holds the lock, and drains the queues.

    A resident kernel keeps no times, so its steps are launched one by one."""
    session, profiling = executable.session, cl.command_queue_properties.PROFILING_ENABLE
    other = executable.by(
        [RecordedLaunch(x.launch, x.kernel, session.info) for x in executable.launches]
    )
    other.session = Session(
        session.info, cl.CommandQueue(session.context, session.queue.device, profiling)
    )
    return other


def spans_of(executable: Executable) -> list[tuple[float, float]]:
    """The start and the end of each launch of a recording."""
    stamps = [each.stamps() for each in executable.launches if isinstance(each, RecordedLaunch)]
    behind_s = max((offset_s for offset_s, _, _ in stamps), default=0.0)
    return [(start_s + behind_s, end_s + behind_s) for _, start_s, end_s in stamps]
