"""What each pass saves, and where the model decides."""

import itertools
import pickle
from functools import partial

import numpy as np
import pytest
from scipy import special

import planner as pl
from kernels_cl.runtime.session import Session
from planner.ir.contractions import orders
from planner.passes import OptimizationPass, default_passes
from tests import references
from tests.helpers import assert_close, wide
from tests.planner.models import Steady, use_models


def ops(planned):
    return planned.explain()["op"].tolist()


def launches(planned):
    return sum(len(choice.chosen.work) for choice in planned._schedule.choices)


def without(name):
    return [each for each in default_passes() if each.name != name]


RNG = np.random.default_rng(0)
W, B = RNG.standard_normal((24, 24), np.float32) / 5, RNG.standard_normal(24, np.float32)


def unmerged(x):
    """Heads, turned by way of one axis for them and the batch."""
    batch, tokens, heads, width = x.shape
    turned = x.transpose(0, 2, 1, 3).reshape(batch * heads * tokens, width).T
    return turned.reshape(width, batch, heads, tokens)


@pytest.mark.parametrize("order", itertools.permutations(range(3)))
@pytest.mark.parametrize("last", [(2, 3, 4, 6), (6, 2, 2, 6), (4, 3, 2, 6), (144,), (6, 1, 4, 6)])
def test_reshapes_that_cancel_and_those_that_dont(plan, normal, order, last):
    def function(x):
        return x.transpose(1, 0, 2, 3).reshape(6, 4, 6).transpose(order).reshape(last) + 1

    assert_close(plan(function, x := normal(3, 2, 4, 6))(x), function(x))


def test_reshapes_cancel_at_open_sizes(plan, normal):
    planned = plan(lambda x: np.exp(unmerged(x)), pl.Spec(("batch", "tokens", 4, 6)))
    assert len(planned.at(batch=2, tokens=3).explain()) == 1
    for shape in ((2, 3), (1, 5), (3, 1), (0, 2)):
        assert_close(planned(x := normal(*shape, 4, 6)), np.exp(unmerged(x)))


@pytest.mark.parametrize(
    ("name", "function", "steps"),
    [
        ("common_subexpressions", lambda x: (W @ x.T) * (W.copy() @ x.T), 2),
        ("constant_folding", lambda x: x @ np.exp(np.ones_like(x[0]) * W / 9), 1),
        ("view_sinking", lambda x: np.maximum((x @ W).reshape(2, 3, 24)[:, None] + B, 0), 1),
        ("scale_folding", lambda x: np.maximum((x * B @ W - B) / (2 + B * B) * 3 + B, 0), 1),
        ("reshape_cancelling", lambda x: np.exp(unmerged(x.reshape(2, 3, 4, 6))), 1),
        ("reshape_cancelling", lambda x: np.exp(unmerged(x.reshape(1, 6, 4, 6)[:, ::2])), 1),
        ("scale_folding", lambda x: (x / -8) @ W, 1),
        ("activation_matching", lambda x: (y := x @ W) * (special.erf(y / 2**0.5) + 1) * 0.5, 1),
        ("activation_matching", lambda x: 0.5 * (y := x @ W) * (1 + special.erf(y * 0.5**0.5)), 1),
        ("activation_matching", lambda x: special.expit(y := x @ W + B) * y, 1),
        ("activation_matching", lambda x: (y := x @ W) * np.clip(y + 3, 0, 6) / 6, 1),
        ("activation_matching", lambda x: (y := x @ W) * np.clip(y / 6 + 0.5, 0, 1), 1),
        ("epilogue_fusion", lambda x: np.clip(x @ W + x, -1, 1), 1),
        ("fusion", lambda x: np.tanh(x[::2] * 2).T.astype(np.float32) * np.exp(x[1::2].T), 1),
    ],
)
def test_each_pass_saves_steps(plan, normal, name, function, steps):
    x = normal(6, 24)
    with_it, other = plan(function, x), plan(function, x, passes=without(name))
    assert len(ops(with_it)) == steps < len(ops(other))
    for each in (with_it, other):
        assert_close(each(x), function(*wide(x)))


