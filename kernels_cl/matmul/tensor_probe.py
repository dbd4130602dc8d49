"""Holds real products on a device's tensor cores to float64, before any of them is offered.

Run as a module, in a child process, with an instruction and the device's address.
"""

import sys

import numpy as np
import pyopencl as cl

from kernels_cl.errors import KernelError
from kernels_cl.matmul.examples import dense_product
from kernels_cl.matmul.tensor import SIZES, Tensor
from kernels_cl.runtime.discovery import reported
from kernels_cl.runtime.probe import device_at
from kernels_cl.runtime.session import Session
from kernels_cl.tensor.tiles import HALF, SPLIT, TensorTile, tiles_of

_ALLOWED = {SPLIT: 5e-7, HALF: 5e-4}
"""Plain TF32 takes the same instructions as the split."""


def fault(session: Session, instruction: str) -> str | None:
    """With each mode's largest tile that the driver takes: some have more local memory than it
    may allow."""
    for mode, allowed in _ALLOWED.items():
        for tile in tiles_of(instruction, mode, SIZES):
            try:
                error = _error(session, tile)
                break
            except KernelError as refusal:
                failure = str(refusal)
        else:
            return failure
        if not error < allowed:
            return f"{tile.name} has an error of {error:.2g}, over {allowed:g}"
    return None


def _error(session: Session, tile: TensorTile) -> float:
    """On ragged sizes, and more steps than there are stages."""
    rng = np.random.default_rng(0)
    m, n, k = tile.m + 9, tile.n + 5, 6 * tile.k + 8
    a, b = (rng.standard_normal(shape).astype(tile.dtype) for shape in ((m, k), (k, n)))
    got = np.full((m, n), np.nan, tile.dtype)
    product = dense_product(tile.dtype, m, n, k).straight
    candidate = Tensor(product, session.info, 1, product, tile)
    buffers = {name: session.upload(x) for name, x in {"a": a, "b": b, "out": got}.items()}
    buffers |= {name: session.buffer(size) for name, size in candidate.scratch().items()}
    for launch in candidate.launches():
        session.bind(launch, buffers).enqueue(session.queue)
    cl.enqueue_copy(session.queue, got, buffers["out"])
    expected = a.astype(float) @ b.astype(float)
    return float(np.linalg.norm(got - expected) / np.linalg.norm(expected))


def _main(instruction: str, *address: str) -> None:
    handle = device_at(*address)
    context = cl.Context([handle])
    sys.exit(fault(Session(reported(handle), cl.CommandQueue(context)), instruction))


if __name__ == "__main__":
    _main(*sys.argv[1:])
