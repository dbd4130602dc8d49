"""A new operation with two results, from only its problem and kernel, an entry and a rule."""

import pickle
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pytest

import planner as pl
from costmodels import Work
from kernels_cl import Algorithm, Candidate, Kernel, Launch, register, registry
from kernels_cl.algorithm import Operation as Examples
from kernels_cl.algorithm import Problem
from kernels_cl.operand import Operand
from planner.ir.graph import Node, results_of
from planner.lowering.operations import OPERATIONS, Operation
from tests.planner.hazards import check_schedule
from tests.planner.models import Steady, use_models

pytestmark = pytest.mark.filterwarnings("ignore::planner.PlannerWarning")
SOURCE = """
kernel void cut(global const float *x, global float *rest, global int *whole, float unit) {
    const int i = get_group_id(0);
    whole[i] = floor(x[i] / unit);
    rest[i] = x[i] - unit * whole[i];
}"""
X = np.arange(-20, 28, dtype=np.float32).reshape(6, 8) / 4


class Unit(NamedTuple):
    size: float


@dataclass(frozen=True)
class Cut(Problem):
    op, written, flops = "cut", ("rest", "whole"), 1.0

    shape: tuple
    unit: float

    @property
    def operands(self):
        types = {"x": "float32", "rest": "float32", "whole": "int32"}
        return {name: Operand.dense(dtype, self.shape) for name, dtype in types.items()}

    def compute(self, inputs, out):
        return np.divmod(inputs["x"], self.unit)[::-1]

    def numpy_counts(self):
        return (1,)

    def excerpt(self):
        return self

    def __str__(self):
        return f"{self.shape} by {self.unit}"


@dataclass(frozen=True)
class Each(Candidate):
    strategy = "each"

    problem: Cut
    path: Path
    name = property(lambda self: self.path.parent.name)

    def work(self):
        return (Work(self.name, 1, (1,), 1, "float32", 1, 1),)

    def launches(self):
        arguments = (*self.problem.operands, np.float32(self.problem.unit).tobytes())
        groups = self.problem.operands["x"].size
        return (Launch(Kernel(self.name, self.path, "float32"), groups, 1, arguments),)


def lower_cut(builder, node, sources, out):
    x = builder.copy(sources[0])
    results = [builder.result(each.dtype, each.shape) for each in node.results]
    return builder.add_several(Cut(x.operand.shape, node.attributes.size), x, *results)


def cut(x, unit):
    specs = pl.Spec(x.shape), pl.Spec(x.shape, "int32")
    node = Node("cut", (), "", (x.node,), attributes=Unit(unit), results=specs)
    return [x.recorder.add(each) for each in results_of(node)]


@pytest.fixture(autouse=True)
def _registered(own_store, tmp_path, monkeypatch):
    """The first kernel gets the second result wrong."""
    paths = [tmp_path / name / "cut.cl" for name in ("wrong", "right")]
    for path, source in zip(paths, (SOURCE.replace("];\n}", "]++;\n}"), SOURCE), strict=True):
        path.parent.mkdir()
        path.write_text(source)
    for name in ("_operations", "_algorithms"):
        monkeypatch.setattr(registry, name, dict(getattr(registry, name)))
    registry.register_operation(Examples("cut", lambda *_: Cut((9,), 0.5), lambda dtype: ()))
    register(Algorithm("cut", "each", ("cpu",), lambda cut, _: [Each(cut, x) for x in paths]))
    monkeypatch.setitem(OPERATIONS, "cut", Operation(lower_cut, Unit))


def program(x, cut=cut):
    (rest, whole), (_, halves) = cut(x.T, 2.0), cut(x @ np.eye(8, dtype=np.float32), 0.5)
    return rest, whole, np.concatenate([rest.T @ rest, cut(rest, 1.0)[0]]), halves + whole.T


@pytest.mark.parametrize(
    "options",
    [
        {"device": "cpu"},
        {"device": "cpu", "effort": "exhaustive"},
        {"device": "cpu", "passes": []},
        {"device": "host"},
        {"device": ["cpu", "host"], "pin": {"cut": "host", "matmul": "cpu:0"}},
    ],
    ids=str,
)
def test_it_is_checked_scheduled_run_and_saved(monkeypatch, options):
    use_models(monkeypatch, Steady)
    planned = pl.plan(program, X, **{"effort": "estimate"} | options)
    check_schedule(planned)
    expected = program(X, lambda x, unit: (x % unit, (x // unit).astype(np.int32)))
    for each in (planned, pickle.loads(pickle.dumps(planned))):
        assert set(each.explain().query("op == 'cut'")["kernel"]) <= {"right", "numpy"}
        for got, wanted in zip(each(X), expected, strict=True):
            np.testing.assert_array_equal(got, wanted, strict=True)


def test_it_is_folded_shared_and_dropped_like_any_other(plan):
    def program(x):
        cut(x, 4.0)
        return cut(x, 2.0)[0] + cut(x, 2.0)[1] + cut(np.full_like(x, 7), 2.0)[1]

    planned = plan(program, X)
    assert planned.explain()["op"].tolist().count("cut") == 1
    assert np.array_equal(planned(X), X % 2 + X // 2 + 3)
