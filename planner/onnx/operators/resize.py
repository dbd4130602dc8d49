"""Resizing, one axis at a time: each result is a weighted sum of a few neighbours, whose indices
and weights are worked out while planning."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import reduce
from typing import Any

import numpy as np
from numpy.typing import NDArray

from costmodels import PlannerError
from kernels_cl.dtypes import is_float
from planner.ir.templates import is_open
from planner.onnx.operators.registry import one_of, operator
from planner.onnx.operators.values import along, as_type, axes_of, integers, lowest, take, widened

_Reals = NDArray[np.float64]
_MOST_WRITTEN_OUT = 4
_ROUNDINGS: dict[str, Callable[[_Reals], _Reals]] = {
    "round_prefer_floor": lambda at: np.ceil(at - 0.5),
    "round_prefer_ceil": lambda at: np.floor(at + 0.5),
    "floor": np.floor,
    "ceil": np.ceil,
}


@dataclass(frozen=True)
class _Axis:
    length: int
    wanted: int
    scale: float
    start: float = 0.0
    end: float = 1.0

    def places(self, transformation: str) -> _Reals:
        """Where each result lies in the input."""
        index, last = np.arange(self.wanted, dtype=float), self.length - 1
        centred, gaps = (index + 0.5) / self.scale - 0.5, max(1, self.wanted - 1)
        cropped = (
            (index if self.wanted > 1 else index + 0.5) * (self.end - self.start) * last / gaps
        )
        ways = {
            "half_pixel": centred,
            "half_pixel_symmetric": centred + (self.length - self.wanted / self.scale) / 2,
            "pytorch_half_pixel": centred if self.wanted > 1 else index,
            "tf_half_pixel_for_nn": centred + 0.5,
            "align_corners": index * last / gaps,
            "asymmetric": index / self.scale,
            "tf_crop_and_resize": self.start * last + cropped,
        }
        one_of("coordinate_transformation_mode", transformation, ways)
        # The rounding of a float32 scale mustn't carry a place on a pixel's edge across it.
        at = ways[transformation]
        edges = np.rint(2 * at) / 2
        return np.where(np.abs(at - edges) <= 2**-24 * (np.abs(at) + 1), edges, at)


@operator("Upsample", known="scales")
def _upsample(x: Any, scales: Any, *, mode: str = "nearest") -> Any:
    return _resize(x, scales, mode=mode, opset=10)


@operator("Resize", known="roi scales sizes")
def _resize(
    x: Any,
    roi: Any = None,
    scales: Any = None,
    sizes: Any = None,
    *,
    antialias: int = 0,
    axes: Any = None,
    coordinate_transformation_mode: str = "half_pixel",
    cubic_coeff_a: float = -0.75,
    exclude_outside: int = 0,
    extrapolation_value: float = 0.0,
    keep_aspect_ratio_policy: str = "stretch",
    mode: str = "nearest",
    nearest_mode: str = "round_prefer_floor",
    opset: int,
) -> Any:
    one_of("mode", mode, ("nearest", "linear", "cubic"))
    one_of("nearest_mode", nearest_mode, _ROUNDINGS)
    transformation = coordinate_transformation_mode
    if opset == 10:
        roi, scales, transformation = None, roi, "asymmetric"
    crops, chosen = transformation == "tf_crop_and_resize", axes_of(axes, x.ndim)
    plain = transformation[:2] != "tf" and keep_aspect_ratio_policy == "stretch"
    if plain and is_open(x.shape):
        repeats = (mode, transformation) == ("nearest", "asymmetric")
        repeats &= opset == 10 or nearest_mode == "floor"
        x, left = _open_axes(x, chosen, scales, sizes, repeats)
        if not left:
            return x
        chosen = [chosen[n] for n in left]
        scales, sizes = (y if y is None or not y.size else y[left] for y in (scales, sizes))
    lengths = [int(x.shape[axis]) for axis in chosen]
    found = _axes(lengths, roi if crops else None, scales, sizes, keep_aspect_ratio_policy)

    y, outside = x if mode == "nearest" else widened(x), np.zeros((), bool)
    # What shrinks goes first, and of the rest, the axis whose lanes can't be read together.
    for axis, each in sorted(
        zip(chosen, found, strict=True), key=lambda n: (n[1].scale > 1, -n[0])
    ):
        at = each.places(transformation)
        if np.array_equal(at, np.arange(each.length)):
            continue
        if crops:
            outside = outside | along((at < 0) | (at > each.length - 1), axis, x.ndim)
        if mode == "nearest":
            rounding = nearest_mode if opset > 10 else "floor" if each.scale >= 1 else "ceil"
            y = _nearest(y, axis, _ROUNDINGS[rounding](at).astype(int).clip(0, each.length - 1))
        else:
            stretch = 1 / min(each.scale, 1) if antialias else 1
            indices, weights = _neighbours(at, stretch, cubic_coeff_a if mode == "cubic" else None)
            if exclude_outside:
                weights *= (indices >= 0) & (indices < each.length)
            weights /= weights.sum(1, keepdims=True)
            y = _weighted(y, axis, indices.clip(0, each.length - 1), weights.astype(y.dtype))
    if outside.any():
        y = np.where(outside, y.dtype.type(extrapolation_value), y)
    if y.dtype != x.dtype and not is_float(x.dtype):
        y = np.clip(np.rint(y), float(lowest(x.dtype)), float(lowest(x.dtype, 1)))
    return as_type(y, x.dtype)


def _open_axes(
    x: Any, chosen: list[int], scales: Any, sizes: Any, repeats: bool
) -> tuple[Any, list[int]]:
    """Resizes the open axes that stay or whose values only repeat, and gives the others' places."""
    left, wanted = [], integers(sizes)
    if len(wanted or (() if scales is None else scales)) != len(chosen):
        return x, list(range(len(chosen)))
    for n, axis in enumerate(chosen):
        length = x.shape[axis]
        factor = wanted[n] // length if wanted else int(scales[n])
        whole = factor * length == wanted[n] if wanted else factor == scales[n]
        if (
            is_open(length)
            and not is_open(factor)
            and whole
            and (factor == 1 or (repeats and factor > 0))
        ):
            x = np.repeat(x, factor, axis) if factor > 1 else x
        else:
            left.append(n)
    return x, left


