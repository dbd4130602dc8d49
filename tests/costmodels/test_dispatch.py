import pytest
from hypothesis import given
from hypothesis import strategies as st

from costmodels.dispatch import Dispatcher, Overheads
from costmodels.simulation import Activity, simulate
from costmodels.work import LaunchCost


def test_lanes_events_and_release_times():
    spans = simulate(
        [
            Activity("a", 2),
            Activity("a", 1),
            Activity("b", 1, after=((0, 0.5),)),
            Activity("b", 0, not_before_s=7),
            Activity("c", 1, after=((1, 0), (2, 0))),
        ]
    )
    assert spans == [(0, 2), (2, 3), (2.5, 3.5), (7, 7), (3.5, 4.5)]


@pytest.mark.parametrize(
    ("resources", "share", "ends"), [("xx", 0.5, [1, 3]), ("xx", 1, [2, 4]), ("xy", 1, [1, 3])]
)
def test_activities_slow_each_other_only_past_a_whole_resource(resources, share, ends):
    activities = [Activity(n, 1 + 2 * n, resource=resources[n], share=share) for n in (0, 1)]
    assert [span.end_s for span in simulate(activities)] == ends


OVERHEADS = Overheads(dispatch_s=4, gap_s=1, event_s=2, fork_s=0, call_s=0, roundtrip_s=0)


def dispatched(*launches, overheads=OVERHEADS):
    """Each is its queue, its time and the launches that it waits for."""
    dispatcher = Dispatcher()
    for queue, seconds, *waits in launches:
        expected_s = dispatcher.start_s(overheads, queue, waits)
        dispatcher.wait(overheads, waits)
        dispatcher.launch(overheads, queue, seconds, waits, None, 0.1)
        assert dispatcher.spans()[-1].start_s == pytest.approx(expected_s)
    return dispatcher.spans()


def test_a_launch_waits_for_the_host_its_queue_and_its_events():
    assert dispatched(("a", 1), ("a", 10), ("a", 1)) == [(0, 1), (4, 14), (15, 16)]
    assert dispatched(("a", 1), ("b", 1, 0), ("c", 1, 0)) == [(0, 1), (8, 9), (14, 15)]
    assert dispatched(("a", 30), ("b", 1), ("b", 1, 0)) == [(0, 30), (4, 5), (31, 32)]


@given(st.lists(st.floats(0, 9), min_size=1, max_size=12))
def test_the_short_form_for_one_queue_is_the_same_model(times):
    costs = [LaunchCost(each, 0, 0, 0, "calibrated", "compute", 1) for each in times]
    for overheads in (OVERHEADS, OVERHEADS._replace(switch_s=0.5)):
        end_s = dispatched(*(("a", each) for each in times), overheads=overheads)[-1].end_s
        assert overheads.stream_s(costs) == pytest.approx(end_s)


def test_a_launch_after_another_takes_longer_on_any_queue():
    cold = OVERHEADS._replace(switch_s=0.5)
    assert dispatched(("a", 9), ("a", 1), overheads=cold) == [(0, 9), (10, 11.5)]
    assert dispatched(("a", 9), ("b", 1), overheads=cold) == [(0, 9), (4, 5.5)]
