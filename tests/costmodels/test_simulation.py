import pytest

from costmodels.simulation import Activity, simulate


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
