"""What is refused, and what a model can't make clplan do."""

import importlib.util

import numpy as np
import onnx
import pytest

import planner as pl
from tests.planner.onnx.building import EXPORTS, model_of

PRODUCT = "(float[batch, 40] x, float[batch, 30] b) => (float[batch, 30] y) { y = Gemm(x, w, b) }"


@pytest.fixture
def product(normal):
    return model_of(PRODUCT, w=normal(40, 30))


@pytest.fixture
def stored(product, tmp_path):
    """With its weights in a file of their own."""
    path = tmp_path / "folder" / "model.onnx"
    path.parent.mkdir()
    onnx.save(
        onnx.load_from_string(product.SerializeToString()),
        path,
        save_as_external_data=True,
        location="weights.bin",
    )
    return path


def test_one_error_lists_every_unsupported_part_with_its_nodes(from_onnx):
    model = model_of(
        """(float[3, 3] x, float[2] to, string[1] text) => (float[a, b] y) {
            [first] d = Det(x)
            [second] e = Det(x)
            [foreign] f = custom.Relu(x)
            [narrow] g = Cast<to = 17>(x)
            [odd] h = Relu<slope = 2>(x)
            [late] i = Resize(x, "", to)
            sums = ReverseSequence(x, zero)
            y = Relu(sums)
        }""",
        zero=0,
    )
    with pytest.raises(pl.PlannerError) as raised:
        from_onnx(model)
    lines = str(raised.value).splitlines()[1:-1]
    wanted = [
        ("type string", "1 input: text"),
        ("Det", "2 nodes, such as first"),
        ("custom.Relu: the domain custom", "foreign"),
        ("float8e4m3fn", "narrow"),
        ("attribute slope", "odd"),
        ("depends on the values of to", "late"),
        ("ReverseSequence", "sums"),
    ]
    for line, (why, nodes) in zip(lines, wanted, strict=True):
        assert why in line
        assert line.endswith(f"{nodes})")
    assert "`clplan manual onnx`" in str(raised.value)


def refusal_of(from_onnx, body):
    with pytest.raises(pl.PlannerError) as raised:
        from_onnx(model_of(f"(float[2, 2] x) => (float y) {{ {body} }}", zero=0, two=[2, 2]))
    return str(raised.value).splitlines()[1:-1]


def test_a_refused_node_has_no_knock_on_errors(from_onnx):
    body = """whole = Cast<to = 7>(x)
        first = Constant<value_ints = [0]>()
        sums = ReverseSequence(whole, zero)
        shape = ReduceMax<keepdims = 0>(sums, first)
        a = Reshape(x, shape)
        rows = Gather(x, sums)
        known = ReverseSequence(two, zero)
        b = MatMul(known, known)
        y = Expand(x, known)"""
    lines = refusal_of(from_onnx, body)
    assert lines == ["- ReverseSequence: the operator isn't supported (2 nodes, such as sums)"]


def test_a_refusal_is_short_however_much_is_missing(from_onnx):
    body = "".join(f"[{'long' * 50}{n}] v{n} = custom.Op{n % 200}(x) " for n in range(600))
    lines = refusal_of(from_onnx, f"{body} y = Neg(x)")
    assert "(3 nodes, such as long" in lines[0]
    assert lines[-1].startswith("- and 188 more: custom.Op12 (3), ")
    assert len("".join(lines)) < 2200


def test_unsupported_parts_are_named_before_open_sizes(from_onnx):
    with pytest.raises(pl.PlannerError, match="Det"):
        from_onnx(model_of("(float[n, n] x) => (float y) { y = Det(x) }"))


@pytest.mark.parametrize(
    ("body", "opset", "words"),
    [
        ("y = Add(x, x)", 6, "opset 6"),
        ("y = Add(x, x)", 999, "newer than the installed"),
        ("y = Gelu(x)", 18, "no such operator"),
        ("y = Add(x, nowhere)", 18, "damaged.*nowhere"),
        ("y = Add(x)", 18, "Add.*input size 1"),
        ("y = MatMul(x, x)", 18, "3 columns"),
        ("y = Add(x, whole)", 18, "one type"),
        ("y = Gather(x, whole)", 18, "index 7 is out of range"),
        ("y = Reshape(x, whole)", 18, "can't be reshaped"),
        ("y = Transpose<perm = [0, 0]>(x)", 18, "each of the 2 axes once"),
        ('y = Pad<mode = "odd">(x, whole)', 18, "mode='odd'"),
    ],
)
def test_invalid_nodes(body, opset, words, from_onnx):
    model = model_of(f"(float[2, 3] x) => (float[2, 3] y) {{ {body} }}", opset, whole=[7])
    with pytest.raises(pl.PlannerError, match=words):
        from_onnx(model)


