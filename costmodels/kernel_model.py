"""The second level of the cost model: a few non-negative coefficients for one compiled kernel.

With `per_unit` work-groups on the busiest unit, of which `resident` run at once, in `waves`:

    latency    = waves × (l0 + main loop × (l1 + l2 × share of the working set that no cache holds))
    throughput = per_unit × (t0 + t · counts of one group)
    memory     = m0 × working set / its bandwidth + m1 × bytes moved
    time       = fixed + (latency^p + throughput^p + memory^p)^(1/p)

`p` is 1 where the three add up, and larger the better the device overlaps them. No time is under
that of the launch's FLOPs or its bytes. The fit calls the same two functions as a prediction.
"""

from bisect import bisect_left
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from operator import mul
from typing import Annotated, Any, NamedTuple

from msgspec import Meta

from costmodels.stored import Amount, Count, Positive
from costmodels.work import LaunchCost, Terms, Work

_REACH = 4
"""By what factor a launch may go past its kernel's samples before it counts as extrapolated."""
_WIDENING = 1.5


class Limits(NamedTuple):
    """What the device's figures say of one launch."""

    units: int
    flops_s: float
    stream_s: float
    """One pass over the working set."""
    uncached: float
    noise_s: float = 0.0
    """Device times under this can't be told apart."""
    calls_s: float = 0.0
    """Of the functions that one work-group calls."""


def terms_of(work: Work, resident: int, limits: Limits) -> tuple[Sequence[float], ...]:
    """What the coefficients of latency, throughput and memory multiply."""
    per_unit, steps = -(-work.groups // limits.units), work.per_group[0]
    waves = -(-per_unit // resident)
    return (
        (waves, waves * steps, waves * steps * limits.uncached),
        [per_unit * count for count in (1, *work.per_group, limits.calls_s)],
        (limits.stream_s, work.moved_bytes),
    )


def device_time(parts: Any, p: float, least_s: Any, maximum: Callable[..., Any] = max) -> Any:
    """Of one launch, or with arrays and `np.maximum`, of many."""
    fixed, latency, throughput, memory = parts
    return maximum(fixed + (latency**p + throughput**p + memory**p) ** (1 / p), least_s)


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
    quickest_s: tuple[Amount, ...] = ()
    """For each term of throughput, the least device time that a sample had for one of it. A launch
    that is predicted far under that is unlike any sample, so the fit can't know what it costs."""

    def terms(self, work: Work, limits: Limits) -> Terms:
        counts = terms_of(work, self.resident, limits)
        return Terms(int(counts[0][0]), *self._parts(*counts)[1:])

    def cost(self, work: Work, limits: Limits) -> LaunchCost:
        latency, throughput, memory = terms_of(work, self.resident, limits)
        parts = self._parts(latency, throughput, memory)
        device_s = device_time(parts, self.overlap, max(limits.flops_s, limits.stream_s))
        quarter = bisect_left(self.quartiles_s, device_s)
        below, above = self.spreads[2 * quarter : 2 * quarter + 2]
        own, source = self.own_errors[quarter // 2], "calibrated"
        least_s = max(map(mul, self.quickest_s, throughput), default=0.0)
        if device_s > _REACH * self.longest_s or least_s > _REACH * (device_s + limits.noise_s):
            below, above, own = below * _WIDENING, above * _WIDENING, own * _WIDENING
            source = "extrapolated"
        bound = "compute" if limits.flops_s > limits.stream_s else "memory"
        fill = min(1.0, work.groups / limits.units)
        return LaunchCost(device_s, below, above, own, source, bound, fill)

    def _parts(
        self, latency: Sequence[float], throughput: Sequence[float], memory: Sequence[float]
    ) -> tuple[float, float, float, float]:
        return (
            self.fixed_s,
            sum(map(mul, self.latency, latency)),
            sum(map(mul, self.throughput, throughput)),
            sum(map(mul, self.memory, memory)),
        )
