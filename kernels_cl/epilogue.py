"""The closed epilogue, `act(alpha * acc + bias + residual)`. `epilogue.h` is its other half."""

import math
import struct
from array import array
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from kernels_cl.activations import by_numpy

ACTIVATIONS = ("identity", "clip", "leaky_relu", "gelu", "silu", "hardswish")
ADDENDS = ("bias", "residual")


@dataclass(frozen=True, slots=True, eq=False)
class Epilogue:
    """The scalars of an epilogue. Its bias and residual are operands of the problem."""

    alpha: float = 1.0
    activation: str = "identity"
    low: float = -math.inf
    high: float = math.inf
    slope: float = 0.0

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Epilogue) and self._bits == other._bits

    def __hash__(self) -> int:
        return hash(self._bits)

    @property
    def _bits(self) -> tuple[str, bytes]:
        """Unlike floats, they tell 0 from -0."""
        return self.activation, struct.pack("4d", self.alpha, self.low, self.high, self.slope)

    @property
    def transcendental(self) -> bool:
        return self.activation in ("gelu", "silu")

    def pack(self, dtype: str, addends: int) -> bytes:
        """The kernel argument. With one addend there is a bias, and with two a residual too."""
        scalars = self.alpha, self.low, self.high, self.slope
        # Unlike `struct`, this rounds a float that is too large to infinity.
        packed = array("d" if dtype == "float64" else "f", scalars).tobytes()
        flags = (ACTIVATIONS.index(self.activation), addends > 0, addends > 1, 0)
        return packed + struct.pack("4i", *flags)

    def compute(self, acc: NDArray[Any], inputs: Mapping[str, NDArray[Any]]) -> NDArray[Any]:
        """By NumPy, which may write over `acc`."""
        if self.alpha != 1:
            acc *= self.alpha
        for name in filter(inputs.__contains__, ADDENDS):
            acc += inputs[name]
        if self.activation == "clip":
            return np.clip(acc, self.low, self.high, out=acc)
        slope = [self.slope] * (self.activation == "leaky_relu")
        return acc if self.activation == "identity" else by_numpy(self.activation)(acc, *slope)

    def numpy_counts(self, outputs: int, addends: int) -> tuple[float, ...]:
        passes = addends + (self.alpha != 1) + (self.activation != "identity")
        return passes, outputs * passes, outputs * (self.activation not in ("identity", "clip"))

    def describe(self, addends: int) -> str:
        """The parts that aren't the identity, each after a space."""
        parts = ["scale"] * (self.alpha != 1) + list(ADDENDS[:addends])
        if self.activation != "identity":
            relu = (self.activation, self.low, self.high) == ("clip", 0, math.inf)
            parts.append("relu" if relu else self.activation)
        return "".join(f" +{part}" for part in parts)


def addend_arguments(addends: int) -> tuple[str | None, ...]:
    """The kernel's `bias` and `residual` pointers."""
    return tuple(name if index < addends else None for index, name in enumerate(ADDENDS))


EXAMPLES = (
    Epilogue(alpha=0.5),
    Epilogue(activation="clip", low=0.0),
    Epilogue(alpha=0.25, activation="gelu"),
    Epilogue(activation="clip", low=-1.5, high=2.0),
    Epilogue(alpha=-2.0, activation="leaky_relu", slope=0.125),
    Epilogue(alpha=0.25, activation="silu"),
    Epilogue(alpha=0.5, activation="hardswish"),
)
"""One of each kind, for calibration and verification to draw from."""
