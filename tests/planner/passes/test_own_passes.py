"""A pass from outside: reading a graph, replacing its nodes, and pricing the alternatives."""

import pickle

import numpy as np
import pytest

import planner as pl
from examples.reorder import Reorder
from planner.passes import OptimizationPass, default_passes, replaced
from tests.helpers import assert_close, wide


class Using(OptimizationPass):
    name = "using"

    def __init__(self, function, uses_model=False):
        self.function, self.uses_model, self.graphs = function, uses_model, []

    def apply(self, graph):
        self.graphs.append(graph)
        return self.function(graph)


def graph_of(plan, function, *args, after=()):
    seeing = Using(lambda graph: graph)
    plan(function, *args, passes=[*after, seeing])
    return seeing.graphs[0]


def test_a_graph_prints_as_a_line_for_each_node(plan, normal):
    w = normal(500, 300)
    graph = graph_of(plan, lambda x: np.maximum(x.T @ w, 0).sum(1), pl.Spec((500, "n")))
    assert str(graph).splitlines() == [
        "%0 = input() float32[500, n]",
        "%1 = transpose(%0, axes=(1, 0)) float32[n, 500]",
        "%2 = constant() float32[500, 300]",
        "%3 = matmul(%1, %2) float32[n, 300]",
        "%4 = maximum(%3, 0.0) float32[n, 300]",
        "%5 = sum(%4, axis=1, keepdims=False) float32[n]",
        "return %5",
    ]
    assert repr(graph.nodes[2]) == "matmul(float32[n, 500], float32[500, 300]) float32[n, 300]"


def everything(x, i, image):
    y = np.concatenate([pl.sigmoid(x), 2 - x, x * i], 1).reshape(2, 1, -1)
    pooled = pl.max_pool2d(pl.conv2d(image, image, padding=1), 2)
    return (
        np.where(y > 0, y, -1.5).transpose(2, 0, 1).mean((0, 1), keepdims=True),
        pl.gelu(x.T @ x + 1)[1:, ::2].argmax(0),
        pl.softmax(np.broadcast_to(x[:, :1], (3, 4, 5))) + i.astype(np.int8).max(),
        pl.leaky_relu(x[:3, :4], 0.5).T.prod(0)
        + (x[::-1, None, 2:5].T ** 3).sum()
        + (abs(x[1]) ** -1.5).sum()
        + pl.conv_transpose2d(pooled, pooled).sum(),
    )


@pytest.mark.parametrize("passes", [0, 7, None])
def test_each_named_node_is_what_its_function_gives(plan, normal, passes):
    def respelled(graph):
        for node in graph.nodes:
            name, keywords = node.function, node.keywords
            seen.add(name)
            function = getattr(np, name, None) or getattr(pl, name, None)
            if name == "concatenate":
                graph = replaced(graph, node, lambda *x, k=keywords: np.concatenate(x, **k))
            elif "index" in keywords and name != "result":
                index, axes = keywords["index"], keywords.get("axes", range(len(node.shape)))
                graph = replaced(graph, node, lambda x, i=index, a=axes: x[i].transpose(tuple(a)))
            elif function:
                graph = replaced(graph, node, lambda *x, f=function, k=keywords: f(*x, **k))
        return graph

    seen, args = set(), (normal(4, 6), np.arange(6, dtype=np.int16), normal(2, 2, 5, 5))
    own = [*default_passes()[:passes], Using(respelled)]
    results = plan(everything, *args, passes=own)(*args)
    for got, wanted in zip(results, plan(everything, *args)(*args), strict=True):
        np.testing.assert_allclose(got, wanted, 1e-5, 1e-6, strict=True)
    common = {"concatenate", "conv2d", "conv_transpose2d", "pool2d"}
    assert seen >= common | (
        {"fused"} if passes != 0 else {"sigmoid", "transpose", "mean", "view", "getitem", "power"}
    )


@pytest.mark.parametrize(
    ("shapes", "keys"),
    [
        ([(512, 512), (512, 512), (512,)], ["m512 n1 k512"] * 2),
        ([(1, 512), (512, 512), (512, 512)], ["m1 n512 k512"] * 2),
    ],
)
def test_the_example_reorders_only_where_that_is_cheaper(plan, normal, shapes, keys):
    arrays = [normal(*shape) for shape in shapes]
    planned = plan(lambda a, b, v: a @ b @ v, *arrays, passes=[Reorder(), *default_passes()])
    assert [key.rsplit(maxsplit=2)[0] for key in planned.explain()["key"]] == keys
    a, b, v = wide(*arrays)
    for each in (planned, pickle.loads(pickle.dumps(planned))):
        assert_close(each(*arrays), a @ b @ v)


