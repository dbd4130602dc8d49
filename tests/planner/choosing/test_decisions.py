"""What a plan chooses, and what it says about that."""

import logging

import numpy as np
import pytest

import planner as pl
from costmodels.calibrated import CalibratedCostModel
from costmodels.profile import Profile
from kernels_cl.matmul.examples import dense_product
from kernels_cl.runtime.session import Session
from planner.choosing.menus import fastest, menu_for
from planner.choosing.places import Place
from planner.lowering import Step
from tests.fakes import BODIES, register_fakes
from tests.helpers import FIGURES, MADE_UP_GPU, assert_close, wide

EXPLAIN = [
    *(
        "step",
        "op",
        "key",
        "device",
        "queue",
        "strategy",
        "kernel",
        "predicted_s",
        "low_s",
        "high_s",
    ),
    *("bound", "decided_by", "source", "scratch_bytes"),
]
ROOFLINE = CalibratedCostModel(Profile(MADE_UP_GPU, FIGURES))


def test_estimating_compiles_allocates_and_runs_nothing(plan, normal, monkeypatch):
    for name in ("buffer", "program", "bind"):
        monkeypatch.setattr(Session, name, None)
    w = normal(64, 64)
    planned = plan(lambda x: x @ w @ w, pl.Spec((50_000, 64)), effort="estimate")
    assert planned.predicted_s > 0
    assert "peak memory" in str(planned)
    assert all(kernel in str(planned) for kernel in planned.explain()["kernel"])


def test_the_columns_of_the_tables(plan, normal):
    x, w = normal(30, 40), normal(40, 40)
    planned = plan(lambda x: x @ w @ w, x)
    explained, profiled = planned.explain(), planned.profile(x)
    assert list(explained) == EXPLAIN
    assert explained[["step", "op", "decided_by"]].to_numpy().tolist() == [
        [n, "matmul", "model"] for n in (0, 1)
    ]
    assert explained["predicted_s"].between(explained["low_s"], explained["high_s"]).all()
    assert explained["predicted_s"].max() < planned.predicted_s < explained["predicted_s"].sum()

    assert list(profiled) == [*EXPLAIN, "measured_s", "error", "gflops", "gb_per_s"]
    assert np.allclose(profiled["error"], profiled["predicted_s"] / profiled["measured_s"] - 1)
    assert np.allclose(profiled["gflops"] * profiled["measured_s"], 2e-9 * 30 * 40 * 40)

    table = planned.candidates(1, measure=True)
    assert list(table) == [
        "step",
        "strategy",
        "kernel",
        "predicted_s",
        "chosen",
        "rejected",
        "measured_s",
        *("low_s", "high_s", "bound", "chance"),
    ]
    assert table["kernel"][table["chosen"]].tolist() == [explained["kernel"][1]]
    assert table["predicted_s"].idxmin() == table["chosen"].idxmax()
    assert (table["measured_s"].isna() == table["rejected"].notna()).all()
    assert set(planned.candidates()["step"]) == {0, 1}


def test_every_listed_kernel_can_be_pinned_or_says_why_not(plan, normal):
    x, w = normal(40, 50), normal(50, 3)
    for _, row in plan(lambda x: x @ w, x).candidates().iterrows():
        if isinstance(row["rejected"], str):
            with pytest.raises(pl.PlannerError, match=row["rejected"]):
                plan(lambda x: x @ w, x, pin={0: row["kernel"]})
        else:
            pinned = plan(lambda x: x @ w, x, pin={"matmul": "dots", 0: row["kernel"]})
            assert pinned.explain().loc[0, ["kernel", "decided_by"]].tolist() == [
                row["kernel"],
                "pinned",
            ]
            assert_close(pinned(x), np.matmul(*wide(x, w)))


