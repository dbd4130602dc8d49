"""The layouts of the arrays that users bring."""

from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

from costmodels import PlannerError
from kernels_cl.conv2d.problem import NHWC
from kernels_cl.operand import Operand
from kernels_cl.runtime.opencl import Array
from planner.common.threads import in_parts
from planner.ir.graph import Node, Spec, type_name, views_down_to_base
from planner.ir.sizes import named_size
from planner.ir.templates import is_open
from planner.ir.views import viewed

ALIGNMENT = 128
WORTH_ALIGNING = 2**16
_ARITHMETIC = ("__array_ufunc__", "__array_function__", "__mul__")


def plain(value: Any) -> NDArray[Any]:
    """`np.asarray`, unless that would drop what the value means, such as a mask or a unit."""
    if type(value) is not np.ndarray:
        _check_meaning(value)
    return np.asarray(value)


def _check_meaning(value: Any) -> None:
    kind = type(value)
    if isinstance(value, list | tuple):
        for each in value:
            if type(each) not in (int, float):
                _check_meaning(each)
    elif isinstance(value, np.ndarray) and kind is not np.ndarray:
        if isinstance(value, np.ma.MaskedArray):
            if np.ma.is_masked(value):
                raise PlannerError(
                    "A masked array hides some values, and clplan would compute with them. Pass "
                    "x.filled(0), and its mask np.ma.getmaskarray(x) as an array of its own."
                )
        elif any(getattr(kind, name) is not getattr(np.ndarray, name) for name in _ARITHMETIC):
            raise PlannerError(
                f"A {kind.__name__} has arithmetic of its own, which clplan would drop. Pass "
                "np.asarray(x) if its plain values are what you mean."
            )


def planned_layout(example: object, position: object) -> Operand:
    """The layout in which a plan takes an argument, so that its example needs no copy."""
    if isinstance(example, Spec):
        lengths = (named_size(n) if isinstance(n, str) else n for n in example.shape)
        return Operand.dense(example.dtype, tuple(lengths))
    if isinstance(example, Array | np.ndarray | np.generic):
        dtype = type_name(example.dtype)
        if not isinstance(example, Array):
            return operand_like(plain(example))
        if example.size and 0 not in example.strides:
            return operand_of(example)
        return Operand.dense(dtype, example.shape)
    raise PlannerError(
        f"Argument {position} is a {type(example).__name__}. Pass a NumPy array, a pyopencl "
        "array, a Spec or a Python number, and let the function close over anything else."
    )


def aligned_copy(array: NDArray[Any], dtype: str) -> NDArray[Any]:
    """With its axes in the same order. A CPU's kernels can then read it where it lies."""
    if array.nbytes < WORTH_ALIGNING:
        return np.array(array, dtype, order="K")
    operand = operand_like(array).but(dtype=dtype)
    memory = np.empty(operand.buffer_bytes + ALIGNMENT, np.uint8)
    copy = operand.view(memory[-memory.ctypes.data % ALIGNMENT :])
    in_parts(partial(np.copyto, casting="unsafe"), copy, array)
    return copy


def operand_like(array: NDArray[Any]) -> Operand:
    """Without gaps, and with the axes in the array's own order."""
    dtype = type_name(array.dtype)
    if array.flags.c_contiguous or 0 in array.strides:
        return Operand.dense(dtype, array.shape)
    order = sorted(range(array.ndim), key=lambda axis: -abs(array.strides[axis]))
    return Operand.dense(dtype, array.shape, order)


def operand_of(array: Array) -> Operand:
    """Exactly as a device array lies in its buffer."""
    size = array.dtype.itemsize
    if not array.dtype.isnative or any(n % size for n in (array.offset, *array.strides)):
        raise PlannerError(
            f"A device array of type {array.dtype.str}, offset {array.offset} and strides "
            f"{array.strides} isn't made of whole, native elements. Upload it with plan.put."
        )
    strides = tuple(int(stride) // size for stride in array.strides)
    shape = tuple(map(int, array.shape))
    return Operand(type_name(array.dtype), shape, strides, int(array.offset) // size)


def as_buffer(array: NDArray[Any], operand: Operand) -> NDArray[Any]:
    """The bytes of a buffer that holds the array as `operand`, without a copy if it lies so."""
    if lies_as(array, operand):
        return array.ravel("K")
    buffer = np.empty(operand.buffer_bytes // operand.item_bytes, operand.dtype)
    operand.view(buffer)[...] = array
    return buffer


def lies_as(array: NDArray[Any], operand: Operand) -> bool:
    """Whether its own memory, from its first element on, is such a buffer."""
    if not (array.dtype.isnative and array.flags.aligned and operand.offset == 0):
        return False
    pairs = zip(array.shape, array.strides, operand.byte_strides, strict=True)
    alike = all(length == 1 or given == wanted for length, given, wanted in pairs)
    return alike and array.nbytes == operand.buffer_bytes


def seen_through(view: Node, operand: Operand) -> Operand | None:
    """A view or a reshape of this. None where that takes a copy."""
    reshapes = view.op == "reshape"
    return operand.reshape(view.shape) if reshapes else viewed(operand, view.view, view.shape)


def layout_of(node: Node) -> Operand:
    """Where a value will lie, unless lowering writes it straight into another."""
    base, *views = views_down_to_base(node)
    layout = base.layout or Operand.dense(
        base.dtype, base.shape, NHWC if node.channels_last else None
    )
    if base.value is not None:
        layout = operand_like(base.value).but(constant=True)
    for each in views:
        layout = seen_through(each, layout) or Operand.dense(each.dtype, each.shape)
    return layout


def is_known(node: Node) -> bool:
    """Whether it is a constant, or a view of one that is the same at all sizes."""
    base, *views = views_down_to_base(node)
    return base.value is not None and not any(is_open((x.shape, x.view)) for x in views)


def view_of_constant(node: Node) -> NDArray[Any]:
    """With no copy, where NumPy needs none."""
    base, *views = views_down_to_base(node)
    values = np.asarray(base.value)
    for each in views:
        if each.op == "reshape":
            values = values.reshape(each.shape)
        else:
            operand = operand_like(values)
            values = viewed(operand, each.view, each.shape).view(as_buffer(values, operand))
    return values
