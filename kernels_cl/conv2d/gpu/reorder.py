"""The launch that reorders the weights for a GPU's implicit GEMM."""

import math
import struct
from pathlib import Path
from typing import NamedTuple

from costmodels import DeviceInfo, Work
from kernels_cl.conv2d.candidate import streaming_work, weight_arguments
from kernels_cl.conv2d.problem import Convolution
from kernels_cl.kernel import Launch, kernel_at
from kernels_cl.matmul.product import Matrix, Product
from kernels_cl.operand import ceil_div, round_up

_SOURCE = Path(__file__).with_suffix(".cl")
_FILTERS = 4


class Reordered(NamedTuple):
    """The weights as `reorder.cl` leaves them, in the buffer `reordered`."""

    elements: int
    launch: Launch
    work: tuple[Work, ...]
    product: Product
    """The problem's, with these weights for `a`."""


def reordered(problem: Convolution, device: DeviceInfo) -> Reordered:
    p = problem.product
    row_terms = p.k
    if problem.transposed:
        row_terms = round_up(p.k, 4) * math.prod(min(a.taps, a.tap_step) for a in problem.axes)
    elements = problem.groups * p.m * row_terms
    items = min(256, device.max_group_size)
    kernel = kernel_at(_SOURCE, "reorder", p.dtype, ITEMS=items, FILTERS=_FILTERS)
    groups = ceil_div(problem.groups * ceil_div(p.m, _FILTERS) * row_terms, items)
    given = weight_arguments(problem, p)
    given += ("reordered", struct.pack("i", row_terms))
    launch = Launch(kernel, groups, items, given, once=problem.w.constant)
    totals = (elements, elements * min(32, problem.taps))
    work = streaming_work(launch, totals, 2 * elements * problem.w.item_bytes)
    work = work._replace(kernel=work.kernel + "/transposed" * problem.transposed)
    matrix = Matrix(0, 0, p.m * row_terms, row_terms, 1)
    # A phase with fewer taps has fewer terms, so only whole fours of channels stay aligned.
    uniform = all(axis.taps % axis.tap_step == 0 for axis in problem.axes)
    aligned = (p.k if uniform else problem.channels) % 4 == 0
    product = p.but(a=matrix, a_aligned=aligned)
    return Reordered(elements, launch, () if launch.once else (work,), product)
