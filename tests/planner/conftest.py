from functools import partial

import pytest

import planner as pl


@pytest.fixture
def plan(calibrated):
    return partial(pl.plan, device="cpu", effort="estimate")
