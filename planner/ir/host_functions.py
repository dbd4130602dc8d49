"""The functions of NumPy's that the host runs as they are."""

import json
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from kernels_cl.errors import FaultError

LINEAR_ALGEBRA = {
    "cholesky": 1 / 3,
    "det": 2 / 3,
    "slogdet": 2 / 3,
    "solve": 2 / 3,
    "inv": 2,
    "qr": 4,
    "eigvalsh": 4,
    "svdvals": 4,
    "matrix_rank": 4,
    "lstsq": 4,
    "eigh": 9,
    "svd": 20,
    "pinv": 22,
}
"""With about the operations that each takes, over the elements times the shorter side."""
TRANSFORMS = tuple(f"{i}{r}fft{n}" for i in ("", "i") for r in ("", "r") for n in ("", "2", "n"))


class HostFunction(NamedTuple):
    """The attributes of a `host` node. A complex array is two inputs, or two results."""

    name: str
    is_complex: tuple[bool, ...]
    """Of each array that it takes."""
    options: str
    """In JSON: its further arguments, and its keywords."""

    def __call__(self, parts: Sequence[NDArray[Any]]) -> Any:
        given, (args, keywords) = iter(parts), json.loads(self.options)
        arrays = [_joined(next(given), next(given)) if x else next(given) for x in self.is_complex]
        if self.name in TRANSFORMS:
            from scipy import fft  # It is slow to import, and takes every core.

            return getattr(fft, self.name)(*arrays, *args, **keywords, workers=-1)
        if self.name not in LINEAR_ALGEBRA:
            raise FaultError(f"{self.name!r} is no function that clplan runs on the host.")
        return getattr(np.linalg, self.name)(*arrays, *args, **keywords)


def _joined(real: NDArray[Any], imaginary: NDArray[Any]) -> NDArray[Any]:
    whole = np.empty(real.shape, np.result_type(real, 1j))
    whole.real, whole.imag = real, imaginary
    return whole
