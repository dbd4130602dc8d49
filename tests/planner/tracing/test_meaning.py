"""What a function means in NumPy is kept, or is refused with advice that fits it."""

import math
import random
import tracemalloc

import numpy as np
import pytest

import planner as pl

X, U8 = np.float32([1, 2, 3, 4]), np.uint8([0, 7, 255])
RNG = np.random.default_rng(0)


def spread(x):
    low = high = x.mean()
    high += x.std()
    return high - low


def promoted(x):
    total = x.sum()
    total += np.float64(1e-9)
    return total


def elements(x):
    total = x[0]
    total += x[1]
    return total


def share(x):
    count = (x > 0).sum()
    count /= 4
    return count


def array_without_axes(x):
    same = total = x.sum()[...].copy()
    total += np.float64(1)
    return same


def scalar_argument(x):
    kept = x
    x *= 2
    return kept + x


@pytest.mark.parametrize(
    ("function", "args"),
    [
        *((each, [X]) for each in (spread, promoted, elements, share, array_without_axes)),
        (scalar_argument, [X[1]]),
        (lambda x: x**2, [X > 2]),
        (lambda x: x < 300, [U8]),
        (lambda x: x == -1, [U8]),
        (lambda x: x >= -(2**70), [U8]),
        (lambda x: np.clip(x, -1, 300), [U8]),
        (np.less, [np.int64([-1, 2**62 + 1, 5]), np.uint64([0, 2**62 + 2, 2**64 - 1])]),
        (np.equal, [np.uint64([2**64 - 1, 2**62, 3]), np.int64([-1, 2**62 + 1, 3])]),
        (lambda x: np.sum(x.sum(), axis=-1), [X]),
        (lambda x: np.max(x[0], axis=0), [X]),
        (lambda x: round(x.sum() / 3, 1), [X]),
    ],
)
def test_as_in_numpy(plan, function, args):
    got, expected = plan(function, *args)(*args), function(*args)
    assert (got.dtype, got.shape) == (expected.dtype, expected.shape)
    np.testing.assert_allclose(got, expected, 1e-6)


def assigned(x):
    y = np.zeros(4)
    y[0] = x.sum()


def assigned_to_a_slice(x):
    y = np.zeros(4)
    y[:] = x


def strict(x):
    with np.errstate(all="raise"):
        return 1 / x


class Module:
    __module__ = "torch.nn.modules.module"

    def __call__(self, x):
        raise TypeError


@pytest.mark.parametrize(
    ("function", "message"),
    [
        (assigned, r"stored in a NumPy array.*np\.zeros_like"),
        (assigned_to_a_slice, r"stored in a NumPy array.*np\.zeros_like"),
        (lambda x: f"{x.sum():.3f}", r"formatted by :\.3f.*format the plan's result"),
        (lambda x: np.asarray(x), r"Use it as it is, without np\.array or np\.asarray"),
        (lambda x: np.array([x, x]), r"np\.stack"),
        (lambda x: X[x.argmax(keepdims=True)], r"Use pl\.take"),
        (lambda x: np.take(X, x.argmax(keepdims=True)), r"Use pl\.take"),
        (lambda x: math.sqrt(x.sum()), "NumPy's functions in place of float, int and math"),
        (np.unwrap, "`clplan manual operations`"),
        (type("Net", (Module,), {})(), r"Net is PyTorch's.*torch\.onnx\.export"),
        (strict, r"np\.errstate.*np\.isfinite"),
        (lambda x: np.vecdot(x, x[:1]), "last axes must be equal"),
        (lambda x: np.einsum("ii->i", x[None]), "don't suit the shapes"),
    ],
)
def test_refusals_give_the_remedy(plan, function, message):
    with pytest.raises(pl.PlannerError, match=message):
        plan(function, X)


def test_the_callers_own_errstate_is_no_obstacle(plan):
    with np.errstate(all="raise"):
        assert plan(lambda x: 1 / x, X)(X)[1] == 0.5


@pytest.mark.filterwarnings("ignore::PendingDeprecationWarning")
@pytest.mark.parametrize("kind", ["masked", "matrix"])
def test_an_array_that_means_more_than_its_values_is_refused_everywhere(plan, kind):
    values = np.float32([[1, 2, 1000]])
    odd = np.ma.array(values, mask=[0, 0, 1]) if kind == "masked" else np.matrix(values)
    planned = plan(np.mean, values)
    planned(values)
    for use in (
        lambda: plan(np.mean, odd),
        lambda: planned(odd),
        lambda: planned.put(odd),
        lambda: planned.profile(odd),
        lambda: plan(lambda x: x * odd, values),
        lambda: plan(lambda x: np.concatenate([x, odd]), values),
        lambda: pl.mean(odd),
        lambda: pl.mean([odd, odd]),
    ):
        with pytest.raises(pl.PlannerError, match=kind):
            use()


def test_an_array_that_only_holds_its_values_in_another_way_is_taken(plan, tmp_path):
    np.save(tmp_path / "x.npy", X)
    for x in (np.load(tmp_path / "x.npy", mmap_mode="r"), np.ma.array(X)):
        assert plan(np.mean, x)(x) == 2.5


class Noisy:
    def __init__(self):
        self.source = np.random.RandomState(0)

    def __call__(self, x):
        return x + self.source.rand()


@pytest.mark.parametrize(
    "function",
    [
        lambda x: x + np.random.standard_normal(4),
        lambda x: x + RNG.standard_normal(4),
        lambda x: x * (RNG.random() < 2),
        lambda x: x + np.random.default_rng().random(4),
        lambda x: x + random.random(),
        Noisy(),
    ],
)
@pytest.mark.parametrize("threads", [1, 2])
def test_random_draws_are_refused(plan, monkeypatch, function, threads):
    monkeypatch.setattr("threading.active_count", lambda: threads)
    with pytest.raises(pl.PlannerError, match="Draw them outside, and pass them as an argument"):
        plan(function, X)


def test_a_generator_that_is_seeded_inside_is_fine(plan):
    def seeded(x):
        return x + np.random.default_rng(3).standard_normal(4, np.float32)

    assert np.array_equal(plan(seeded, X)(X), seeded(X))


def test_the_argmax_of_a_gibibyte_is_planned(plan):
    assert plan(np.argmax, pl.Spec((2**30 + 64,), "uint8")).predicted_s > 0


@pytest.mark.parametrize("function", [np.argmax, np.argmin])
def test_a_place_that_is_found_by_parts_is_the_first(plan, monkeypatch, function):
    monkeypatch.setattr("planner.tracing.reductions.MAX_PART", 50)
    monkeypatch.setattr("planner.tracing.reductions._PART", 16)
    x = RNG.integers(0, 60, (3, 70, 2), np.uint8)
    for axis in (None, 1):
        assert np.array_equal(plan(lambda x, n=axis: function(x, n), x)(x), function(x, axis))


@pytest.mark.parametrize("mode", ["edge", "wrap", "reflect", "symmetric"])
def test_long_padding_lists_no_places(plan, mode):
    tracemalloc.start()
    with pytest.raises(pl.PlannerError, match="memory_limit"):
        plan(lambda x: np.pad(x, 10**7, mode), X, memory_limit=10**6)
    _, peak_bytes = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert peak_bytes < 10**7
    for x, sides in ((X, (70_001, 5)), (X[:1], (2, 70_000))):
        padded = plan(lambda x, n=sides: np.pad(x, n, mode), x)(x)
        assert np.array_equal(padded, np.pad(x, sides, mode))
