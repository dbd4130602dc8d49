import math

import numpy as np
import pytest

from costmodels.fit import fit_kernel
from costmodels.work import Sample, Work
from tests.helpers import FIGURES

UNITS = 40


def made_up_launches(count, seed):
    rng = np.random.default_rng(seed)
    for _ in range(count):
        groups, steps = (int(math.exp(rng.uniform(0, top))) for top in (7, 6))
        size = groups * steps * 100.0
        yield Work("k", groups, (steps,), size, "float32", size, size)


def true_s(work):
    """A device that holds three groups on a unit."""
    per_unit = math.ceil(work.groups / UNITS)
    return 2e-6 + work.per_group[0] * (math.ceil(per_unit / 3) * 5e-7 + per_unit * 1e-7)


def fitted(disturb):
    samples = [
        Sample(work, tuple(factor * (1e-5 + true_s(work)) for factor in disturb(index)))
        for index, work in enumerate(made_up_launches(120, seed=1))
    ]
    return fit_kernel(samples, UNITS, FIGURES).model


def cost(model, work):
    stream_s, uncached = FIGURES.streaming(work.unique_bytes)
    return model.cost(work, UNITS, stream_s, 0, uncached)


def worst_error(model):
    works = made_up_launches(200, seed=2)
    return max(abs((cost(model, w).device_s + 1e-5) / (true_s(w) + 1e-5) - 1) for w in works)


def test_finds_the_waves_and_predicts_unseen_launches():
    model = fitted(lambda index: [1.0])
    assert model.resident == 3
    assert worst_error(model) < 0.02
    assert min(model.fixed_s, *model.latency, *model.throughput, *model.memory) >= 0


def test_a_step_that_waits_longer_for_memory_than_for_the_cache_is_fitted():
    """Samples that nearly all fit the cache say nothing of that."""
    cached, uncached = FIGURES.bandwidth.x[0], FIGURES.bandwidth.x[-1]

    def time_s(work):
        return 1e-5 + work.per_group[0] * (1e-4 if work.unique_bytes == cached else 3e-4)

    def fitted_with(outside):
        sizes = [uncached] * outside + [cached] * (40 - outside)
        works = [Work("k", 9, (20 + n % 13,), 1, "float32", x, 1) for n, x in enumerate(sizes)]
        return fit_kernel([Sample(x, (time_s(x),)) for x in works], UNITS, FIGURES).model

    model = fitted_with(outside=20)
    for size in (cached, uncached):
        work = Work("k", 9, (400,), 1, "float32", size, 1)
        assert cost(model, work).device_s == pytest.approx(time_s(work), rel=0.1)
    assert len(fitted_with(outside=2).latency) == 2


def test_a_few_disturbed_timings_hardly_move_the_fit():
    assert worst_error(fitted(lambda index: [5.0 if index % 15 == 0 else 1.0])) < 0.05


def test_the_interval_holds_nine_new_measurements_in_ten():
    rng = np.random.default_rng(3)
    model = fitted(lambda index: np.exp(rng.normal(0, 0.1, 2)))
    inside = []
    for work in made_up_launches(1000, seed=4):
        predicted = cost(model, work)
        off = math.log((true_s(work) + 1e-5) / (predicted.device_s + 1e-5)) + rng.normal(0, 0.1)
        inside.append(-predicted.below <= off <= predicted.above)
    assert 0.83 < np.mean(inside) < 0.96
    assert model.median_error == pytest.approx(0.06, abs=0.025)


def test_a_launch_far_past_the_samples_is_extrapolated_and_wider():
    model = fitted(lambda index: [1.0, 1.1])
    near, far = (cost(model, Work("k", n, (300,), 1, "float32", 1e6, 1e6)) for n in (500, 10**6))
    assert (near.source, far.source) == ("calibrated", "extrapolated")
    assert far.above > near.above


def test_a_roundtrip_that_drifts_isnt_taken_for_the_kernels_time():
    """The figures were measured at 10 µs, and the samples at 6 or 15."""
    samples = []
    for index, work in enumerate(made_up_launches(120, seed=1)):
        roundtrips_s = (6e-6, 15e-6 if index % 3 else 6e-6)
        timings_s = tuple(each + true_s(work) for each in roundtrips_s)
        samples.append(Sample(work, timings_s, "", roundtrips_s))
    assert worst_error(fit_kernel(samples, UNITS, FIGURES).model) < 0.02