def _axes(lengths: list[int], roi: Any, scales: Any, sizes: Any, policy: str) -> list[_Axis]:
    one_of("keep_aspect_ratio_policy", policy, ("stretch", "not_larger", "not_smaller"))
    wanted, factors = integers(sizes), [] if scales is None else scales.astype(float).tolist()
    if sorted(map(len, (wanted, factors))) != [0, len(lengths)] or min(wanted or factors) <= 0:
        raise PlannerError(f"it needs either scales or sizes: {len(lengths)} positive numbers")
    crops = roi.astype(float).reshape(2, -1).tolist() if roi is not None and roi.size else ()
    if not wanted:
        # Scales are float32, so a product that should be whole may fall just short.
        wanted = [int(np.float32(n) * np.float32(s)) for n, s in zip(lengths, factors, strict=True)]
    else:
        factors = [size / length for size, length in zip(wanted, lengths, strict=True)]
        if policy != "stretch":
            factors = [(min if policy == "not_larger" else max)(factors)] * len(lengths)
            wanted = [int(length * factors[0] + 0.5) for length in lengths]
    return [_Axis(*each) for each in zip(lengths, wanted, factors, *crops, strict=True)]


def _nearest(x: Any, axis: int, indices: NDArray[np.int64]) -> Any:
    """Where each value is only repeated, no index has to be read."""
    count = len(indices) // x.shape[axis]
    if np.array_equal(indices, np.arange(x.shape[axis]).repeat(count)):
        return np.repeat(x, count, axis)
    return take(x, indices, axis)


def _neighbours(at: _Reals, stretch: float, a: float | None) -> tuple[NDArray[np.int64], _Reals]:
    """For each place, under a triangle, or under Keys' cubic with the parameter `a`."""
    reach = math.ceil((1 if a is None else 2) * stretch)
    indices = np.floor(at).astype(int)[:, None] + np.arange(1 - reach, 1 + reach)
    d = np.abs(indices - at[:, None]) / stretch
    if a is None:
        return indices, np.maximum(0, 1 - d)
    near, far = ((a + 2) * d - (a + 3)) * d * d + 1, a * (((d - 5) * d + 8) * d - 4)
    return indices, np.where(d <= 1, near, np.where(d < 2, far, 0))


def _weighted(x: Any, axis: int, indices: NDArray[np.int64], weights: NDArray[Any]) -> Any:
    if indices.shape[1] > _MOST_WRITTEN_OUT:
        spread = weights.reshape(weights.shape + (1,) * (x.ndim - axis - 1))
        return (take(x, indices, axis) * spread).sum(axis + 1)
    pairs = zip(indices.T, weights.T, strict=True)
    return reduce(np.add, (take(x, i, axis) * along(w, axis, x.ndim) for i, w in pairs))
