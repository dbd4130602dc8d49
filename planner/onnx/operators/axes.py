"""Operators that rearrange values without looking at them."""

import itertools
import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from costmodels import PlannerError
from kernels_cl.operand import ceil_div
from planner.ir import shapes
from planner.ir.conditions import agree, at_least
from planner.ir.sizes import greatest
from planner.onnx.operators.registry import one_of, operator
from planner.onnx.operators.values import alike, axes_of, integers, sliced
from planner.tracing import Traced
from planner.tracing.traced import traced


@operator("Reshape", known="shape")
def _reshape(x: Any, shape: Any, *, allowzero: int = 0) -> Any:
    wanted = [n if n or allowzero else x.shape[axis] for axis, n in enumerate(integers(shape))]
    return x.reshape(shapes.reshaped(x.shape, wanted))


@operator("Flatten")
def flatten(x: Any, *, axis: int = 1) -> Any:
    cut = axis if axis == x.ndim else shapes.axis(axis, x.ndim)
    return x.reshape(math.prod(x.shape[:cut]), math.prod(x.shape[cut:]))


@operator("Squeeze", known="axes")
def _squeeze(x: Any, axes: Any = None) -> Any:
    return np.squeeze(x, None if axes is None else tuple(integers(axes)))


@operator("Unsqueeze", known="axes")
def _unsqueeze(x: Any, axes: Any) -> Any:
    return np.expand_dims(x, tuple(integers(axes)))


@operator("Transpose")
def _transpose(x: Any, *, perm: list[int] | None = None) -> Any:
    return np.transpose(x, perm)


@operator("Expand", known="shape")
def _expand(x: Any, shape: Any) -> Any:
    return np.broadcast_to(x, shapes.broadcast(x.shape, tuple(integers(shape))))


@operator("Tile", known="repeats")
def _tile(x: Any, repeats: Any) -> Any:
    return np.tile(x, integers(repeats))


@operator("Concat")
def _concat(*values: Any, axis: int) -> Any:
    return np.concatenate(alike(values), axis) if len(values) > 1 else values[0]


@operator("Split", known="split")
def _split(
    x: Any, split: Any = None, *, axis: int = 0, num_outputs: int = 0, outputs: Sequence[str]
) -> list[Any]:
    axis = shapes.axis(axis, x.ndim)
    length, sizes, count = x.shape[axis], integers(split), len(outputs)
    if (stated := len(sizes) or num_outputs or count) != count:
        raise PlannerError(f"it makes {stated} parts, and has {count} outputs")
    if sizes and not (
        agree(sum(sizes), length, "split") and all(at_least(n, 0, "split") for n in sizes)
    ):
        raise PlannerError(f"the parts {sizes} don't add up to the length {length}")
    ends = itertools.accumulate(sizes or [ceil_div(length, count)] * count, initial=0)
    return [sliced(x, axis, slice(*part)) for part in itertools.pairwise(ends)]


@operator("Slice", known="starts ends axes steps")
def _slice(x: Any, starts: Any, ends: Any, axes: Any = None, steps: Any = None) -> Any:
    """Unlike Python's, a slice backwards that starts before the array has its first element."""
    firsts, index = integers(starts), [slice(None)] * x.ndim
    chosen, strides = axes_of(axes, x.ndim)[: len(firsts)], integers(steps) or [1] * len(firsts)
    for axis, start, end, step in zip(chosen, firsts, integers(ends), strides, strict=True):
        index[axis] = slice(start if step > 0 else greatest(start, -x.shape[axis]), end, step)
    return x[tuple(index)]


@operator("Pad", known="pads axes")
def _pad(x: Any, pads: Any, value: Any = None, axes: Any = None, *, mode: str = "constant") -> Any:
    """Negative amounts crop."""
    one_of("mode", mode, ("constant", "reflect", "edge", "wrap"))
    widths = np.zeros((x.ndim, 2), np.int64)
    widths[axes_of(axes, x.ndim)] = np.reshape(integers(pads), (2, -1)).T
    kept = tuple(slice(max(0, -a), b if b < 0 else None) for a, b in widths.tolist())
    if mode != "constant":
        return np.pad(x[kept], widths.clip(0), mode)  # type: ignore[call-overload]
    if isinstance(value, Traced):
        x = traced(value.recorder, x)
    fill = 0 if value is None or not np.size(value) else np.reshape(value, ())
    return np.pad(x, widths.clip(0), constant_values=fill)[kept]


@operator("DepthToSpace")
def _depth_to_space(x: Any, *, blocksize: int, mode: str = "DCR") -> Any:
    one_of("mode", mode, ("DCR", "CRD"))
    (n, channels, height, width), block = x.shape, (blocksize, blocksize)
    depth = channels // blocksize**2
    if mode == "DCR":
        x = x.reshape(n, *block, depth, height, width).transpose(0, 3, 4, 1, 5, 2)
    else:
        x = x.reshape(n, depth, *block, height, width).transpose(0, 1, 4, 2, 5, 3)
    return x.reshape(n, depth, height * blocksize, width * blocksize)


@operator("SpaceToDepth")
def _space_to_depth(x: Any, *, blocksize: int, mode: str = "DCR") -> Any:
    one_of("mode", mode, ("DCR", "CRD"))
    n, channels, height, width = x.shape[:2] + tuple(side // blocksize for side in x.shape[2:])
    x = x.reshape(n, channels, height, blocksize, width, blocksize)
    x = x.transpose((0, 3, 5, 1, 2, 4) if mode == "DCR" else (0, 1, 3, 5, 2, 4))
    return x.reshape(n, channels * blocksize**2, height, width)
