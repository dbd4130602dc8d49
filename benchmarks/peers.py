"""Other libraries' products, each at its best: no allocation, and no copy of an operand."""

import ctypes
import ctypes.util
import importlib.util
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import pyopencl as cl
from pyopencl.array import Array

from benchmarks.operands import Pools, matrices
from calibration.timing import Run
from planner.workloads.rows import MatmulRow


@dataclass(frozen=True)
class Peer:
    name: str
    version: str
    prepare: Callable[[MatmulRow, Array, Array, Array], list[Run]]
    """Its ways to run a row, given our own operands. The fastest counts."""
    settle_s: float = 0.0
    """How long its threads spin after a product."""


def installed_peers(kind: str, pools: Pools, precision: str = "fp32") -> list[Peer]:
    """Only cuBLAS has the other precisions."""
    found = [_cublas(pools, precision)] if kind != "cpu" else []
    if precision == "fp32":
        found += [_numpy(pools)] * (kind == "cpu") + [_clblast()]
    return [peer for peer in found if peer is not None]


def _numpy(pools: Pools) -> Peer:
    def prepare(row: MatmulRow, *_: Array) -> list[Run]:
        a, b = matrices(row, pools)
        out = np.empty((row.m, row.n), np.float32)
        return [lambda: np.matmul(a, b, out=out)]

    return Peer("numpy", np.__version__, prepare, settle_s=0.2)


def _cublas(pools: Pools, precision: str) -> Peer | None:
    if importlib.util.find_spec("torch") is None:
        return None
    import torch

    if not torch.cuda.is_available():
        return None
    torch.backends.cuda.matmul.allow_tf32 = precision == "tf32"
    on_device = [torch.from_numpy(pool).cuda() for pool in pools]
    wait = torch.cuda.current_stream().synchronize

    def prepare(row: MatmulRow, *_: Array) -> list[Run]:
        a, b = matrices(row, on_device)
        out = a.new_empty(row.m, row.n)
        return [lambda: (torch.mm(a, b, out=out), wait())]

    return Peer("cublas", f"PyTorch {torch.__version__}", prepare)


def _clblast() -> Peer | None:
    try:
        library = ctypes.CDLL(ctypes.util.find_library("clblast") or "libclblast.so.1")
    except OSError:
        return None
    size, row_major, one, zero = ctypes.c_size_t, 101, ctypes.c_float(1), ctypes.c_float(0)

    def checked(status: int) -> None:
        if status:
            raise RuntimeError(f"CLBlast returned the status {status}")

    def prepare(row: MatmulRow, a: Array, b: Array, out: Array) -> list[Run]:
        queue = a.queue
        handle = ctypes.byref(ctypes.c_void_p(queue.int_ptr))
        head = (row_major, 111 + row.trans_a, 111 + row.trans_b, *map(size, (row.m, row.n, row.k)))
        places = [(size(0), size(each.shape[1])) for each in (a, b, out)]
        ma, mb, mc = (ctypes.c_void_p(each.base_data.int_ptr) for each in (a, b, out))
        needed = size()
        flat = [value for place in places for value in place]
        checked(library.CLBlastSGemmTempBufferSize(*head, *flat, handle, ctypes.byref(needed)))
        scratch = cl.Buffer(queue.context, cl.mem_flags.READ_WRITE, max(1, needed.value))
        gemm = (*head, one, ma, *places[0], mb, *places[1], zero, mc, *places[2], handle, None)
        vectors = (mb, size(0), size(1), zero, mc, size(0), size(1), handle, None)
        gemv = (*head[:2], *map(size, a.shape), one, ma, *places[0], *vectors)

        def product() -> None:
            checked(library.CLBlastSgemmWithTempBuffer(*gemm, ctypes.c_void_p(scratch.int_ptr)))
            queue.finish()

        def matrix_vector() -> None:
            checked(library.CLBlastSgemv(*gemv))
            queue.finish()

        return [product, matrix_vector] if row.n == 1 else [product]

    return Peer("clblast", "as installed", prepare)
