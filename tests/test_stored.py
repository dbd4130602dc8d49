"""Files that earlier versions wrote, in a folder for each. They are never written again."""

import shutil
import warnings

import numpy as np
import pytest

import planner as pl
from calibration import exchange, store
from calibration.decisions import DecisionCache
from calibration.files import VERSIONS
from calibration.verdicts import Failure, Verdicts, verdicts_of
from planner.choosing.cached import identity
from tests.helpers import FIGURES, MADE_UP_GPU, ROOT
from tests.planner.models import Steady
from tests.planner.onnx.building import EXPORTS, assert_matches_onnxruntime

STORED = ROOT / "tests" / "stored"
FOLDERS = sorted(STORED.iterdir())
STORES = [each for each in FOLDERS if (each / "devices").exists()]
WEIGHTS = np.linspace(-1, 1, 144, dtype=np.float32).reshape(4, 4, 3, 3)


def program(x, indices):
    """What function.plan computes, with every kind of node."""
    y = pl.max_pool2d(pl.relu(pl.conv2d(x, WEIGHTS, WEIGHTS[0, :, 0, 0], padding=1)), 2)
    y = np.concatenate([pl.conv_transpose2d(y, WEIGHTS, stride=2)[..., :8, 1:], x], 1)
    return pl.softmax(y.reshape(-1, 16) @ WEIGHTS.reshape(16, 9) / 50)[indices], y.sum((0, 2))


def test_every_version_has_its_files():
    assert {str(each) for each in VERSIONS.values()} <= {each.name for each in FOLDERS}


@pytest.mark.parametrize("folder", STORES, ids=lambda each: each.name)
@pytest.mark.parametrize("way", ["store", "export"])
def test_a_store_and_an_export_open_whole(folder, way, tmp_path, monkeypatch):
    monkeypatch.setenv("CLPLAN_HOME", str(tmp_path))
    if way == "store":
        shutil.copytree(folder / "devices", tmp_path / "devices")
    else:
        exchange.import_store([MADE_UP_GPU], folder / "export.json")
    model, cache = store.cost_model_of(MADE_UP_GPU), DecisionCache(MADE_UP_GPU)
    assert model.dispatch_overhead_ns() == FIGURES.dispatch_ns
    assert (model.profile.busy, model.profile.sgemm.at(1e9)) == ("it was", 4000)
    samples = store.load_samples(MADE_UP_GPU)["k"]
    assert (len(samples), samples[11].roundtrips_s) == (12, (1e-5,))
    assert model.launch_cost(samples[11].work).device_s == pytest.approx(144e-6, rel=0.05)
    ((key, _, _, winner, _),), (timing,) = cache.decisions(), cache.timings()
    assert (pl.AutotuneKey.from_json(key).to_json(), winner) == (key, "tiled_64x64x16_8x4")
    assert timing == ("problem 0", (samples[0].work,), 1.1e-5)


@pytest.mark.parametrize("folder", STORES, ids=lambda each: each.name)
def test_verdicts_open_whole(folder, tmp_path, monkeypatch):
    monkeypatch.setenv("CLPLAN_HOME", str(tmp_path))
    shutil.copytree(folder / "devices", tmp_path / "devices")
    failure = Failure(frozenset("k"), "problem 0", "wrong by 0.5")
    assert verdicts_of(MADE_UP_GPU) == Verdicts((failure,), frozenset([frozenset("ab")]))


def test_problems_keep_the_digests_by_which_0_1_0_stored_decisions():
    def every_operation(x):
        y = pl.relu(pl.conv2d(x, WEIGHTS, padding=1))
        y = pl.max_pool2d(pl.conv_transpose2d(y, WEIGHTS, stride=2), 2)
        return np.tanh(y).max(-1), y.sum(-1), y @ y, np.exp(y)

    unhurried = Steady(MADE_UP_GPU)
    plan = pl.plan(every_operation, pl.Spec((1, 4, 8, 8)), device=unhurried, passes=[])
    assert [identity(choice)[:8] for choice in plan._schedule.choices] == [
        *("8cc9eb5a", "e2692fa0", "13cbb3dd", "d707d1fb", "9f7e686b"),
        *("c48e8bb0", "e35f41d1", "3ac2895e", "b7f87e33"),
    ]


@pytest.mark.parametrize("folder", FOLDERS, ids=lambda each: each.name)
def test_saved_plans_open_and_compute_the_same(folder, calibrated, normal):
    with warnings.catch_warnings(action="ignore", category=pl.PlannerWarning):
        function, model = (pl.load(folder / f"{name}.plan") for name in ("function", "model"))
    arrays = normal(2, 4, 8, 8), np.array([5, -1, 0])
    expected = pl.plan(program, *arrays, effort="estimate", passes=[])(*arrays)
    for got, wanted in zip(function(*arrays), expected, strict=True):
        np.testing.assert_allclose(got, wanted, rtol=1e-4, atol=1e-4)
    assert_matches_onnxruntime(
        model, EXPORTS / "signal_script.onnx", {"input": normal(1, 3, 32, 32)}
    )
    assert "Conv" in model.explain()["name"][0]


def growing(given, past, scale):
    """What open.plan computes. It was saved with two rows of ones in its state."""
    now = np.concatenate([past, given["x"][1:] * scale])
    return {"mean": now.mean(0), "places": np.arange(now.shape[0], like=now)}, now


@pytest.mark.parametrize("path", sorted(STORED.glob("*/open.plan")), ids=lambda x: x.parent.name)
def test_a_saved_plan_with_open_sizes_opens_with_its_state(path, calibrated, normal):
    with warnings.catch_warnings(action="ignore", category=pl.PlannerWarning):
        plan = pl.load(path)
    got, (wanted, _) = plan(given := {"x": normal(4, 3)}, 0.5), growing(given, np.ones((2, 3)), 0.5)
    for name, values in wanted.items():
        np.testing.assert_allclose(got[name], values, 1e-6)


def test_version_2_keeps_calls_and_a_drift(tmp_path, monkeypatch):
    monkeypatch.setenv("CLPLAN_HOME", str(tmp_path))
    exchange.import_store([MADE_UP_GPU], STORED / "2" / "export.json")
    assert store.load_samples(MADE_UP_GPU)["k"][11].work.calls == (("exp.float32", 2),)
    assert store.cost_model_of(MADE_UP_GPU).refreshed().roundtrip_overhead_ns() == 2