@pytest.mark.parametrize(
    "function",
    [
        lambda y: y * (special.erf(y * 0.707) + 1) / 2,
        lambda y: y * special.expit(1.702 * y),
        lambda y: (y + 1) * special.expit(y),
        lambda y: y * np.clip(y + 3, 0, 5) / 6,
        lambda y: y * np.clip(y + 3, -1, 6) / 6,
    ],
)
def test_what_only_resembles_an_activation_stays_what_it_is(plan, normal, function):
    x = normal(6, 24)
    planned = plan(lambda x: function(x @ W), x)
    assert ops(planned) == ["matmul", "elementwise"]
    assert_close(planned(x), function(*wide(x @ W)))


@pytest.mark.parametrize("shape", [(24,), (5, 24), (2, 3, 24)])
def test_small_products_of_one_value_become_one(plan, normal, shape):
    def function(x):
        x = np.tanh(x)
        parts = [
            np.maximum(x @ (W[:, :n] * n) + bias, 0) for n, bias in ((8, B[:8]), (3, 2), (24, B))
        ]
        return parts[0].sum(-1) + parts[1][..., 1] * (parts[2] @ B) + (x @ W.T)[..., 0]

    x = normal(*shape)
    joined, apart = plan(function, x), plan(function, x, passes=without("sibling_products"))
    assert ops(joined).count("matmul") == ops(apart).count("matmul") - 2
    assert_close(joined(x), function(*wide(x)))


def test_dead_code_goes(plan):
    def function(x):
        return (x @ W, x + 1)[1]

    x, dead_code = pl.Spec((6, 24)), default_passes()[:1]
    assert [len(ops(plan(function, x, passes=each))) for each in (dead_code, [])] == [1, 2]


def test_operations_on_constants_run_no_kernel_while_planning(plan, normal, monkeypatch):
    x = normal(6, 24)
    with monkeypatch.context() as patch:
        patch.setattr(Session, "bind", None)
        planned = plan(
            lambda x: x @ np.linalg.inv(pl.softmax(pl.matmul(W, W)) + np.eye(24, dtype="f")), x
        )
    assert_close(
        planned(x), x @ np.linalg.inv(special.softmax(np.matmul(*wide(W, W)), -1) + np.eye(24))
    )


@pytest.mark.parametrize("op", ["conv2d", "conv_transpose2d"])
def test_a_batch_norm_folds_into_a_grouped_convolution(plan, normal, op):
    x, w, (bias, mean, gain, shift, before) = (
        normal(2, 6, 7, 7),
        normal(6, 3, 3, 3),
        normal(5, 6, 1, 1),
    )

    def after(y):
        return np.maximum((y - mean) / np.sqrt(1 + mean**2) * gain + shift, 0)

    planned = plan(lambda x: after(getattr(pl, op)(x * before, w, bias.ravel(), groups=2)), x)
    assert ops(planned) == [op]
    expected = references.BY_OP[op](x * before, w, references.Geometry(groups=2)) + bias
    np.testing.assert_allclose(planned(x), after(expected), atol=2e-5)


@pytest.mark.parametrize(("value", "scale"), [(1e-3, 6e4), (4000, 1e-4)])
def test_a_scale_that_the_weights_cannot_hold_stays_outside(plan, value, scale):
    x, w = np.full((2, 4), value, np.float16), np.full((4, 3), 3, np.float16)
    scales = np.full(3, scale, np.float16)
    planned = plan(lambda x: x @ w * scales, x)
    assert ops(planned) == ["matmul", "elementwise"]
    assert_close(planned(x), np.matmul(*wide(x, w)) * scales, "float16")


def softmax(x, axis=-1):
    raised = np.exp(x - x.max(axis, keepdims=True))
    return raised / raised.sum(axis, keepdims=True)


def layer_norm(x):
    return (x - x.mean(-1)[..., None]) / np.sqrt(x.var(-1, keepdims=True) + 1e-5) * B + W[0]


