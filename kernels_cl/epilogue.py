"""The closed epilogue, `act(alpha * acc + bias + residual)`. `epilogue.h` is its other half."""

import math
import struct
from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

ACTIVATIONS = ("identity", "clip", "leaky_relu", "gelu", "silu", "hardswish")
ADDENDS = ("bias", "residual")


@dataclass(frozen=True, slots=True)
class Epilogue:
    """The scalars of an epilogue. Its bias and residual are operands of the problem."""

    alpha: float = 1.0
    activation: str = "identity"
    low: float = -math.inf
    high: float = math.inf
    slope: float = 0.0

    @property
    def transcendental(self) -> bool:
        return self.activation in ("gelu", "silu")

    def pack(self, dtype: str, addends: int) -> bytes:
        """The kernel argument. With one addend there is a bias, and with two a residual too."""
        scalars = [self.alpha, self.low, self.high, self.slope]
        with np.errstate(over="ignore"):
            packed = np.array(scalars, "float64" if dtype == "float64" else "float32").tobytes()
        flags = (ACTIVATIONS.index(self.activation), addends > 0, addends > 1, 0)
        return packed + struct.pack("4i", *flags)

    def reference(
        self, acc: NDArray[np.float64], inputs: Mapping[str, NDArray[np.float64]]
    ) -> NDArray[np.float64]:
        x = self.alpha * acc + sum(inputs[name] for name in ADDENDS if name in inputs)
        match self.activation:
            case "clip":
                x = np.clip(x, self.low, self.high)
            case "leaky_relu":
                x = np.where(x < 0, x * self.slope, x)
            case "gelu":
                x = x * (1 + np.vectorize(math.erf, otypes=[float])(x / math.sqrt(2))) / 2
            case "silu":
                x = x * (1 + np.tanh(x / 2)) / 2
            case "hardswish":
                x = x * np.clip(x + 3, 0, 6) / 6
        return np.asarray(x)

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
