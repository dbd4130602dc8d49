"""`weights=`, against float64 on the weights that it is meant to store."""

import pickle

import ml_dtypes
import numpy as np
import pytest

import planner as pl
from calibration.accuracy import relative_error
from kernels_cl.narrow import Format, Narrow
from planner.passes.quantising import FORMATS, narrow_of

pytestmark = pytest.mark.usefixtures("calibrated")
each_format = pytest.mark.parametrize("weights", FORMATS)


def stored(w, weights):
    """Of a matrix with a row for each term."""
    return narrow_of(w.T, FORMATS[weights]).widened().T.astype(np.float64)


@pytest.mark.parametrize("bits", [4, 8])
def test_packing_keeps_each_weight(bits):
    rng = np.random.default_rng(0)
    codes, zeros = rng.integers(0, 2**bits, (19, 75)), rng.integers(0, 2**bits, (19, 3))
    scales = rng.standard_normal((19, 3)).astype(np.float32)
    for own in (zeros, np.full((19, 3), 7)):
        expected = (codes - own.repeat(32, 1)[:, :75]).astype("f") * scales.repeat(32, 1)[:, :75]
        assert np.array_equal(Narrow.of(codes, scales, own, Format(bits, 32)).widened(), expected)


@pytest.mark.parametrize(("weights", "most"), [("int8", 0.007), ("int4", 0.085)])
def test_what_is_lost_is_what_the_bits_allow(weights, most, normal):
    w = normal(200, 40) * np.geomspace(1e-20, 1e20, 40, dtype=np.float32)
    w[:, 3], w[:32, 5] = 0, np.abs(w[:32, 5])
    kept = stored(w, weights)
    assert not kept[:, 3].any()
    errors = np.linalg.norm(kept - w, axis=0) / np.linalg.norm(w.astype(float) + 1e-99, axis=0)
    assert np.median(errors) < most
    assert errors.max() < 1.3 * most


@each_format
@pytest.mark.parametrize("device", ["cpu", "host"])
@pytest.mark.parametrize("shape", [(70,), (1, 70), (3, 70), (2, 25, 70), (0, 70)])
def test_a_layer(weights, device, shape, normal):
    x, w, b = normal(*shape), normal(70, 37), normal(37)
    plan = pl.plan(lambda x: pl.relu(x @ w + b), x, weights=weights, device=device)
    expected = np.maximum(x @ stored(w, weights) + b, 0)
    np.testing.assert_allclose(plan(x), expected, atol=2e-5)
    if x.size:
        (step,) = plan.explain().query("op == 'matmul'").itertuples()
        assert step.storage == str(FORMATS[weights])
        assert step.key.endswith("+bias +relu")


@pytest.mark.parametrize("dtype", [np.float16, ml_dtypes.bfloat16])
def test_in_sixteen_bits(dtype, normal):
    x, w = normal(2, 64).astype(dtype), normal(64, 32).astype(dtype)
    y = pl.plan(lambda x: x @ w, x, weights="int4")(x)
    assert y.dtype == dtype
    assert relative_error(y, x.astype(float) @ stored(w, "int4")) < 4e-3


def test_from_the_left_in_a_loop_and_under_jit(normal):
    x, w = normal(32, 5), normal(32, 32) / 6
    step = pl.jit(lambda x: pl.fori_loop(0, 2, lambda _, y: w @ y, x), weights="int4")
    kept = stored(w.T, "int4").T
    np.testing.assert_allclose(step(x), kept @ kept @ x, atol=1e-5)


@each_format
def test_a_tied_table_is_stored_once_and_another_is_left(weights, normal):
    table, angles, ids = normal(1000, 128), normal(1000, 128), np.array([[3, -1, 999], [0, 17, 5]])

    def model(ids):
        return (pl.take(table, ids, 0) + pl.take(angles, ids, 0)) @ table.T

    plan = pl.plan(model, pl.Spec(("b", "n"), "int64"), weights=weights)
    kept = stored(table.T, weights)
    for each in (plan, pickle.loads(pickle.dumps(plan))):
        np.testing.assert_allclose(each(ids), (kept.T[ids] + angles[ids]) @ kept, atol=1e-4)
    narrow_bytes = table.size * FORMATS[weights].bits / 8
    assert plan.at(b=1, n=1).peak_bytes - angles.nbytes < 1.45 * narrow_bytes
    with pytest.raises(pl.PlannerError, match="index 1000 is out of range"):
        plan(ids + 1)


def test_siblings_become_one_product(normal):
    x, ws = normal(1, 64), [normal(64, n) for n in (32, 16, 48)]
    plan = pl.plan(lambda x: np.concatenate([np.tanh(x @ w) for w in ws], 1), x, weights="int4")
    assert list(plan.explain()["op"]).count("matmul") == 1
    np.testing.assert_allclose(plan(x), np.tanh(x @ stored(np.hstack(ws), "int4")), atol=1e-5)


def test_nothing_is_narrowed_unless_asked_or_if_it_is_small(normal):
    x, w = normal(4, 64), normal(64, 64)
    assert "storage" not in pl.plan(lambda x: x @ w, x).explain()
    assert "storage" not in pl.plan(lambda x: x @ w[:, :3], x, weights="int4").explain()
    weighted = pl.plan(lambda x, weights: x * weights, x, weights=x)
    assert np.array_equal(weighted(x, weights=x), x * x)


def test_refusals(normal):
    x, w = normal(4, 64), normal(64, 64)
    with pytest.raises(pl.PlannerError, match=r"int8, int4|int4, int8"):
        pl.plan(lambda x: x @ w, x, weights="int3")
    with pytest.raises(pl.PlannerError, match="not float64"):
        pl.plan(lambda x: x @ w.astype(float), x, weights="int8")
    w[3, 4] = np.inf
    with pytest.raises(pl.PlannerError, match="NaN or an infinity"):
        pl.plan(lambda x: x @ w, x, weights="int8")
