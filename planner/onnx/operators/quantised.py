"""Quantised values and weights. Four-bit integers that are traced are held in eight."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import ml_dtypes
import numpy as np

from costmodels import PlannerError
from kernels_cl.dtypes import is_float
from kernels_cl.narrow import Format, Narrow
from kernels_cl.narrow.packing import STEP
from kernels_cl.operand import ceil_div, round_up
from planner.ir import shapes
from planner.ir.conditions import agree
from planner.onnx.model import NIBBLES, UnsupportedError
from planner.onnx.operators.registry import one_of, operator
from planner.onnx.operators.values import along, as_type, take, widened
from planner.tracing import Traced
from planner.tracing.narrow import narrow_product, narrow_rows

_limits_of: Any = ml_dtypes.iinfo


@dataclass(frozen=True)
class Quantised:
    """`(codes - zeros) * scales`. A known matrix stays so for products and gathers, and the
    importer gives all other operators its `values`."""

    codes: Any
    scales: Any
    zeros: Any
    axis: int
    block: int
    """The length along `axis` that shares a scale. With 0, there is a scale for each place along
    it, or one for all."""
    dtype: np.dtype[Any]

    def __post_init__(self) -> None:
        shape, axis = self.codes.shape, self.axis
        wanted = shape[axis : axis + 1]
        if self.block:
            wanted = (*shape[:axis], ceil_div(shape[axis], self.block), *shape[axis + 1 :])
        for part in (each for each in (self.scales, self.zeros) if self.block or each.size != 1):
            if not agree(part.shape, wanted, "quantise"):
                raise PlannerError(
                    f"its scales and zero points must have the shape {wanted}, not {part.shape}"
                )

    @property
    def T(self) -> "Quantised":
        parts = self.codes.T, self.scales.T, self.zeros.T
        return Quantised(*parts, 1 - self.axis, self.block, self.dtype)

    @cached_property
    def values(self) -> Any:
        steps = as_type(_plain(self.codes), "int32") - self.spread(_plain(self.zeros))
        return as_type(as_type(steps, "float32") * self.spread(widened(self.scales)), self.dtype)

    def spread(self, part: Any) -> Any:
        """So that it broadcasts to the codes."""
        shape, axis = self.codes.shape, self.axis
        if part.size == 1 and not self.block:
            return part.reshape(())
        if not self.block:
            return along(part, axis, len(shape))
        return take(part, np.arange(shape[axis]) // self.block, axis)

    @cached_property
    def by_rows(self) -> Narrow | None:
        """With a row for each of a product's columns, if the kernels take it so."""
        codes, scales, zeros = parts = self.codes, self.scales, self.zeros
        if any(isinstance(x, Traced) for x in parts) or codes.ndim != 2 or codes.itemsize > 1:
            return None
        is_whole = not self.block and (self.axis == 0 or scales.size == zeros.size == 1)
        is_blocked = self.block and self.axis == 1 and not self.block % STEP
        if not ((is_whole or is_blocked) and codes.size and scales.dtype == self.dtype):
            return None
        limits = _limits_of(codes.dtype)
        format = Format(4 if limits.bits == 4 else 8, self.block or round_up(codes.shape[1], STEP))
        codes, zeros = (_plain(x).view(np.uint8) + np.uint8(-limits.min) for x in (codes, zeros))
        scales, zeros = (x.reshape(-1, 1) if is_whole else x for x in (scales, zeros))
        return Narrow.of(codes, scales, zeros, format)

    @cached_property
    def by_columns(self) -> Narrow | None:
        return self.T.by_rows


def unquantised(value: Any) -> Any:
    return value.values if isinstance(value, Quantised) else value


def kept_narrow(name: str, values: list[Any], attributes: dict[str, Any]) -> Any:
    """The result of a node that can read its weights as they are stored. Otherwise None."""
    x, w, *rest = *values, None, None
    if name == "Transpose" and isinstance(x, Quantised):
        return x.T if list(attributes.get("perm", [1, 0])) == [1, 0] else None
    if name == "Gather" and isinstance(x, Quantised) and isinstance(w, Traced):
        is_rows = attributes.get("axis", 0) in (0, -2)
        return narrow_rows(x.by_rows, w) if is_rows and x.by_rows else None
    if name not in ("MatMul", "Gemm") or not (isinstance(x, Traced) and isinstance(w, Quantised)):
        return None
    narrow = w.by_rows if attributes.get("transB") else w.by_columns
    is_plain = attributes.get("alpha", 1) == attributes.get("beta", 1) == 1
    if narrow is None or not is_plain or attributes.get("transA"):
        return None
    y = product(x, narrow)
    return y if rest[0] is None else y + unquantised(rest[0])


