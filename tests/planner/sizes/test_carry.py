import pickle
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import planner as pl
from kernels_cl.runtime.executable import Executable
from planner.execution import state
from tests.helpers import assert_close

pytestmark = pytest.mark.filterwarnings("ignore::planner.PlannerWarning")
W = np.random.default_rng(1).standard_normal((16, 16), np.float32) / 4
ROWS = np.linspace(1, 2, 80, dtype=np.float32)[:, None]
X, PAST = pl.Spec(("n", 16)), pl.Spec(("past", 16))


def attend(x, past):
    now = np.concatenate([past, x @ W])
    return np.tanh(x @ now.T) @ now, now


def by_heads(x, past):
    now = np.concatenate([past, (x @ W).reshape(-1, 2, 8).transpose(1, 2, 0)], 2)
    return np.tanh(now).sum(2), now


def sliding(x, past):
    now = np.concatenate([past, x])[-5:]
    return now.sum(0), now


def reading(x, past):
    now = np.concatenate([past, x * len(past)])
    return now, now


@pytest.mark.parametrize("device", ["cpu", "host", ["cpu", "host"]])
@pytest.mark.parametrize("step", [attend, by_heads, sliding, reading])
def test_a_cache_grows_as_in_numpy(plan, normal, step, device):
    shape = (2, 8, "past") if step is by_heads else ("past", 16)
    planned = plan(step, X, pl.Spec(shape), carry={1: 1}, device=device)
    for _ in range(2):
        past = np.zeros([0 if n == "past" else n for n in shape])
        for n in (3, 1, 1, 1, 0, 56, 1, 1, 1, 1, 40):
            wanted, past = step((x := normal(n, 16)).astype(float), past)
            got = planned(planned.put(x) if n == 1 else x)
            np.testing.assert_allclose(np.asarray(got), wanted, 1e-4, 1e-3)
        assert_close(planned.state()[0], past)
        planned.reset()


def test_appending_writes_only_what_is_appended(plan, normal, monkeypatch):
    planned = plan(attend, X, PAST, carry={1: "past"})
    steps = planned.at(n=1, past=500)._schedule.program.steps
    assert max(step.problem.operands["out"].size for step in steps) == 501
    moves, copy = [], state.copy_between
    monkeypatch.setattr(state, "copy_between", lambda *a: moves.append(a[-1].out.size) or copy(*a))
    for _ in range(600):
        planned(normal(1, 16))
    assert 0 < sum(moves) < 4 * 600 * 16
    assert len(planned._engine._sizes) < 12


def test_a_cache_that_grows_keeps_its_launches(plan, normal, monkeypatch):
    planned, past = plan(by_heads, X, pl.Spec((2, 8, "past")), carry={1: 1}), np.zeros((2, 8, 0))
    bound, bind = [], Executable.__init__
    monkeypatch.setattr(Executable, "__init__", lambda *given: bound.append(bind(*given)))
    for n in (260, *[1] * 100):
        wanted, past = by_heads((x := normal(n, 16)).astype(float), past)
        np.testing.assert_allclose(planned(x), wanted, 1e-4, 1e-3)
    assert len(bound) < 20


def test_a_call_that_was_foreseen_is_checked_like_any_other(plan, monkeypatch):
    def step(tokens, past):
        places = np.arange(past.shape[0], past.shape[0] + tokens.shape[0], like=tokens)
        now = np.concatenate([past, pl.take(W, tokens, 0) * pl.take(ROWS, places, 0)])
        return now.sum(0), now

    planned, past = plan(step, pl.Spec("n", "int64"), PAST, carry={1: 1}), np.zeros((0, 16))
    foreseen, append = [], state.State.append
    monkeypatch.setattr(state.State, "append", lambda *x: foreseen.append(append(*x)))

    def go(*lengths):
        nonlocal past
        for tokens in map(np.arange, lengths):
            past = np.concatenate([past, W[tokens] * ROWS[len(past) :][: len(tokens)]])
            assert_close(planned(tokens), past.sum(0))

    go(16, 16, 16, 1, 1, 1, 1, 1, 1, 2, 1, 1, 1)
    assert len(foreseen) >= 4
    for wrong, words in (([16], "index 16"), ([1.0], "float64"), ([[1]], "shape")):
        with pytest.raises(pl.PlannerError, match=words):
            planned(np.array(wrong))
        go(1, 1, 1)
    planned.reset(past := -past.astype(np.float32))
    go(*[1] * (len(ROWS) - len(past)))
    with pytest.raises(pl.PlannerError, match=str(len(ROWS))):
        planned(np.arange(1))
    assert_close(planned.state()[0], past)


