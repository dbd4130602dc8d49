"""The types of elements. Operands and problems name theirs by a string, which is the key here."""

from typing import Any, NamedTuple

import ml_dtypes
import numpy as np


class Type(NamedTuple):
    kind: str
    """`float`, `signed`, `unsigned` or `bool`."""
    bits: int
    stored: str
    """OpenCL C's name for it in memory."""
    held: str
    """The type in which a kernel holds it, and sums it."""


C_INTEGERS = {8: "char", 16: "short", 32: "int", 64: "long"}
TYPES = {
    "float32": Type("float", 32, "float", "float32"),
    "float16": Type("float", 16, "half", "float32"),
    "bfloat16": Type("float", 16, "ushort", "float32"),
    "float64": Type("float", 64, "double", "float64"),
    **{f"int{n}": Type("signed", n, name, f"int{n}") for n, name in C_INTEGERS.items()},
    **{f"uint{n}": Type("unsigned", n, f"u{name}", f"uint{n}") for n, name in C_INTEGERS.items()},
    "bool": Type("bool", 8, "uchar", "bool"),
}
FLOAT_TYPES = tuple(name for name, each in TYPES.items() if each.kind == "float")
HALF_TYPES = ("float16", "bfloat16")
BFLOAT16 = np.dtype(ml_dtypes.bfloat16)
ITEM_BYTES = {name: each.bits // 8 for name, each in TYPES.items()}


def arithmetic_of(dtype: str) -> str:
    """The type whose rate its operations count against."""
    return TYPES[dtype].held if dtype in FLOAT_TYPES else "float32"


def tuned_as(dtype: str) -> str:
    """The type whose tiles it shares."""
    return "float16" if dtype in HALF_TYPES else dtype


def is_float(dtype: np.dtype[Any]) -> bool:
    """NumPy gives bfloat16 the kind of raw bytes."""
    return dtype.kind == "f" or dtype == BFLOAT16


def from_file(values: np.ndarray[Any, Any]) -> np.ndarray[Any, Any]:
    """`np.save` writes bfloat16 as raw pairs of bytes."""
    return values.view(BFLOAT16) if values.dtype == "V2" else values