def product(x: Any, weights: Narrow) -> Any:
    fits = x.ndim and agree(x.shape[-1], weights.terms, "multiply")
    if not fits or x.dtype != weights.scales.dtype:
        raise PlannerError(
            f"its input is {x.dtype}{list(x.shape)}, and its weights are for rows of "
            f"{weights.terms} in {weights.scales.dtype}"
        )
    return narrow_product(x, weights)


def _plain(x: Any) -> Any:
    return x.astype(NIBBLES[x.dtype]) if x.dtype in NIBBLES else x


def _described(x: Any, scale: Any, zero: Any, axis: int, block: int, dtype: Any) -> Quantised:
    if block < 0 or not is_float(scale.dtype):
        raise PlannerError("its scale must be a float, and its block_size 0 or more")
    axis = shapes.axis(axis, x.ndim) if block or scale.size != 1 else 0
    return Quantised(x, scale, zero, axis, block, np.dtype(dtype))


@operator("QuantizeLinear", limit="to integers")
def quantize(
    x: Any,
    y_scale: Any,
    y_zero_point: Any = None,
    *,
    axis: int = 1,
    block_size: int = 0,
    output_dtype: str = "",
    saturate: int = 1,
    precision: str = "",
) -> Any:
    dtype = np.dtype(output_dtype or "uint8") if y_zero_point is None else y_zero_point.dtype
    if is_float(dtype) or dtype.kind == "b" or np.dtype(output_dtype or dtype) != dtype:
        raise UnsupportedError(f"it can't give {output_dtype or dtype} with this zero point")
    zero, exact = y_scale if y_zero_point is None else y_zero_point, precision or y_scale.dtype
    spread = _described(x, y_scale, zero, axis, block_size, dtype).spread
    steps = np.rint(widened(as_type(x, exact) / spread(as_type(y_scale, exact))))
    if y_zero_point is not None:
        steps = steps + spread(as_type(_plain(y_zero_point), steps.dtype))
    limits = _limits_of(dtype)
    codes = as_type(np.clip(steps, int(limits.min), int(limits.max)), NIBBLES.get(dtype, dtype))
    return codes if isinstance(codes, Traced) else codes.astype(dtype)


@operator("DequantizeLinear", limit="from integers")
def dequantize(
    x: Any,
    x_scale: Any,
    x_zero_point: Any = None,
    *,
    axis: int = 1,
    block_size: int = 0,
    output_dtype: str = "",
) -> Any:
    zero = np.zeros(x_scale.shape, x.dtype) if x_zero_point is None else x_zero_point
    if is_float(x.dtype) or _plain(zero).dtype != NIBBLES.get(x.dtype, x.dtype):
        raise PlannerError(f"it takes integers of one type, not {x.dtype} and {zero.dtype}")
    found = _described(x, x_scale, zero, axis, block_size, output_dtype or x_scale.dtype)
    return found if x.ndim == 2 and not isinstance(x, Traced) else found.values


@operator("DynamicQuantizeLinear")
def _dynamic_quantize(x: Any) -> Any:
    low, high = np.minimum(x.min(), 0), np.maximum(x.max(), 0)
    scale = np.where(high == low, np.float32(1), (high - low) / np.float32(255))
    zero = as_type(np.rint(np.clip(0 - low / scale, 0, 255)), "uint8")
    return quantize(x, scale, zero), scale, zero


def _unpacked(octets: Any, bits: int, count: int, what: str) -> Any:
    """The first `count` along the last axis, from the low bits up."""
    if octets.dtype != np.uint8 or octets.shape[-1] != ceil_div(count * bits, 8):
        raise PlannerError(f"its {what} must be {ceil_div(count * bits, 8)} uint8 for each row")
    parts = [octets >> shift & 2**bits - 1 for shift in range(0, 8, bits)]
    return np.stack(parts, -1).reshape(*octets.shape[:-1], -1)[..., :count]