ONE_LAUNCH = {
    "softmax": (pl.softmax, softmax),
    "softmax down columns": (lambda x: pl.softmax(x, 1), lambda x: softmax(x, 1)),
    "log_softmax": (pl.log_softmax, lambda x: special.log_softmax(x, -1)),
    "layer_norm": (lambda x: pl.layer_norm(x, 24, B, W[0]), layer_norm),
    "written softmax": (softmax, None),
    "masked softmax": (lambda x: softmax(np.where(W[:8] > -0.3, x * 0.5, -np.inf)), None),
    "written layer norm": (layer_norm, None),
    "rms norm of a sum": (lambda x: (y := x + B) / np.sqrt((y * y).mean(-1, keepdims=True)), None),
    "distances": (lambda x: np.sqrt(((x[:, :, None] - W[:5]) ** 2).sum(-1)), None),
    "cosine": (lambda x: (x * B).sum(-1) / np.linalg.norm(x, axis=-1), None),
    "ten operations": (lambda x: np.abs(np.tanh((x * 2 + 1) * x - 3) / (x * x + 1)) ** 0.5, None),
    "through a reshape": (lambda x: np.exp(x).reshape(10, -1).max(1), None),
}


@pytest.mark.parametrize("name", ONE_LAUNCH)
def test_one_launch(plan, normal, name):
    (ours, reference), x = ONE_LAUNCH[name], normal(5, 8, 24)
    planned = plan(ours, x)
    assert launches(planned) == 1
    assert_close(planned(x), (reference or ours)(*wide(x)))


@pytest.mark.parametrize("shape", [(64, 768), (16, 40_000), (20_000, 64)])
@pytest.mark.parametrize("function", [pl.softmax, pl.layer_norm, softmax])
def test_one_launch_at_any_size_where_a_pass_costs_its_bytes(cpu, monkeypatch, function, shape):
    class Streaming(Steady):
        def launch_cost(self, work):
            cost = super().launch_cost(work)
            return cost._replace(device_s=cost.device_s + work.unique_bytes / 1e12)

    use_models(monkeypatch, lambda info: Streaming(info, 0))
    assert launches(pl.plan(function, pl.Spec(shape), device=cpu, effort="estimate")) == 1


def test_norms_keep_their_accuracy(plan, normal):
    far, half = normal(3, 5000) + 1000, normal(4, 3, 700, dtype="float16") * 300
    for x, shape in ((far, None), (half, (3, 700))):
        (exact,), axes = wide(x), tuple(range(1, x.ndim))
        expected = (exact - exact.mean(axes, keepdims=True)) / exact.std(axes, keepdims=True)
        np.testing.assert_allclose(pl.layer_norm(x, shape), expected, atol=3e-3 if shape else 3e-4)
    x = np.full(3 * 10**6, 0.1, np.float32)
    for pin in ("group", "two_pass"):
        assert_close(plan(lambda x: (x * x).sum(), x, pin={0: pin})(x), np.sum(*wide(x * x)))


def test_a_new_shape_or_scalar_needs_no_new_kernel(plan):
    def kernel(shape, scale):
        (choice,) = plan(lambda x: pl.softmax(x * scale), pl.Spec(shape))._schedule.choices
        return choice.chosen.candidate.launches()[0].kernel.key

    assert kernel((1, 12, 9), 0.5) == kernel((32, 4, 12, 128), 3.0)


@pytest.mark.parametrize(("launch_s", "steps"), [(1.0, 1), (0.0, 2)])
def test_the_model_decides_whether_to_compute_a_value_again(cpu, monkeypatch, launch_s, steps):
    use_models(monkeypatch, lambda info: Steady(info, launch_s))
    specs = pl.Spec((4000, 1)), pl.Spec((4000, 4000))
    planned = pl.plan(lambda a, b: np.sinh(a) * b, *specs, device=cpu, effort="estimate")
    assert len(ops(planned)) == steps


@pytest.mark.parametrize("slow", ["fused_reduce", "cpu_"])
def test_the_model_decides_between_a_fused_reduction_and_a_tuned_one(cpu, monkeypatch, slow):
    class Biased(Steady):
        def launch_cost(self, work):
            cost = super().launch_cost(work)
            return cost._replace(device_s=cost.device_s + work.kernel.startswith(slow))

    use_models(monkeypatch, Biased)
    planned = pl.plan(lambda x: np.exp(x).sum(0), pl.Spec((900, 90)), device=cpu, effort="estimate")
    assert ops(planned) == ["elementwise"] * (slow == "fused_reduce") + ["reduce"]


