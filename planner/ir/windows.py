"""PyTorch's rules for the options and shapes of windows, with errors that say what to change."""

import operator
from dataclasses import replace
from typing import Any

import numpy as np

from costmodels import PlannerError
from kernels_cl.conv2d.geometry import Geometry, Pair
from kernels_cl.operand import Shape, ceil_div
from planner.ir.conditions import agree, at_least
from planner.ir.sizes import least

_PADDINGS = (
    'a number, (rows, columns), (top, bottom, left, right), ((top, bottom), (left, right)), "same" '
    'or "valid"'
)


def convolution(
    op: str, x: Shape, w: Shape, bias: Shape | None, options: dict[str, Any]
) -> tuple[Geometry, Shape]:
    """The checked options, and the shape of the result. `x` has its batch axis."""
    transposed = op == "conv_transpose2d"
    try:
        if len(x) != 4 or len(w) != 4:
            order = "in_channels, out_channels" if transposed else "out_channels, in_channels"
            raise PlannerError(
                "x must be (batch, channels, height, width), with or without the batch, and w "
                f"({order} / groups, height, width)."
            )
        if 0 in x[1:] or 0 in w:
            raise PlannerError("only the batch may be empty.")
        geometry = _geometry(x, w, transposed, **options)
        outputs = _channels(x, w, bias, geometry.groups, transposed)
        rows, columns = (_length(geometry, axis, x, w, transposed) for axis in range(2))
    except PlannerError as error:
        raise PlannerError(f"{op} of x {x} and w {w}: {error}") from None
    return geometry, (x[0], outputs, rows, columns)


def pooling(op: str, x: Shape, options: dict[str, Any]) -> tuple[Pair, Geometry, Shape]:
    """The window, the other checked options, and the shape of the result."""
    try:
        if len(x) != 4 or 0 in x[2:]:
            raise PlannerError(
                "x must be (batch, channels, height, width), with or without the batch."
            )
        window = _pair("kernel_size", options["kernel_size"], 1)
        w, stride = (1, 1, *window), window if options["stride"] is None else options["stride"]
        geometry = _geometry(x, w, False, stride, options["padding"], options["dilation"], 1)
        sides = [_pooled(geometry, axis, x, w, options["ceil_mode"]) for axis in range(2)]
    except PlannerError as error:
        raise PlannerError(f"{op} of x {x}: {error}") from None
    return window, geometry, (*x[:2], *sides)


def _pooled(geometry: Geometry, axis: int, x: Shape, w: Shape, ceil_mode: bool) -> int:
    """With `ceil_mode`, a last window may overhang, as long as it starts before the image ends."""
    before, after = geometry.padding[2 * axis : 2 * axis + 2]
    stride, extent = geometry.stride[axis], (w[2 + axis] - 1) * geometry.dilation[axis] + 1
    if max(before, after) >= extent:
        raise PlannerError(
            f"the padding {geometry.padding} must be less than the window's span of {extent}."
        )
    length = x[2 + axis]
    count = (length + before + after - extent - 1) // stride + 2
    if ceil_mode and at_least(least(count, length), 1, "fit a window"):
        return least(count, (length + before - 1) // stride + 1)  # type: ignore[no-any-return]
    return _length(geometry, axis, x, w, False)


def _geometry(
    x: Shape,
    w: Shape,
    transposed: bool,
    stride: Any,
    padding: Any,
    dilation: Any,
    groups: Any,
    output_padding: Any = 0,
) -> Geometry:
    (count,) = _numbers("groups", groups, 1, (1,), "a whole number")
    geometry = Geometry(
        stride=_pair("stride", stride, 1),
        dilation=_pair("dilation", dilation, 1),
        groups=count,
        output_padding=_pair("output_padding", output_padding, 0),
    )
    limits = tuple(map(max, geometry.stride, geometry.dilation))
    if any(map(operator.ge, geometry.output_padding, limits)):
        raise PlannerError(
            f"output_padding={geometry.output_padding} must be less than the stride "
            f"{geometry.stride} or the dilation {geometry.dilation}."
        )
    if isinstance(padding, str) and padding in ("same", "valid"):
        return _same(geometry, x, w, transposed) if padding == "same" else geometry
    sides = _numbers("padding", padding, 0, (1, 2, 4), _PADDINGS)
    top, bottom, left, right = np.repeat(np.array(sides, object), 4 // len(sides))
    return replace(geometry, padding=(top, bottom, left, right))


def _same(geometry: Geometry, x: Shape, w: Shape, transposed: bool) -> Geometry:
    """Each side becomes its length over the stride, or times it. An odd pixel goes to the end."""
    if any(geometry.output_padding):
        raise PlannerError(
            f'padding="same" fixes the size of the result, so output_padding='
            f"{geometry.output_padding} can't apply. Leave one of them out."
        )
    totals = []
    for length, taps, stride, dilation in zip(
        x[2:], w[2:], geometry.stride, geometry.dilation, strict=True
    ):
        covered = stride if transposed else length - (ceil_div(length, stride) - 1) * stride
        totals.append((taps - 1) * dilation + 1 - covered)
    rows, columns = (max(0, total) for total in totals)
    padding = (rows // 2, rows - rows // 2, columns // 2, columns - columns // 2)
    missing = (rows - totals[0], columns - totals[1]) if transposed else (0, 0)
    return replace(geometry, padding=padding, output_padding=missing)


def _channels(x: Shape, w: Shape, bias: Shape | None, groups: int, transposed: bool) -> int:
    inputs, outputs = (w[0], w[1] * groups) if transposed else (w[1] * groups, w[0])
    if not agree(x[1] % groups, 0, "form groups") or outputs % groups:
        raise PlannerError(
            f"groups={groups} must divide both the {x[1]} input channels and the {outputs} output "
            "channels."
        )
    if not agree(x[1], inputs, "match the weights"):
        raise PlannerError(
            f"x has {x[1]} channels, and with groups={groups}, w is for {inputs}. Check that x is "
            "NCHW, and the order of the first two axes of w."
        )
    if bias not in (None, (outputs,)):
        raise PlannerError(f"the bias has the shape {bias}. Give it ({outputs},), one a channel.")
    return outputs


def _length(geometry: Geometry, axis: int, x: Shape, w: Shape, transposed: bool) -> int:
    length = geometry.output_length(axis, x[2 + axis], w[2 + axis], transposed)
    if at_least(length, 1, "fit a window") and at_least(x[2 + axis], 1, "fit a window"):
        return length
    side, padding = ("rows", "columns")[axis], sum(geometry.padding[2 * axis : 2 * axis + 2])
    if transposed:
        raise PlannerError(
            f"the padding takes {padding} {side} off a result that has {length + padding}. "
            "Use less."
        )
    raise PlannerError(
        f"the window spans {(w[2 + axis] - 1) * geometry.dilation[axis] + 1} {side}, and the "
        f"padded input has {x[2 + axis] + padding}. Add padding, or use a smaller window."
    )


def _pair(name: str, given: Any, least: int) -> Pair:
    values = _numbers(name, given, least, (1, 2), "a whole number or (rows, columns)")
    return values[0], values[-1]


def _numbers(name: str, given: Any, least: int, counts: Shape, expected: str) -> list[int]:
    try:
        values = [operator.index(each) for each in np.array(given, object).flat]
    except (TypeError, ValueError):
        values = []
    if len(values) not in counts:
        raise PlannerError(f"{name}={given!r} isn't {expected}.")
    if min(values) < least:
        raise PlannerError(f"{name}={given!r} must be {least} or more.")
    return values
