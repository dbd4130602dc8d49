import gc
import logging
import pickle
import weakref
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import planner as pl
from kernels_cl.errors import KernelError
from kernels_cl.runtime.session import Session
from planner.api import families
from planner.choosing import tuner
from tests.helpers import MADE_UP_GPU, assert_close
from tests.planner.models import Steady
from tests.planner.sizes.open_programs import OpenProgram

pytestmark = pytest.mark.filterwarnings("ignore::planner.PlannerWarning")
ROWS = pl.Spec(("n", 96))
W = np.random.default_rng(1).standard_normal((96, 192), np.float32) / 8


def layer(x):
    return np.tanh(x @ W) @ W.T


def expected(x):
    return layer(x.astype(float))


@pytest.mark.parametrize("seed", range(8))
def test_random_programs_at_many_sizes(calibrated, seed):
    OpenProgram(seed).check("cpu")


@pytest.mark.parametrize("seed", range(8, 20))
def test_random_programs_on_the_host(calibrated, seed):
    OpenProgram(seed).check("host", calls=4)


def test_a_size_gives_the_same_bits_whatever_came_before(plan, normal, monkeypatch):
    monkeypatch.setattr(families, "_KEPT_SIZES", 3)
    monkeypatch.setattr(families, "_KEPT_DRAFTS", 2)
    arrays = [normal(n, 96) for n in (1, 2, 5, 7, 30, 31, 100, 700)]
    first, second = plan(layer, ROWS), plan(layer, ROWS)
    results = [first(x) for x in arrays]
    for x, result in list(zip(arrays, results, strict=True))[::-1]:
        assert_close(result, expected(x))
        assert np.array_equal(second(x), result)
        assert np.array_equal(first(first.put(x)).get(), result)
    assert (len(first._engine._sizes), len(first._engine._drafted)) <= (3, 2)


def test_each_size_gets_the_kernel_that_suits_it(plan, normal):
    planned = plan(lambda x, y: x @ y, ROWS, pl.Spec((96, "m")))
    for n, m in ((500, 1), (512, 512)):
        planned(normal(n, 96), normal(96, m))
        size = planned._engine._sizes[n, m]
        fixed = plan(np.matmul, pl.Spec((512, 96)), pl.Spec((96, m)))
        assert size.runner.schedule.choices[0].chosen.name == fixed.explain()["kernel"][0]


def test_calls_measure_nothing_and_at_does(own_store, normal, monkeypatch):
    races, race = [], tuner.race_options
    monkeypatch.setattr(tuner, "race_options", lambda *a: races.append(a) or race(*a))
    planned = pl.plan(layer, ROWS, device="cpu", effort="exhaustive")
    planned(normal(9, 96))
    assert not races
    fixed = planned.at(n=9)
    assert set(fixed.explain().query("op == 'matmul'")["decided_by"]) == {"measured"}
    assert_close(fixed(x := normal(9, 96)), expected(x))
    with pytest.raises(pl.PlannerError, match=r"\(8, 96\), and the plan is for \(9, 96\)"):
        fixed(x[:8])


def test_new_sizes_compile_nothing(plan, normal, caplog):
    planned = plan(lambda x: pl.softmax(np.sin(x) * x.shape[0] + x.mean(0)), ROWS)
    planned(normal(20, 96))
    with caplog.at_level(logging.INFO, "clplan.build"):
        for n in (21, 3, 50, 2):
            planned(normal(n, 96))
    assert not caplog.records


@pytest.mark.parametrize("function", [layer, lambda x: layer(x)[: len(x)]])
def test_all_sizes_share_each_packing_and_one_arena(plan, normal, function):
    planned = plan(function, ROWS, pin={"matmul": "blocked"})
    kernel = planned.at(n=64).candidates(0).query("kernel.str.endswith('packed')")["kernel"].iloc[0]
    planned = plan(function, ROWS, pin={"matmul": kernel})
    fixed = planned.at(n=40)
    assert_close(fixed(x := normal(40, 96)), expected(x))
    for n in (300, 7, 64, 65, 299):
        assert_close(planned(x := normal(n, 96)), expected(x))
    packed = [
        each for each in planned._setting.weights._stored.values() if "panels" in each.buffers
    ]
    assert len(packed) == 2
    assert planned._engine._arena.size_bytes <= 2 * 384 * 192 * 4


def test_a_row_streams_weights_that_no_cache_holds(calibrated, normal, monkeypatch):
    monkeypatch.setattr(type(calibrated), "uncached_share", lambda *_: 1.0)
    w, x = normal(1024, 2048), normal(1, 1024)
    planned = pl.plan(lambda x: x @ w, pl.Spec(("n", 1024)), device="cpu")
    assert_close(planned(x), x.astype(float) @ w)
    (choice,) = planned._engine._sizes[1,].runner.schedule.choices
    assert choice.chosen.candidate.streams()


