"""How far a result is from its reference."""

from typing import Any

import numpy as np
from numpy.typing import NDArray


def relative_error(got: NDArray[Any], expected: NDArray[np.float64]) -> float:
    """In norm. Sums of squares, since BLAS would leave its threads spinning."""
    difference = np.sum(np.square(got.astype(np.float64) - expected))
    return float(np.sqrt(difference / (np.sum(np.square(expected)) or 1.0)))
