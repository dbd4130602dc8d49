"""Rows on which a GPU's sorts take their rare paths."""

import numpy as np
import pytest

from kernels_cl.offers import applicable
from kernels_cl.operand import Operand
from kernels_cl.sort import Sort
from tests.kernels_cl.gpu_subset import as_gpu
from tests.kernels_cl.helpers import results

PLACES = np.arange(40_000)
ROWS = {
    "the least in a few work-items' shares": PLACES % 128 * 1e3 + PLACES // 128,
    "all equal": 0.0 * PLACES,
    "falling": -1.0 * PLACES,
}


@pytest.mark.parametrize("keep", [1, 100, len(PLACES)])
@pytest.mark.parametrize("name", ROWS)
def test_every_candidate_gives_the_stable_order(session, cpu, name, keep):
    x = ROWS[name].astype(np.float32)[None]
    problem = Sort(Operand.dense("float32", x.shape), keep)
    candidates = [each for each in applicable(problem, as_gpu(cpu)) if each.strategy != "insertion"]
    for candidate, out in results(session, problem, candidates, x=x):
        assert np.array_equal(out, np.argsort(x, kind="stable")[:, :keep]), candidate.name
