import re
import weakref
from dataclasses import replace

import numpy as np
import pyopencl as cl
import pytest

import planner as pl
from planner.api.options import BUDGETS_S
from tests import references
from tests.helpers import assert_close
from tests.planner.models import Steady

LARGE = pl.Spec((1, 128, 768, 1024)), pl.Spec((64, 128, 7, 7))


def padded(x, w):
    return pl.conv2d(x, w, padding=3)


@pytest.mark.parametrize("pin", [None, {"conv2d": "gemm"}])
def test_no_scratch_memory_is_hidden(plan, pin):
    planned = plan(padded, *LARGE, memory_limit=2**30, pin=pin)
    assert planned.peak_bytes <= 2**30
    assert planned.candidates().set_index("kernel")["rejected"]["im2col"].startswith("needs")


def test_without_a_limit_the_devices_own_holds(cpu):
    small = replace(cpu, memory_bytes=2**30, max_buffer_bytes=2**29)
    planned = pl.plan(padded, *LARGE, device=Steady(small), pin={0: "gemm"})
    assert 0 < planned.explain()["scratch_bytes"][0] <= 2**29
    assert planned.peak_bytes <= 2**30


@pytest.mark.parametrize("room", [400_000, 60_000, 12_000])
def test_gemm_works_in_chunks(plan, normal, room):
    x, w = normal(5, 6, 21, 20), normal(4, 6, 3, 3)
    least = plan(pl.conv2d, x, w, pin={0: "direct"}).peak_bytes
    planned = plan(pl.conv2d, x, w, pin={0: "gemm"}, memory_limit=least + room)
    assert planned.peak_bytes - least == planned.explain()["scratch_bytes"][0] <= room
    assert_close(planned(x, w), references.conv2d(x, w))


@pytest.mark.parametrize("effort", BUDGETS_S)
def test_the_limit_rules_candidates_out_and_holds_for_a_chain(plan, normal, effort):
    x, w = normal(1, 64, 30, 30), normal(64, 64, 3, 3) / 24

    def chain(x):
        return pl.conv2d(pl.conv2d(pl.conv2d(x, w), w), w)

    limit = plan(chain, x, pin={"conv2d": "direct"}).peak_bytes + 1000
    planned = plan(chain, x, memory_limit=limit, effort=effort)
    assert planned.peak_bytes <= limit
    offered = planned.candidates(0)
    assert offered["rejected"][offered["strategy"] == "winograd"].str.contains("memory limit").all()
    assert_close(planned(x), references.conv2d(references.conv2d(references.conv2d(x, w), w), w))


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"memory_limit": 1000}, r"needs 2,\d\d\d bytes, and memory_limit is 1,000"),
        ({"memory_limit": 3000, "pin": {0: "winograd"}}, r"bytes of scratch.*limit leaves"),
        ({"memory_limit": 0}, "memory_limit=0 isn't bytes"),
        ({"memory_limit": "1 GB"}, "isn't bytes"),
        ({"memory_limit": np.nan}, "isn't bytes"),
    ],
)
def test_a_limit_that_nothing_fits(plan, options, message):
    with pytest.raises(pl.PlannerError, match=message):
        plan(pl.conv2d, pl.Spec((1, 4, 9, 9)), pl.Spec((4, 4, 3, 3)), **options)


@pytest.mark.parametrize("side", [4, 40], ids=["while packing", "at a call"])
def test_the_peak_holds_from_the_first_allocation_on(plan, normal, monkeypatch, side):
    x, small, large = normal(1, 8, side, side), normal(48, 8, 3, 3), normal(48, 48, 3, 3)

    def twice(x):
        return pl.conv2d(pl.conv2d(x, small, padding=1), large, padding=1)

    offered = plan(twice, x, pin={"conv2d": "winograd"}, effort="exhaustive", tune_budget=0)
    name = next(x for x in offered.candidates(1)["kernel"] if re.fullmatch("wino.*_packed", x))
    planned, live, totals = plan(twice, x, pin={"conv2d": name}), weakref.WeakSet(), []
    given = planned.put(x)

    class Counted(cl.Buffer):
        def __init__(self, *arguments, **options):
            super().__init__(*arguments, **options)
            live.add(self)
            totals.append(sum(each.size for each in live))

    monkeypatch.setattr(cl, "Buffer", Counted)
    result = planned(given)
    assert (max(totals) > totals[-1]) == (side == 4)
    assert planned.peak_bytes == max(*totals, totals[-1] + given.nbytes + result.nbytes)
    assert np.allclose(result.get(), plan(twice, x, pin={"conv2d": "direct"})(x), atol=0.02)
