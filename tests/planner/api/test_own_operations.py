"""`define_operation`: all that a built-in operation has, and clear errors for its author."""

import pickle
import re

import numpy as np
import pytest

import planner as pl
from kernels_cl import Algorithm, Candidate, Kernel, Launch, register, registry
from planner.lowering.operations import OPERATIONS
from tests.helpers import ROOT, run_python
from tests.planner.hazards import check_schedule

pytestmark = pytest.mark.filterwarnings("ignore::planner.PlannerWarning")

SOURCE = """
kernel void cut(global const float *x, global const float *shift, global float *rest,
                global int *whole, int count, float unit) {
    for (int i = get_group_id(0) * RUN; i < (get_group_id(0) + 1) * RUN && i < count; i++) {
        whole[i] = floor(x[i] / unit);
        rest[i] = x[i] - unit * whole[i] + *shift;
    }
}"""
X = np.arange(-20, 28, dtype=np.float32).reshape(6, 8) / 4


def reference(x, shift, unit=1.0):
    return x % unit + shift, (x // unit).astype(np.int32)


class Runs(Candidate):
    strategy = "runs"
    name = property(lambda self: self.kernel.name)

    def __init__(self, problem, path, run):
        self.problem, self.count = problem, problem.operands["in0"].size
        self.kernel = Kernel(f"run_{run}", str(path), "float32", {"RUN": run})
        self.groups = -(-self.count // run)

    def work(self):
        p = self.problem
        return (p.work(self.kernel.key, self.groups, [self.count / self.groups], p.flops),)

    def launches(self):
        unit = np.float32(self.problem.attributes.get("unit", 1))
        arguments = (*self.problem.operands, np.int32(self.count), unit)
        return [Launch(self.kernel, self.groups, 1, arguments)]


@pytest.fixture(autouse=True)
def _tables(own_store, monkeypatch):
    for name in ("_operations", "_algorithms"):
        monkeypatch.setattr(registry, name, dict(getattr(registry, name)))
    before = dict(OPERATIONS)
    yield
    OPERATIONS.clear()
    OPERATIONS.update(before)


@pytest.fixture
def define(tmp_path):
    def defined(source=SOURCE, kind=Runs, runs=(16, 256), name="cut", **changes):
        (path := tmp_path / name / "cut.cl").parent.mkdir()
        path.write_text(source)
        functions = {
            "reference": reference,
            "result": lambda x, shift, unit=1.0: (x, pl.Spec(x.shape, "int32")),
            "sample": lambda rng, size: (rng.integers(-99, 99, size) / 4, 0.5),
        }
        operation = pl.define_operation(name, **functions | changes)
        register(Algorithm(name, "runs", ("cpu",), lambda p, _: [kind(p, path, n) for n in runs]))
        return operation

    return defined


def program(cut, x):
    (rest, whole), (_, halves) = cut(x.T, 1, unit=2.0), cut(x[1:] @ np.eye(8, dtype="f"), 0.0)
    joined = np.concatenate([rest.T @ rest, cut(rest, x[2, 3])[0]])
    return rest, whole, joined, halves + whole.T[1:], x + cut(X, 2)[0]


def assert_equal(results, expected):
    for got, wanted in zip(results, expected, strict=True):
        np.testing.assert_array_equal(got, wanted, strict=True)


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"effort": "exhaustive"},
        {"passes": []},
        {"pin": {"cut": "run_16"}},
        {"device": "host"},
        {"device": ["cpu", "host"], "pin": {"cut": "host", "matmul": "cpu:0"}},
    ],
    ids=str,
)
def test_it_is_scheduled_run_reported_and_saved(define, plan, options):
    cut = define()
    planned = plan(lambda x: program(cut, x), X, **options)
    check_schedule(planned)
    for each in (planned, pickle.loads(pickle.dumps(planned))):
        assert_equal(each(X), program(reference, X))
    steps = planned.report(X).steps.query("op == 'cut'")
    assert steps["key"].tolist()[0] == "8×6 () float32 unit=2.0"
    assert len(steps) == 3


def test_it_is_calibrated_verified_and_priced(define, plan, quick_sampling):
    cut = define()
    with pytest.warns(pl.PlannerWarning, match=r"Run `pl.calibrate\('cpu:0', op='cut'\)`"):
        plan(cut, X, 0.5)
    for device in ("cpu", "host"):
        pl.calibrate(device, op="cut", progress=False)
        assert plan(cut, X, 0.5, device=device).explain()["source"][0] != "uncalibrated"
    (row,) = pl.verify("cpu", op="cut", progress=False).to_dict("records")
    assert (row["dtype"], row["failures"], row["checks"] >= 24) == ("float32", 0, True)
    assert plan(cut, X, 0.5).candidates()["chance"].sum() == pytest.approx(1)


