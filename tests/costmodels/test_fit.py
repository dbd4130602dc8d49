"""The fit, on timings that calibration recorded on an NVIDIA H200 and on two Zen 3 vCPUs."""

import heapq
import json
from dataclasses import replace
from functools import cache
from pathlib import Path

import numpy as np
import pytest
from rich.progress import Progress

from calibration.fitting import fitted_under
from calibration.migrations import MIGRATIONS
from calibration.store import samples_from_json
from costmodels.calibrated import CalibratedCostModel
from costmodels.fit import fit_kernel
from costmodels.profile import Drift, HostOverheads, Profile
from costmodels.work import Sample, Work
from tests.helpers import FIGURES, MADE_UP_GPU

MEDIAN_ERROR = {"h200": 0.05, "zen3": 0.2}
MADE_UP = CalibratedCostModel(Profile(MADE_UP_GPU, FIGURES))


@cache
def recorded(name):
    """The device with no kernel fitted, and each kernel's samples, which found it rested."""
    content = json.loads((Path(__file__).with_name("recorded") / f"{name}.json").read_text())
    kernels = samples_from_json(MIGRATIONS["samples", 1](content["samples"])).values()
    device = CalibratedCostModel(Profile.from_json(content["profile"] | {"throttling": 0}))
    return device, [list(each.values()) for each in kernels]


def fitted(device, samples):
    kernels = {samples[0].work.kernel: fit_kernel(samples, device).model}
    return CalibratedCostModel(replace(device.profile, kernels=kernels))


def errors(model, samples):
    """Predicted over measured, as logarithms."""
    roundtrip_s = 1e-9 * model.roundtrip_overhead_ns()
    predicted_s = [model.launch_cost(each.work).device_s + roundtrip_s for each in samples]
    return np.log(predicted_s) - np.log([each.typical_s(roundtrip_s) for each in samples])


def unseen(name, spoil=lambda index, sample: sample):
    """For each kernel, a third of its samples, with a model of the others."""
    device, kernels = recorded(name)
    for samples in kernels:
        seen = [spoil(n, each) for n, each in enumerate(samples) if n % 3]
        yield fitted(device, seen), samples[::3]


def median_error(pairs):
    return np.median(np.abs(np.concatenate([errors(*pair) for pair in pairs])))


@pytest.mark.parametrize("name", MEDIAN_ERROR)
def test_unseen_launches_are_predicted_far_better_than_by_the_roofline(name):
    device, kernels = recorded(name)
    error = median_error(unseen(name))
    assert error < MEDIAN_ERROR[name]
    assert error < median_error((device, each) for each in kernels) / 2


@pytest.mark.parametrize("name", MEDIAN_ERROR)
def test_the_interval_holds_about_nine_unseen_timings_in_ten(name):
    inside = []
    for model, samples in unseen(name):
        for work, timings_s, *_ in samples:
            cost = model.launch_cost(work)
            late = np.log(timings_s) - np.log(cost.device_s + 1e-9 * model.roundtrip_overhead_ns())
            inside += list((-cost.below <= late) & (late <= cost.above))
    assert 0.78 < np.mean(inside) < 0.97


@pytest.mark.parametrize("name", MEDIAN_ERROR)
def test_a_few_disturbed_timings_hardly_move_the_fit(name):
    def disturbed(index, sample):
        timings_s = tuple(5 * each for each in sample.timings_s)
        return sample if index % 14 else sample._replace(timings_s=timings_s)

    assert median_error(unseen(name, disturbed)) < 1.3 * median_error(unseen(name))


def test_a_roundtrip_that_drifts_isnt_taken_for_the_kernels_time():
    def drifted(index, sample):
        timings_s, roundtrips_s = (tuple(np.add(x, 9e-6 * (index % 2))) for x in sample[1::2])
        return sample._replace(timings_s=timings_s, roundtrips_s=roundtrips_s)

    assert median_error(unseen("h200", drifted)) == pytest.approx(
        median_error(unseen("h200")), 0.02
    )


def test_held_out_errors_are_those_of_the_prediction_with_its_floors():
    """With ceilings that are a fifth of the real ones, many launches are predicted at theirs."""
    device, (samples, *_) = recorded("h200")
    figures = device.profile.figures
    slow = replace(figures, peak_gflops={name: x / 5 for name, x in figures.peak_gflops.items()})
    device = CalibratedCostModel(replace(device.profile, figures=slow))
    held_out, found = fit_kernel(samples, device).held_out, errors(fitted(device, samples), samples)
    assert np.sum(found > 0.5) > 10
    assert held_out[found > 0.5] == pytest.approx(found[found > 0.5])


