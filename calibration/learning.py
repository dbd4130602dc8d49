"""Turns the timings of tuning into samples for the fit."""

from collections.abc import Sequence

from calibration.decisions import Timing
from costmodels import BackendCostModel
from costmodels.work import Sample

_BELIEVABLE = 2.5
"""A timing further than this factor from its prediction says more of the machine's load."""
_MOST_PER_KERNEL = 400


def samples_from(timings: Sequence[Timing], model: BackendCostModel) -> dict[str, list[Sample]]:
    """A timing covers all of a candidate's launches, and its surprise goes to the longest.

    Timings of one launch on one problem make one sample, so that repeating it adds no weight.
    """
    roundtrip_s = 1e-9 * model.roundtrip_overhead_ns()
    by_kernel: dict[str, dict[object, Sample]] = {}
    for problem, launches, wall_s in timings:
        whole = model.predict(launches)
        if whole.source == "uncalibrated":
            continue
        longest = max(launches, key=model.launch_cost)
        predicted_s = model.launch_cost(longest).device_s + roundtrip_s
        rest_s = whole.predicted_s - 1e-9 * model.call_overhead_ns() - predicted_s
        alone_s = wall_s - rest_s
        if predicted_s / _BELIEVABLE < alone_s < predicted_s * _BELIEVABLE:
            samples = by_kernel.setdefault(longest.kernel, {})
            earlier = samples.pop((problem, longest), Sample(longest, (), problem))
            samples[problem, longest] = earlier._replace(timings_s=(*earlier.timings_s, alone_s))
    return {key: list(samples.values())[-_MOST_PER_KERNEL:] for key, samples in by_kernel.items()}
