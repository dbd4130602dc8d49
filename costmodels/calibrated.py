"""The cost model of a device that has a profile."""

import math

from costmodels.backend import BackendCostModel
from costmodels.device import DeviceInfo
from costmodels.kernel_model import Limits
from costmodels.profile import Profile
from costmodels.work import LaunchCost, Work


class CalibratedCostModel(BackendCostModel):
    """Fitted kernels are priced by their coefficients, and the others by the five figures."""

    def __init__(self, profile: Profile) -> None:
        self.profile = profile
        self._figures = profile.figures

    def device(self) -> str:
        return self.profile.device.id

    def info(self) -> DeviceInfo:
        return self.profile.device

    def sgemm_gflops(self, m: int, k: int, n: int) -> float:
        """The rate of a square product of as many FLOPs, or less where memory sets the pace."""
        flops, size_bytes = 2 * m * k * n, 4 * max(1, m * k + k * n + m * n)
        sgemm = self.profile.sgemm
        square = sgemm.at(flops) if sgemm else self.ceiling_gflops("float32")
        return min(square, flops / size_bytes * self.bandwidth(size_bytes))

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

    def launch_gap_ns(self) -> float:
        return self._figures.launch_gap_ns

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
        return Limits(self.profile.device.compute_units, flops_s, *streaming)

    def launch_cost(self, work: Work) -> LaunchCost:
        kernel = self.profile.kernels.get(work.kernel)
        if kernel is None:
            return super().launch_cost(work)
        limits = self.limits(work)
        cost, roundtrip_s = kernel.cost(work, limits), 1e-9 * self._figures.roundtrip_ns
        # Samples are too short to meet a power limit. A launch does as far as it keeps the
        # arithmetic units busy.
        slower = self.profile.throttling * limits.flops_s / (cost.device_s + roundtrip_s)
        if slower > cost.above / 4:
            return cost._replace(above=math.hypot(cost.above, slower))
        return cost

    def _check_figures(self) -> None:
        """They were checked when they were read, and a measured overhead may be 0."""

    def source(self) -> str:
        return "calibrated"
