"""Runs the kernels that need tensor cores as plain C, inside a session on any device.

PoCL can't stand in: lanes would have to meet at barriers, too many for it to compile.
"""

import ctypes
import mmap
import re
import subprocess
import tempfile
from dataclasses import replace
from functools import cache, partial
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pyopencl as cl

import kernels_cl
from kernels_cl.kernel import for_bfloat16, source_of
from kernels_cl.runtime.session import Session

_OPENCL = source_of(Path(__file__).with_name("opencl.h"))
_STAND_INS = {
    source_of(Path(kernels_cl.__file__).parent / real): source_of(
        Path(__file__).with_name(real.name)
    )
    for real in map(Path, ("tensor/ptx.h", "attention/warp.h", "narrow/pairs.h"))
}
_TYPES_BY_BYTES = {240: "Product", 32: "Epilogue", 128: "Windows", 16: "Sides", 4: "int"}
_TYPES_BY_BYTES |= {312: "Attention", 48: "Place", 20: "Layout"}
_COMPILE = ["cc", "-xc", "-", "-O1", "-shared", "-fPIC", "-fno-strict-aliasing", "-lm"]
_COMPILE += ["-U_FORTIFY_SOURCE", "-fsanitize=alignment", "-fsanitize-undefined-trap-on-error"]
_RUN = """
static void **given;
static void entry(void) { %s(%s); }
int run(void **arguments, uint groups, uint items) {
    given = arguments;
    return run_groups(entry, groups, items);
}
"""


def with_tensor_cores(info, instruction):
    return replace(info, kind="gpu", compute_units=64, tensor_cores=instruction)


def on_tensor_cores(candidates):
    """A matmul inside a convolution has its own tests."""
    return [each for each in candidates if "mma_" in each.name and "+" not in each.name]


class Emulating(Session):
    def __init__(self, info, queue, fault=("", "")):
        """`fault` is a piece of the source, and what to replace it with."""
        super().__init__(info, queue)
        self._fault = fault

    def bind(self, launch, buffers, spare=None):
        if not any(real in source_of(launch.kernel.path) for real in _STAND_INS):
            return super().bind(launch, buffers, spare)
        return SimpleNamespace(enqueue=partial(self._run, launch, buffers))

    def _run(self, launch, buffers, queue):
        copies = {name: _before_a_guard_page(buffers[name].size) for name in launch.buffers}
        for name, values in copies.items():
            cl.enqueue_copy(queue, values, buffers[name])
        scalars = [x if isinstance(x, bytes) else b"" for x in launch.arguments]
        arrays = [
            copies.get(given, np.frombuffer(data, np.uint8).copy())
            for given, data in zip(launch.arguments, scalars, strict=True)
        ]
        pointers = (ctypes.c_void_p * len(arrays))(*(x.ctypes.data * bool(x.size) for x in arrays))
        library = _built(launch.kernel, tuple(map(len, scalars)), self._fault)
        assert not library.run(pointers, launch.groups, launch.group_size), "the warps raced"
        for name, values in copies.items():
            cl.enqueue_copy(queue, buffers[name], values)


@cache
def _built(kernel, scalar_bytes, fault):
    source = source_of(kernel.path)
    for real, stand_in in _STAND_INS.items():
        source = source.replace(real, stand_in)
    source = (for_bfloat16 if kernel.dtype == "bfloat16" else str)(source.replace(*fault))
    source = re.sub(r"\((uint2|uint4|float2|float4)\)\(", r"MAKE(\1, ", source)
    arguments = (
        f"*({_TYPES_BY_BYTES[size]} *)given[{index}]" if size else f"given[{index}]"
        for index, size in enumerate(scalar_bytes)
    )
    source = _OPENCL + source + _RUN % (kernel.entry, ", ".join(arguments))
    with tempfile.TemporaryDirectory() as folder:
        command = [*_COMPILE, *kernel.options, "-o", f"{folder}/kernel.so"]
        subprocess.run(command, input=source, text=True, check=True)
        return ctypes.CDLL(f"{folder}/kernel.so")


def _before_a_guard_page(size_bytes):
    """So that an access past the end stops the test, as it may stop a GPU."""
    room = -(-size_bytes // mmap.PAGESIZE) * mmap.PAGESIZE
    whole = np.frombuffer(mmap.mmap(-1, room + mmap.PAGESIZE), np.uint8)
    assert not ctypes.CDLL(None).mprotect(
        ctypes.c_void_p(whole.ctypes.data + room), mmap.PAGESIZE, 0
    )
    return whole[(room - size_bytes) // 16 * 16 :][:size_bytes]
