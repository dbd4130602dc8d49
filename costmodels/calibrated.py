"""The cost model of a device that has a profile."""

import copy
import math
from typing import Self

from costmodels.backend import BackendCostModel
from costmodels.device import DeviceInfo, Factors
from costmodels.kernel_model import Limits
from costmodels.profile import Profile
from costmodels.scaling import drifted, scaled_profile
from costmodels.work import LaunchCost, Terms, Work


class CalibratedCostModel(BackendCostModel):
    """Fitted kernels are priced by their coefficients, and the others by the five figures."""

    _refreshed: BackendCostModel | None

    _swing_ns = 0.0

    def __init__(self, profile: Profile) -> None:
        self._take(profile)

    def of(self, profile: Profile) -> Self:
        """A model of the same kind."""
        other = copy.copy(self)
        other._take(profile)
        return other

    def refreshed(self) -> BackendCostModel:
        if self._refreshed is None and self.profile.drift:
            other, then = self.of(drifted(self.profile)), self._figures
            now = other._figures
            other._swing_ns = then.call_ns + then.roundtrip_ns - now.call_ns - now.roundtrip_ns
            self._refreshed = other
        return self._refreshed or self

    def device(self) -> str:
        return self.profile.device.id

    def info(self) -> DeviceInfo:
        return self.profile.device

    def sgemm_gflops(self, m: int, k: int, n: int) -> float:
        """The rate of a square product of as many FLOPs, or less where memory sets the pace."""
        sgemm = self.profile.sgemm
        square = sgemm.at(2 * m * k * n) if sgemm else self.ceiling_gflops("float32")
        return self._within_bandwidth(square, m, k, n)

    def dispatch_overhead_ns(self) -> float:
        return self._figures.dispatch_ns

    def roundtrip_overhead_ns(self) -> float:
        return self._figures.roundtrip_ns

    def memory_bw(self) -> float:
        return self._figures.bandwidth.y[-1]

    def num_threads(self) -> int:
        return self._figures.threads

    def bandwidth(self, working_set_bytes: float) -> float:
        return self._figures.bandwidth.at(working_set_bytes)

    def ceiling_gflops(self, arithmetic: str) -> float:
        return self._figures.peak_gflops.get(arithmetic) or super().ceiling_gflops(arithmetic)

    def transfer_s(self, size_bytes: int, to_device: bool) -> float:
        curve = self._figures.upload if to_device else self._figures.download
        return 1e-9 * max(size_bytes, curve.x[0]) / curve.at(size_bytes)

    def call_overhead_ns(self) -> float:
        return self._figures.call_ns

    def flags_overhead_ns(self) -> float:
        return self._figures.flags_ns or self._figures.roundtrip_ns

    def launch_gap_ns(self) -> float:
        return self._figures.launch_gap_ns

    def switch_ns(self) -> float:
        return self._figures.switch_ns

    def swing_ns(self) -> float:
        return self._swing_ns

    def resident_ns(self) -> tuple[float, float]:
        return self._figures.resident_ns, self._figures.meeting_ns

    def concurrent_queues(self) -> int:
        return self._figures.queues

    def fork_overhead_ns(self) -> float:
        return self._figures.fork_ns

    def event_overhead_ns(self) -> float:
        return self._figures.event_ns

    def timing_noise(self) -> float:
        return self.profile.timing_noise

    def limits(self, work: Work) -> Limits:
        flops_s = 1e-9 * work.flops / self.ceiling_gflops(work.arithmetic)
        streaming = self._figures.streaming(work.unique_bytes)
        units, known, calls_ns = self.profile.device.compute_units, self._figures.function_ns, 0.0
        for name, count in work.calls:
            calls_ns += count * known.get(name, 0.0)
        return Limits(units, flops_s, *streaming, self._noise_s, 1e-9 * calls_ns)

    def terms(self, work: Work) -> Terms:
        kernel = self.profile.kernels.get(work.kernel)
        return kernel.terms(work, self.limits(work)) if kernel else super().terms(work)

    def launch_cost(self, work: Work) -> LaunchCost:
        kernel = self.profile.kernels.get(work.kernel)
        if kernel is None:
            return super().launch_cost(work)
        limits = self.limits(work)
        cost, roundtrip_s = kernel.cost(work, limits), 1e-9 * self._figures.roundtrip_ns
        # Samples are too short to meet a power limit. A launch does as far as it keeps the
        # arithmetic units busy, and as its calls leave the device no rest: half is expected.
        slower = self.profile.throttling * limits.flops_s / (cost.device_s + roundtrip_s)
        if slower > cost.above / 4:
            below, above = (math.hypot(each, slower / 2) for each in (cost.below, cost.above))
            return cost._replace(
                device_s=cost.device_s * math.exp(slower / 2), below=below, above=above
            )
        return cost

    def _take(self, profile: Profile) -> None:
        self.profile, self._figures = profile, profile.figures
        self._noise_s = 1e-9 * profile.figures.roundtrip_ns / 10
        self._refreshed = None

    def _scaled(self, by: Factors) -> BackendCostModel:
        return self.of(scaled_profile(self.profile, by))

    def _check_figures(self) -> None:
        """They were checked when they were read, and a measured overhead may be 0."""

    def source(self) -> str:
        return "calibrated"