def test_parameters_are_carried_in_their_containers(plan, normal):
    def train(params, x, rate):
        error = x @ params["w"] + params["b"][0] - 1
        new = {"w": params["w"] - rate * x.T @ error, "b": [params["b"][0] - rate * error.sum(0)]}
        return new, (error * error).mean()

    params, x = {"w": normal(4, 2), "b": [normal(2)]}, normal(8, 4)
    planned = plan(train, params, x, 0.1, carry={0: "params"})
    assert planned.state() == (None,)
    assert planned(x, 0.0) == 1
    planned.reset(params=params)
    for rate in (0.01, 0.02, 0.05):
        params, loss = train(params, x, rate)
        assert_close(planned(x, rate=rate), np.float64(loss))
    assert_close(planned.state()[0]["b"][0], params["b"][0].astype(float))


def test_values_may_change_places_and_leave_no_result(plan):
    one = pl.Spec((), "int64")
    planned = plan(lambda a, b: (b, a + b), one, one, carry={0: 0, 1: 1})
    planned.reset(0, 1)
    assert [planned() for _ in range(10)] == [None] * 10
    assert planned.state() == (55, 89)


def test_a_dict_s_entries_are_carried_by_name(plan, normal):
    planned = plan(lambda x, h: {"h": h + x, "y": h, "z": -h}, X, X, carry={"h": "h"})
    planned(x := normal(3, 16))
    assert {name: y.tolist() for name, y in planned(x).items()} == {
        "y": x.tolist(),
        "z": (-x).tolist(),
    }
    with pytest.raises(
        pl.PlannerError, match=r"'n' is 2 in the argument 0 \(x\), and 3 in the carried.*reset"
    ):
        planned(x[:2])
    planned.reset()
    assert not planned(x[:2])["y"].any()


@pytest.mark.parametrize("on_device", [False, True])
def test_only_a_call_that_succeeds_changes_the_state(plan, normal, tmp_path, on_device):
    def step(i, past, total):
        row = pl.take(W, i * 1, 0)
        return row, np.concatenate([past, row]), total + row.sum()

    planned = plan(step, pl.Spec("n", "int64"), PAST, pl.Spec(()), carry={1: 1, 2: 2})
    put = planned.put if on_device else np.asarray
    planned(good := put(np.array([1, 2])))
    (
        planned.profile(good),
        planned.report(good, exhaustive=True),
        planned.trace(tmp_path / "t", good),
    )
    planned.at(n=2, past=2).candidates(measure=True)
    for bad, options in [([16], {}), ([1.0], {}), ([[1]], {}), ([1], {"out": normal(3, 16)})]:
        with pytest.raises(pl.PlannerError):
            planned(put(np.array(bad)), **options)
    with pytest.raises(pl.PlannerError, match="carried input 1"):
        planned.reset(normal(2, 3))
    planned(put(np.array([3])))
    past, total = planned.state()
    assert np.array_equal(past, W[1:4])
    assert_close(total, W[1:4].sum(dtype=float))


def test_first_values_are_copied(plan, normal):
    planned, first = plan(attend, X, PAST, carry={1: 1}), normal(16, 7).T
    wanted = attend(x := normal(1, 16), first.astype(float))[0]
    for given in (first.copy(), planned.put(first)):
        planned.reset(given)
        given.fill(0)
        assert_close(planned(x), wanted)


def test_a_copy_goes_on_from_the_same_state(plan, normal):
    planned = plan(attend, X, PAST, carry={1: 1})
    planned(normal(5, 16))
    copy, x = pickle.loads(pickle.dumps(planned)), normal(1, 16)
    assert np.array_equal(copy(x), planned(x))
    fixed = pickle.loads(pickle.dumps(planned.at(n=1, past=4)))
    assert_close(fixed(x), attend(x.astype(float), np.zeros((4, 16)))[0])
    with pytest.raises(pl.PlannerError, match=r"\(5, 16\), and the plan is for \(4, 16\).*reset"):
        fixed(x)


def test_threads_take_turns(plan):
    planned = plan(lambda x, past: np.concatenate([past, x]), X, PAST, carry={0: 1})
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(planned, (np.full((1 + n % 3, 16), n, np.float32) for n in range(90))))
    assert np.bincount(planned.state()[0][:, 5].astype(int)).tolist() == [1, 2, 3] * 30


@pytest.mark.parametrize(
    ("past", "carry", "words"),
    [
        (pl.Spec((3, 16)), {1: 1}, "name a size that grows"),
        (pl.Spec(("past", 16), "float16"), {1: 1}, "is float16"),
        (PAST, {2: 1}, "Unknown output to carry 2"),
        (PAST, {1: "cache"}, "Unknown input to carry 'cache'"),
        (PAST, {0: 1, 1: 1}, "two outputs"),
        (PAST, "auto", "Only an ONNX model"),
        (1.0, {1: 1}, "only arrays are carried"),
    ],
)
def test_a_wrong_pairing_is_refused(plan, past, carry, words):
    with pytest.raises(pl.PlannerError, match=words):
        plan(attend, pl.Spec((1, 16)), past, carry=carry)
