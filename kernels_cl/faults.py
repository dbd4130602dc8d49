"""The integers that an operation refuses, which may be known only once its kernel runs."""

from typing import Any, NamedTuple

from numpy.typing import NDArray

from kernels_cl.errors import FaultError


class Bounds(NamedTuple):
    """Zero is always within them, so a kernel notes a fault by storing the value."""

    low: int
    high: int
    complaint: str
    """With `{}` for the value."""

    def check(self, values: NDArray[Any]) -> None:
        for value in (int(values.min()), int(values.max())) if values.size else ():
            if not self.low <= value <= self.high:
                raise FaultError(self.complaint.format(value))


def index_bounds(length: int) -> Bounds:
    return Bounds(
        -length,
        length - 1,
        f"The index {{}} is out of range for an axis of length {length}. "
        f"Keep indices from {-length} to {length - 1}.",
    )


EXPONENTS = Bounds(
    0, 2**64, "Integers have no negative powers, such as {}. Convert them to floats first."
)