@pytest.mark.parametrize("copies", [True, False])
def test_the_model_decides_on_a_change_of_layout(plan, normal, monkeypatch, copies):
    def seconds(self, *nodes):
        return 1.0 if copies == (len(nodes) == 2) else 2.0

    monkeypatch.setattr("planner.scheduling.estimator.Estimator.seconds", seconds)
    x = normal(12, 48)
    planned = plan(lambda x: x[::2, ::2] @ W, x)
    assert ops(planned) == ["elementwise"] * copies + ["matmul"]
    assert_close(planned(x), np.matmul(*wide(x[::2, ::2], W)))


def test_attention_and_concatenation_need_no_copy(plan, normal):
    def block(x):
        q, k, v = (each.reshape(2, 6, 3, 8).swapaxes(1, 2) for each in (x @ W, x @ W.T, x))
        mixed = (softmax(q @ k.mT / 8**0.5) @ v).swapaxes(1, 2).reshape(x.shape)
        return np.concatenate([np.concatenate([mixed @ W, np.exp(x)], -1), x @ W[::-1].copy()], -1)

    x = normal(2, 6, 24)
    planned = plan(block, x)
    assert not planned.explain()["key"].str.contains("copy").any()
    assert_close(planned(x), block(*wide(x)))


def test_a_chain_ten_thousand_deep(plan):
    def chain(x):
        for turn in range(2500):
            x = ((x + 1).reshape(2, 3).T * -1).reshape(6) if turn % 50 == 0 else 1 - -(x + 2) - 3
        return x

    x = np.arange(6, dtype=np.float32)
    assert np.array_equal(plan(chain, x, device="host")(x), chain(x))
    views = plan(lambda x: [x := x.reshape(2, 3).T for _ in range(5000)][-1] @ W[:2], x)
    assert_close(views(x), [x := x.reshape(2, 3).T for _ in range(5000)][-1] @ wide(W)[0][:2])


def test_a_pass_from_outside(plan, normal):
    class Unscaled(OptimizationPass):
        name = "unscaled"

        def apply(self, graph):
            def first_input(old, node):
                return node.inputs[0] if node.op == "formula" else node

            return graph.rewritten(first_input)

    x = normal(6, 24)
    assert_close(plan(lambda x: x @ W * 5, x, passes=[Unscaled(), *default_passes()])(x), x @ W)
    Unscaled.apply = lambda self, graph: graph.nodes
    with pytest.raises(pl.PlannerError, match=r"Unscaled\(\) returned"):
        plan(np.exp, x, passes=[Unscaled()])


@pytest.mark.parametrize(("bound", "terms"), [("flops", " k32 "), ("unique_bytes", " k8 ")])
def test_an_einsum_takes_the_order_that_is_priced_lowest(monkeypatch, normal, bound, terms):
    """Multiplying the first two needs fewer FLOPs, and leaves a larger matrix."""

    class Bound(Steady):
        def launch_cost(self, work):
            return super().launch_cost(work)._replace(device_s=1e-6 * getattr(work, bound))

    def product(*arrays):
        return np.einsum("ij,jk,kl->il", *(np.abs(each) for each in arrays))

    use_models(monkeypatch, Bound)
    arrays = normal(1024, 32), normal(32, 8), normal(8, 32)
    planned = pl.plan(product, *arrays, effort="estimate")
    assert terms in planned.explain().query("op == 'matmul'")["key"].iloc[0]
    assert_close(pickle.loads(pickle.dumps(planned))(*arrays), product(*wide(*arrays)))


@pytest.mark.parametrize("seed", range(20))
def test_every_order_of_an_einsum_gives_numpys_result(seed):
    rng = np.random.default_rng(seed)
    lengths = dict(zip("abcde", rng.integers(seed > 1, 5, 5), strict=True))
    terms = ["".join(rng.choice([*lengths], rng.integers(4))) for _ in range(rng.integers(3, 9))]
    kept = [each for each in lengths if each in "".join(terms) and rng.random() < 0.4]
    subscripts = f"{','.join(terms)}->{''.join(kept)}"
    arrays = [rng.standard_normal([lengths[each] for each in term]) for term in terms]
    for path in {*orders(subscripts, [each.shape for each in arrays])}:
        function = partial(np.einsum, subscripts, optimize=["einsum_path", *path])
        got = pl.plan(function, *arrays, device="host")(*arrays)
        assert np.allclose(got, np.einsum(subscripts, *arrays), rtol=1e-10, atol=1e-10)
