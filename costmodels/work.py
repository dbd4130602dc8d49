"""What goes into a cost model, and what comes out."""

import math
import operator
import statistics
from collections.abc import Sequence
from typing import Annotated, NamedTuple, Self

from msgspec import Meta

from costmodels.stored import Amount, Finite, Positive


class Work(NamedTuple):
    """One launch. A named tuple, because planning makes a hundred of them per step."""

    kernel: str
    """Names the coefficients that price this launch."""
    groups: int
    per_group: tuple[Finite | bool, ...]
    """What one work-group does. The first count is the length of its main loop; the others
    mean what the kernel likes, as long as more of each can only take longer."""
    flops: Amount
    """Floating-point operations really executed, padding included."""
    arithmetic: str
    """Whose ceiling those operations count against, such as `float32`."""
    unique_bytes: Amount
    """The working set: each byte read or written, counted once."""
    moved_bytes: Amount
    """Each byte counted as often as a work-group loads or stores it."""
    calls: tuple[tuple[str, Amount], ...] = ()
    """How often one work-group calls each of the functions whose speeds the figures have."""


class Sample(NamedTuple):
    work: Work
    timings_s: Annotated[tuple[Positive, ...], Meta(min_length=1)]
    """Of this launch alone and the wait for it, taken some seconds apart."""
    problem: str = ""
    """Equal for launches that served one problem, whose shared error doesn't affect a choice."""
    roundtrips_s: tuple[Amount, ...] = ()
    """Of an empty launch just before each timing, if those were taken."""

    def typical_s(self, roundtrip_s: float) -> float:
        """At this roundtrip. A host's drifts by more than a short launch lasts, and a program of
        many launches would add that error up."""
        if len(self.roundtrips_s) != len(self.timings_s):
            return statistics.median(self.timings_s)
        least_s = min(roundtrip_s or math.inf, *self.roundtrips_s)
        beside_s = (x if x < _STALLED * least_s else least_s for x in self.roundtrips_s)
        device_s = statistics.median(map(operator.sub, self.timings_s, beside_s))
        return roundtrip_s + max(device_s, -roundtrip_s / 10)


_STALLED = 4
"""A roundtrip that takes so many times as long says nothing of the timing after it."""
_JITTER = 0.05
"""The share of a dispatch by which launches differ from the empty one that it was timed on."""
SOURCES = ("calibrated", "extrapolated", "uncalibrated")
"""What a prediction rests on, from the firmest to the weakest."""


class LaunchCost(NamedTuple):
    """The device's time for one launch, without the host's."""

    device_s: float
    below: float
    """One measurement in twenty is faster than predicted by over a factor of `exp(below)`."""
    above: float
    """And one in twenty is slower by over `exp(above)`."""
    own_error: float
    """The standard deviation of the log error that other kernels on the problem don't share."""
    source: str
    bound: str
    fill: float
    """The share of the device's units that it occupies."""


class Terms(NamedTuple):
    """What a launch's time is made of. They overlap, so it is under their sum."""

    waves: int
    latency_s: float
    throughput_s: float
    memory_s: float


class Prediction(NamedTuple):
    """The wall time of some launches and of the wait for them, with a 90% interval."""

    predicted_s: float
    low_s: float
    high_s: float
    source: str
    bound: str
    fill: float

    @classmethod
    def of(
        cls, total_s: float, costs: Sequence[LaunchCost], dispatch_s: float, swing_s: float = 0.0
    ) -> Self:
        """Each launch widens the interval by its share of the time. A shared host's pace changes
        within seconds, so the interval also reaches back over what a refresh has moved."""
        busy_s, below, above, source = 0.0, 0.0, 0.0, 0
        for cost in costs:
            busy_s += cost.device_s
            below += cost.below * (cost.device_s + dispatch_s)
            above += cost.above * (cost.device_s + dispatch_s)
            source = max(source, SOURCES.index(cost.source))
        weight = busy_s + len(costs) * dispatch_s or 1.0
        host = _JITTER * len(costs) * dispatch_s / (total_s or 1.0)
        below, above = math.hypot(below / weight, host), math.hypot(above / weight, host)
        low_s = (total_s + min(swing_s, 0.0)) / math.exp(below)
        high_s = (total_s + max(swing_s, 0.0)) * math.exp(above)
        longest = max(costs)
        bound = longest.bound if 2 * busy_s > total_s else "dispatch"
        return cls(total_s, low_s, high_s, SOURCES[source], bound, longest.fill)
