"""Plans give NumPy's answers."""

import math

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra.numpy import mutually_broadcastable_shapes

import planner as pl
from tests.helpers import assert_close, wide


@settings(max_examples=150)
@given(
    mutually_broadcastable_shapes(
        signature=np.matmul.signature, max_dims=4, min_side=0, max_side=5
    ),
    st.sampled_from(["float16", "float32", "float64"]),
    st.randoms(use_true_random=False),
)
def test_any_shapes_in_any_memory_order(plan, normal, shapes, dtype, random):
    arrays = []
    for shape in shapes.input_shapes:
        order = random.sample(range(len(shape)), len(shape))
        arrays.append(normal(*(shape[i] for i in order), dtype=dtype).transpose(np.argsort(order)))
    assert_close(plan(np.matmul, *arrays)(*arrays), np.matmul(*wide(*arrays)), dtype)


@pytest.mark.parametrize(
    ("a", "b", "steps"),
    [
        ((7,), (7,), 1),
        ((7,), (2, 7, 3), 1),
        ((4, 1, 7), (7, 3), 1),
        ((2, 5, 7), (7,), 1),
        ((2, 1, 5, 7), (3, 7, 4), 1),
        ((2, 1, 2, 5, 7), (3, 2, 7, 4), 3),
        ((3, 0), (0, 4), 1),
        ((0, 3), (3, 4), 0),
    ],
)
def test_vectors_batches_and_empty_arrays(plan, normal, a, b, steps):
    a, b = normal(*a), normal(*b)
    bias = normal(*np.matmul(a, b).shape[-1:])
    planned = plan(lambda a, b: a @ b + bias, a, b)
    assert_close(planned(a, b), np.matmul(*wide(a, b)) + bias)
    assert len(planned.explain()) == steps


LAYOUTS = {
    "fortran": np.asfortranarray,
    "sliced": lambda x: np.repeat(x, 2, axis=1)[:, ::2],
    "reversed": lambda x: x[::-1, ::-1].copy()[::-1, ::-1],
    "read-only": lambda x: np.frombuffer(x.tobytes(), x.dtype).reshape(x.shape),
    "broadcast": lambda x: np.broadcast_to(x[:1], x.shape),
    "big-endian": lambda x: x.astype(">f4"),
}


@pytest.mark.parametrize("layout", LAYOUTS)
def test_layouts_at_planning_and_at_calls(plan, normal, layout):
    plain = normal(9, 13), normal(13, 6)
    odd = [LAYOUTS[layout](each) for each in plain]
    before = [each.copy() for each in odd]
    for examples in (plain, odd):
        planned = plan(np.matmul, *examples)
        for arrays in (plain, odd):
            assert_close(planned(*arrays), np.matmul(*wide(*arrays)))
    assert all(map(np.array_equal, odd, before))


def gelu(x):
    return x * (1 + np.vectorize(math.erf)(x / math.sqrt(2))) / 2


@pytest.mark.parametrize(
    ("ours", "reference", "steps"),
    [
        (lambda y, b, r: np.maximum(y + b, 0), None, 1),
        (lambda y, b, r: r + (b + 0.5 * y), None, 1),
        (lambda y, b, r: np.minimum(np.maximum(y / 4 + 1, 0), 6), None, 1),
        (lambda y, b, r: np.clip(r - y, -1, 0.5), None, 1),
        (lambda y, b, r: np.maximum(np.minimum(y, -1), 1), None, 1),
        (lambda y, b, r: pl.gelu(y + b), lambda y, b, r: gelu(y + b), 1),
        (lambda y, b, r: pl.silu(-y), lambda y, b, r: -y / (1 + np.exp(y)), 1),
        (lambda y, b, r: pl.hardswish(y), lambda y, b, r: y * np.clip(y + 3, 0, 6) / 6, 1),
        (lambda y, b, r: pl.leaky_relu(y, 0.2), lambda y, b, r: np.where(y > 0, y, y / 5), 1),
        (lambda y, b, r: pl.relu(y) + r, lambda y, b, r: np.maximum(y, 0) + r, 2),
        (lambda y, b, r: (y + b) * 3, None, 1),
        (lambda y, b, r: (y + r) * 3, None, 2),
        (lambda y, b, r: y + b + r + b, None, 2),
        (lambda y, b, r: y + y, None, 2),
        (lambda y, b, r: (y.T + 1).reshape(-1), None, 2),
    ],
)
def test_epilogues_fuse_where_they_fit(plan, normal, ours, reference, steps):
    x, w, b, r = normal(10, 20), normal(20, 30), normal(30), normal(10, 30)
    planned = plan(lambda x, r: ours(x @ w, b, r), x, r)
    assert_close(planned(x, r), (reference or ours)(np.matmul(*wide(x, w)), *wide(b, r)))
    assert len(planned.explain()) == steps