def test_prices_know_of_constants_and_of_other_readers(plan, normal):
    b, v, passes = normal(256, 256), normal(256, 256), [Reorder(), *default_passes()]
    assert len(plan(lambda a: a @ b @ v, pl.Spec((8, 256)), passes=passes).explain()) == 1
    specs = pl.Spec((512, 512)), pl.Spec((512, 512)), pl.Spec((512, 256))
    assert len(plan(lambda a, b, v: (p := a @ b, p @ v), *specs, passes=passes).explain()) == 2


def test_it_works_along_a_chain_and_with_open_sizes(plan, normal):
    def chain(a, v):
        return np.tanh(a @ a @ v) + a @ a @ a @ (a @ a @ v)

    passes = [Reorder(), *default_passes()]
    planned = plan(chain, pl.Spec(("n", "n")), pl.Spec("n"), passes=passes)
    assert "on its own" not in repr(planned)
    for n in (1, 30, 200):
        a, v = normal(n, n) / n**0.5, normal(n)
        a = a.astype(np.float32)
        assert_close(planned(a, v), chain(*wide(a, v)))


def test_a_replacement_that_reads_an_open_size_is_right_at_each(plan, normal):
    def as_sum(graph):
        return replaced(graph, graph.outputs[0], lambda x: x.sum(0) / x.shape[0])

    planned = plan(lambda x: x.mean(0), pl.Spec(("n", 3)), passes=[Using(as_sum)])
    for x in (normal(2, 3), normal(70, 3)):
        assert_close(planned(x), wide(x)[0].mean(0))


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (
            lambda g: replaced(g, g.outputs[0], lambda x: x[0]),
            r"gives float32\[3\] in place of exp",
        ),
        (lambda g: replaced(g, g.outputs[0], lambda x: x > 0), r"gives bool\[2, 3\]"),
        (lambda g: replaced(g, g.outputs[0], lambda x: (x, x)), "Give one array"),
        (lambda g: replaced(g, g.inputs[0], np.exp, g.inputs[0]), "An input can't be"),
        (lambda g: replaced(g, g.outputs[0], lambda x: x + g.inputs[0]), "is no array"),
        (lambda g: g.estimator.seconds(*g.nodes), "Set its uses_model = True"),
        (lambda g: replaced(g, np.exp, g.outputs[0]), "takes a graph, one of its nodes"),
    ],
)
def test_a_wrong_replacement_is_refused(plan, change, message):
    with pytest.raises(pl.PlannerError, match=message):
        plan(np.exp, pl.Spec((2, 3)), passes=[Using(change)])


def test_a_node_of_another_graph_is_refused(plan):
    (foreign,) = graph_of(plan, np.sin, pl.Spec(3)).outputs
    passes = [Using(lambda graph: replaced(graph, graph.outputs[0], np.exp, foreign))]
    with pytest.raises(pl.PlannerError, match="from another graph"):
        plan(np.exp, pl.Spec(3), passes=passes)


def test_a_replacement_may_view_a_view_and_leaves_what_is_before_it(plan, normal):
    def turned(graph):
        result = replaced(graph, graph.outputs[0], lambda x: np.exp(x.T).T)
        assert graph.nodes[0] in result.nodes
        return result

    x = normal(3, 5)
    assert_close(plan(lambda x: np.exp((2 * x).T), x, passes=[Using(turned)])(x), np.exp(2 * x.T))


def test_slices_and_powers_can_be_told_apart(plan):
    graph = graph_of(plan, lambda x: x[1:] ** 3 - x[:-1] ** 4, pl.Spec(9))
    assert [line.partition(" = ")[2] for line in str(graph).splitlines()[1:5]] == [
        "getitem(%0, index=(slice(1, 9, 1),)) float32[8]",
        "power(%1, 3.0) float32[8]",
        "getitem(%0, index=(slice(0, 8, 1),)) float32[8]",
        "power(%3, 4.0) float32[8]",
    ]


@pytest.mark.parametrize("is_long", [lambda n: n >= 8, lambda n: n != 3])
def test_a_pass_that_compares_an_open_length_is_right_at_each(plan, is_long):
    def shortcut(graph):
        x = graph.inputs[0]
        mean = graph.outputs[0], lambda x: x[:8].sum() / 8, x
        return replaced(graph, *mean) if is_long(x.shape[0]) else graph

    planned = plan(lambda x: x[:8].mean(), pl.Spec("n"), passes=[Using(shortcut)])
    assert [planned(np.ones(n, np.float32)) for n in (3, 20)] == [1, 1]
    with pytest.warns(pl.PlannerWarning, match="isn't saved"):
        pickle.dumps(planned)
