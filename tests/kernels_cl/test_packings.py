"""A launch that packs weights is the same at every size, so that sizes share its result."""

from dataclasses import replace

import numpy as np
import pytest

import planner as pl
from kernels_cl.offers import applicable, same_for
from kernels_cl.operand import Operand
from planner.lowering import lower
from planner.scheduling.drafts import packing_of
from planner.tracing import trace
from tests.helpers import MADE_UP_GPU

W = np.ones((32, 32, 3, 3), np.float32)


@pytest.mark.parametrize("kind", ["cpu", "gpu"])
@pytest.mark.parametrize(
    "function",
    [
        lambda x: x.transpose(0, 2, 3, 1) @ W[:, :, 0, 0].copy(),
        lambda x: pl.conv2d(x, W, W[:, 0, 0, 0], padding="same", stride=2),
        lambda x: pl.conv2d(x, W),
        lambda x: pl.conv_transpose2d(x, W, stride=2),
    ],
)
def test_packings_do_not_depend_on_the_other_operand(cpu, kind, function):
    device = cpu if kind == "cpu" else replace(MADE_UP_GPU, tensor_cores="wgmma")
    first, second = (
        lower(trace(function, [Operand.dense("float32", shape)])).steps[0].problem
        for shape in ((3, 32, 11, 7), (2, 32, 8, 8))
    )
    pairs = [(x, same_for(second, device, x)) for x in applicable(first, device)]
    offered = {each.name: each for each in applicable(second, device)}
    for _, found in pairs:
        assert found is None or found.launches() == offered.get(found.name, found).launches()
    pairs = [(a, b) for a, b in pairs if b and b.name == a.name and packing_of(a)]
    assert pairs or (kind, first.op) == ("cpu", "conv_transpose2d")
    for a, b in pairs:
        assert packing_of(a) == packing_of(b)