def test_files_that_are_no_model(from_onnx, tmp_path):
    whole, path = (EXPORTS / "resnet_script.onnx").read_bytes(), tmp_path / "model.onnx"
    cuts = (whole[:n] for n in (0, 2, 100, len(whole) // 2, len(whole) - 4, len(whole) - 1))
    for data in (*cuts, b"m,n,k\n1,2,3\n", b"PK\x03\x04" + bytes(99), b"\x93NUMPY"):
        path.write_bytes(data)
        with pytest.raises(pl.PlannerError, match="isn't a whole ONNX model"):
            from_onnx(path, {"batch": 1})
    for other, words in ((tmp_path / "none", "No such file"), (tmp_path, "directory"), (3, "int")):
        with pytest.raises(pl.PlannerError, match=words):
            from_onnx(other)


def test_damaged_bytes_give_a_plan_or_our_own_error(from_onnx, tmp_path):
    whole, path = (EXPORTS / "signal_script.onnx").read_bytes(), tmp_path / "model.onnx"
    rng, refused = np.random.default_rng(0), 0
    for _ in range(300):
        data = bytearray(whole)
        data[rng.integers(len(data))] = rng.integers(256)
        path.write_bytes(data)
        try:
            from_onnx(path, {"input": (1, 3, 32, 32)})
        except pl.PlannerError:
            refused += 1
    assert 30 < refused < 300


@pytest.mark.parametrize(
    ("shapes", "words"),
    [
        ({"input": (1, 40)}, "Unknown input or size 'input'. Use one of: x, b, batch"),
        ({"x": (1, 41)}, r"\(batch, 40\), so it can't be \(1, 41\)"),
        ({"x": (40,)}, "can't be"),
        ({"x": (2, 40), "batch": 3}, r"\(3, 40\), so it can't be \(2, 40\)"),
        ({"batch": (1, 2)}, "one number"),
        ({"batch": -1}, "negative"),
        ({"x": "1,40"}, "isn't a shape"),
        ([(1, 40)], "must be a dict"),
    ],
)
def test_wrong_shapes(shapes, words, product, from_onnx):
    with pytest.raises(pl.PlannerError, match=words):
        from_onnx(product, shapes)


def test_inputs_go_by_position_or_by_name(product, from_onnx, normal):
    plan, x, b = from_onnx(product, {"x": (2, 40)}), normal(2, 40), normal(2, 30)
    assert (plan.input_names, plan.output_names) == (("x", "b"), ("y",))
    assert np.array_equal(plan(x, b), plan(b=b, x=x))
    assert np.array_equal(plan(x, b), plan(plan.put(x), b=plan.put(b)).get())
    assert list(plan.profile(x, b=b)["name"]) == ["y"]
    for args, named, words in (
        ([], {"x": x, "bias": b}, "Unknown input 'bias'. Use one of: x, b"),
        ([x], {}, "also needs b"),
        ([x, b], {"x": x}, "by position too"),
        ([x, x], {}, r"argument b has the shape \(2, 40\)"),
    ):
        with pytest.raises(pl.PlannerError, match=words):
            plan(*args, **named)
    named_out = from_onnx(model_of("(float[2, 40] out) => (float[2, 40] y) { y = Neg(out) }"))
    assert np.array_equal(named_out(out=x), -x)


def test_external_weights_are_read_from_the_models_folder(stored, product, from_onnx, normal):
    arrays = normal(2, 40), normal(2, 30)
    expected = from_onnx(product, {"batch": 2})(*arrays)
    assert np.array_equal(from_onnx(stored, {"batch": 2})(*arrays), expected)

    # As a download cache has them: links into one other folder.
    (links := stored.parent.with_name("links")).mkdir()
    for name in ("model.onnx", "weights.bin"):
        (links / name).symlink_to(stored.with_name(name))
    assert np.array_equal(from_onnx(links / "model.onnx", {"batch": 2})(*arrays), expected)

    with pytest.raises(pl.PlannerError, match="no folder"):
        from_onnx(onnx.load(stored, load_external_data=False), {"batch": 2})
    weights = stored.with_name("weights.bin")
    weights.write_bytes(weights.read_bytes()[:-1])
    with pytest.raises(pl.PlannerError, match=r"weights\.bin is cut short"):
        from_onnx(stored, {"batch": 2})
    weights.unlink()
    with pytest.raises(pl.PlannerError, match=r"weights\.bin', which is missing"):
        from_onnx(stored, {"batch": 2})


@pytest.mark.parametrize("way", ["../outside.bin", "absolute", "link.bin", "linked/outside.bin"])
def test_external_weights_are_never_read_from_outside_it(way, stored, from_onnx, tmp_path):
    outside = stored.with_name("weights.bin").rename(tmp_path / "outside.bin")
    stored.with_name("link.bin").symlink_to(outside)
    stored.with_name("linked").symlink_to(tmp_path)
    model = onnx.load(stored, load_external_data=False)
    model.graph.initializer[0].external_data[0].value = str(outside) if way == "absolute" else way
    stored.write_bytes(model.SerializeToString())
    with pytest.raises(pl.PlannerError, match="outside its folder"):
        from_onnx(stored, {"batch": 2})


def test_no_name_reaches_a_kernels_source(from_onnx, normal):
    def kernels(name):
        model = model_of("(float[5] x) => (float[5] y) { a = Mul(x, w) y = Tanh(a) }", w=normal(5))
        first, second = model.graph.node
        first.name = second.name = model.graph.name = name
        first.input[0] = model.graph.input[0].name = f"{name} in"
        first.input[1] = model.graph.initializer[0].name = f"{name} weight"
        plan = from_onnx(model)
        assert np.isfinite(plan(**{f"{name} in": normal(5)})).all()
        assert list(plan.explain()["name"]) == [name]
        launches = plan._schedule.choices[0].chosen.candidate.launches()
        return [(each.kernel.source, each.kernel.options) for each in launches]

    assert kernels("plain") == kernels('*/ }\n#error "é" -DX')


def test_without_the_onnx_package_the_error_names_the_extra(monkeypatch):
    monkeypatch.setattr(importlib.util, "find_spec", lambda name: None)
    with pytest.raises(pl.PlannerError, match=r"clplan\[onnx\]"):
        pl.from_onnx("model.onnx")