def test_gelu_in_an_epilogue_over_its_whole_range(plan):
    extremes = [np.inf, np.nan, 3e38, -3e38, 1e-30, -1e-30, 40, -40]
    row = np.float32([[*extremes, *np.linspace(-8, 8, 2001)]])
    ones = np.ones((7, 1), np.float32)
    planned = plan(lambda a, b: pl.gelu(a @ b), ones, row)
    assert len(planned.explain()) == 1
    got, (x,) = planned(ones, row), wide(row[0, 2:])
    assert np.isposinf(got[:, 0]).all()
    assert np.isnan(got[:, 1]).all()
    assert (abs(got[:, 2:] - gelu(x)) <= 3e-7 * abs(x)).all()


def test_a_function_may_return_an_input_a_constant_and_a_value_twice(plan, normal):
    x, w = normal(3, 3), normal(3, 3)
    same, constant, first, second = plan(lambda x: (x, w, *[x @ w] * 2), x)(x)
    assert np.array_equal(same, x)
    assert np.array_equal(constant, w)
    assert np.array_equal(first, second)
    assert not np.shares_memory(first, second)


def test_types_widen_as_in_numpy_and_never_narrow(plan, normal):
    half, single, double = (normal(5, 5, dtype=name) for name in ("float16", "float32", "float64"))
    assert_close(plan(np.matmul, single, double)(single, double), single @ double, "float64")
    assert_close(plan(lambda x: x @ single, half)(half), np.matmul(*wide(half, single)))
    assert plan(lambda x: x @ x * 2.0, half)(half).dtype == np.float16
    assert plan(lambda x: x @ x / np.sqrt(2), single)(single).dtype == np.float64


def test_mixed_memory_orders_and_float16_sums(plan):
    c = np.array([[0.0, 1.0], [0.0, 0.0]])
    assert plan(np.add, c, np.asfortranarray(c))(c, np.asfortranarray(c)).tolist() == [
        [0, 2],
        [0, 0],
    ]
    x = np.array([1, 2, 3, 4], np.float16)
    assert plan(lambda x: x + x, x)(x).tolist() == [2, 4, 6, 8]


def test_constants_are_copied_when_traced(plan, normal):
    x, w = normal(4, 4), normal(4, 4)
    planned, expected = plan(lambda x: x @ w, x), np.matmul(*wide(x, w))
    w[:] = 0
    assert_close(planned(x), expected)


@pytest.mark.usefixtures("calibrated")
def test_operations_on_real_arrays_plan_once_for_each_shape(normal, monkeypatch):
    made = []
    monkeypatch.setattr(
        "planner.api.operations.eager.plan", lambda *args: made.append(1) or pl.plan(*args)
    )
    for rows in (11, 11, 12):
        a, b = normal(rows, 17), normal(17, 3)
        assert_close(pl.matmul(a, b), np.matmul(*wide(a, b)))
    assert len(made) == 2
    assert pl.relu([-1.0, 2.0]).tolist() == [0, 2]
