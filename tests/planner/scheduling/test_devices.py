"""Choosing a device, splitting a program between several, and NumPy as one of them."""

import itertools
import pickle
import warnings
from dataclasses import replace

import numpy as np
import pyopencl as cl
import pytest

import planner as pl
from costmodels import BackendCostModel
from costmodels.profile import Curve
from kernels_cl.runtime import link
from kernels_cl.runtime.moves import End, move
from kernels_cl.runtime.session import Session
from tests.helpers import MADE_UP_GPU, assert_close, clplan, wide
from tests.planner.hazards import check_schedule
from tests.planner.models import Steady

FREE = Curve((1.0, 1e12), (1.0, 1e12))


@pytest.fixture
def machine(cpu):
    """A CPU, and two GPUs that are fifty times as fast behind a bus of 10 GB/s."""
    slow = {"peak_gflops": {"float32": 100.0}, "upload": FREE, "download": FREE}
    gpus = [MADE_UP_GPU, replace(MADE_UP_GPU, id="gpu:1")]
    return {cpu.id: Steady(cpu, 0, 1, **slow), **{x.id: Steady(x, 0, 1) for x in gpus}}


def square(x):
    return x @ x


def estimated(function, *specs, **options):
    return pl.plan(function, *specs, effort="estimate", **options)


@pytest.mark.parametrize(
    ("function", "side", "device"),
    [(square, 16, "cpu:0"), (square, 2000, "gpu:0"), (np.abs, 2000, "cpu:0")],
)
def test_small_work_stays_and_large_work_goes(machine, function, side, device):
    for x in (pl.Spec((side, side)), np.zeros((side, side), np.float32)):
        costs = {
            name: pl.estimate_graph_cost(function, x, device=machine[name]) for name in machine
        }
        every = list(machine.values())
        assert min(costs, key=costs.get) == pl.pick_best_device(function, x, device=every) == device
        assert estimated(function, x, device=every).explain()["device"][0] == device
        assert pl.estimate_graph_cost(function, x, device=every) == costs[device]
    moved_s = sum(machine["gpu:0"].transfer_s(x.nbytes, way) for way in (True, False))
    moved_s += 2e-9 * machine["gpu:0"].call_overhead_ns()
    on_device_s = estimated(function, x, device=machine["gpu:0"]).predicted_s
    assert costs["gpu:0"] == pytest.approx(on_device_s + moved_s)


def test_a_guess_never_beats_a_calibration(machine):
    machine["gpu:0"].rests_on = "uncalibrated"
    x = pl.Spec((2000, 2000))
    both = [machine["gpu:0"], machine["cpu:0"]]
    assert pl.pick_best_device(square, x, device=both) == "cpu:0"
    planned = estimated(lambda x: (x @ x, x.T @ x), x, device=both)
    assert set(planned.explain()["device"]) == {"cpu:0"}


def two_branches(x):
    return (x @ x @ x @ x) + (x.T @ x @ x @ x)


@pytest.mark.parametrize("side", [8, 100, 1000, 8000])
@pytest.mark.parametrize("devices", [["gpu:0", "gpu:1"], ["cpu:0", "gpu:0"]])
def test_a_split_is_returned_only_where_it_is_predicted_faster(machine, devices, side):
    def function(x):
        return x @ x @ x @ x, x.T @ x @ x @ x

    x, models = pl.Spec((side, side)), [machine[name] for name in devices]
    alone_s = min(pl.estimate_graph_cost(function, x, device=each) for each in models)
    together_s = pl.estimate_graph_cost(function, x, device=models)
    planned = estimated(function, x, device=models)
    table = planned.explain()
    if side == 8000 and "cpu:0" not in devices:
        assert together_s < 0.75 * alone_s
        assert table["op"].tolist() == ["matmul"] * 6 + ["transfer"] * 2
        assert table["device"][:6].value_counts().tolist() == [3, 3]
        assert set(table["bound"][6:]) == {"transfer"}
    elif side != 1000:
        assert together_s == alone_s
        assert table["device"].nunique() == 1
    assert together_s <= alone_s


def test_devices_that_share_the_cores_gain_nothing_from_each_other(cpu):
    twins = [replace(cpu, id=name, compute_units=4096) for name in ("cpu:0", "cpu:1")]
    for share, devices in ((1.0, 1), (0.5, 2)):
        models = [Steady(info, 1, share, queues=1) for info in twins]
        planned = estimated(lambda x: (x @ x, x.T @ x), pl.Spec((9, 9)), device=models)
        assert planned.explain()["device"].nunique() == devices


