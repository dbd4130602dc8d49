import pickle

import numpy as np
import pytest

import planner as pl
from tests.helpers import assert_close, invoke
from tests.planner.onnx.building import EXPORTS, assert_matches_onnxruntime, model_of

onnxruntime = pytest.importorskip("onnxruntime")
RNG = np.random.default_rng(0)
WORDS, PLACES = RNG.standard_normal((2, 40, 8), np.float32)
PYTORCH_NEAREST = 'coordinate_transformation_mode = "asymmetric", nearest_mode = "floor"'
DECODER = """
(int64[batch, length] ids, float[batch, total] mask, float[batch, 2, past, 4] past_key)
=> (float[batch, length, 40] logits, float[batch, 2, total, 4] present_key)
<int64 zero = {0}, int64 one = {1}, int64 two = {2}, int64[1] first = {0}, int64[1] second = {1},
 int64[2] heads = {2, -1}, int64[2] middle = {1, 2},
 int64[3] whole = {0, 0, 8}, float low = {-1e4}> {
    shape = Shape(ids) cached = Shape(past_key)
    before = Gather(cached, two) count = Gather(shape, one) after = Add(before, count)
    here = Range(before, after, one) every = Range(zero, after, one)
    w = Gather(words, ids) p = Gather(places, here) x = Add(w, p)
    split = Concat<axis = 0>(shape, heads) r = Reshape(x, split)
    q = Transpose<perm = [0, 2, 1, 3]>(r)
    present_key = Concat<axis = 2>(past_key, q)
    t = Transpose<perm = [0, 1, 3, 2]>(present_key) s = MatMul(q, t)
    column = Unsqueeze(here, second) seen = GreaterOrEqual(column, every) c = Where(seen, s, low)
    m = Unsqueeze(mask, middle) masked = Add(c, m) a = Softmax(masked) o = MatMul(a, present_key)
    b = Transpose<perm = [0, 2, 1, 3]>(o) y = Reshape(b, whole) u = Transpose(words)
    logits = MatMul(y, u)
}"""


@pytest.fixture
def from_onnx(calibrated):
    return lambda *args, **options: pl.from_onnx(*args, device="cpu", effort="estimate", **options)


def theirs(model, *arrays):
    session = onnxruntime.InferenceSession(model.SerializeToString())
    return session.run(None, {x.name: y for x, y in zip(session.get_inputs(), arrays, strict=True)})


def test_generated_tokens_equal_onnxruntime_s(from_onnx):
    model = model_of(DECODER, words=WORDS, places=PLACES)
    plan = pickle.loads(pickle.dumps(from_onnx(model, carry="auto")))
    assert (plan.input_names, plan.output_names) == (("ids", "mask"), ("logits",))
    for batch in (1, 3):
        ids, past = RNG.integers(40, size=(batch, 4)), np.zeros((batch, 2, 0, 4), np.float32)
        plan.reset()
        for total in range(4, 41):
            mask = RNG.standard_normal((batch, total), np.float32)
            logits, past = theirs(model, ids, mask, past)
            np.testing.assert_allclose(ours := plan(ids, mask=mask), logits, 1e-4, 1e-4)
            ids = ours[:, -1:].argmax(-1)
            assert np.array_equal(ids, logits[:, -1:].argmax(-1))
    with pytest.raises(pl.PlannerError, match=r"length \+ past == total.*40 in the carried input"):
        plan(ids, mask)
    with pytest.raises(pl.PlannerError, match="index 40 is out of range"):
        plan(ids, np.zeros((3, 41), np.float32))
    assert np.allclose(plan.state()[0], past, atol=1e-5)
    assert plan.at(batch=1, length=1, past=9).predicted_s > 0