def test_it_runs_outside_a_plan_and_under_jit(define):
    cut = define()
    assert_equal(cut(X, 3, unit=np.float32(0.5)), reference(X, 3, 0.5))
    jitted = pl.jit(lambda x, shift: cut(x, shift), device="cpu")
    for shift in (0.25, 2.0, 3):
        assert_equal(jitted(X, shift), reference(X, shift))
    with pytest.raises(pl.PlannerError, match="Keywords are fixed while planning"):
        pl.jit(lambda x, unit: cut(x, 0, unit=unit))(X, 2.0)


@pytest.mark.parametrize("compares", [False, True])
def test_sizes_stay_open_unless_its_result_compares_them(define, plan, compares):
    def result(x, shift):
        shape = (1, 8) if compares and x.shape[0] == 1 else x.shape
        return pl.Spec(shape), pl.Spec(shape, "int32")

    cut = define(result=result)
    planned = plan(lambda x: cut(x, 1.0), pl.Spec(("n", 8)))
    assert ("on its own" in repr(planned)) == compares
    for n in (5, 0, 1, 6, 300):
        x = np.resize(X, (n, 8))
        assert_equal(planned(x), reference(x, 1))


@pytest.mark.parametrize(
    ("old", "new", "reason"),
    [
        ("+ *shift", "", "the error in out0 is"),
        (" && i < count", "", "it wrote outside its result"),
        ("i < count", "i < count - 1", "may leave results unwritten"),
        ("floor(x[i] / unit)", "floor(x[i])", "the error in out1 is"),
        ("int count", "long count", "doesn't take its launch's 6 arguments"),
        ("whole[i] =", "whole[i] = =", r"failed to build.* Check .*cut.cl"),
        ("float unit", "float unit, int more", "It takes 7 arguments"),
    ],
)
def test_a_wrong_kernel_is_never_run(define, plan, old, new, reason):
    """The keyword comes only with a large problem, which no sample is like."""
    cut = define(SOURCE.replace(old, new))
    with pytest.raises(pl.PlannerError, match=reason):
        plan(lambda x: cut(x, 1.0, unit=0.5), pl.Spec(2**22 + 1))


def test_a_kernel_that_passed_is_checked_again_for_another_keyword(define, plan):
    cut = define(SOURCE.replace("floor(x[i] / unit)", "floor(x[i])"))
    assert_equal(plan(cut, X, 1.0)(X, 1.0), reference(X, 1))
    with pytest.raises(pl.PlannerError, match="failed a check"):
        plan(lambda x: cut(x, 1.0, unit=0.5), X)
    # Verifying lifts the verdict, but doesn't vouch for that keyword.
    assert not pl.verify("cpu", op="cut", progress=False)["failures"].any()
    assert plan(cut, X, 1.0).explain()["strategy"][0] == "runs"
    with pytest.raises(pl.PlannerError, match="failed a check"):
        plan(lambda x: cut(x, 1.0, unit=0.5), X)


def test_an_unchecked_kernel_doesnt_come_in_at_another_size(define, plan):
    class Sized(Runs):
        def rejected(self):
            return "doesn't suit" if (self.count % 2 == 0) == (self.name == "run_16") else None

    cut = define(SOURCE.replace("+ *shift", "+ *shift * (RUN > 16)"), Sized)
    planned, x = plan(lambda x: cut(x, 1.0), pl.Spec("n")), X.ravel()
    assert_equal(planned(x), reference(x, 1))
    with pytest.raises(pl.PlannerError, match="failed a check"):
        planned(x[:47])


def test_loading_names_an_operation_that_isnt_defined(define, plan, tmp_path):
    plan(define(), X, 1.0).save(tmp_path / "cut.plan")
    del OPERATIONS["cut"]
    with pytest.raises(pl.PlannerError, match="the operation 'cut', which isn't defined"):
        pl.load(tmp_path / "cut.plan")


def test_a_type_without_a_kernel_is_refused_or_goes_to_the_host(define, plan):
    cut, x = define(), X.astype(np.float64)
    with pytest.raises(pl.PlannerError, match=r'each one is built for float32.*"host"'):
        plan(cut, x, 1.0)
    assert_equal(plan(cut, x, 1.0, device=["cpu", "host"])(x, 1.0), reference(x, 1))


@pytest.mark.parametrize(
    ("changes", "call", "message"),
    [
        ({"name": "matmul"}, None, "already is an operation named 'matmul'"),
        ({"name": "a b"}, None, "can't name an operation"),
        ({"sample": None}, None, "sample=None isn't a function"),
        ({"sample": lambda rng, size: ("x",)}, None, r"`sample` of cut gave \['str'\]"),
        ({"result": lambda x, shift: x.shape}, None, r"`result` of cut gave \(6, 8\)"),
        ({"reference": lambda x, shift: (x[1:], x)}, None, r"gives \(5, 8\) float64.* says"),
        ({"flops": lambda x, shift: -1}, None, "`flops` of cut gave -1"),
        ({"runs": (16, 16)}, None, "Give each candidate a `name` of its own"),
        ({"runs": ()}, None, "none is registered there"),
        ({}, lambda cut, x: cut(x), r"takes \(float32, float32\).* given \(float32\)"),
        ({}, lambda cut, x: cut(x > 0, 1), r"given \(bool, int\)"),
        ({}, lambda cut, x: cut(x, 1, step=2), r"can't take 2 arguments and the keywords"),
        ({}, lambda cut, x: cut(x, 1, unit=x), "Keywords are fixed while planning"),
    ],
)
def test_a_mistake_is_named(define, plan, changes, call, message):
    def planned():
        cut = define(**changes)
        plan(lambda x: (call or (lambda cut, x: cut(x, 1)))(cut, x), X)

    with pytest.raises(pl.PlannerError, match=message):
        planned()