def test_a_machine_that_is_not_here():
    class Elsewhere(BackendCostModel):
        def __init__(self, gflops):
            self.gflops = gflops

        def device(self):
            return "gpu:planned"

        def sgemm_gflops(self, m, k, n):
            return self.gflops

        def dispatch_overhead_ns(self):
            return 4000

        def roundtrip_overhead_ns(self):
            return 9000

        def memory_bw(self):
            return 5000

        def num_threads(self):
            return 64

    x = pl.Spec((8192, 8192))
    with warnings.catch_warnings(action="error"):
        slow, fast = (pl.estimate_graph_cost(square, x, device=Elsewhere(n)) for n in (1e3, 4e3))
    assert slow == pytest.approx(2 * 8192**3 / 1e12, rel=0.05)
    assert slow - fast == pytest.approx(0.75 * 2 * 8192**3 / 1e12, rel=0.05)


def test_the_host_takes_part_only_when_named_and_has_a_calibration_of_its_own(new_store, normal):
    x = normal(30, 30)
    with pytest.warns(pl.PlannerWarning, match="clplan calibrate --device host"):
        assert pl.plan(square, x, device="host").explain()["source"][0] == "uncalibrated"
    assert "sgemm rate" in clplan("calibrate", "--device", "host", "--op", "matmul").stdout
    model = pl.cost_model("host")
    assert (model.device(), model.source()) == ("host", "calibrated")
    planned = pl.plan(square, x, device="host")
    row = planned.explain().loc[0, ["device", "kernel", "source"]]
    assert row.tolist() == ["host", "numpy", "calibrated"]
    assert planned.candidates(measure=True)["measured_s"][0] > 0
    assert_close(pickle.loads(pickle.dumps(planned))(planned.put(x)), square(*wide(x)))
    with warnings.catch_warnings(action="ignore"):
        assert pl.pick_best_device(square, x) != "host"
        assert pl.pick_best_device(square, x, device=["cpu", "host"]) == "host"
        on_device = estimated(square, x, device="cpu").put(x)
    with pytest.raises(pl.PlannerError, match="for the host, and got a device array"):
        planned(on_device)


@pytest.mark.filterwarnings("ignore::planner.PlannerWarning")
@pytest.mark.parametrize("effort", ["estimate", "close_calls"])
def test_steps_can_be_pinned_to_devices(plan, normal, effort):
    x = normal(20, 20)
    on_device = plan(square, x).put(x)
    options = {"device": ["cpu", "host"], "pin": {1: "host"}, "effort": effort}
    planned = plan(two_branches, on_device, **options)
    check_schedule(planned)
    assert planned.explain()["device"][1] == "host"
    assert "transfer" in str(planned)
    for got in (planned(x), planned(on_device).get()):
        assert_close(got, two_branches(*wide(x)))
    with pytest.raises(pl.PlannerError, match="no step 9"):
        plan(two_branches, x, **options | {"pin": {9: "host"}})


def test_a_cpu_works_on_the_callers_own_memory(plan, normal, monkeypatch):
    x, out = normal(40, 40), np.empty((40, 40), np.float32)
    planned = plan(square, x)
    planned(x)
    lent, lend = [], link.Link.lend
    monkeypatch.setattr(link.Link, "write", None)
    monkeypatch.setattr(link.Link, "lend", lambda *a, **k: lent.append(a[1]) or lend(*a, **k))
    assert_close(planned(x, out=out), square(*wide(x)))
    assert [each.ctypes.data for each in lent] == [out.ctypes.data, x.ctypes.data]


def test_a_call_that_does_not_wait_copies_its_numpy_arguments(plan, normal):
    a, b = normal(300, 300), normal(300, 300)
    planned, expected = plan(np.matmul, a, b), np.matmul(*wide(a, b))
    result = planned(planned.put(a), b)
    b[:] = 0
    assert_close(result.get(), expected)


@pytest.mark.parametrize("size", [1, 4096, 4097, 30_001, 300_000])
def test_transfers_through_pinned_memory(session, monkeypatch, size):
    monkeypatch.setattr(link, "_CHUNK_BYTES", (4096, 16384))
    monkeypatch.setattr(link, "_THREADED_BYTES", 8192)
    contexts = [cl.Context([session.queue.device]) for _ in range(2)]
    gpus = [Session(replace(session.info, kind="gpu"), cl.CommandQueue(each)) for each in contexts]
    values, back = np.random.default_rng(0).integers(256, size=(2, size), dtype=np.uint8)
    ends = [End(each, each.buffer(size)) for each in (*gpus, session, gpus[0])]
    ends = [End(None, values), *ends, End(None, back)]
    for source, target in itertools.pairwise(ends):
        move(source, target, size)
    assert np.array_equal(back, values)
