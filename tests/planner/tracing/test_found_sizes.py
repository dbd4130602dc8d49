"""Sizes that depend on values."""

import pickle

import numpy as np
import optree
import pytest

import planner as pl
from planner import PlannerError

pytestmark = pytest.mark.usefixtures("calibrated")


def _assigned(x):
    y = x.copy()
    y[x > 0] = np.cumsum(x[x > 0])
    y[:, x[0] < 0] *= 2
    return y


def _written(x):
    kept = x[x > 0]
    kept += 1
    kept[:1] = 7
    kept *= 2
    return kept, kept.sum(), x


def _as_a_number(x):
    kept = x[x > 0]
    return np.ones(len(kept), np.float32) + kept, np.stack([x.sum()] + [2 * each for each in kept])


def _groups(x):
    labels = np.clip(np.rint(x[:, 0]), -1, 1)
    return [x[labels == each].mean(0) for each in np.unique(labels)]


def _twice(x):
    first = np.tanh(x @ x.T)[x[:, 0] > 0]
    return first[first[:, 1] > 0] @ x


PROGRAMS = {
    "returned": lambda x: x[x > 0],
    "rows": lambda x: x[x[:, 0] > 0] @ x.T,
    "columns": lambda x: x[:, x[0] > 0] * 2,
    "with a slice": lambda x: {"a": np.exp(x[x[:, 1] < 0, 1:]), "b": x + 1},
    "sorted": lambda x: np.sort(x[x > 0])[::-1],
    "joined": lambda x: np.concatenate([x[x > 0], x[x < -1], x[0]]),
    "two with one mask": lambda x: np.stack([x[x > 0], (x * x)[x > 0]]),
    "its size": lambda x: x * x[x > 0].size,
    "softmax": lambda x: pl.softmax(x[x[:, 0] > 0]),
    "nonzero": lambda x: np.nonzero(x > 0.5),
    "as an index": lambda x: x[np.where(x > 0.5)],
    "argwhere": lambda x: np.argwhere(x > 0.5),
    "flatnonzero": lambda x: np.flatnonzero(np.rint(x)),
    "compress": lambda x: (np.compress(x[:3, 0] > 0, x, 0), np.extract(x > 0, x * 3)),
    "unique": lambda x: np.unique(np.where(x > 1, np.nan, np.rint(2 * x)), True, True, True),
    "unique of a selection": lambda x: np.unique(np.rint(x[x > 0]), return_counts=True),
    "bincount": lambda x: np.bincount(np.abs(3 * x).astype(np.int32).ravel()),
    "weighted": lambda x: np.bincount((x[x > 0] * 3).astype(np.int64), x[x > 0]).astype(float),
    "assigned": _assigned,
    "written into": _written,
    "as a number": _as_a_number,
    "groups": lambda x: tuple(_groups(x)),
    "twice": _twice,
}


def _check(got, wanted):
    (ours, nesting), (theirs, planned) = map(optree.tree_flatten, (got, wanted))
    assert nesting == planned
    for a, b in zip(ours, theirs, strict=True):
        a = a if isinstance(a, np.ndarray) else a.get()
        assert (a.shape, a.dtype) == (np.shape(b), b.dtype)
        np.testing.assert_allclose(a, b, rtol=1e-5, atol=1e-5)


@pytest.mark.parametrize("name", PROGRAMS)
def test_they_match_numpy_at_each_length(name, normal):
    function, x = PROGRAMS[name], normal(6, 5)
    plan = pl.plan(function, x, effort="estimate")
    for each in (x, normal(6, 5), np.abs(x) + 1, -np.abs(x) - 0.1, x):
        _check(plan(each), function(each))
    _check(plan(plan.put(x)), function(x))


@pytest.mark.parametrize("name", ["rows", "unique", "as a number", "twice", "bincount"])
def test_beside_open_sizes_and_under_jit(name, normal):
    function = PROGRAMS[name]
    for plan in (pl.plan(function, pl.Spec(("n", 5))), pl.jit(function)):
        for x in (normal(6, 5), normal(9, 5), normal(2, 5)):
            _check(plan(x), function(x))


def test_one_that_meets_a_fixed_size_is_checked():
    x, three = np.arange(6, dtype=np.float32), np.ones(3, np.float32)
    plan = pl.plan(lambda x: x[x > 2] + three, x)
    assert plan(x).tolist() == [4, 5, 6]
    assert "bound" in repr(plan)
    with pytest.raises(PlannerError, match=r"selected0 == 3.*selected0 is 4"):
        plan(x + 1)


def test_the_wait_is_a_priced_step_and_predictions_name_their_bound(normal):
    x = normal(40, 25)
    plan = pl.plan(lambda x: np.exp(x[x > 0]) * x[x > 0][::-1], x)
    (wait,) = plan.explain().query("op == 'wait'").itertuples()
    assert wait.key == "selected0, priced at its bound of 1000"
    assert 0 < wait.predicted_s < plan.predicted_s
    assert len(plan.sweep()) == 1
    (wait,) = plan.profile(x).query("op == 'wait'").itertuples()
    assert wait.key == f"selected0 = {(x > 0).sum()}"
    assert wait.measured_s > 0
    assert "wait" in repr(plan.report(x))


def test_a_reduced_selection_needs_no_wait(normal):
    plan = pl.plan(lambda x: np.log(x[x > 0]).mean(), normal(9))
    assert "wait" not in set(plan.explain()["op"])


def test_what_the_size_needs_is_computed_once(normal):
    plan = pl.plan(lambda x: (y := x @ x.T)[y > 0], normal(20, 30))
    assert list(plan.explain()["op"]).count("matmul") == 1


def test_they_pickle_and_are_inlined(normal):
    x, function = normal(6, 5), PROGRAMS["twice"]
    plan = pickle.loads(pickle.dumps(pl.plan(function, x)))
    _check(plan(x), function(x))
    outer = pl.plan(lambda x: (plan(x), plan(-x).sum(0)), x)
    _check(outer(x), (function(x), function(-x).sum(0)))


def test_out_must_have_the_length():
    x = np.arange(4.0)
    plan, out = pl.plan(lambda x: x[x > 1], x), np.empty(2)
    assert plan(x, out=out) is out
    assert out.tolist() == [2, 3]
    with pytest.raises(PlannerError, match="shape"):
        plan(x + 1, out=out)


def test_one_that_is_read_as_a_number_is_timed_but_not_predicted_or_saved(normal):
    plan = pl.plan(_as_a_number, x := normal(3, 2))
    assert "each planned on its own" in repr(plan)
    assert len(plan.profile(x))
    with pytest.raises(PlannerError, match="can't be predicted"):
        plan.explain()
    with pytest.raises(PlannerError, match="can't be saved"):
        pickle.dumps(plan)


def test_where_they_are_refused(normal):
    x = normal(4)
    with pytest.raises(PlannerError, match="in a loop or a branch"):
        pl.plan(lambda x: pl.fori_loop(0, 2, lambda _, y: y + np.sort(y[y > 0]).sum(), x), x)
    with pytest.raises(PlannerError, match="carry="):
        pl.plan(lambda x, y: (x[x > 0], y + x), x, x, carry={1: 1})
    with pytest.raises(NameError):
        pl.plan(lambda x: np.sort(x[x > 0]) + eval("misspelt"), x)
    with pytest.raises(PlannerError, match="out of range"):
        pl.plan(np.bincount, np.array([1, 2]))(np.array([1, -2]))