@pytest.mark.parametrize(
    ("arguments", "message"),
    [(("x",), "passes the buffer 'x'. Use one of: in0, in1"), ((7,), r"like np.int32\(7\)")],
)
def test_a_launch_with_a_wrong_argument_is_named(define, plan, arguments, message):
    class Wrong(Runs):
        def launches(self):
            return (Launch(self.kernel, 1, 1, arguments),)

    with pytest.raises(pl.PlannerError, match=message):
        plan(define(kind=Wrong), X, 1.0)


def test_the_reference_cant_change_the_callers_array(define, plan):
    cut, x = define(reference=lambda x, shift: reference(np.negative(x, out=x), shift)), X.copy()
    with pytest.raises(ValueError, match="read-only"):
        plan(cut, x, 1.0, device="host")(x, 1.0)
    assert np.array_equal(x, X)


def test_samples_shrink_where_work_outgrows_their_size(define):
    define(flops=lambda x, shift: x.size**2)
    (operation,) = registry.operations(["cut"])
    assert 2e5 < operation.sample(np.random.default_rng(0), "float32", 1e6, 1e9).flops <= 2e6


def test_the_example_is_calibrated_verified_and_right():
    source = (ROOT / "examples" / "stencil.py").read_text()
    assert not re.search(r"[. ]_[a-z]|(planner|kernels_cl)\.", source)
    script = """
import runpy, numpy as np, planner as pl
from calibration import sampling
sampling._TUNED_QUOTA = 20
stencil = runpy.run_path("examples/stencil.py", run_name="__main__")["stencil"]
plan = pl.plan(stencil, pl.Spec(("height", "width")))
for height, width in (3, 3), (2, 9), (70, 2100):
    y, x = np.mgrid[:height, :width].astype(np.float32)
    print(np.array_equal(plan(x * x + 2 * y * y), np.full((height - 2, width - 2), 6)), end=" ")
"""
    done = run_python("-c", script)
    assert done.returncode == 0, done.stderr
    assert re.search(r"tiles +\d\d +0\n.*Chosen: tile_.*calibrated", done.stdout, re.DOTALL)
    assert done.stdout.endswith("True True True ")


DOUBLING = """
kernel void cut(global const float *x, global const float *y, global float *out, int count,
                float unit) {
    for (int i = get_group_id(0) * RUN; i < (get_group_id(0) + 1) * RUN && i < count; i++)
        out[i] = 2 * x[i] * y[i];
}"""
PAIRS = {
    "reference": lambda x, y: 2 * x * y,
    "result": lambda x, y: x,
    "sample": lambda rng, size: tuple(rng.random((2, size // 3 + 1, 3))),
}


def test_a_kernel_without_a_test_of_its_bounds_is_neither_sampled_nor_raced(define, plan):
    product = define(DOUBLING.replace(" && i < count", ""), **PAIRS)
    before = set(pl.cost_model("cpu").profile.kernels)
    with pytest.raises(pl.PlannerError, match="wrote outside its result"):
        plan(product, *[pl.Spec((7, 3))] * 2, effort="exhaustive")
    with pytest.warns(pl.PlannerWarning, match="isn't calibrated .* wrote outside its result"):
        model = pl.calibrate("cpu", op=product, progress=False)
    assert {key for key in model.profile.kernels if key.startswith("run_")} <= before


@pytest.mark.parametrize("effort", ["estimate", "exhaustive"])
def test_shapes_unlike_any_sample_are_checked_and_rule_out_only_themselves(define, plan, effort):
    product, x = define(DOUBLING, **PAIRS), np.ones((50, 3), np.float32)
    planned = plan(product, pl.Spec(("n", 3)), pl.Spec(("m", 3)))
    assert np.array_equal(planned(x, x), 2 * x)
    for call in (planned, lambda *pair: plan(product, *pair, effort=effort)):
        with pytest.raises(pl.PlannerError, match="`reference` of cut fails on 50×3 49×3"):
            call(x, x[1:])
        with pytest.raises(pl.PlannerError, match="failed a check on 50×3 1×3"):
            call(x, x[:1])
    assert np.array_equal(plan(product, x.T, x.T)(x.T, x.T), 2 * x.T)
    assert np.array_equal(planned(x[:9], x[:9]), 2 * x[:9])


def test_verifying_nothing_is_no_pass(define):
    with pytest.raises(pl.PlannerError, match="none was checked"):
        pl.verify("cpu", op=define(), dtype="float64", progress=False)
