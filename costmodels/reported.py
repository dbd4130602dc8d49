"""The cost model of a device that was never measured."""

from costmodels.backend import BackendCostModel
from costmodels.device import DeviceInfo

# Proportions that hold, within a small factor, for processors at large. The speeds come from the
# device's own units, lanes and clock.
_UNREPORTED_LANES = 64
_FLOPS_PER_BYTE = 8
_DISPATCH_CYCLES = 15_000
_ROUNDTRIP_CYCLES = 40_000
_UNREPORTED_MHZ = 1000


class ReportedCostModel(BackendCostModel):
    """Good for ranking kernels roughly. Its times can be out by several times."""

    def __init__(self, info: DeviceInfo) -> None:
        self._info = info
        self._ghz = (info.clock_mhz or _UNREPORTED_MHZ) / 1000
        lanes = info.vector_bytes // 4 * 2 if info.kind == "cpu" else _UNREPORTED_LANES
        self._gflops = 2 * lanes * info.compute_units * self._ghz

    def device(self) -> str:
        return self._info.id

    def info(self) -> DeviceInfo:
        return self._info

    def sgemm_gflops(self, m: int, k: int, n: int) -> float:
        return self._within_bandwidth(self._gflops, m, k, n)

    def dispatch_overhead_ns(self) -> float:
        return _DISPATCH_CYCLES / self._ghz

    def roundtrip_overhead_ns(self) -> float:
        return _ROUNDTRIP_CYCLES / self._ghz

    def memory_bw(self) -> float:
        return self._gflops / _FLOPS_PER_BYTE

    def num_threads(self) -> int:
        return self._info.compute_units

    def _check_figures(self) -> None:
        """No user gave them."""