def test_joined_weights_are_held_once(plan, normal):
    ws = [normal(96, 8) for _ in range(3)]
    planned = pl.plan(
        lambda x: sum(np.tanh(x @ w * 1) for w in ws[:1]) * (x @ ws[1]) * (x @ ws[2]),
        ROWS,
        device=Steady(MADE_UP_GPU),
    )
    (joined,) = (
        x.value for x in planned._engine._graph.nodes if x.value is not None and x.shape[-1] > 8
    )
    views = [x.value for x in planned._source.graph.nodes if x.value is not None]
    assert sum(np.shares_memory(joined, each) for each in views) == joined.shape[1] // 8
    assert all(np.array_equal(a, b) for a, b in zip(views, ws, strict=True))


def test_what_depends_on_the_sizes_names_at(plan, normal):
    planned = plan(lambda x: x.sum(1), pl.Spec(("batch", "the length")))
    for ask in (lambda: planned.predicted_s, lambda: planned.peak_bytes, planned.explain):
        with pytest.raises(pl.PlannerError, match=r"plan\.at\(batch=\.\.\., \*\*\{'the length'"):
            ask()
    assert "batch, the length" in repr(planned)
    partly = planned.at(batch=2)
    assert_close(partly(x := normal(2, 5)), x.sum(1))
    assert partly.at(**{"the length": 5}).predicted_s > 0
    assert list(planned.profile(x)["key"]) == list(planned.report(x).steps["key"])
    for sizes, words in [({"n": 1}, "Unknown open size 'n'"), ({"batch": -1}, "isn't a size")]:
        with pytest.raises(pl.PlannerError, match=words):
            planned.at(**sizes)
    with pytest.raises(pl.PlannerError, match="fixed shapes"):
        pl.estimate_graph_cost(np.exp, ROWS)


@pytest.mark.parametrize(
    ("function", "shapes", "words"),
    [
        (
            lambda x, y: x + y,
            ["n", "n"],
            r"'n' is 3 in the argument 0 \(x\), and 4 in the argument 1 \(y\)",
        ),
        (
            lambda x, y: x + y,
            ["n", "m"],
            r"n == m to broadcast.*3 in the argument 0.*4 in the argument 1",
        ),
        (lambda x, y: x.reshape(-1, 2), ["n", "m"], "to reshape .* n is 3"),
        (lambda x, y: x[3] + y, ["n", "m"], "to take the index 3"),
        (lambda x, y: y[4:].max(), ["n", "m"], "to find the max"),
    ],
)
def test_sizes_that_do_not_suit_are_refused(plan, normal, function, shapes, words):
    planned = plan(function, *map(pl.Spec, shapes))
    with pytest.raises(pl.PlannerError, match=words):
        planned(normal(3), normal(4))
    with pytest.raises(pl.PlannerError, match=r"has the shape \(3, 1\)"):
        planned(normal(3, 1), normal(3))


def test_a_mistake_shows_while_planning(plan):
    with pytest.raises(pl.PlannerError, match="96 columns and the second has 192"):
        plan(lambda x: x @ W.T, ROWS)


def swallowing(x):
    try:
        return x * int(x.shape[0])
    except Exception:
        return x


@pytest.mark.parametrize(
    "function",
    [
        lambda x: x / len(x),
        lambda x: x + np.arange(x.shape[0], dtype=np.float32)[:, None],
        lambda x: np.tril(np.ones((x.shape[0],) * 2, np.float32)) @ x,
        lambda x: -x if x.shape[0] == 1 else x,
        lambda x: x * {1: 2, 3: 5}.get(x.shape[0], 7),
        lambda x: x * (x.shape[0] in {3}),
        lambda x: x * len(f"{x.shape[0]}"),
        lambda x: x + W.T[: x.shape[0]],
        lambda x: sum(row for row in x),
        lambda x: np.squeeze(x),
        lambda x: x * [2, 3][isinstance(x.shape[0] + 0.5, float) and x.shape[0] > 2],
        swallowing,
    ],
)
def test_code_that_reads_a_size_is_planned_for_each(plan, normal, function):
    planned = plan(function, ROWS)
    for n in (3, 1, 12, 3):
        assert_close(planned(x := normal(n, 96)), function(x))


def test_such_a_plan_cannot_be_saved_but_its_sizes_can(plan, normal, tmp_path):
    planned = plan(lambda x: x / len(x), ROWS)
    with pytest.raises(pl.PlannerError, match=r"reads a size as a number.*plan\.at"):
        planned.save(tmp_path / "open.plan")
    assert not list(tmp_path.iterdir())
    assert_close(pickle.loads(pickle.dumps(planned.at(n=4)))(x := normal(4, 96)), x / 4)


