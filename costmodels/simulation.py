"""When each activity of a schedule starts and ends."""

import math
from collections import deque
from collections.abc import Hashable, Sequence
from typing import NamedTuple


class Activity(NamedTuple):
    lane: Hashable
    """A lane does one activity at a time, in their order."""
    seconds: float
    """If it ran alone."""
    after: tuple[tuple[int, float], ...] = ()
    """Earlier activities that it follows, each with the delay after its end."""
    not_before_s: float = 0.0
    resource: Hashable = None
    share: float = 0.0
    """Of its resource. Where running activities ask for more than all, they slow down alike."""


class Span(NamedTuple):
    start_s: float
    end_s: float


def simulate(activities: Sequence[Activity]) -> list[Span]:
    waiting: dict[Hashable, deque[int]] = {}
    for index, activity in enumerate(activities):
        waiting.setdefault(activity.lane, deque()).append(index)
    starts, ends = [0.0] * len(activities), [math.inf] * len(activities)
    left_s: dict[int, float] = {}
    now = 0.0
    while waiting:
        upcoming = math.inf
        for lane in waiting.values():
            if (head := lane[0]) not in left_s:
                activity = activities[head]
                ready = activity.not_before_s
                for earlier, delay in activity.after:
                    ready = max(ready, ends[earlier] + delay)
                if ready <= now:
                    starts[head], left_s[head] = now, activity.seconds
                else:
                    upcoming = min(upcoming, ready)

        asked: dict[Hashable, float] = {}
        for index in left_s:
            resource = activities[index].resource
            asked[resource] = asked.get(resource, 0.0) + activities[index].share
        running = [(index, max(1.0, asked[activities[index].resource])) for index in left_s]
        then = min([upcoming, *(now + left_s[index] * slowdown for index, slowdown in running)])
        assert then < math.inf, "an activity follows a later one"
        for index, slowdown in running:
            if now + left_s[index] * slowdown <= then:
                ends[index], lane_name = then, activities[index].lane
                del left_s[index]
                waiting[lane_name].popleft()
                if not waiting[lane_name]:
                    del waiting[lane_name]
            else:
                left_s[index] -= (then - now) / slowdown
        now = then
    return list(map(Span, starts, ends))
