from dataclasses import replace

import pytest

from calibration import microbenchmarks
from calibration.microbenchmarks import Microbenchmarks
from kernels_cl.runtime.launching import BoundLaunch


@pytest.fixture
def timed_by_count(session, monkeypatch):
    """Overheads on a clock that only launches, waits and calls advance."""
    micro = Microbenchmarks(session)
    micro.time_overheads()
    micro._overhead_rounds.clear()
    elapsed_ns = []

    def costs(owner, name, nanoseconds):
        real = getattr(owner, name)

        def charged(self, *arguments):
            elapsed_ns.append(nanoseconds(self))
            return real(self, *arguments)

        monkeypatch.setattr(owner, name, charged)

    def seconds(run):
        elapsed_ns.clear()
        run()
        return 1e-9 * (7_000 + sum(elapsed_ns))

    monkeypatch.setattr(BoundLaunch, "submit", lambda self, queue: self.enqueue(queue))
    costs(BoundLaunch, "enqueue", lambda launch: 6_000)
    costs(microbenchmarks.Executable, "call", lambda call: 4_000 if call.launches else 2_500)
    monkeypatch.setattr(microbenchmarks, "measure", lambda runs, **_: list(map(seconds, runs)))
    micro.time_overheads()
    return micro


@pytest.mark.parametrize(("kind", "call_ns"), [("gpu", 4_000), ("cpu", 2_500 + 7_000 / 50)])
def test_each_overhead_is_told_from_the_others(timed_by_count, session, monkeypatch, kind, call_ns):
    monkeypatch.setattr(session, "info", replace(session.info, kind=kind))
    overheads = timed_by_count.overheads()
    assert overheads["dispatch_ns"] == pytest.approx(6_000)
    assert overheads["roundtrip_ns"] == pytest.approx(13_000)
    assert overheads["call_ns"] == pytest.approx(call_ns)
