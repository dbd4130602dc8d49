import pickle

import numpy as np
import pytest

import planner as pl
from kernels_cl.conv2d.geometry import Geometry
from planner.scheduling.estimator import Estimator
from tests import references
from tests.helpers import assert_close, wide

RNG = np.random.default_rng(0)
SHAPES = (32, 5, 3, 3), (32, 1, 3, 3), (32, 32, 1, 1), (7, 32, 3, 3)
WEIGHTS = [RNG.standard_normal(shape, np.float32) / 4 for shape in SHAPES]
BIAS = RNG.standard_normal((32, 1, 1), np.float32)
SAME = (1, 1, 1, 1)


def network(x, conv2d=pl.conv2d):
    """Its last layer has too few channels for that layout."""
    first = np.maximum(conv2d(x, WEIGHTS[0], padding=SAME) + BIAS, 0)
    second = conv2d(first, WEIGHTS[1], padding=SAME, groups=32)
    third = conv2d(second, WEIGHTS[2]) + first
    fourth = conv2d(third, WEIGHTS[3], padding=SAME)
    return np.concatenate([fourth, third], 1), second, first.sum((2, 3))


def assert_right(planned, x):
    expected = network(*wide(x), lambda x, w, **g: references.conv2d(x, w, Geometry(**g)))
    for got, wanted in zip(planned(x), expected, strict=True):
        assert_close(got, wanted)


def last(planned):
    return np.flatnonzero(planned.explain()["key"].str.contains("NHWC")).tolist()


@pytest.fixture
def penalty(monkeypatch):
    """Sets what each convolution with its channels last adds to the model's seconds."""
    seconds = Estimator.seconds

    def use(added_s):
        def changed(self, *nodes):
            return seconds(self, *nodes) + added_s * sum(each.channels_last for each in nodes)

        monkeypatch.setattr(Estimator, "seconds", changed)

    return use


@pytest.mark.parametrize("shape", [(2, 5, 9, 6), (3, 5, 1, 1)])
def test_the_model_decides_and_the_steps_keep_their_numbers(plan, normal, penalty, shape):
    x = normal(*shape)
    penalty(1)
    plain = plan(network, x)
    penalty(-1)
    turned = plan(network, x, effort="close_calls")
    assert (last(plain), last(turned)) == ([], [0, 1, 2] * (shape[2:] != (1, 1)))
    assert turned.explain()["op"].tolist()[:4] == plain.explain()["op"].tolist()[:4]
    for each in (plain, turned, loaded := pickle.loads(pickle.dumps(turned))):
        assert_right(each, x)
    assert last(loaded) == last(turned)


def test_a_norm_over_the_channels_keeps_them_last(plan, normal, penalty):
    def function(x, conv2d=pl.conv2d):
        y = conv2d(x, WEIGHTS[0], padding=SAME)
        return conv2d(y / np.sqrt((y * y).mean(1, keepdims=True) + 1), WEIGHTS[2]).sum(3)

    penalty(-1)
    planned = plan(function, x := normal(2, 5, 9, 6))
    assert last(planned) == [0, 2]
    assert planned._schedule.program.steps[1].problem.out.strides[-1] == 1
    assert "×32×9×6 float32 copy" not in "".join(planned.explain()["key"])
    expected = function(*wide(x), lambda x, w, **g: references.conv2d(x, w, Geometry(**g)))
    assert_close(planned(x), expected)


def test_an_empty_batch(plan, normal, penalty):
    penalty(-1)
    x = normal(0, 5, 4, 4)
    assert [each.shape for each in plan(network, x)(x)] == [(0, 39, 4, 4), (0, 32, 4, 4), (0, 32)]


@pytest.mark.parametrize("options", [{"pin": {"conv2d": "direct"}}, {"memory_limit": 2**30}])
def test_it_gives_way_to_pins_and_limits(plan, normal, penalty, options):
    penalty(-1)
    assert last(plan(network, normal(1, 5, 4, 4), **options)) == []


@pytest.mark.filterwarnings("ignore:host isn't calibrated")
def test_another_device_gets_the_ordinary_order(plan, normal, penalty, tmp_path):
    penalty(-1)
    plan(network, x := normal(1, 5, 4, 4)).save(tmp_path / "plan")
    with pytest.warns(pl.PlannerWarning, match="planned again"):
        moved = pl.load(tmp_path / "plan", device="host")
    split = plan(network, x, device=["cpu", "host"], pin={1: "host"})
    for each in (moved, split):
        assert last(each) == []
        assert_right(each, x)


def dense_block(x, conv2d=pl.conv2d):
    """With a gate from the mean, a pool of each kind, and a norm over the channels."""
    pieces = [conv2d(x, WEIGHTS[0][:, :3], padding=SAME)]
    for _ in range(3):
        y = np.tanh(np.concatenate(pieces, 1) * 0.5)
        y = y * pl.sigmoid(y.mean((2, 3)) @ np.eye(y.shape[1], dtype="f"))[..., None, None]
        pieces.append(conv2d(pl.max_pool2d(y, 3, 1, 1), np.tile(WEIGHTS[2], (len(pieces), 1, 1))))
    y = pl.avg_pool2d(whole := np.concatenate(pieces, 1), 2)
    return pl.layer_norm(y.transpose(0, 2, 3, 1)), whole[:, ::2], pieces[1]


@pytest.mark.parametrize("shape", [(2, 3, 6, 8), ("batch", 3, "rows", 8)])
def test_it_carries_through_pools_elementwise_steps_and_concatenations(
    plan, normal, penalty, shape
):
    penalty(-1)
    planned, x = plan(dense_block, pl.Spec(shape)), normal(2, 3, 6, 8)
    table = planned.profile(x)
    assert table.query("op == 'conv2d'")["key"].str.contains("NHWC").all()
    assert set(table.query("op == 'pool2d'")["strategy"]) == {"channels"}
    assert table["key"].str.contains("copy").sum() == 3, "only for the last two results"
    expected = plan(dense_block, *wide(x), device="host", passes=[])(*wide(x))
    for got, wanted in zip(planned(x), expected, strict=True):
        assert_close(got, wanted)


def test_a_carried_concatenation_still_grows_in_place(plan, normal, penalty):
    def step(x, past):
        now = np.concatenate([past, pl.conv2d(x, WEIGHTS[2])], 2)
        return pl.conv2d(now, WEIGHTS[2]), now

    penalty(-1)
    planned = plan(step, pl.Spec((1, 32, 2, 3)), pl.Spec((1, 32, "past", 3)), carry={1: 1})
    x = normal(1, 32, 4, 3)
    planned(x[:, :, :2])
    assert_close(planned(x[:, :, 2:]), pl.conv2d(pl.conv2d(x, WEIGHTS[2]), WEIGHTS[2]))


def test_a_list_that_grows_is_joined_without_copies(plan, normal):
    def function(x):
        pieces = [x @ x.T]
        for _ in range(4):
            pieces.append((y := np.concatenate(pieces, 1)) @ y.T / 9)
        return np.concatenate(pieces, 1)

    planned = plan(function, x := normal(5, 7) / 2)
    assert planned.explain()["op"].tolist() == ["matmul"] * 5
    assert_close(planned(x), function(*wide(x)))
