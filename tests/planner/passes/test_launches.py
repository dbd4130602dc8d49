"""The rewrites that save a transformer its small launches."""

import numpy as np
import pytest

import planner as pl
from planner.passes import default_passes
from planner.scheduling.estimator import Estimator
from tests.helpers import assert_close, wide

RNG = np.random.default_rng(0)
COS, SIN = RNG.standard_normal((2, 40, 16), np.float32)
WIDTHS = {"q": 64, "k": 32, "v": 32, "out": 64, "gate": 64, "up": 64, "down": 64}
W = {name: RNG.standard_normal((64, n), np.float32) / 8 for name, n in WIDTHS.items()}


def rotated(x, cos, sin):
    return x * cos + np.concatenate([-x[..., 8:], x[..., :8]], -1) * sin


def by_halves(x, cos, sin):
    (a, b), cos, sin = np.split(x, 2, -1), cos[:, :8], sin[:, :8]
    return np.concatenate([a * cos - b * sin, b * cos + a * sin], -1)


def interleaved(x, cos, sin):
    turned = np.stack([-x[..., 1::2], x[..., ::2]], -1)
    return x * cos + turned.reshape(x.shape) * sin


@pytest.fixture
def counting(monkeypatch):
    """Steps cost alike, as small ones do on a GPU."""
    monkeypatch.setattr(Estimator, "seconds", lambda _, *nodes: len(nodes))


each_form = pytest.mark.parametrize("rotary", [rotated, by_halves, interleaved])


@each_form
@pytest.mark.parametrize("dtype", ["float32", "float16"])
def test_a_rotary_embedding_is_one_step_with_the_same_bits(plan, counting, normal, rotary, dtype):
    arrays = normal(2, 3, 40, 16, dtype=dtype), COS.astype(dtype), SIN.astype(dtype)
    planned = plan(rotary, *arrays)
    assert len(planned.explain()) == 1
    assert np.array_equal(planned(*arrays), rotary(*arrays))


def layer(x, cos, sin, rotary=rotated, key_heads=2):
    def heads(name):
        width = 64 if name == "q" else 16 * key_heads
        y = normed @ W[name][:, :width].copy()
        return y.reshape(*y.shape[:2], width // 16, 16).swapaxes(1, 2)

    normed = pl.rms_norm(x)
    q, k, v = rotary(heads("q"), cos, sin), rotary(heads("k"), cos, sin), heads("v")
    x = x + pl.attention(q, k, v, causal=True).swapaxes(1, 2).reshape(x.shape) @ W["out"]
    normed = pl.rms_norm(x)
    return x + (pl.silu(normed @ W["gate"]) * (normed @ W["up"])) @ W["down"]


@each_form
@pytest.mark.parametrize("key_heads", [1, 2])
def test_a_decoder_layer_is_nine_steps(plan, request, normal, rotary, key_heads):
    def function(*arrays):
        return layer(*arrays, rotary, key_heads)

    arrays = normal(2, 40, 64), COS, SIN
    assert len(plan(function, *arrays, device="h200", pin={"attention": "tiled"}).explain()) == 9
    request.getfixturevalue("counting")
    expected = plan(function, *wide(*arrays), device="host", passes=[])(*wide(*arrays))
    assert_close(plan(function, *arrays)(*arrays), expected)


def test_with_open_sizes(plan, counting, normal):
    specs = pl.Spec(("batch", "length", 64)), *[pl.Spec(("length", 16))] * 2
    planned, plainly = plan(layer, *specs), plan(layer, *specs, passes=[])
    assert "on its own" not in repr(planned)
    assert len(planned.profile(normal(2, 9, 64), COS[:9], SIN[:9])) == 9
    for batch, length in [(2, 9), (1, 1), (3, 40), (1, 0)]:
        arrays = normal(batch, length, 64), COS[:length], SIN[:length]
        assert_close(planned(*arrays), plainly(*arrays))


@pytest.mark.parametrize(
    ("parts", "steps"),
    [
        (lambda x: (x[:, :5], x[:, 5:12]), 3),
        (lambda x: (x[:3, 2:], x[3:, 2:]), 3),
        (lambda x: (x[:, 1:7:2], x[:, 7::2]), 3),
        (lambda x: (x[:, :5], x[:, 6:12]), 4),
        (lambda x: (x[:, 4::-1], x[:, 5:]), 4),
        (lambda x: (x[:4, :6], x[4:, 6:]), 4),
    ],
)
def test_only_neighbouring_parts_are_joined(plan, counting, normal, parts, steps):
    def function(x):
        return [(y := np.tanh(each) * 2) @ y.T for each in parts(x)]

    planned = plan(function, x := normal(8, 12))
    assert len(planned.explain()) == steps
    for got, expected in zip(planned(x), function(*wide(x)), strict=True):
        assert_close(got, expected)


def test_halves_that_are_written_in_place_or_read_again_stay(plan, counting, normal):
    def function(x):
        return np.concatenate([x @ W["q"], y := np.exp(x)]), y * 2

    others = [each for each in default_passes() if each.name != "concatenation_fusion"]
    x = normal(5, 64)
    assert plan(function, x).explain().equals(plan(function, x, passes=others).explain())