def test_a_constant_is_packed_once_and_its_original_is_freed(plan, normal):
    x, w = normal(64, 384), normal(384, 384)
    kernels = plan(lambda x: x @ w, x).candidates().dropna(subset="predicted_s")["kernel"]
    pin = {0: kernels[kernels.str.endswith("packed")].iloc[0]}
    constant, argument = plan(lambda x: x @ w, x, pin=pin), plan(np.matmul, x, w, pin=pin)
    assert np.array_equal(constant(x), argument(x, w))
    assert [len(each._engine.executable.launches) for each in (constant, argument)] == [1, 2]
    assert constant.peak_bytes < argument.peak_bytes


def test_a_long_chain_reuses_its_buffers(plan):
    def chain(x, w):
        for _ in range(50):
            x = x @ w
        return x

    x, w = np.ones((1000, 8), np.float32), np.eye(8, dtype=np.float32)
    planned = plan(chain, x, w)
    assert planned.peak_bytes < 6 * x.nbytes
    assert np.array_equal(planned(x, w), x)


def test_exhaustive_search_takes_the_fastest_timing(plan, normal, monkeypatch):
    timings = (9.0 * 0.5**turn for turn in range(1000))
    monkeypatch.setattr("planner.choosing.race.burst", lambda *_: next(timings))
    x = normal(20, 20)
    planned = plan(np.matmul, x, x, effort="exhaustive")
    last = planned.candidates().dropna(subset="predicted_s")["kernel"].iloc[-1]
    assert planned.explain().loc[0, ["kernel", "decided_by"]].tolist() == [last, "measured"]


@pytest.mark.usefixtures("own_store")
def test_exhaustive_search_throws_out_broken_kernels(plan, normal, monkeypatch, tmp_path, caplog):
    register_fakes(monkeypatch, tmp_path, "matmul", list(BODIES))
    x = normal(20, 20)
    assert plan(np.matmul, x, x).explain()["strategy"][0] != "fake"
    with caplog.at_level(logging.WARNING, "clplan"):
        planned = plan(np.matmul, x, x, effort="exhaustive")
    assert_close(planned(x, x), np.matmul(*wide(x, x)))
    reasons = planned.candidates().set_index("kernel")["rejected"]
    words = {"wrong": "wrong", "lazy": "wrong", "unbuildable": "build", "unlaunchable": "to launch"}
    for fault, word in words.items():
        assert word in reasons[f"fake_{fault}"]
        assert f"fake_{fault} is thrown out" in caplog.text
    with pytest.raises(pl.PlannerError, match="Every kernel that the pin allows failed"):
        plan(np.matmul, x, x, effort="exhaustive", pin={0: "fake"})


@pytest.mark.parametrize("fault", ["unbuildable", "unlaunchable"])
def test_a_kernel_that_fails_at_the_first_call_gives_way(
    plan, normal, monkeypatch, tmp_path, caplog, fault
):
    register_fakes(monkeypatch, tmp_path, "matmul", [fault])
    monkeypatch.setattr("planner.api.checks.from_outside", lambda candidate: False)
    monkeypatch.setattr("planner.scheduling.scheduler.fastest", lambda ranked: ranked[0])
    a, b = normal(1, 4, 1, 480), normal(1, 4, 480, 2560)
    planned = plan(np.matmul, a, b)
    assert planned.explain()["strategy"][0] == "fake"
    assert_close(planned(a, b), np.matmul(*wide(a, b)))
    assert f"{planned.explain()['kernel'][0]} takes over from fake_{fault}" in caplog.text
    with pytest.raises(pl.PlannerError, match="Every kernel that the pin allows failed"):
        plan(np.matmul, a, b, pin={0: "fake"})(a, b)


def test_even_a_roofline_splits_a_long_sum_and_not_a_large_product():
    def pick(m, n, k):
        step, place = (
            Step(0, dense_product("float32", m, n, k), {}),
            Place(MADE_UP_GPU, None, ROOFLINE),
        )
        return fastest(menu_for(step, place).ranked)

    assert pick(32, 32, 10**6).candidate.splits > 1
    assert pick(4096, 4096, 4096).candidate.splits == 1
