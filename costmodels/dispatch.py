"""The model of dispatch, for one candidate, a pass's alternatives and a whole plan alike.

The host hands launches to in-order queues, one after another. A launch starts once the host has got
to it, and a gap after those that it follows have ended.
"""

import math
from collections.abc import Hashable, Iterable, Sequence
from typing import NamedTuple

from costmodels.simulation import Activity, Span, simulate
from costmodels.work import LaunchCost, Prediction

_HOST = "the host"


class Overheads(NamedTuple):
    dispatch_s: float
    gap_s: float
    event_s: float
    fork_s: float
    call_s: float
    roundtrip_s: float
    switch_s: float = 0.0
    """What each launch but the first takes longer than it does when it is repeated."""
    resident_s: float = 0.0
    meeting_s: float = 0.0
    swing_s: float = 0.0

    @property
    def between_s(self) -> float:
        """What a device needs for a launch beside its own time."""
        return self.gap_s + self.switch_s

    def stream_s(self, costs: Iterable[LaunchCost]) -> float:
        """When these launches end on one queue: what a `Dispatcher` finds, in less time."""
        host_s, end_s, switch_s = 0.0, -self.gap_s, 0.0
        for cost in costs:
            end_s = max(end_s + self.gap_s, host_s) + cost.device_s + switch_s
            host_s, switch_s = host_s + self.dispatch_s, self.switch_s
        return max(end_s, 0.0)

    def price_s(self, costs: Sequence[LaunchCost]) -> float:
        """What they add to a call that has other launches, which delay them by a dispatch."""
        return (self.dispatch_s + self.switch_s) * bool(costs) + self.stream_s(costs)

    def call(self, costs: Sequence[LaunchCost]) -> Prediction:
        """A call of just these launches, and the wait for it."""
        total_s = self.call_s + self.stream_s(costs) + self.roundtrip_s
        return Prediction.of(total_s, costs, self.dispatch_s, self.swing_s)


def resident_spans(
    overheads: Overheads, costs: Sequence[LaunchCost], opens: Sequence[bool]
) -> list[Span]:
    """Of launches that are one kernel. Those of a phase share the device."""
    spans, start_s, end_s, busy_s = [], 0.0, overheads.resident_s, 0.0
    for cost, is_first in zip(costs, opens, strict=True):
        if is_first:
            start_s, busy_s = end_s + overheads.meeting_s, 0.0
        busy_s += cost.device_s * cost.fill
        end_s = max(end_s, start_s + max(cost.device_s, busy_s))
        spans.append(Span(start_s, end_s))
    return spans


class Dispatcher:
    """Follows the host through a call. A launch is known by its number, in order of dispatch."""

    def __init__(self, lead_s: float = 0.0) -> None:
        """Time 0 is when the device ends its earlier work, `lead_s` after the host is free."""
        self.host_s = -lead_s
        """Since the host last waited."""
        self.latest: dict[Hashable, int] = {}
        """The last launch of each queue."""
        self._activities: list[Activity] = []
        self._ends_s: list[float] = []
        """If launches that overlap didn't slow each other."""
        self._awaited: set[int] = set()

    def start_s(
        self, overheads: Overheads, queue: Hashable, waits: Sequence[int], events: int = 0
    ) -> float:
        """Of the next launch, if it went to this queue."""
        host_s = self.host_s + self._events_s(overheads, waits, events)
        return self._ready_s(self._after(overheads, queue, waits, host_s), host_s)

    def wait(self, overheads: Overheads, waits: Sequence[int], events: int = 0) -> None:
        """Has a queue wait for these launches, and for `events` more that have surely ended."""
        self.host_s += self._events_s(overheads, waits, events)
        self._awaited.update(waits)

    def launch(
        self,
        overheads: Overheads,
        queue: Hashable,
        seconds: float,
        waits: Sequence[int],
        resource: Hashable,
        share: float,
    ) -> None:
        after = self._after(overheads, queue, waits, self.host_s)
        seconds += overheads.switch_s * bool(self.latest)
        self._add(Activity(queue, seconds, after, max(self.host_s, 0.0), resource, share))
        self.host_s += overheads.dispatch_s

    def block(
        self, seconds: float, drained: Iterable[Hashable], resource: Hashable, share: float
    ) -> None:
        """The host waits for these queues, and then does something itself."""
        after = [(self.latest[queue], 0.0) for queue in drained if queue in self.latest]
        after += [(self.latest[_HOST], self.host_s)] if _HOST in self.latest else []
        self._add(Activity(_HOST, seconds, tuple(after), self.host_s, resource, share))
        self.host_s = 0.0

    def spans(self) -> list[Span]:
        if len(self.latest) > 1:
            return simulate(self._activities)
        pairs = zip(self._activities, self._ends_s, strict=True)
        return [Span(end_s - activity.seconds, end_s) for activity, end_s in pairs]

    def _events_s(self, overheads: Overheads, waits: Sequence[int], events: int) -> float:
        """A launch that is waited for needs an event and a flush, once."""
        return overheads.event_s * (events + sum(2 - (each in self._awaited) for each in waits))

    def _after(
        self, overheads: Overheads, queue: Hashable, waits: Sequence[int], host_s: float
    ) -> tuple[tuple[int, float], ...]:
        earlier = (*waits, self.latest[queue]) if queue in self.latest else waits
        since = [(self.latest[_HOST], host_s)] if _HOST in self.latest else []
        return (*((each, overheads.gap_s) for each in earlier), *since)

    def _ready_s(self, after: Iterable[tuple[int, float]], host_s: float) -> float:
        ends_s = (self._ends_s[each] + delay_s for each, delay_s in after)
        return max(0.0, host_s, max(ends_s, default=-math.inf))

    def _add(self, activity: Activity) -> None:
        self.latest[activity.lane] = len(self._activities)
        self._ends_s.append(self._ready_s(activity.after, activity.not_before_s) + activity.seconds)
        self._activities.append(activity)
