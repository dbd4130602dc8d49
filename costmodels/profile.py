"""What calibration found out about one device, as data."""

import math
from bisect import bisect_left
from collections.abc import Mapping
from dataclasses import asdict, dataclass, field, replace
from typing import Any, NamedTuple, Self

from costmodels.backend import from_memory
from costmodels.device import DeviceInfo
from costmodels.kernel_model import KernelModel
from costmodels.stored import Amount, Count, DamagedError, Positive, parsed


class Curve(NamedTuple):
    """Positive points with rising `x`: straight between them on log axes, and flat outside."""

    x: tuple[Positive, ...]
    y: tuple[Positive, ...]

    def at(self, x: float) -> float:
        index = bisect_left(self.x, x)
        if index == 0 or index == len(self.x):
            return self.y[min(index, len(self.x) - 1)]
        x0, y0 = self.x[index - 1], self.y[index - 1]
        share = math.log(x / x0) / math.log(self.x[index] / x0)
        return y0 * math.pow(self.y[index] / y0, share)


@dataclass(frozen=True)
class Figures:
    """The results of the microbenchmarks."""

    dispatch_ns: Amount
    roundtrip_ns: Amount
    launch_gap_ns: Amount
    call_ns: Amount
    threads: Count
    peak_gflops: Mapping[str, Amount]
    bandwidth: Curve
    """Bytes per nanosecond, by working set."""
    upload: Curve
    """Bytes per nanosecond by size, overheads included."""
    download: Curve
    measured_with: str
    """The key of the microbenchmarks' kernels. The figures are stale when it changes."""
    queues: Count = 1
    fork_ns: Amount = 0.0
    event_ns: Amount = 0.0
    function_ns: Mapping[str, Amount] = field(default_factory=dict)
    """What one call keeps a compute unit busy for, by a name such as `exp.float32`."""
    reference_rate: Amount = 0.0
    """The typical speeds of two fixed loads during calibration. A refresh times them again."""
    reference_bw: Amount = 0.0
    flags_ns: Amount = 0.0
    switch_ns: Amount = 0.0
    resident_ns: Amount = 0.0
    meeting_ns: Amount = 0.0

    def streaming(self, size_bytes: float) -> tuple[float, float]:
        """The seconds of one pass over a working set, and the share of it that no cache holds."""
        rate, rates = self.bandwidth.at(size_bytes), self.bandwidth.y
        return 1e-9 * size_bytes / rate, from_memory(rate, rates[0], rates[-1])

    def best_of(self, other: Self) -> Self:
        """Of two measurements, the rates that were disturbed least."""
        peaks = {
            name: max(rate, other.peak_gflops.get(name, 0))
            for name, rate in self.peak_gflops.items()
        }
        rates = tuple(map(max, self.bandwidth.y, map(other.bandwidth.at, self.bandwidth.x)))
        return replace(
            self,
            threads=max(self.threads, other.threads),
            queues=max(self.queues, other.queues),
            peak_gflops=peaks,
            bandwidth=Curve(self.bandwidth.x, rates),
        )


class HostOverheads(NamedTuple):
    """The figures that follow the host's load."""

    dispatch_ns: Amount
    roundtrip_ns: Amount
    launch_gap_ns: Amount
    call_ns: Amount
    fork_ns: Amount
    event_ns: Amount
    flags_ns: Amount


@dataclass(frozen=True)
class Drift:
    """What a refresh found."""

    overheads: HostOverheads
    arithmetic: Positive
    """The speed of the reference load that computes, over its speed during calibration."""
    memory: Positive


@dataclass(frozen=True)
class Profile:
    device: DeviceInfo
    figures: Figures
    sgemm: Curve | None = None
    """GFLOP/s of square float32 products, by their FLOPs. None until calibration has ended."""
    kernels: Mapping[str, KernelModel] = field(default_factory=dict)
    busy: str | None = None
    """Why the machine seemed to be doing other work, if it did."""
    timing_noise: Amount = 0.0
    throttling: Amount = 0.0
    """The logarithm of how much longer a launch at the ceiling takes under lasting load."""
    drift: Drift | None = None
    borrowed: tuple[str, ...] = ()
    """The kernels whose models are from another device. A calibration replaces them."""

    def to_json(self) -> dict[str, Any]:
        return asdict(self)

    @classmethod
    def from_json(cls, data: Any) -> Self:
        profile = parsed(data, cls)
        figures = profile.figures
        for curve in (figures.bandwidth, figures.upload, figures.download, profile.sgemm):
            if curve is not None and not len(curve.x) == len(curve.y) > 0:
                raise DamagedError("a curve needs pairs of numbers")
        if not figures.peak_gflops.get("float32"):
            raise DamagedError("it has no rate for float32")
        return profile
