"""The first level of the cost model: five figures, and what follows from them alone."""

import math
from abc import ABC, abstractmethod
from collections.abc import Sequence
from numbers import Real

from costmodels.device import DeviceInfo, Factors
from costmodels.dispatch import Overheads
from costmodels.errors import PlannerError
from costmodels.work import LaunchCost, Prediction, Terms, Work

_SPREAD = math.log(4)
_OWN_ERROR = 0.5
_LARGE = 4096
_LINK_BW = 25.0
"""Bytes per nanosecond that PCIe 4.0 ×16 carries in practice."""
_AGAINST_FLOAT32 = {"float64": 0.5, "tf32": 4.0, "float16": 8.0}
"""Usual proportions, for a ceiling that wasn't measured. The last two are on matrix units."""


def from_memory(rate: float, cache_rate: float, memory_rate: float) -> float:
    """The share of the bytes that come from memory, if they stream at `rate`."""
    cached, uncached = 1 / cache_rate, 1 / memory_rate
    return (1 / rate - cached) / (uncached - cached) if uncached > cached else 1.0


class BackendCostModel(ABC):
    """What one device costs. A subclass gives `device` and the five figures, and may do better."""

    @abstractmethod
    def device(self) -> str:
        """The id of the device."""

    @abstractmethod
    def sgemm_gflops(self, m: int, k: int, n: int) -> float:
        """The float32 rate of an (m × k) by (k × n) product, without the host's overheads."""

    @abstractmethod
    def dispatch_overhead_ns(self) -> float:
        """What each launch in a stream of empty launches costs."""

    @abstractmethod
    def roundtrip_overhead_ns(self) -> float:
        """An empty launch and the wait for it."""

    @abstractmethod
    def memory_bw(self) -> float:
        """Bytes read and written per nanosecond, for a working set that no cache holds."""

    @abstractmethod
    def num_threads(self) -> int:
        """How many compute units' worth of arithmetic really runs at once."""

    def info(self) -> DeviceInfo:
        """What decides the kernels on offer. By default, a guess from the id and the figures."""
        self._check_figures()
        name = self.device().lower()
        on_gpu = "gpu" in name or ("cpu" not in name and self.num_threads() > 32)
        return DeviceInfo.typical(self.device(), "gpu" if on_gpu else "cpu", self.num_threads())

    def scaled(
        self, *, units: float = 1, clock: float = 1, bandwidth: float = 1, memory: float = 1
    ) -> "BackendCostModel":
        """A device with so many times the compute units, their clock, the memory's bandwidth and
        its size. The host's overheads and the link stay as they are."""
        return self._scaled(Factors(units, clock, bandwidth, memory))

    def refreshed(self) -> "BackendCostModel":
        """What reported times go by. Choices go by this model, which no refresh changes."""
        return self

    def bandwidth(self, working_set_bytes: float) -> float:
        """Bytes per nanosecond for a working set of this size."""
        return self.memory_bw()

    def uncached_share(self, working_set_bytes: float) -> float:
        """How much of such a working set comes from memory at each pass, by its bandwidth."""
        return from_memory(self.bandwidth(working_set_bytes), self.bandwidth(0), self.memory_bw())

    def ceiling_gflops(self, arithmetic: str) -> float:
        """The rate that no kernel passes in this kind of arithmetic."""
        self._check_figures()
        return self.sgemm_gflops(_LARGE, _LARGE, _LARGE) * _AGAINST_FLOAT32.get(arithmetic, 1.0)

    def transfer_s(self, size_bytes: int, to_device: bool) -> float:
        """What a NumPy argument, or a NumPy result, adds to a call. A GPU's cross a link."""
        self._check_figures()
        rate = self.memory_bw() / 2
        if self.info().kind in ("gpu", "accelerator"):
            rate = min(rate, _LINK_BW)
        return 1e-9 * (self.roundtrip_overhead_ns() + size_bytes / rate)

    def call_overhead_ns(self) -> float:
        """What checking and binding a call's arrays adds to its launches."""
        return 0.0

    def flags_overhead_ns(self) -> float:
        """What a wait gains by reading the flags of a call that checks its indices."""
        return self.roundtrip_overhead_ns()

    def launch_gap_ns(self) -> float:
        """How long the device idles between two launches that are both waiting."""
        return 0.0

    def switch_ns(self) -> float:
        """What a launch takes longer after another, whose code and data fill the caches."""
        return 0.0

    def swing_ns(self) -> float:
        """What a call would take longer if the host went back to how it was before a refresh."""
        return 0.0

    def resident_ns(self) -> tuple[float, float]:
        """What a resident kernel takes to start, and for each phase beside its steps. Zeros where
        none is known to work."""
        return 0.0, 0.0

    def concurrent_queues(self) -> int:
        """How many queues are known to run small launches side by side."""
        return 1

    def fork_overhead_ns(self) -> float:
        """What forking from the main queue, and joining it again, adds to a call."""
        return self.dispatch_overhead_ns()

    def event_overhead_ns(self) -> float:
        """What a dispatch gains by waiting for another queue, and also by being waited for."""
        return self.dispatch_overhead_ns() / 2

    def timing_noise(self) -> float:
        """The typical relative gap between two timings of one launch."""
        return 0.0

    def terms(self, work: Work) -> Terms:
        """A roofline, for the busiest unit."""
        ceiling_gflops, units = self.ceiling_gflops(work.arithmetic), self.num_threads()
        waves = math.ceil(work.groups / units)
        fill = work.groups / (units * waves)
        memory_ns = work.unique_bytes / self.bandwidth(work.unique_bytes)
        # Loads that hit a cache are taken to be four times as fast as those that don't.
        memory_ns = max(memory_ns, work.moved_bytes / (4 * self.memory_bw()) / fill)
        return Terms(waves, 0.0, 1e-9 * work.flops / ceiling_gflops / fill, 1e-9 * memory_ns)

    def launch_cost(self, work: Work) -> LaunchCost:
        _, _, compute_s, memory_s = BackendCostModel.terms(self, work)
        bound = "compute" if compute_s > memory_s else "memory"
        device_s, occupied = (
            math.hypot(compute_s, memory_s),
            min(1.0, work.groups / self.num_threads()),
        )
        return LaunchCost(device_s, _SPREAD, _SPREAD, _OWN_ERROR, "uncalibrated", bound, occupied)

    def predict(self, launches: Sequence[Work]) -> Prediction:
        """One call that enqueues these launches in order and waits for them."""
        overheads = overheads_of(self)
        if not launches:
            call_s = overheads.call_s
            return Prediction(call_s, call_s / 4, call_s * 4, self.source(), "dispatch", 0.0)
        return overheads.call(list(map(self.launch_cost, launches)))

    def source(self) -> str:
        """What the five figures rest on."""
        return "uncalibrated"

    def _within_bandwidth(self, gflops: float, m: int, k: int, n: int) -> float:
        """That rate, or less where memory sets the pace of such a product."""
        size_bytes = 4 * max(1, m * k + k * n + m * n)
        return min(gflops, 2 * m * k * n / size_bytes * self.bandwidth(size_bytes))

    def _scaled(self, by: Factors) -> "BackendCostModel":
        return _Scaled(self, by)

    def _check_figures(self) -> None:
        """At each use, since a subclass may have its own `__init__`, and may change its figures."""
        figures: list[tuple[str, object, str]] = [
            ("sgemm_gflops", self.sgemm_gflops(_LARGE, _LARGE, _LARGE), "GFLOP/s"),
            ("dispatch_overhead_ns", self.dispatch_overhead_ns(), "nanoseconds"),
            ("roundtrip_overhead_ns", self.roundtrip_overhead_ns(), "nanoseconds"),
            ("memory_bw", self.memory_bw(), "bytes per nanosecond (GB/s)"),
            ("num_threads", self.num_threads(), "compute units"),
        ]
        for name, value, unit in figures:
            finite = isinstance(value, Real) and 0 <= float(value) < math.inf
            if not finite or not (value or name.endswith("_ns")):
                least = "0 or more" if name.endswith("_ns") else "above 0"
                raise PlannerError(
                    f"{type(self).__name__}.{name}() gave {value!r}, so nothing can be predicted "
                    f"for {self.device()}. Return a finite number of {unit}, {least}."
                )


