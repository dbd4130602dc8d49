"""Convolutions, with PyTorch's semantics."""

from collections.abc import Sequence
from typing import Any

from planner.api.operations.eager import trace_or_run
from planner.ir import windows
from planner.ir.graph import Node
from planner.tracing.pointwise import cast, float_type
from planner.tracing.traced import Traced, recorder_of

Sizes = int | Sequence[int]
Padding = Sizes | Sequence[Sequence[int]] | str


def conv2d(
    x: Any,
    w: Any,
    bias: Any = None,
    stride: Sizes = 1,
    padding: Padding = 0,
    dilation: Sizes = 1,
    groups: int = 1,
) -> Any:
    """The cross-correlation of `x` (N, C, H, W) with `w` (M, C / groups, R, S), plus `bias` (M).

    `padding` is a number, (rows, columns), (top, bottom, left, right), "same" or "valid".
    """
    options = {"stride": stride, "padding": padding, "dilation": dilation, "groups": groups}
    return _convolution("conv2d", options, x, w, bias)


def conv_transpose2d(
    x: Any,
    w: Any,
    bias: Any = None,
    stride: Sizes = 1,
    padding: Padding = 0,
    dilation: Sizes = 1,
    groups: int = 1,
    output_padding: Sizes = 0,
) -> Any:
    """The transpose of `conv2d`, with `w` (C, M / groups, R, S).

    `padding` is taken off the result, and `output_padding` added to its bottom and right.
    """
    options = {"stride": stride, "padding": padding, "dilation": dilation, "groups": groups}
    return _convolution(
        "conv_transpose2d", options | {"output_padding": output_padding}, x, w, bias
    )


def _convolution(op: str, options: dict[str, Any], x: Any, w: Any, bias: Any) -> Any:
    def record(*values: Any) -> Traced:
        recorder, dtype = recorder_of(*values), float_type(op, *values)
        image, weights, *biases = (cast(recorder, each, dtype) for each in values)
        batch = image.reshape(1, *image.shape) if image.ndim == 3 else image
        bias_shape = biases[0].shape if biases else None
        geometry, shape = windows.convolution(op, batch.shape, weights.shape, bias_shape, options)
        addends = tuple(each.reshape(-1, 1, 1).node for each in biases)
        node = Node(op, shape, dtype, (batch.node, weights.node), addends, attributes=geometry)
        result = recorder.add(node)
        return result.reshape(shape[1:]) if image.ndim == 3 else result

    return trace_or_run((op, repr(options)), record, x, w, *([] if bias is None else [bias]))
