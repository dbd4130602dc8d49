"""Puts fitted kernel models into a profile."""

from collections.abc import Mapping
from dataclasses import replace

from rich.progress import Progress

from calibration import store
from calibration.decisions import DecisionCache
from calibration.learning import samples_from
from costmodels.calibrated import CalibratedCostModel
from costmodels.fit import MIN_SAMPLES, fit_kernel, timing_noise, with_own_errors
from costmodels.profile import Drift, Profile
from costmodels.scaling import drifted, undrifted
from costmodels.work import Sample


def fitted_to(profile: Profile, samples: Mapping[str, list[Sample]], bars: Progress) -> Profile:
    peak_gflops = dict(profile.figures.peak_gflops)
    every = [sample for drawn in samples.values() for sample in drawn]
    # A ceiling that a real kernel has passed was measured too low.
    for work, timings_s, *_ in every:
        rate = work.flops / min(timings_s) / 1e9
        peak_gflops[work.arithmetic] = max(peak_gflops.get(work.arithmetic, 0.0), rate)
    profile = replace(profile, figures=replace(profile.figures, peak_gflops=peak_gflops))
    enough = sorted(key for key, drawn in samples.items() if len(drawn) >= MIN_SAMPLES)
    fits = {
        key: fit_kernel(samples[key], CalibratedCostModel(profile))
        for key in bars.track(enough, description=f"{profile.device.id} fitting")
    }
    kernels = {**profile.kernels, **with_own_errors(fits)}
    return replace(
        profile, kernels=kernels, timing_noise=profile.timing_noise or timing_noise(every)
    )


def fitted_under(
    drift: Drift, profile: Profile, samples: Mapping[str, list[Sample]], bars: Progress
) -> Profile:
    """For samples from a time when the machine differed from its figures. Fitted as they are, they
    would have that difference in them, and a refresh would add it again."""
    then = drifted(replace(profile, drift=drift, kernels={}))
    kernels = fitted_to(then, samples, bars).kernels
    own = {key: undrifted(each, drift) for key, each in kernels.items()}
    return replace(profile, kernels={**profile.kernels, **own})


def refitted(profile: Profile, samples: store.Samples, bars: Progress) -> tuple[Profile, int]:
    """Fit every kernel again with the timings of tuning, and say how many samples those made."""
    timings = DecisionCache(profile.device, needed=True).timings()
    tuned = samples_from(timings, CalibratedCostModel(profile))
    # Tuning alone covers too few problems to replace a model whose samples are gone.
    merged = {
        key: [*samples[key].values(), *tuned.get(key, ())]
        for key in profile.kernels
        if len(samples.get(key, ())) >= MIN_SAMPLES
    }
    return fitted_to(profile, merged, bars), sum(len(tuned.get(key, ())) for key in merged)
