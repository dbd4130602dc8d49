"""What a choice rests on: checks, the present calibration, and this machine's own devices."""

import re
import shutil
from dataclasses import replace

import numpy as np
import pytest

import planner as pl
from calibration.verdicts import verdicts_of
from costmodels.calibrated import CalibratedCostModel
from tests.fakes import register_fakes
from tests.helpers import ROOT, assert_close, run_python, wide
from tests.released.expected import DataSheet

PLAN = """
import sys, numpy as np, planner as pl
sys.path.insert(0, sys.argv[1])
import own_kernel
{before}
x = np.random.default_rng(0).standard_normal((1, 32, 112, 112), np.float32)
from planner.scheduling import scheduler
scheduler.fastest = lambda ranked: min(ranked, key=lambda x: x.name != "squares")
plan = pl.plan(lambda x: pl.max_pool2d(x, 2), x, device="cpu", effort="estimate")
print(np.array_equal(plan(x), x.reshape(1, 32, 56, 2, 56, 2).max((3, 5))))
print(*plan.candidates().set_index("kernel").loc["squares", ["chosen", "rejected"]])
"""


def planned_with(folder, last_line, before=""):
    """The example's kernel, which the model is made to prefer."""
    shutil.copy(ROOT / "examples" / "own_kernel.py", folder)
    source = (ROOT / "examples" / "own_kernel.cl").read_text()
    (folder / "own_kernel.cl").write_text(source.replace("to[i] = GREATER(top, bottom)", last_line))
    done = run_python("-c", PLAN.format(before=before), folder)
    assert done.returncode == 0, done.stderr
    return done.stdout.splitlines()


@pytest.mark.parametrize("before", ["", 'pl.verify("cpu", op="pool2d", dtype="float32")'])
def test_a_wrong_kernel_is_never_chosen_and_a_mended_one_is(own_store, tmp_path, before):
    for first in (before, ""):
        right, row = planned_with(tmp_path, "to[i] = top", first)
        assert right == "True"
        assert row.startswith("False failed a check on")
    right, row = planned_with(tmp_path, "to[i] = GREATER(bottom, top)")
    assert (right, row.split()[0]) == ("True", "True")


def test_no_pin_brings_back_a_kernel_that_failed(own_store, plan, monkeypatch, tmp_path):
    register_fakes(monkeypatch, tmp_path, "matmul", ["wrong"])
    for effort in ("estimate", "close_calls"):
        with pytest.raises(pl.PlannerError, match="failed a check"):
            plan(np.matmul, pl.Spec((5, 5)), pl.Spec((5, 5)), pin={0: "fake"}, effort=effort)


def test_a_kernel_of_the_package_that_failed_stays_out_until_it_passes(
    own_store, plan, cpu, monkeypatch, normal
):
    x = normal(1, 4, 20, 20)
    with monkeypatch.context() as patch:
        patch.setattr("calibration.verify.relative_error", lambda *_: 1.0)
        pl.verify(cpu, op="pool2d", dtype="float32", progress=False)
    with pytest.raises(pl.PlannerError, match="failed a check"):
        plan(lambda x: pl.max_pool2d(x, 2), x)
    assert not pl.verify(cpu, op="pool2d", dtype="float32", progress=False)["failures"].any()
    assert not verdicts_of(cpu).failed
    assert plan(lambda x: pl.max_pool2d(x, 2), x)(x).shape == (1, 4, 10, 10)


@pytest.mark.filterwarnings("ignore::planner.PlannerWarning")
def test_an_operation_on_real_arrays_is_planned_again_after_calibrating(
    new_store, cpu, quick_sampling, monkeypatch, normal
):
    plans, x = [], normal(1, 3, 19, 23)
    monkeypatch.setattr(
        pl.api.operations.eager, "plan", lambda *args: plans.append(pl.plan(*args)) or plans[-1]
    )
    for _ in range(2):
        pl.max_pool2d(x, 2)
    pl.calibrate(cpu, op="pool2d", dtype="float32", progress=False)
    for _ in range(2):
        pl.max_pool2d(x, 2)
    assert [each.explain()["source"][0] != "uncalibrated" for each in plans] == [False, True]


@pytest.mark.parametrize("kind", ["data sheet", "profile"])
def test_a_plan_for_another_machine_explains_and_measures_nothing(own_store, cpu, normal, kind):
    other = replace(pl.cost_model(cpu).profile, device=replace(cpu, name="Another CPU"))
    model = DataSheet() if kind == "data sheet" else CalibratedCostModel(other)
    x, before = normal(40, 40), sorted(own_store.rglob("*"))
    planned = pl.plan(lambda x: np.tanh(x @ x), x, device=model)
    assert planned.explain()["decided_by"].tolist() == ["model"] * 2
    assert planned.events == []
    for use in (planned, planned.profile, planned.put, lambda _: planned.candidates(measure=True)):
        with pytest.raises(pl.PlannerError, match="explains, and can't run"):
            use(x)
    with pytest.raises(pl.PlannerError, match="only a cost model"):
        pl.plan(np.matmul, x, x, device=model, effort="exhaustive")
    assert sorted(own_store.rglob("*")) == before


def test_a_plan_for_the_cost_model_of_this_machine_runs(calibrated, normal):
    x = normal(9, 9)
    assert_close(pl.plan(np.matmul, x, x, device=calibrated)(x, x), np.matmul(*wide(x, x)))


def test_the_manuals_product_is_caught_once_it_drops_the_activation(own_store, tmp_path):
    samples = re.findall(r"```python\n(.*?)```", (ROOT / "docs/extending.md").read_text(), re.S)
    script = samples[0].partition("shrink =")[0] + samples[1].replace("activate(sum, e)", "sum")
    done = run_python("-c", script.replace("pl.gelu(x @ x + 1)", "x @ x"), cwd=tmp_path)
    assert re.search(r"PlannerError: .*plain: failed a check on .* \+", done.stderr)