class _Scaled(BackendCostModel):
    """Of any model's figures."""

    def __init__(self, model: BackendCostModel, by: Factors) -> None:
        self._model, self._by, self._info = model, by, by.applied(model.info())
        self._rate = by.clock * self._info.compute_units / model.info().compute_units

    def device(self) -> str:
        return self._info.id

    def info(self) -> DeviceInfo:
        return self._info

    def sgemm_gflops(self, m: int, k: int, n: int) -> float:
        return self._within_bandwidth(self.ceiling_gflops("float32"), m, k, n)

    def ceiling_gflops(self, arithmetic: str) -> float:
        return self._rate * self._model.ceiling_gflops(arithmetic)

    def dispatch_overhead_ns(self) -> float:
        return self._model.dispatch_overhead_ns()

    def roundtrip_overhead_ns(self) -> float:
        return self._model.roundtrip_overhead_ns()

    def memory_bw(self) -> float:
        return self._by.bandwidth * self._model.memory_bw()

    def num_threads(self) -> int:
        return max(1, round(self._by.units * self._model.num_threads()))

    def transfer_s(self, size_bytes: int, to_device: bool) -> float:
        return self._model.transfer_s(size_bytes, to_device)


def overheads_of(model: BackendCostModel) -> Overheads:
    model._check_figures()
    launch_ns = model.dispatch_overhead_ns(), model.launch_gap_ns()
    queue_ns = model.event_overhead_ns(), model.fork_overhead_ns()
    call_ns = model.call_overhead_ns(), model.roundtrip_overhead_ns()
    others = model.switch_ns(), *model.resident_ns(), model.swing_ns()
    return Overheads(*(1e-9 * each for each in (*launch_ns, *queue_ns, *call_ns, *others)))
