"""Runs the sampling of a calibration, with its repeats, its checkpoints and its pulse."""

import time
from collections.abc import Iterator, Sequence
from dataclasses import replace

from rich.progress import Progress

from calibration import store
from calibration.families import Family
from calibration.microbenchmarks import Microbenchmarks
from calibration.sampling import Visit, quota, visits
from calibration.workbench import Workbench
from costmodels.calibrated import CalibratedCostModel
from costmodels.profile import Profile

_PASSES = 3
_PULSE_EVERY_S = 1.0
_SAVE_EVERY_S = 3.0
_SAVING_SHARE = 0.02
"""Of the time, at most. A GPU's samples come to several megabytes."""


def sample_in_passes(
    bench: Workbench,
    micro: Microbenchmarks,
    families: Sequence[Family],
    wanted: set[str],
    unusable: set[str],
    samples: store.Samples,
    draft: bool,
    profile: Profile,
    bars: Progress,
) -> list[tuple[float, float]]:
    """Fills `samples`, storing them as it goes. Returns the pulses on the way.

    A shared machine is slow for seconds on end, so repeats of a timing come in later passes, and
    the overheads are timed again at each pulse.
    """
    device = profile.device
    roofline = CalibratedCostModel(replace(profile, kernels={}))

    def passes() -> Iterator[Visit]:
        made: list[Visit] = []
        for family in families:
            keys = wanted & set(family.builds)
            done = sum(min(quota(family), len(samples.get(key, {}))) for key in keys)
            name = f"{device.id} sampling {family.operation.name} {family.dtype}"
            task = bars.add_task(name, total=quota(family) * len(keys), completed=done)
            for visit in visits(family, keys, unusable, samples, device, roofline):
                yield visit
                made.append(visit)
                done += len(visit.candidates)
                bars.update(task, completed=done)
            bars.update(task, total=done)
        left = made
        for number in range(2, _PASSES + 1):
            left = [visit for visit in left if not visit.settled(samples)]
            yield from bars.track(left, description=f"{device.id} timing again, pass {number}")

    # On a CPU, an empty launch takes as long as its threads sleep deeply, which says nothing of
    # the next launch.
    empty = None if device.kind == "cpu" else micro.empty_run
    pulses = [micro.pulse()]
    pulsed = time.perf_counter()
    save_at = pulsed + _SAVE_EVERY_S
    try:
        for visit in passes():
            visit.time(bench, samples, empty)
            if time.perf_counter() > pulsed + _PULSE_EVERY_S:
                pulses.append(micro.pulse())
                micro.time_overheads()
                pulsed = time.perf_counter()
            if (now := time.perf_counter()) > save_at:
                store.save_samples(device, samples, draft)
                save_at = now + max(_SAVE_EVERY_S, (time.perf_counter() - now) / _SAVING_SHARE)
    finally:
        store.save_samples(device, samples, draft)
    return [*pulses, micro.pulse()]
