"""Attention: by `pl.attention`, and found where it is written out. Each against float64."""

import itertools
import pickle

import numpy as np
import pytest

import planner as pl
from planner.passes import attention as choosing
from tests.helpers import TOLERANCE, wide

each_way = pytest.mark.parametrize("fused", [True, False])


@pytest.fixture
def planned(plan, monkeypatch):
    """It holds the model's choice, and checks that the plan follows."""

    def planned(function, *args, fused=True, **options):
        monkeypatch.setattr(choosing, "_pays", lambda *_: fused)
        return plan(function, *args, **options)

    return planned


def softmax(x):
    raised = np.exp(x - x.max(-1, keepdims=True))
    return raised / raised.sum(-1, keepdims=True)


def expected(q, k, v, mask=None, causal=False, scale=None):
    """Query by query."""
    q, k, v = wide(q, k, v)
    if q.ndim > 2:
        k, v = (x.repeat(q.shape[-3] // x.shape[-3], -3) for x in (k, v))
    scores = q @ k.swapaxes(-1, -2) * (scale or q.shape[-1] ** -0.5)
    if mask is not None:
        scores = np.where(mask, scores, -np.inf) if mask.dtype == bool else scores + mask
    weights, (queries, keys) = np.zeros_like(scores), scores.shape[-2:]
    for row in np.ndindex(scores.shape[:-1]):
        seen = scores[row][: max(0, row[-1] + keys - queries + 1) if causal else None]
        if (seen != -np.inf).any():
            weights[row][: len(seen)] = softmax(seen)
    return weights @ v


def assert_same(got, wanted, dtype="float32"):
    assert (got.dtype, got.shape) == (dtype, wanted.shape)
    np.testing.assert_allclose(got, wanted, 0, 3 * TOLERANCE[dtype])


def keys_of(plan):
    return plan.explain().query("op == 'attention'")["key"].tolist()


@each_way
@pytest.mark.parametrize("dtype", ["float32", "float16", "float64"])
def test_masks_groups_and_unequal_lengths(planned, normal, fused, dtype):
    rng = np.random.default_rng(0)
    lengths = [(1, 130), (50, 50), (27, 200), (9, 4)]
    for (queries, keys), causal in itertools.product(lengths, (False, True)):
        q, k, v = (
            normal(2, *x, dtype=dtype) for x in [(6, queries, 24), (2, keys, 24), (2, keys, 9)]
        )
        rows = rng.random((6, queries, keys)) < np.linspace(0, 1, queries)[:, None]
        padding = np.where(rng.random((2, 1, 1, keys)) < 0.5, normal(keys), -np.inf).astype(dtype)
        for masks in [(), (rows,), (padding,)] if dtype == "float32" else [(rows,)]:
            plan = planned(
                lambda *x, c=causal: pl.attention(*x, causal=c), q, k, v, *masks, fused=fused
            )
            assert len(keys_of(plan)) == fused
            assert_same(plan(q, k, v, *masks), expected(q, k, v, *masks, causal=causal), dtype)


@pytest.mark.filterwarnings("ignore::planner.PlannerWarning")
@pytest.mark.parametrize("options", [{"device": "host"}, {"passes": []}, {"effort": "exhaustive"}])
def test_it_runs_on_the_host_without_passes_and_after_saving(planned, normal, options):
    q, k, v = normal(3, 40, 16), normal(3, 33, 16), normal(3, 33, 16)
    plan = planned(lambda *x: pl.attention(*x, causal=True, scale=0.3), q, k, v, **options)
    assert keys_of(plan) == ["3×q40 k33 d16 float32 causal"]
    for each in (plan, pickle.loads(pickle.dumps(plan))):
        assert_same(each(q, k, v), expected(q, k, v, causal=True, scale=0.3))


@pytest.mark.parametrize(
    "shapes", [[(5, 300)] * 3, [(4, 8), (0, 8), (0, 3)], [(0, 8), (2, 8), (2, 3)]]
)
def test_on_real_arrays_with_wide_heads_or_none(calibrated, normal, shapes):
    arrays = [normal(*shape) for shape in shapes]
    assert_same(pl.attention(*arrays), expected(*arrays))


@each_way
def test_open_sizes_and_a_carried_cache(planned, normal, fused):
    def step(x, past):
        now = np.concatenate([past, x[:2]], 1)
        return pl.attention(x, now, now, causal=True), now

    specs = pl.Spec((4, "new", 16)), pl.Spec((2, "past", 16))
    plan, x = planned(step, *specs, carry={1: 1}, fused=fused), normal(4, 140, 16)
    assert "on its own" not in repr(plan)
    got = [plan(x[:, a:b]) for a, b in itertools.pairwise([0, 30, 31, 32, 139, 140])]
    assert_same(np.concatenate(got, 1), expected(x, x[:2], x[:2], causal=True))


LOWER = np.tri(20, dtype=bool)
PADDING = np.arange(20) >= np.array([0, 3, 20]).reshape(3, 1, 1)
LEAST = np.finfo(np.float32).min


def by_hand(q, k, v):
    scores = (q / 2) @ (k * 0.5).swapaxes(1, 2)
    raised = np.exp(scores - scores.max(axis=2)[..., None])
    return raised @ v * (1 / raised.sum(2)[:, :, None])


def guarded(q, k, v):
    weights = softmax(np.where(PADDING, q @ k.mT, -np.inf))
    return np.where(np.isnan(weights), 0, weights) @ v


FORMS = {
    "plain": (lambda q, k, v: softmax(q @ k.mT / 4) @ v, ""),
    "by hand": (by_hand, ""),
    "einsum": (
        lambda q, k, v: np.einsum("hqk,hkd->hqd", softmax(np.einsum("hqd,hkd->hqk", q, k)), v),
        "",
    ),
    "causal": (lambda q, k, v: softmax(np.where(LOWER, q @ k.mT, -np.inf)) @ v, " causal"),
    "hiding": (lambda q, k, v: softmax(np.where(~LOWER, -1e9, q @ k.mT)) @ v, " causal"),
    "added": (lambda q, k, v: softmax(LEAST * ~LOWER + q @ k.mT * 0.2) @ v, " causal"),
    "for each head": (
        lambda q, k, v: softmax(np.where(np.stack([LOWER] * 3), q @ k.mT, LEAST)) @ v,
        " causal",
    ),
    "for two of them": (
        lambda q, k, v: softmax(np.where(np.stack([LOWER, LOWER, LOWER.T]), q @ k.mT, LEAST)) @ v,
        " +mask",
    ),
    "hiding nothing": (lambda q, k, v: softmax(q @ k.mT + np.zeros((20, 20), "f")) @ v, ""),
    "not low enough": (lambda q, k, v: softmax(np.where(LOWER, q @ k.mT, -3)) @ v, " +mask"),
    "upper": (lambda q, k, v: softmax(np.where(LOWER.T, q @ k.mT, -np.inf)) @ v, " +mask"),
    "NaN for no keys": (
        lambda q, k, v: softmax(np.where(PADDING, q @ k.mT, -np.inf)) @ v,
        " +mask",
    ),
    "a mean for no keys": (
        lambda q, k, v: softmax(np.where(PADDING, q @ k.mT, -1e9)) @ v,
        " +mask",
    ),
    "zeros for no keys": (guarded, " +mask"),
    "computed mask": (
        lambda q, k, v: softmax(np.where(v[..., :1].mT > 0, -9, q @ k.mT)) @ v,
        " +mask",
    ),
    "both": (
        lambda q, k, v: softmax(np.where(LOWER, np.where(PADDING, q @ k.mT, -1e9), -np.inf)) @ v,
        " causal +mask",
    ),
    "a fill after causal": (
        lambda q, k, v: softmax(np.where(PADDING, np.where(LOWER, q @ k.mT, -np.inf), -1e9)) @ v,
        None,
    ),
    "a scale after a mask": (lambda q, k, v: softmax((q @ k.mT - LOWER) * -0.5) @ v, None),
    "along columns": (lambda q, k, v: softmax((q @ k.mT).mT).mT @ v, None),
    "weights read again": (lambda q, k, v: (w := softmax(q @ k.mT)) @ v + w[..., :16], None),
}


@pytest.mark.parametrize("name", FORMS)
def test_a_written_form_is_found_by_its_meaning_and_keeps_it(planned, normal, name):
    (function, ending), arrays = FORMS[name], [normal(3, 20, 16) / 2 for _ in range(3)]
    plan = planned(function, *arrays)
    assert keys_of(plan) == ([] if ending is None else [f"3×q20 k20 d16 float32{ending}"])
    with np.errstate(invalid="ignore"):
        assert_same(plan(*arrays), function(*wide(*arrays)))


@pytest.mark.parametrize("name", ["causal", "hiding", "added", "zeros for no keys"])
@pytest.mark.parametrize("spoilt", [1, 2])
def test_what_a_mask_hides_spoils_what_it_does_in_numpy(planned, normal, name, spoilt):
    (function, _), arrays = FORMS[name], [normal(3, 20, 16) for _ in range(3)]
    arrays[spoilt][:, 19, 4] = np.nan
    with np.errstate(invalid="ignore"):
        assert_same(planned(function, *arrays)(*arrays), function(*wide(*arrays)))


@pytest.mark.parametrize(
    "weights",
    [softmax, pl.softmax, lambda x: softmax(x.astype("float32")).astype(x.dtype)],
    ids=["in its type", "clplan's", "widened"],
)
@pytest.mark.parametrize(("hidden", "ending"), [(~LOWER, " causal"), (~PADDING, " +mask")])
def test_it_is_found_in_float16(planned, normal, weights, hidden, ending):
    """A row that is all hidden gives the mean, since its scores vanish beside the mask."""
    arrays, mask = (
        [normal(3, 20, 16, dtype="float16") for _ in range(3)],
        hidden * np.float16(-65504),
    )
    plan = planned(lambda q, k, v: weights(q @ k.mT / 4 + mask) @ v, *arrays)
    assert keys_of(plan) == [f"3×q20 k20 d16 float16{ending}"]
    q, k, v = wide(*arrays)
    assert_same(plan(*arrays), softmax(np.where(hidden, -1e9, q @ k.mT / 4)) @ v, "float16")


def test_nan_and_infinity_stay_in_their_rows(planned, normal):
    q, k, v = (normal(2, 30, 8) for _ in range(3))
    q[0, 3, 0], q[0, 5, 1], k[1, 20, 2] = np.nan, np.inf, np.nan
    got = planned(lambda *x: pl.attention(*x, causal=True), q, k, v)(q, k, v)
    with np.errstate(invalid="ignore"):
        assert_same(got, expected(q, k, v, causal=True))


def test_long_sequences_need_no_scores(plan):
    specs = [pl.Spec((1, 8, 16384, 64))] * 3
    operands_bytes = 4 * 4 * specs[0].size
    for function in (pl.attention, lambda q, k, v: pl.softmax(q @ k.mT / 8) @ v):
        assert plan(function, *specs).peak_bytes == operands_bytes


def test_a_guess_doesnt_replace_known_steps_and_pins_are_heeded(plan, monkeypatch):
    function, specs = FORMS["plain"][0], [pl.Spec((4, 2048, 64))] * 3
    assert plan(function, *specs, pin={"matmul": "blocked"}).explain()["op"][0] == "matmul"
    monkeypatch.setattr("planner.scheduling.estimator.Estimator.is_guess", lambda *_: True)
    assert keys_of(plan(function, *specs)) == keys_of(plan(pl.attention, *specs)) == []
    assert keys_of(plan(function, *specs, pin={"attention": "tiled"}))
    assert keys_of(plan(function, *specs, memory_limit=2**25))


@pytest.mark.parametrize(
    ("shapes", "options", "message"),
    [
        ([(4, 8), (5, 7), (5, 8)], {}, "must be equally wide"),
        ([(8,), (5, 8), (5, 8)], {}, "Each ends in"),
        ([(3, 4, 8), (2, 5, 8), (2, 5, 8)], {}, "don't broadcast"),
        ([(4, 8), (5, 8), (5, 8)], {"mask": np.ones((2, 4, 5), bool)}, "doesn't broadcast"),
        ([(4, 8), (5, 8), (5, 8)], {"mask": np.ones(5, int)}, "Pass mask != 0"),
        ([(4, 8), (5, 8), (5, 8)], {"scale": "1"}, "Give a bool and a number"),
    ],
)
def test_bad_arguments_are_named(plan, shapes, options, message):
    with pytest.raises(pl.PlannerError, match=message):
        plan(lambda *x: pl.attention(*x, **options), *map(pl.Spec, shapes))


@pytest.mark.parametrize("length", [40, "length"])
def test_heads_that_are_repeated_by_hand_need_no_copy(planned, normal, length):
    def function(q, k, v, mask):
        k, v = (np.broadcast_to(x[:, :, None], (2, 2, 3, *x.shape[2:])) for x in (k, v))
        k, v = (x.reshape(2, 6, *x.shape[3:]) for x in (k, v))
        return softmax(q @ k.mT / 4 + mask) @ v

    shapes = (2, 6, 5, 16), (2, 2, length, 16), (2, 2, length, 16), (6, 1, length)
    plan = planned(function, *map(pl.Spec, shapes))
    arrays = [normal(*(40 if n == length else n for n in shape)) for shape in shapes]
    assert plan.profile(*arrays)["op"].tolist() == ["attention"]
    assert_same(plan(*arrays), expected(*arrays))
