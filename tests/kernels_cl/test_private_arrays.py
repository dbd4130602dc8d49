"""CPU kernels keep their blocks in large private arrays, where an overflow may go unnoticed.

So they are run with longer arrays that are filled with a mark, and note how far each was written.
A CPU's kernels run in this process, and so can note that in a NumPy array, by its address.
"""

import re
from collections import defaultdict
from dataclasses import fields, replace
from functools import cache

import numpy as np
import pytest

from kernels_cl import Kernel
from kernels_cl.conv2d import Conv2d
from kernels_cl.conv2d.examples import dense
from kernels_cl.conv_transpose2d import ConvTranspose2d
from kernels_cl.matmul.examples import dense_product
from kernels_cl.offers import applicable
from kernels_cl.runtime.session import Session
from tests.kernels_cl.helpers import assert_all_right

ARRAY = re.compile(r"(\w+)\[(\w+_BYTES / sizeof\(vec\)[^\]]*)\]")
SPARE, MARK = 512, "0x7fc0ffee"
FILL = """
    for (int i = 0; i < sizeof({0}) / 4; i++) ((volatile uint *){0})[i] = {2};"""
NOTE = """
    {{
        int used = sizeof({0}) / 4;
        while (used && ((volatile uint *){0})[used - 1] == {2}) used--;
        const int room = ({1}) * sizeof(vec) / 4;
        ((global volatile uchar *){3}UL)[used > room ? 11 : (10 * used + room - 1) / room] = 1;
    }}"""
TENTHS = defaultdict(lambda: np.zeros(12, np.uint8))
"""For each build's arrays, the tenths that a task has filled. The last stands for an overflow."""


class Watched(Kernel):
    @property
    def source(self):
        source = super().source
        if not (arrays := ARRAY.findall(source)):
            return source
        start = source.index(";", source.rindex("_BYTES / sizeof(vec)")) + 1
        end = source.index("\n}\n", start)
        notes = [TENTHS[self.entry, self.dtype, name].ctypes.data for name, _ in arrays]
        fill, note = (
            "".join(text.format(*x, MARK, at) for x, at in zip(arrays, notes, strict=True))
            for text in (FILL, NOTE)
        )
        head = ARRAY.sub(rf"\1[\2 + {SPARE}]", source[:start])
        return head + fill + source[start:end] + note + source[end:]


@cache
def watched(kernel):
    return Watched(*(getattr(kernel, each.name) for each in fields(kernel)))


class Watching(Session):
    def bind(self, launch, buffers, spare=None):
        return super().bind(replace(launch, kernel=watched(launch.kernel)), buffers)


def sizes(rng, count, most):
    """Of many proportions, with a product near `most`."""
    return np.ceil(most ** rng.dirichlet([3] * count)).astype(int).tolist()


def product(rng, dtype):
    return dense_product(dtype, *sizes(rng, 3, 2e7), *(rng.random(2) < 0.5).tolist())


def convolution(rng, dtype):
    inputs, outputs, height, width = sizes(rng, 4, 1e6)
    window, stride, dilation = (tuple(rng.integers(1, n, 2).tolist()) for n in (6, 3, 3))
    shape, kind = (2, inputs, height + 8, width + 8), rng.choice([Conv2d, Conv2d, ConvTranspose2d])
    return dense(
        kind, dtype, shape, -(-outputs // 16) * 16, window, stride=stride, dilation=dilation
    )


@pytest.mark.parametrize(
    ("draw", "count", "dtype", "vector_bytes"),
    [
        (product, 40, "float32", None),
        (product, 30, "float16", 16),
        (convolution, 25, "float32", None),
        (convolution, 15, "float64", 16),
    ],
)
def test_cpu_blocks_fit_their_private_arrays(session, draw, count, dtype, vector_bytes):
    rng, watching = np.random.default_rng(0), Watching(session.info, session.queue)
    device = replace(session.info, vector_bytes=vector_bytes or session.info.vector_bytes)
    for _ in range(count):
        problem = draw(rng, dtype)
        device = replace(device, compute_units=int(rng.choice([1, 1, 2, 12])))
        offered = applicable(problem, device, shortlist=lambda ways: [])
        tiled = [each for each in offered if hasattr(each, "tile")]
        assert_all_right(watching, problem, rng.permutation(tiled)[:6])
    fullest = {key: np.flatnonzero(x).max() for key, x in TENTHS.items() if key[1] == dtype}
    assert max(fullest.values()) == 10, fullest
    assert min(fullest.values()) > 5, fullest