def test_a_launch_far_past_the_samples_is_extrapolated_and_wider():
    model, samples = next(unseen("h200"))
    work = max(samples, key=lambda each: each.timings_s).work
    near, far = map(model.launch_cost, (work, work._replace(groups=1000 * work.groups)))
    assert (near.source, far.source) == ("calibrated", "extrapolated")
    assert far.below > near.below


def test_it_finds_how_many_groups_a_unit_holds():
    """The device is simulated group by group: each takes the first of 120 slots that is free."""
    rng, samples = np.random.default_rng(0), []
    for groups, steps in np.exp(rng.uniform(0, (7, 6), (100, 2))).astype(int).tolist():
        free_s = [0.0] * 3 * MADE_UP_GPU.compute_units
        for seconds in 5e-7 * steps * rng.uniform(0.98, 1.02, groups):
            heapq.heapreplace(free_s, free_s[0] + seconds)
        samples.append(
            Sample(Work("k", groups, (steps,), 1, "float32", 1, 1), (1e-5 + max(free_s),))
        )
    assert fit_kernel(samples, MADE_UP).model.resident == 3


def test_the_wait_for_memory_is_fitted_only_with_samples_inside_and_outside_the_cache():
    device, (samples, *_) = recorded("h200")
    cached = [each for each in samples if device.limits(each.work).uncached < 0.5]
    assert [len(fit_kernel(x, device).model.latency) for x in (samples, cached)] == [3, 2]


def test_a_launch_unlike_any_sample_is_extrapolated_with_a_wider_interval():
    def work(steps, gathers):
        return Work("k", 40, (steps, gathers), 0, "float32", 1, 1)

    drawn = np.random.default_rng(0).uniform(10, 1000, (40, 2)) * (1, 1e-4)
    samples = [Sample(work(*each), (1e-5 + 1e-6 * each[0],)) for each in drawn]
    model = fitted(MADE_UP, samples)
    usual, odd = (model.launch_cost(work(500, gathers)) for gathers in (0.05, 50))
    assert (usual.source, odd.source) == ("calibrated", "extrapolated")
    assert odd.above > usual.above


def test_a_function_that_no_sample_calls_is_priced_by_its_own_timing():
    figures = replace(FIGURES, function_ns={"exp.float32": 2.0, "power.float32": 40.0})
    device = CalibratedCostModel(Profile(MADE_UP_GPU, figures))

    def work(steps, name):
        return Work("k", 40, (steps,), 0, "float32", 1, 1, ((f"{name}.float32", steps),))

    steps = np.geomspace(1e3, 1e6, 30)
    model = fitted(device, [Sample(work(n, "exp"), (1e-5 + 5e-9 * n,)) for n in steps])
    assert model.launch_cost(work(1e5, "power")).device_s == pytest.approx(43e-4, rel=0.1)


def test_a_refresh_doesnt_slow_again_what_was_sampled_on_a_slow_machine():
    device, (samples, *_) = recorded("zen3")
    overheads = (2 * getattr(device.profile.figures, name) for name in HostOverheads._fields)
    drift, key = Drift(HostOverheads(*overheads), 0.5, 0.5), samples[0].work.kernel
    slow = [x._replace(timings_s=tuple(2 * each for each in x.timings_s)) for x in samples]
    profile = fitted_under(drift, device.profile, {key: slow}, Progress(disable=True))
    refreshed = CalibratedCostModel(replace(profile, drift=drift)).refreshed()
    usual = errors(fitted(device, samples), samples)
    assert np.median(np.abs(errors(CalibratedCostModel(profile), samples) - usual)) < 0.02
    assert np.median(np.abs(errors(refreshed, slow) - usual)) < 0.02


@pytest.mark.parametrize("roundtrips_s", [(900e-6, 14e-6), (900e-6, 900e-6)])
def test_a_stalled_roundtrip_isnt_taken_off_its_timing(roundtrips_s):
    sample = Sample(Work("k", 1, (1,), 0, "float32", 0, 0), (400e-6, 400e-6), "", roundtrips_s)
    assert sample.typical_s(14e-6) == pytest.approx(400e-6)