def _check_blocks(bits: int, block_size: int, *parts: Any) -> None:
    one_of("bits", bits, (2, 4, 8))
    if block_size < STEP or block_size & block_size - 1:
        raise PlannerError(f"block_size={block_size} isn't a power of two, {STEP} or more")
    if any(isinstance(each, Traced) for each in parts):
        raise UnsupportedError("its weights, scales and zero points must be constants")


@operator("com.microsoft.MatMulNBits", limit="constant weights, in order and not prepacked")
def _matmul_n_bits(
    a: Any,
    b: Any,
    scales: Any,
    zero_points: Any = None,
    g_idx: Any = None,
    bias: Any = None,
    *,
    K: int,
    N: int,
    block_size: int,
    bits: int = 4,
    accuracy_level: int = 0,
    weight_prepacked: int = 0,
) -> Any:
    """`accuracy_level` only allows less accuracy than this has."""
    _check_blocks(bits, block_size, b, scales, zero_points, g_idx)
    one_of("weight_prepacked", weight_prepacked, [0])
    blocks = ceil_div(K, block_size)
    shape = N, blocks, block_size * bits // 8
    if min(K, N) < 1 or b.shape != shape or scales.size != N * blocks or scales.ndim > 2:
        raise PlannerError(
            f"K={K} and N={N} need weights of {shape} and scales of {shape[:2]}, not {b.shape} and "
            f"{scales.shape}"
        )
    if g_idx is not None and not np.array_equal(g_idx[:K], np.arange(K) // block_size):
        raise UnsupportedError("its g_idx takes the blocks out of order")
    if bias is not None and bias.shape != (N,):
        raise PlannerError(f"its bias must have the shape {(N,)}, not {bias.shape}")
    scales, given = scales.reshape(N, blocks), zero_points
    if given is None:
        zeros = given = np.full((N, blocks), 2 ** (bits - 1), np.uint8)
    elif given.size % N or (is_float(given.dtype) and given.size != N * blocks):
        raise PlannerError(f"its zero points of {given.shape} don't suit {N} × {blocks} blocks")
    elif is_float(given.dtype):
        given = widened(given).reshape(N, blocks)
        zeros = np.clip(np.rint(np.nan_to_num(given)), 0, 2**bits - 1).astype(np.uint8)
    else:
        zeros = given = _unpacked(given.reshape(N, -1), bits, blocks, "zero points")
    codes = _unpacked(b.reshape(N, -1), bits, blocks * block_size, "weights")[:, :K]
    y = product(a, Narrow.of(codes, scales, zeros, Format(8 if bits == 8 else 4, block_size)))
    if (rest := zeros - given).any():  # What a zero point has beyond a whole number.
        padded = np.pad(widened(a), [(0, 0)] * (a.ndim - 1) + [(0, -K % block_size)])
        sums = padded.reshape(*a.shape[:-1], blocks, block_size).sum(-1)
        y = as_type(y + sums @ (rest * widened(scales)).T, y.dtype)
    return y if bias is None else y + bias


@operator("com.microsoft.GatherBlockQuantized", limit="a constant table of integers")
def _gather_block_quantized(
    data: Any,
    indices: Any,
    scales: Any,
    zero_points: Any = None,
    *,
    bits: int = 4,
    block_size: int = 128,
    gather_axis: int = 0,
    quantize_axis: int = 1,
) -> Any:
    _check_blocks(bits, block_size, data, scales, zero_points)
    zeros = zero_points
    if data.dtype == np.uint8:
        data = _unpacked(data, bits, data.shape[-1] * 8 // bits, "table")
        middle = np.full(scales.shape, 2 ** (bits - 1), np.uint8)
        zeros = middle if zeros is None else _unpacked(zeros, bits, scales.shape[-1], "zero points")
        data, zeros = (x.astype(ml_dtypes.uint4) if bits < 8 else x for x in (data, zeros))
    table = dequantize(data, scales, zeros, axis=quantize_axis, block_size=block_size)
    rows = kept_narrow("Gather", [table, indices], {"axis": gather_axis})
    return take(unquantised(table), indices, gather_axis) if rows is None else rows
