"""The profile of a device that is like a measured one, but for some proportions."""

from dataclasses import replace

from costmodels.device import Factors
from costmodels.kernel_model import KernelModel
from costmodels.profile import Curve, Drift, Profile


def scaled_profile(profile: Profile, by: Factors) -> Profile:
    """Caches keep their sizes, and follow the units and the clock. The host stays as it is."""
    device, figures = by.applied(profile.device), profile.figures
    units = device.compute_units / profile.device.compute_units
    rate, sizes = units * by.clock, figures.bandwidth.x
    cache_ns, memory_ns = 1 / figures.bandwidth.y[0], 1 / figures.bandwidth.y[-1]
    # Nothing streams faster from memory than from a cache.
    cache_ns, memory_ns = cache_ns / rate, max(memory_ns / by.bandwidth, cache_ns / rate)
    shares = [figures.streaming(size)[1] for size in sizes]
    rates = tuple(1 / (share * memory_ns + (1 - share) * cache_ns) for share in shares)
    figures = replace(
        figures,
        threads=max(1, round(figures.threads * units)),
        peak_gflops={name: rate * each for name, each in figures.peak_gflops.items()},
        bandwidth=Curve(sizes, rates),
        function_ns={name: each / by.clock for name, each in figures.function_ns.items()},
        switch_ns=figures.switch_ns / by.clock,
        meeting_ns=figures.meeting_ns / by.clock,
        reference_rate=figures.reference_rate * rate,
        reference_bw=figures.reference_bw * rates[-1] / figures.bandwidth.y[-1],
    )
    sgemm = profile.sgemm and Curve(profile.sgemm.x, tuple(rate * x for x in profile.sgemm.y))
    kernels = {key: _kernel(each, by, rate) for key, each in profile.kernels.items()}
    return replace(profile, device=device, figures=figures, sgemm=sgemm, kernels=kernels)


def drifted(profile: Profile) -> Profile:
    """As its last refresh found the device."""
    if (drift := profile.drift) is None:
        return profile
    now = scaled_profile(profile, Factors(clock=drift.arithmetic, bandwidth=drift.memory))
    figures = replace(now.figures, **drift.overheads._asdict())
    return replace(now, device=profile.device, figures=figures, drift=None)


def undrifted(model: KernelModel, drift: Drift) -> KernelModel:
    """What a kernel that was fitted under this drift would have been fitted as without it."""
    clock = 1 / drift.arithmetic
    return _kernel(model, Factors(clock=clock, bandwidth=1 / drift.memory), clock)


def _kernel(model: KernelModel, by: Factors, rate: float) -> KernelModel:
    def clocked(values: tuple[float, ...]) -> tuple[float, ...]:
        return tuple(each / by.clock for each in values)

    # The functions' time is in the figures, and has been scaled there.
    last = len(model.throughput) - bool(model.quickest_s)
    streams, moved, *_ = model.memory
    return replace(
        model,
        fixed_s=model.fixed_s / by.clock,
        latency=(*clocked(model.latency[:2]), *(x / by.bandwidth for x in model.latency[2:])),
        throughput=(*clocked(model.throughput[:last]), *model.throughput[last:]),
        memory=(streams, moved / rate),
        longest_s=model.longest_s / min(rate, by.bandwidth),
        quartiles_s=tuple(each / rate for each in model.quartiles_s),
        quickest_s=(*clocked(model.quickest_s[:-1]), *model.quickest_s[-1:]),
    )
