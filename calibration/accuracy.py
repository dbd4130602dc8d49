"""How far a result is from its reference."""

from typing import Any

import numpy as np
from numpy.typing import NDArray


def relative_error(got: NDArray[Any], expected: NDArray[Any]) -> float:
    """In norm. Sums of squares, since BLAS would leave its threads spinning.

    A NaN or an infinity is right where the reference has the same.
    """
    got, expected = got.astype(np.float64), np.asarray(expected, np.float64)
    if not (finite := np.isfinite(expected)).all():
        if not np.array_equal(got[~finite], expected[~finite], equal_nan=True):
            return np.nan
        got, expected = got[finite], expected[finite]
    with np.errstate(over="ignore", invalid="ignore"):
        difference = np.sum(np.square(got - expected))
        return float(np.sqrt(difference / (np.sum(np.square(expected)) or 1.0)))
