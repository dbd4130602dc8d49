"""Loops, branches, steps on the host, writes in place, and random numbers."""

import pickle

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import stats

import planner as pl
from tests.helpers import assert_close, run_python
from tests.planner.hazards import check_order

pytestmark = [
    pytest.mark.usefixtures("calibrated"),
    pytest.mark.filterwarnings("ignore::costmodels.PlannerWarning"),
]


def planned(function, *arrays, device="cpu", **options):
    return pl.plan(function, *arrays, effort="estimate", device=device, **options)


def assert_as_python(program, *arrays, **options):
    plan = planned(program, *arrays, **options)
    for _ in range(2):
        np.testing.assert_allclose(
            plan(*arrays), program(*arrays), rtol=2e-4, atol=2e-5, strict=True
        )
    return plan


def heat(_, u):
    u[1:-1, 1:-1] = 0.25 * (u[2:, 1:-1] + u[:-2, 1:-1] + u[1:-1, 2:] + u[1:-1, :-2])
    return u


def rows(x):
    def turn(i, state):
        state["y"][i] = x[i] * i * 0.5 + state["total"]
        return {"y": state["y"], "total": state["total"] + x[i].sum()}

    return pl.fori_loop(1, len(x), turn, {"y": np.zeros_like(x), "total": 0.0})["y"]


def halving(x):
    y, turns = pl.while_loop(
        lambda s: abs(s[0]).max() > 0.1, lambda s: (s[0] / 2, s[1] + 1), (x, 0)
    )
    return y + turns


def nested(x):
    def turn(i, y):
        return pl.cond(i % 2 == 0, lambda y: pl.fori_loop(0, i, heat, y), lambda y: -y, y)

    return pl.fori_loop(0, 5, turn, x)


W = np.random.default_rng(0).standard_normal((9, 9)).astype("float32") / 3
PROGRAMS = {
    "even turns": lambda x: pl.fori_loop(0, 4, heat, x),
    "odd turns": lambda x: pl.fori_loop(0, 5, heat, x) + x,
    "no turn": lambda x: pl.fori_loop(0, (x.max() > 99).astype(int), heat, x),
    "an index and a number": rows,
    "a test": halving,
    "a test that fails at once": lambda x: halving(x * 0),
    "nested": nested,
    "weights": lambda x: pl.fori_loop(0, 3, lambda i, y: np.tanh(y @ W.T + x * 2), x),
    "swapped": lambda x: pl.fori_loop(0, 3, lambda i, s: (s[1], s[0] + s[1]), (x, x.T.T))[0],
    "the host inside": lambda x: pl.fori_loop(
        0, 2, lambda i, y: np.fft.irfft(np.fft.rfft(y), 9) * 2, x
    ),
    "a branch that would raise": lambda x: pl.cond(
        x.max() > 99, lambda: x[x.argmax() + 99], lambda: x[0]
    ),
}


@pytest.mark.parametrize("device", ["cpu", "host"])
@pytest.mark.parametrize("name", PROGRAMS)
def test_a_program_does_what_it_does_in_python(normal, name, device):
    assert_as_python(PROGRAMS[name], normal(7, 9), device=device)


@pytest.mark.parametrize("name", ["nested", "weights", "the host inside"])
def test_a_loop_is_saved_explained_and_reported(normal, name):
    def program(x):
        return np.linalg.qr(PROGRAMS[name](x).T)[1]

    plan = planned(program, x := normal(7, 9))
    assert np.array_equal(pickle.loads(pickle.dumps(plan))(x), plan(x))
    steps = plan.report(x).steps.set_index("op")
    assert (steps["device"]["host"], steps["kernel"]["loop"][-6:]) == ("host", "a turn")
    assert "planned once" in plan.why(int(steps["step"]["loop"]))


def test_a_loop_takes_open_sizes_and_counts(normal):
    jitted = pl.jit(lambda x, turns: pl.fori_loop(0, turns, heat, x))
    plan = planned(PROGRAMS["odd turns"], pl.Spec(("n", 9)))
    for turns in (3, 6):
        x = normal(turns, 9)
        assert_close(jitted(x, turns), pl.fori_loop(0, turns, heat, x))
        assert_close(plan(x), PROGRAMS["odd turns"](x))


def test_a_fault_in_a_turn_raises(normal):
    plan = planned(lambda x: pl.fori_loop(0, 9, lambda i, y: y + x[i], x[0]), x := normal(7, 9))
    with pytest.raises(pl.PlannerError, match="index 7 is out of range"):
        plan(x)


def leaks(x):
    kept = []
    pl.fori_loop(0, 2, lambda i, y: kept.append(y + 1) or y, x)
    return kept[0]


def writes_outside(x):
    z = x.copy()
    return pl.fori_loop(0, 2, lambda i, y: heat(i, z), x)


