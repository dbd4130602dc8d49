"""An index out of range, or an integer's negative power, raises wherever it was computed."""

import numpy as np
import pyopencl.array as cla
import pytest

import planner as pl
from tests.planner.onnx.building import model_of

TABLE, GOOD, BAD = np.float32([10, 20, 30, 40]), np.array([1, -4]), np.array([1, 4])
MESSAGE = r"Step \d+ \(.*\): The index 4 is out of range for an axis of length 4"
FORMS = {
    "ravel": lambda t, i: t[i.ravel()],
    "arithmetic": lambda t, i: t[i + 0],
    "narrow": lambda t, i: t[i.astype(np.int8)],
    "constant table": lambda t, i: pl.take(TABLE, i + 0),
    "along an axis": lambda t, i: np.take_along_axis(t, i + 0, 0),
    "under a sum": lambda t, i: t[i + 0].sum(),
    "under argmax": lambda t, i: t[i + 0].argmax(),
    "under a mask": lambda t, i: np.where(i < 4, t[i + 0], 0),
    "sliced away": lambda t, i: t[i + 0][0] * 2,
    "before a product": lambda t, i: t[i + 0] @ TABLE[:2],
}


@pytest.mark.filterwarnings("ignore::planner.PlannerWarning")
@pytest.mark.parametrize("device", ["cpu", "host"])
@pytest.mark.parametrize("form", FORMS)
def test_a_call_on_numpy_arrays_raises_and_the_plan_still_works(plan, form, device):
    planned = plan(FORMS[form], TABLE, GOOD, device=device)
    for _ in range(2):
        with pytest.raises(pl.PlannerError, match=MESSAGE):
            planned(TABLE, BAD)
        assert np.array_equal(planned(TABLE, GOOD), FORMS[form](TABLE, GOOD))


@pytest.mark.parametrize("index", [-5, 4, 2**40, -(2**63)])
@pytest.mark.parametrize("length", [1, 7, 1001])
def test_each_place_of_an_index_array_is_checked(plan, length, index):
    planned = plan(lambda i: pl.take(TABLE, i + 0), pl.Spec(length, "int64"))
    for place in {0, length // 2, length - 1}:
        indices = np.zeros(length, np.int64)
        indices[place] = index
        with pytest.raises(pl.PlannerError, match=f"index {index} is out of range"):
            planned(indices)


def test_an_unsigned_index_is_never_taken_for_a_negative_one(plan):
    indices = np.uint32([1, 2**32 - 1])
    with pytest.raises(pl.PlannerError, match="out of range"):
        plan(lambda i: pl.take(TABLE, i + 0), indices)(indices)


@pytest.fixture
def gather(plan):
    planned = plan(lambda i: pl.take(TABLE, i), GOOD)
    planned(planned.put(GOOD)).get()
    return planned


@pytest.mark.parametrize(
    "read",
    [
        lambda y: y.get(),
        lambda y: y.finish(),
        lambda y: y.map_to_host(),
        lambda y: y.get_async(),
        lambda y: y[1:].get(),
        lambda y: (y * 2).get(),
        lambda y: y.copy().get(),
        lambda y: float(y[0]),
        np.asarray,
    ],
)
def test_reading_a_result_raises_its_own_calls_fault_only(gather, read):
    before, bad, after = (gather(gather.put(indices)) for indices in (GOOD, BAD, GOOD))
    assert after.get().tolist() == before.get().tolist() == [20, 10]
    for _ in range(2):
        with pytest.raises(pl.PlannerError, match=MESSAGE):
            read(bad)
    gather.finish()


@pytest.mark.parametrize("calls_after", [0, 300])
def test_finish_raises_once_for_a_result_that_was_dropped(gather, calls_after):
    good = gather.put(GOOD)
    gather(gather.put(BAD))
    for _ in range(calls_after):
        gather(good)
    with pytest.raises(pl.PlannerError, match=MESSAGE):
        gather.finish()
    gather.finish()


def test_a_fault_follows_its_result_through_other_plans(plan, gather):
    double = plan(lambda x: x * 2, TABLE[:2])
    for _ in range(2):
        with pytest.raises(pl.PlannerError, match=MESSAGE):
            double(double(gather(gather.put(BAD)))).get()
    with pytest.raises(pl.PlannerError, match=MESSAGE):
        double(gather(gather.put(BAD)), out=np.empty(2, np.float32))


def test_out_carries_the_fault_of_its_last_call(gather, session):
    ours = gather.put(TABLE[:2])
    for out in (ours, cla.empty(session.queue, 2, np.float32)):
        with pytest.raises(pl.PlannerError, match=MESSAGE):
            gather(gather.put(BAD), out=out).get()
        assert gather(gather.put(GOOD), out=out).get().tolist() == [20, 10]


@pytest.mark.filterwarnings("ignore::planner.PlannerWarning")
def test_a_plan_over_two_devices_raises(plan):
    def program(t, i):
        return t[i + 0] @ TABLE[:2]

    planned = plan(program, TABLE, GOOD, device=["cpu", "host"], pin={0: "cpu:0", 1: "host"})
    assert planned(TABLE, GOOD) == program(TABLE, GOOD)
    with pytest.raises(pl.PlannerError, match=MESSAGE):
        planned(TABLE, BAD)


@pytest.mark.parametrize(
    "nodes",
    [
        "j = Reshape(i, flat) [pick] y = Gather(t, j)",
        "j = Cast <to = 6> (i) [pick] y = Gather(t, j)",
        "j = Add(i, zero) [pick] y = Gather(t, j)",
        "j = Add(i, zero) [pick] y = GatherElements(t, j)",
        "j = Reshape(i, column) [pick] y = GatherND(t, j)",
    ],
)
def test_a_models_error_names_the_node(calibrated, nodes):
    text = f"(float[4] t, int64[2] i) => (float[2] y) {{ {nodes} }}"
    model = model_of(text, flat=[-1], column=[-1, 1], zero=0)
    planned = pl.from_onnx(model, device="cpu", effort="estimate")
    assert planned(TABLE, GOOD).tolist() == [20, 10]
    with pytest.raises(pl.PlannerError, match=r"pick.*index 4 is out of range"):
        planned(TABLE, BAD)


def test_gather_nd_holds_each_component_to_its_own_axis(calibrated):
    model = model_of("(float[2, 2] t, int64[1, 2] i) => (float[1] y) { y = GatherND(t, i) }")
    planned = pl.from_onnx(model, device="cpu", effort="estimate")
    with pytest.raises(pl.PlannerError, match="index 2 is out of range for an axis of length 2"):
        planned(TABLE.reshape(2, 2), np.array([[0, 2]]))


@pytest.mark.filterwarnings("ignore::planner.PlannerWarning")
@pytest.mark.parametrize("device", ["cpu", "host"])
def test_an_integer_has_no_negative_power(plan, device):
    planned = plan(np.power, GOOD, GOOD, device=device)
    assert planned(GOOD, BAD).tolist() == [1, 256]
    with pytest.raises(pl.PlannerError, match="no negative powers, such as -4"):
        planned(BAD, GOOD)
