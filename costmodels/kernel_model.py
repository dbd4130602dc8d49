"""The second level of the cost model: a few non-negative coefficients for one compiled kernel.

With `per_unit` work-groups on the busiest unit, of which `resident` run at once, in `waves`:

    latency    = waves × (l0 + main loop × (l1 + l2 × share of the working set that no cache holds))
    throughput = per_unit × (t0 + t · counts of one group)
    memory     = m0 × working set / its bandwidth + m1 × bytes moved
    time       = fixed + (latency^p + throughput^p + memory^p)^(1/p)

`p` is 1 where the three add up, and larger the better the device overlaps them.
"""

from bisect import bisect_left
from dataclasses import dataclass
from operator import mul
from typing import Annotated

from msgspec import Meta

from costmodels.stored import Amount, Count, Positive
from costmodels.work import LaunchCost, Work

_REACH = 4
"""How many times its largest sample a launch may be before it counts as extrapolated."""
_WIDENING = 1.5


@dataclass(frozen=True)
class KernelModel:
    resident: Count
    overlap: Positive
    fixed_s: Amount
    latency: tuple[Amount, ...]
    """`l2` may be left out."""
    throughput: tuple[Amount, ...]
    memory: Annotated[tuple[Amount, ...], Meta(min_length=2)]
    longest_s: Amount
    """The device time of the longest sample."""
    quartiles_s: Annotated[tuple[Amount, ...], Meta(max_length=3)]
    """Of the samples' device times. Relative errors shrink as launches get longer."""
    spreads: Annotated[tuple[Amount, ...], Meta(min_length=8)]
    """`below` and `above` for each quarter of the samples, shortest first."""
    median_error: Amount
    """Of held-out samples."""
    samples: int
    own_errors: Annotated[tuple[Amount, ...], Meta(min_length=2)] = (0.0, 0.0)
    """`own_error` for the shorter half of the samples, and for the longer."""

    def cost(
        self, work: Work, units: int, stream_s: float, floor_s: float, uncached: float
    ) -> LaunchCost:
        """`stream_s` is the time to stream the working set, and `floor_s` that of the FLOPs."""
        per_unit = -(-work.groups // units)
        waves = -(-per_unit // self.resident)
        counts = work.per_group
        latency_s = waves * sum(map(mul, self.latency, (1, counts[0], counts[0] * uncached)))
        throughput_s = per_unit * sum(map(mul, self.throughput, (1, *counts)))
        memory_s = self.memory[0] * stream_s + self.memory[1] * work.moved_bytes
        p = self.overlap
        device_s = self.fixed_s + (latency_s**p + throughput_s**p + memory_s**p) ** (1 / p)
        quarter = bisect_left(self.quartiles_s, device_s)
        below, above = self.spreads[2 * quarter : 2 * quarter + 2]
        own, source = self.own_errors[quarter // 2], "calibrated"
        if device_s > _REACH * self.longest_s:
            below, above, own = below * _WIDENING, above * _WIDENING, own * _WIDENING
            source = "extrapolated"
        bound = "compute" if floor_s > stream_s else "memory"
        fill = min(1.0, work.groups / units)
        return LaunchCost(max(device_s, floor_s, stream_s), below, above, own, source, bound, fill)
