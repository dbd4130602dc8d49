"""Other libraries' convolutions and reductions in float32, NCHW in and out, each at its best."""

import ctypes
import importlib.util
import platform
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from benchmarks.contest import Contestant
from planner.workloads import Row
from planner.workloads.rows import Conv2dRow, ReduceRow


class Rivals(NamedTuple):
    contestants: list[Contestant]
    result: NDArray[Any] | None
    """What the first of them computed."""


def keep_freed_memory() -> None:
    """PyTorch's convolutions allocate their result. By default glibc gives a large block back to
    the system each time, and the page faults take ten times as long as the convolution."""
    if platform.libc_ver()[0] == "glibc":
        mallopt, trim_threshold, mmap_max = ctypes.CDLL(None).mallopt, -1, -4
        mallopt(trim_threshold, 2**31 - 1)
        mallopt(mmap_max, 0)


def rivals_for(row: Row, arrays: Sequence[NDArray[Any]], kind: str, precision: str) -> Rivals:
    if kind == "cpu" and isinstance(row, ReduceRow):
        result = row.function(*arrays)
        run = partial(getattr(np, row.reduction), *arrays, axis=1, out=np.empty_like(result))
        return Rivals([("numpy", [run], 0.0)], result)
    if importlib.util.find_spec("torch") is None:
        return Rivals([], None)
    import torch

    if kind == "cpu":
        runs = _convolutions(row, *map(torch.from_numpy, arrays))
        return Rivals([("pytorch", runs, 0.05)], runs[0]().numpy())
    if not torch.cuda.is_available():
        return Rivals([], None)
    torch.backends.cudnn.benchmark, torch.backends.cudnn.allow_tf32 = True, precision == "tf32"
    torch.backends.cuda.matmul.allow_tf32 = precision == "tf32"
    wait = torch.cuda.current_stream().synchronize
    tensors = [torch.from_numpy(array).cuda() for array in arrays]
    runs = (_reductions if isinstance(row, ReduceRow) else _convolutions)(row, *tensors)
    name = "pytorch" if isinstance(row, ReduceRow) else "cudnn"
    contestants = [(name, [lambda run=run: (run(), wait()) for run in runs], 0.0)]
    if isinstance(row, ReduceRow):
        copy = torch.empty_like(tensors[0])
        contestants.append(("copy", [lambda: (copy.copy_(tensors[0]), wait())], 0.0))
    return Rivals(contestants, runs[0]().cpu().numpy())


def versions() -> str:
    if importlib.util.find_spec("torch") is None:
        return f"NumPy {np.__version__}"
    import torch

    cudnn = f", cuDNN {torch.backends.cudnn.version()}" * torch.cuda.is_available()
    return f"NumPy {np.__version__}, PyTorch {torch.__version__}{cudnn}"


def _reductions(row: ReduceRow, x: Any) -> list[Callable[[], Any]]:
    import torch

    function = getattr(torch, {"min": "amin", "max": "amax"}.get(row.reduction, row.reduction))
    return [partial(function, x, 1, out=function(x, 1))]


def _convolutions(row: Conv2dRow, x: Any, w: Any) -> list[Callable[[], Any]]:
    """PyTorch's own choice first. Then cuDNN called by name, or the CPU's other two ways."""
    import torch

    function, options = getattr(torch, row.op), row.options
    plain = partial(function, x, w, **options)
    if x.is_cuda:
        tf32 = torch.backends.cudnn.allow_tf32
        settings = {"benchmark": True, "deterministic": False, "allow_tf32": tf32}
        cudnn = torch.cudnn_convolution if row.op == "conv2d" else torch.cudnn_convolution_transpose
        return [plain, partial(cudnn, x, w, **options, **settings)]

    def channels_last() -> Any:
        return function(x.contiguous(memory_format=torch.channels_last), w, **options).contiguous()

    def without_onednn() -> Any:
        torch.backends.mkldnn.enabled = False
        try:
            return plain()
        finally:
            torch.backends.mkldnn.enabled = True

    return [plain, channels_last] + [without_onednn] * (options["groups"] == 1)
