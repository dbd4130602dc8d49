"""Pooling, with PyTorch's semantics."""

from typing import Any

from planner.api.operations.convolutions import Padding, Sizes
from planner.api.operations.eager import trace_or_run
from planner.ir import windows
from planner.ir.graph import Node, Pooling
from planner.tracing import Traced
from planner.tracing.pointwise import float_type


def max_pool2d(
    x: Any,
    kernel_size: Sizes,
    stride: Sizes | None = None,
    padding: Padding = 0,
    dilation: Sizes = 1,
    ceil_mode: bool = False,
) -> Any:
    """The greatest value of each window of `x` (N, C, H, W). The stride is the window's size."""
    options = {"kernel_size": kernel_size, "stride": stride, "padding": padding}
    return pool("max_pool2d", "max", x, options | {"dilation": dilation, "ceil_mode": ceil_mode})


def avg_pool2d(
    x: Any,
    kernel_size: Sizes,
    stride: Sizes | None = None,
    padding: Padding = 0,
    ceil_mode: bool = False,
    count_include_pad: bool = True,
) -> Any:
    """The mean of each window, in which the padding counts as zeros unless it is left out."""
    options = {"kernel_size": kernel_size, "stride": stride, "padding": padding}
    kind = "mean_with_padding" if count_include_pad else "mean"
    return pool("avg_pool2d", kind, x, options | {"dilation": 1, "ceil_mode": ceil_mode})


def pool(name: str, kind: str, x: Any, options: dict[str, Any]) -> Any:
    """`kind` is one of `POOLINGS`, and `options` are all those of `max_pool2d`."""

    def record(image: Traced) -> Traced:
        batch = image.reshape(1, *image.shape) if image.ndim == 3 else image
        window, geometry, shape = windows.pooling(name, batch.shape, options)
        dtype, pooling = float_type(name, image), Pooling(kind, window, geometry)
        node = Node("pool2d", shape, dtype, (batch.node,), attributes=pooling)
        result = image.recorder.add(node)
        return result.reshape(shape[1:]) if image.ndim == 3 else result

    return trace_or_run((kind, repr(options)), record, x)
