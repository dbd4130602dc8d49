import numpy as np
import pytest

from calibration.decisions import DecisionCache, Timing
from calibration.fitting import fitted_to, refitted
from calibration.progress import progress_bars
from costmodels import Work
from costmodels.calibrated import CalibratedCostModel
from costmodels.profile import Profile
from costmodels.work import Sample
from tests.helpers import FIGURES, MADE_UP_GPU

BARS = progress_bars(False)


def work(kernel, steps, awkward=0):
    return Work(kernel, 40, (steps, awkward * steps), 1, "float32", 1, 1)


def true_s(launch):
    return 1e-5 + 1e-6 * launch.per_group[0] + 5e-7 * launch.per_group[1]


@pytest.fixture
def refit(tmp_path, monkeypatch):
    """Calibration never met the awkward kind of launch, which takes half as long again."""
    monkeypatch.setenv("CLPLAN_HOME", str(tmp_path))
    launches = [work("k", steps) for steps in np.geomspace(10, 1000, 40).tolist()]
    samples = {"k": {n: Sample(each, (true_s(each),), str(n)) for n, each in enumerate(launches)}}
    profile = fitted_to(Profile(MADE_UP_GPU, FIGURES), {"k": list(samples["k"].values())}, BARS)

    def error_after(timings, launch):
        DecisionCache(MADE_UP_GPU).store([], timings)
        model = CalibratedCostModel(refitted(profile, samples, BARS)[0])
        return abs(model.predict([launch]).predicted_s / (true_s(launch) + 2e-6) - 1)

    return error_after


def test_tunings_timings_teach_the_fit(refit):
    assert refit([], work("k", 500, 1)) > 0.25
    awkward = [work("k", steps, 1) for steps in range(100, 1000, 100)]
    assert refit([Timing("p", (each,), true_s(each)) for each in awkward], work("k", 550, 1)) < 0.03


@pytest.mark.parametrize("slowdown", [2, 50])
def test_one_bad_timing_spoils_nothing(refit, slowdown):
    launch = work("k", 500)
    assert refit([Timing("p", (launch,), slowdown * true_s(launch))], launch) < 0.02


def test_an_error_that_all_kernels_share_isnt_their_own():
    rng = np.random.default_rng(0)
    shared = np.exp(rng.normal(0, 0.3, 60))
    samples = {
        key: [
            Sample(launch, (true_s(launch) * shared[n] * np.exp(rng.normal(0, 0.02)),), str(n))
            for n, launch in enumerate(work(key, 100 + 10 * n) for n in range(60))
        ]
        for key in "abcd"
    }
    model = fitted_to(Profile(MADE_UP_GPU, FIGURES), samples, BARS).kernels["a"]
    assert model.median_error > 0.12
    assert max(model.own_errors) < 0.06


def test_tuning_alone_doesnt_replace_a_model_whose_samples_are_gone(tmp_path, monkeypatch):
    monkeypatch.setenv("CLPLAN_HOME", str(tmp_path))
    launches = [work("k", steps) for steps in range(10, 1000, 30)]
    samples = [Sample(each, (true_s(each),)) for each in launches]
    profile = fitted_to(Profile(MADE_UP_GPU, FIGURES), {"k": samples}, BARS)
    DecisionCache(MADE_UP_GPU).store([], [Timing("p", (x,), true_s(x)) for x in launches[:12]])
    assert refitted(profile, {}, BARS) == (profile, 0)