@pytest.mark.parametrize(
    ("nodes", "is_general"),
    [
        ("s = Shape(x) y = ConstantOfShape<value = float[1] {2}>(s)", True),
        ("s = Shape(x) e = Equal(s, minus) k = Where(e, one, s) y = Expand(half, k)", True),
        ("s = Size(x) c = Cast<to = 1>(s) r = Sqrt(c) y = Div(x, r)", True),
        ("s = Shape(x) p = ReduceProd(s) y = Reshape(x, p)", True),
        ("s = Shape<start = 3>(x) h = Div(s, two) y = Slice(x, h, s, minus)", True),
        ("s = Shape<start = 2, end = 3>(x) y = Tile(half, s)", True),
        ("s = Shape(x) e = Equal(s, two) y = Cast<to = 1>(e)", True),
        ("s = Shape(x) y = Cast<to = 1>(s)", True),
        ("y = Trilu(x)", True),
        ("y = Gather<axis = 3>(x, minus)", True),
        ("c = Conv<pads = [1, 1, 1, 1], strides = [2, 2]>(x, w) y = GlobalAveragePool(c)", True),
        ("y = MaxPool<kernel_shape = [2, 2], strides = [2, 2], ceil_mode = 1>(x)", True),
        ("y = Flatten<axis = 3>(x)", True),
        ('y = Conv<auto_pad = "SAME_UPPER", strides = [2, 2]>(x, w)', False),
        (f"y = Resize<{PYTORCH_NEAREST}>(x, , scales)", True),
        ('y = Resize<mode = "linear">(x, , scales)', False),
        ("y = Squeeze(x)", False),
    ],
)
def test_operators_at_open_sizes(from_onnx, normal, nodes, is_general):
    known = "int64[1] minus = {-1}, int64[1] one = {1}, int64[1] two = {2}, float[1] half = {0.5}"
    scales = np.float32([1, 1, 2, 2])
    text = f"(float[n, 3, h, ?] x) => (float[] y) <{known}> {{ {nodes} }}"
    model = model_of(text, w=normal(4, 3, 3, 3), scales=scales)
    plan = from_onnx(model)
    assert ("on its own" not in repr(plan)) == is_general
    for shape in [(2, 3, 6, 5), (1, 3, 7, 2), (3, 3, 2, 8)]:
        (wanted,) = theirs(model, x := normal(*shape))
        np.testing.assert_allclose(plan(x), wanted, 1e-5, 1e-5, strict=True)


@pytest.mark.parametrize("name", ["unet_script", "unet_dynamo", "vit_dynamo", "resnet_script"])
def test_exported_networks_keep_their_batch_open(from_onnx, normal, name):
    plan = from_onnx(path := EXPORTS / f"{name}.onnx")
    assert "on its own" not in repr(plan)
    for batch in (3, 1):
        assert_matches_onnxruntime(plan, path, {"input": normal(batch, 3, 32, 32)})


def test_a_model_is_inlined_before_a_pooling_of_one_s_own(from_onnx, plan, normal):
    encoder = from_onnx(
        model_of("(float[b, n, 8] x) => (float[b, n, 40] y) { y = MatMul(x, w) }", w=WORDS.T)
    )
    pooled = plan(lambda x: np.tanh(encoder(x=x[None])).mean(1)[0], pl.Spec(("length", 8)))
    assert "on its own" not in repr(pooled)
    assert_close(pooled(x := normal(7, 8)), np.tanh(x.astype(float) @ WORDS.T).mean(0))


def test_the_command_runs_it_with_no_shape_and_explains_it_with_one(calibrated, normal, tmp_path):
    path = tmp_path / "model.onnx"
    path.write_bytes(model_of("(float[n] x) => (float[n] y) { y = Neg(x) }").SerializeToString())
    np.save(tmp_path / "x.npy", x := normal(5))
    invoke("run", path, "--input", tmp_path / "x.npy", "--output", tmp_path / "y.npz")
    assert np.array_equal(np.load(tmp_path / "y.npz")["y"], -x)
    with pytest.raises(pl.PlannerError, match=r"leaves sizes open in x \(n\).*--shape x=1"):
        invoke("explain", path)
    with pytest.raises(pl.PlannerError, match="has 0 and 0"):
        pl.from_onnx(path, carry="auto")


@pytest.mark.parametrize(
    "nodes",
    [
        "at = NonZero(keep) i = Squeeze(at, zero) y = Gather(x, i)",
        "c = Compress<axis = 0>(x, keep) s = Shape(c) o = ConstantOfShape(s) y = Sub(o, c)",
        "n = Cast<to = 7>(keep) k = ReduceSum(n) y, i = TopK<axis = 0>(x, k)",
        "n = Cast<to = 7>(keep) k = ReduceSum(n) e = Neg(k) y = Slice(x, zero, e, zero)",
    ],
)
def test_shapes_that_depend_on_values(nodes, from_onnx, normal):
    text = f"(float[n, 3] x, bool[n] keep) => (float[m, 3] y) {{ {nodes} }}"
    model = model_of(text, zero=np.array([0]))
    for plan in (from_onnx(model), from_onnx(model, {"n": 4})):
        for keep in ([1, 0, 1, 1], [0, 1, 0, 0], [1, 1, 0, 1]):
            arrays = {"x": normal(4, 3), "keep": np.array(keep, bool)}
            assert_matches_onnxruntime(plan, model, arrays)