def test_sizes_compute_as_python_numbers(plan, normal):
    def function(x):
        n, k = x.shape
        assert n >= 0
        assert x.shape == (x + 1).shape
        return x / n**0.5, x * np.sqrt(n), np.where(n > 2, x, 0), x.reshape(n * 2, k // 2)[n - 1], n

    planned = plan(function, ROWS)
    assert "on its own" not in repr(planned)
    for n in (2, 5):
        for got, wanted in zip(planned(x := normal(n, 96)), function(x), strict=True):
            np.testing.assert_allclose(got, wanted, 1e-6, strict=True)


def test_saved_and_pickled_plans_give_the_same_bits(calibrated, normal, tmp_path):
    planned = OpenProgram(3).check("cpu", calls=1)
    planned.save(tmp_path / "open.plan")
    for other in (pl.load(tmp_path / "open.plan"), pickle.loads(pickle.dumps(planned))):
        for shape in ((1, 5, 8), (9, 2, 8)):
            arrays = normal(*shape), normal(*shape)
            assert all(map(np.array_equal, other(*arrays), planned(*arrays)))
    with pytest.warns(pl.PlannerWarning, match="planned again"):
        elsewhere = pl.load(tmp_path / "open.plan", device="host")
    assert_close(elsewhere(*arrays)[0], planned(*arrays)[0].astype(float))


def test_threads_share_it_at_different_sizes(plan, normal):
    planned, arrays = plan(layer, ROWS), [normal(n, 96) for n in range(1, 90, 3)] * 3

    def run(x):
        return planned(x) if len(x) % 2 else planned(planned.put(x)).get()

    with ThreadPoolExecutor(4) as pool:
        for x, y in zip(arrays, pool.map(run, arrays), strict=True):
            assert_close(y, expected(x))


def test_device_results_of_many_sizes_stay_whole(plan, normal):
    planned, arrays = plan(layer, ROWS), [normal(n, 96) for n in (5, 6, 5, 200, 6, 3000, 5)]
    for x, y in [(x, planned(planned.put(x))) for x in arrays]:
        assert_close(y.get(), expected(x))
        assert planned(x, out=(out := np.empty_like(x))) is out


def test_an_index_is_checked_against_the_size_of_its_call(plan, normal):
    planned = plan(lambda x, i: x[i * 1] + x[[4]], ROWS, pl.Spec(1, "int64"))
    index = planned.put(np.array([6]))
    planned(planned.put(normal(6, 96)), index)
    assert_close(planned(x := normal(7, 96), np.array([6])), x[[6]] + x[[4]])
    with pytest.raises(pl.PlannerError, match="index 6 is out of range for an axis of length 6"):
        planned.finish()
    with pytest.raises(pl.PlannerError, match="index 4 is out of range for an axis of length 2"):
        planned(x[:2], np.array([0]))


def test_the_limit_on_memory_holds_at_each_size(plan, normal):
    planned = plan(layer, ROWS, memory_limit=2**20)
    for n in (300, 3, 370):
        assert_close(planned(x := normal(n, 96)), expected(x))
        assert planned._engine._arena.size_bytes + 2 * x.nbytes + 2 * W.nbytes <= 2**20
    with pytest.raises(pl.PlannerError, match="memory_limit"):
        planned(normal(5000, 96))


def test_a_kernel_that_fails_at_a_new_size_gives_way(plan, normal, monkeypatch):
    planned, twin, bind = plan(lambda x: x @ W, ROWS), plan(lambda x: x @ W, ROWS), Session.bind
    twin(normal(63, 96))  # A plan from `at` may choose otherwise, since it spares no packing.
    chosen = twin._engine._sizes[63,].runner.home.launches[-1].launch.kernel

    def failing(self, launch, *rest):
        if launch.kernel == chosen:
            raise KernelError("It is broken.", chosen.key)
        return bind(self, launch, *rest)

    monkeypatch.setattr(Session, "bind", failing)
    assert_close(planned(x := normal(63, 96)), x.astype(float) @ W)
    assert list(planned._engine._drafts.failures) == [chosen.key]


def test_a_plan_is_inlined_with_its_conditions(plan, normal):
    inner = plan(lambda x, scale: layer(x).reshape(-1, 192) * scale / x.shape[0], ROWS, 1.0)
    reading = plan(lambda x: x / len(x), ROWS)
    outer = plan(lambda y, s: reading(inner(y[1:], s * 2).reshape(2, -1, 96).sum(1)), ROWS, 1.0)
    assert "on its own" not in repr(outer)
    x = normal(5, 96)
    assert_close(outer(x, 3.0), (expected(x[1:]) * 6 / 4).reshape(2, -1, 96).sum(1) / 2)
    with pytest.raises(pl.PlannerError, match="to reshape"):
        outer(x[:4], 3.0)
    with pytest.raises(pl.PlannerError, match="is float64, and the plan is for float32"):
        plan(lambda y: inner(y, 1.0), x.astype(float))


def test_a_dropped_plan_is_freed_at_once(plan, normal):
    gc.collect()
    gc.disable()
    try:
        planned = plan(layer, ROWS)
        planned(normal(9, 96))
        held = list(map(weakref.ref, planned._setting.weights._stored.values()))
        del planned
        assert held
        assert all(each() is None for each in held)
    finally:
        gc.enable()


def test_weights_outlive_a_plan_that_is_dropped_while_it_runs(plan, normal):
    w, x = normal(2048, 2048), normal(3, 2048)
    planned = plan(lambda x: x @ w.T @ w.T @ w.T, x, pin={"matmul": "dots"})
    expected, given = planned(x), planned.put(x)
    results = [planned(given) for _ in range(5)]
    del planned
    [np.ones_like(w) for _ in range(3)]
    assert all(np.array_equal(each.get(), expected) for each in results)