@pytest.mark.parametrize(
    ("program", "advice"),
    [
        (leaks, "kept from inside"),
        (writes_outside, "from outside a loop"),
        (lambda x: pl.fori_loop(0, 2, lambda i, y: y[1:], x), r"float32\[6, 9\] in the place of"),
        (lambda x: pl.fori_loop(0, 2.5, heat, x), "whole numbers"),
        (lambda x: pl.while_loop(lambda y: y > 0, abs, x), "one truth"),
        (lambda x: pl.cond(x[0, 0] > 0, lambda: x, lambda: (x, x)), "in the place of"),
    ],
)
def test_a_wrong_loop_is_refused(program, advice):
    with pytest.raises(pl.PlannerError, match=advice):
        planned(program, pl.Spec((7, 9)))


def test_a_stencil_takes_one_launch_a_turn(normal):
    def written_out(u):
        u = u.copy()
        for turn in range(20):
            heat(turn, u)
        return u

    plan = assert_as_python(written_out, x := normal(30, 40))
    assert len(plan.explain()) == 22
    assert plan.peak_bytes == 3 * x.nbytes
    assert planned(PROGRAMS["odd turns"], x).explain()["kernel"][0].startswith("1 step,")


def test_rows_are_filled_in_place(normal):
    def paths(x):
        y = np.zeros_like(x)
        for row in range(1, len(x)):
            y[row] = y[row - 1] * 0.5 + x[row]
        return y

    plan = assert_as_python(paths, x := normal(20, 50))
    assert (len(plan.explain()), plan.peak_bytes < 2.1 * x.nbytes) == (20, True)


def test_assignments_scans_and_sorts_keep_a_size_open(normal):
    def program(x):
        y = heat(0, heat(0, np.cumsum(np.sort(x, 0), 0)))
        np.add.at(y, x.argmax(0), 1)
        return y

    plan = planned(program, pl.Spec(("n", 9)))
    for rows in (5, 40, 2, 1, 300):
        assert_close(plan(x := normal(rows, 9)), program(x))


_WINDOWS = st.tuples(st.integers(0, 3), st.integers(0, 2), st.sampled_from([1, -1]), st.booleans())
_STATEMENT = st.tuples(
    st.sampled_from("=+cvl"), st.integers(0, 2), _WINDOWS, st.integers(0, 2), _WINDOWS
)


@settings(max_examples=40)
@given(st.lists(_STATEMENT, min_size=2, max_size=9))
def test_random_assignments_views_and_loops(statements):
    def window(array, top, left, step, is_turned):
        return (array.T if is_turned else array)[top : top + 3, left : left + 4][::step]

    def program(x):
        arrays = [x.copy(), x * 2, np.ones_like(x)]
        for kind, to, there, source, here in statements:

            def turn(_, y, there=there, here=here):
                window(y, *there)[...] = window(y, *here) + 1
                return y

            if kind == "=":
                window(arrays[to], *there)[...] = window(arrays[source], *here) + 1
            elif kind == "+":
                window(arrays[to], *there)[...] += window(arrays[source], *here)
            elif kind == "l":
                arrays[to] = pl.fori_loop(0, 3, turn, arrays[source])
            else:
                arrays[to] = arrays[source].copy() if kind == "c" else arrays[source][::-1]
        return np.stack(arrays) if len(statements) % 2 else arrays[0]

    plan = assert_as_python(program, np.arange(36, dtype="float32").reshape(6, 6))
    check_order(plan._schedule.program)


def test_top_k_is_largest_first_and_stable():
    x = np.array([[1, 5, np.nan, 5, -2]], "float32")
    values, places = pl.top_k(x, 3)
    assert places.tolist() == [[2, 1, 3]]
    assert np.array_equal(values, x[:, [2, 1, 3]], equal_nan=True)
    with pytest.raises(pl.PlannerError, match="k=6"):
        pl.top_k(x, 6)


@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize(
    ("draw", "law"), [(pl.random.uniform, "uniform"), (pl.random.normal, "norm")]
)
def test_a_key_gives_the_same_draws_on_each_device(draw, law, dtype):
    on_cpu, on_host = (
        planned(lambda key: draw(key, (300, 400), dtype), 0, device=x) for x in ("cpu", "host")
    )
    first, second = on_cpu(7), on_cpu(8)
    assert (first.dtype, first.tobytes()) == (dtype, on_host(7).tobytes())
    assert first.tobytes() == draw(7, 120_000, dtype).tobytes()
    assert stats.kstest(first.ravel(), law).pvalue > 0.01
    for other in (second, np.roll(first, 1, 0), np.roll(first, 1, 1)):
        assert abs(np.corrcoef(first.ravel(), other.ravel())[0, 1]) < 0.01


def test_code_for_the_array_api_plans():
    script = """
import numpy as np, planner as pl
from scipy import special
x = np.linspace(-2, 3, 12, dtype="float32").reshape(3, 4)
def own(x):
    xp = x.__array_namespace__()
    y = xp.zeros(x.shape, dtype=x.dtype)
    y[1:] = xp.asarray(x)[:-1]
    return xp.concat([y, xp.pow(x, 2)])
for program in (own, lambda x: special.softmax(x, 1), lambda x: special.log_softmax(x, 0)):
    np.testing.assert_allclose(pl.plan(program, x)(x), program(x), rtol=1e-5)
"""
    done = run_python("-c", script, SCIPY_ARRAY_API="1")
    assert done.returncode == 0, done.stderr
