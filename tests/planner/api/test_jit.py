import pickle
from collections import namedtuple
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import planner as pl
from tests.helpers import assert_close

pytestmark = pytest.mark.usefixtures("calibrated")
Pair = namedtuple("Pair", "first second")


def counted(function, **options):
    traces = []

    def traced(*args, **keywords):
        traces.append(1)
        return function(*args, **keywords)

    traced.__wrapped__ = function
    return pl.jit(traced, device="cpu", **options), traces


def adam(state, rate, t, *, beta=0.9):
    mean = beta * state["m"] + (1 - beta) * state["g"][0]
    return {"w": state["w"] - rate / (1 - beta**t) * mean, "more": [Pair(mean, None), t + 1]}


def test_containers_keywords_and_numbers_are_planned_once(normal):
    step, traces = counted(adam)
    state = {"w": normal(5, 3), "m": normal(5, 3), "g": [normal(5, 3)]}
    for rate, t, beta in [(0.1, 1, 0.9), (0.01, 7, 0.999), (-0.0, 2, 0.5)]:
        got, wanted = (each(state, rate, t=t, beta=beta) for each in (step, adam))
        np.testing.assert_allclose(got["w"], wanted["w"], 1e-6, strict=True)
        assert (type(got["more"]), got["more"][0].second, got["more"][1]) == (list, None, t + 1)
    assert len(traces) == 1


def test_plan_takes_them_too(plan, normal):
    state = {"w": normal(5, 3), "m": normal(5, 3), "g": [normal(5, 3)]}
    planned = plan(lambda state, rate, t: {"a": [adam(state, rate, t)["w"]]}, state, t=1, rate=0.5)
    for each in (planned, pickle.loads(pickle.dumps(planned))):
        out = {"a": [np.empty((5, 3), np.float32)]}
        assert each(state, 1, t=3, out=out)["a"][0] is out["a"][0]
        assert_close(out["a"][0], adam(state, 1, 3)["w"].astype(float))
    wrong = {
        "isn't nested as it was planned": (state | {"g": state["w"]}, 1, 1),
        r"state\['g'\]\[0\] has the shape \(3,\)": (state | {"g": [normal(3)]}, 1, 1),
        "is a float, and the plan is for a Python int": (state, 1, 1.5),
        "numbers fails": (state, 1, 0),
        "also needs t": (state, 1),
    }
    for words, args in wrong.items():
        with pytest.raises(pl.PlannerError, match=words):
            planned(*args)
    with pytest.raises(pl.PlannerError, match="Unknown option 'efort'"):
        plan(lambda x: x, normal(3), efort="estimate")
    with pytest.raises(pl.PlannerError, match="Pair that can't be saved"):
        pickle.dumps(plan(lambda x: Pair(x, x), normal(3)))


@pytest.mark.parametrize("dtype", ["float16", "float32", "int8", "bool"])
@pytest.mark.parametrize("number", [3, 0.1, True])
def test_a_number_yields_to_the_array_as_in_numpy(dtype, number):
    def function(x, s):
        return x * s, np.where(x > s, s, x), np.maximum(x, -s * 2)

    x = np.array([0, 1, 5], dtype)
    for got, wanted in zip(
        pl.jit(function, device="host")(x, number), function(x, number), strict=True
    ):
        np.testing.assert_array_equal(got, wanted, strict=True)


def test_a_number_that_the_type_cannot_hold_is_refused():
    add = pl.jit(lambda x, n: x + 2**n, device="cpu")
    assert add(np.int8([1]), 6) == 65
    for n in (7, -1):
        with pytest.raises(pl.PlannerError, match="can't be int8"):
            add(np.int8([1]), n)


def test_static_arguments_are_planned_for(normal):
    def function(x, axis, name="sum", negate=False):
        y = getattr(x, name)(axis)
        return -y if negate else y

    (jitted, traces), x = counted(function, static_argnames=("axis", "negate")), normal(3, 4)
    for args, keywords in [
        ((0,), {}),
        (((0, 1), "max"), {}),
        ((), {"axis": 1, "negate": True}),
    ] * 2:
        assert_close(jitted(x, *args, **keywords), function(x.astype(float), *args, **keywords))
    assert len(traces) == 3
    with pytest.raises(pl.PlannerError, match="static_argnames"):
        pl.jit(function)(x, 0)
    with pytest.raises(pl.PlannerError, match="'axes', which is no parameter"):
        pl.jit(function, static_argnames="axes")
    with pytest.raises(pl.PlannerError, match="Unknown option of jit 'efort'"):
        pl.jit(efort="estimate")


def test_sizes_that_change_are_left_open(normal):
    jitted, traces = counted(lambda x, y: [np.tanh(x) + y])
    first = jitted(x := normal(4, 3), x)[0]
    for n in (5, 0, 1, 77):
        assert_close(jitted(a := normal(n, 3), a)[0], np.tanh(a.astype(float)) + a)
    assert len(traces) == 2
    assert np.array_equal(jitted(x, x)[0], first)
    assert_close(jitted(x, x[:1])[0], np.tanh(x.astype(float)) + x[:1])
    assert jitted(x.astype(float), x)[0].dtype == np.float64
    with pytest.raises(pl.PlannerError, match="don't broadcast"):
        jitted(x, x[:2])


@pl.jit(device="cpu")
def doubled(x):
    """Twice `x`."""
    return x * 2


def test_it_is_a_function_like_any_other(plan, normal):
    class Scaler:
        factor = 3

        @pl.jit
        def scale(self, x):
            return doubled(x) * self.factor

    x = normal(6)
    assert (doubled.__name__, doubled.__doc__) == ("doubled", "Twice `x`.")
    assert np.array_equal(Scaler().scale(x), x * 2 * 3)
    assert np.array_equal(pickle.loads(pickle.dumps(pl.jit(np.negative)))(x), -x)
    assert np.array_equal(doubled(plan(np.exp, x).put(x)).get(), x * 2)
    with ThreadPoolExecutor(4) as pool:
        assert [y.sum() for y in pool.map(doubled, map(np.ones, range(30)))] == [*range(0, 60, 2)]
