"""Whether every float32 matmul kernel has float32 accuracy, on data that are hard on it.

That is an error against float64, in norm, within twice that of a plain loop, or under 5e-7.
Infinities and NaN must come out as they do from that loop.
"""

import sys
from collections.abc import Callable
from typing import Annotated

import numpy as np
import pandas as pd
import typer
from numpy.typing import NDArray

import planner as pl
from calibration.accuracy import relative_error

Matrix = NDArray[np.float32]

Draw = Callable[[np.random.Generator, tuple[int, int]], NDArray[np.float64]]


def _normal(scale: float = 1.0) -> Draw:
    return lambda rng, shape: rng.standard_normal(shape) * scale


def _by_term(sign: int) -> Draw:
    """Terms of one size, whose factors range from subnormal to huge. Rows have the sign 1."""

    def draw(rng: np.random.Generator, shape: tuple[int, int]) -> NDArray[np.float64]:
        powers = np.resize([-41.0, -38, -20, 0, 20, 29, 33], shape[sign > 0])
        scales = 10**powers if sign > 0 else 10 ** (-4 - powers)[:, None]
        return rng.standard_normal(shape) * scales

    return draw


DATA: dict[str, tuple[Draw, Draw]] = {
    "normal": (_normal(),) * 2,
    "positive": (lambda rng, shape: rng.random(shape),) * 2,
    "20 decades": (lambda rng, shape: _normal()(rng, shape) * 10 ** rng.uniform(-10, 10, shape),)
    * 2,
    "tiny A": (_normal(1e-38), _normal(1e30)),
    "subnormal B": (_normal(1e30), _normal(1e-42)),
    "huge A": (_normal(1e37), _normal(1e-38)),
    "74 decades": (_by_term(1), _by_term(-1)),
}
_ROWS, _COLUMNS = 24, 16


def operands(kind: str, k: int) -> tuple[Matrix, Matrix]:
    rng = np.random.default_rng(0)
    pairs = zip(DATA[kind], ((_ROWS, k), (k, _COLUMNS)), strict=True)
    a, b = (draw(rng, shape).astype(np.float32) for draw, shape in pairs)
    return a, b


def extremes() -> tuple[Matrix, Matrix]:
    """Row i and column j meet in one product of two of these values, beside ordinary terms."""
    values = np.array([0, 1, -1.00049, 1.00146, 1e-30, 3e38, np.inf, -np.inf, np.nan], np.float32)
    signalling = np.array([0x7F800001], np.uint32).view(np.float32)
    values = np.concatenate([values, values[2:4] * np.float32(2**90), signalling])
    a, b = np.ones((len(values), 70), np.float32), np.ones((70, len(values)), np.float32)
    a[:, 37], b[37] = values, values
    return a, b


def plain_loop(a: Matrix, b: Matrix) -> Matrix:
    with np.errstate(all="ignore"):
        return np.array([np.cumsum(row[:, None] * b, axis=0, dtype=np.float32)[-1] for row in a])


def limit_of(a: Matrix, b: Matrix) -> tuple[NDArray[np.float64], float]:
    """The float64 product, and the error that float32 accuracy allows."""
    expected = np.einsum("ik,kj->ij", a.astype(float), b.astype(float))
    return expected, max(2 * relative_error(plain_loop(a, b), expected), 5e-7)


def same_extremes(got: Matrix, a: Matrix, b: Matrix) -> bool:
    return np.allclose(got, plain_loop(a, b), rtol=1e-6, atol=0, equal_nan=True)


def main(
    device: str = "auto",
    k: Annotated[list[int] | None, typer.Option(help="Terms in a sum. May be repeated.")] = None,
) -> None:
    def products(a: Matrix, b: Matrix) -> dict[str, Matrix]:
        """Split-K only shortens a sum, so those candidates are left out."""
        offered = pl.plan(np.matmul, a, b, device=device, effort="estimate").candidates()
        names = [x for x in offered["kernel"][offered["rejected"].isna()] if "_split" not in x]
        return {x: pl.plan(np.matmul, a, b, device=device, pin={0: x})(a, b) for x in names}

    shares = {}
    for kind in DATA:
        for terms in k or (32, 512, 8192, 500_000):
            expected, limit = limit_of(*(given := operands(kind, terms)))
            errors = {name: relative_error(x, expected) for name, x in products(*given).items()}
            shares[kind, terms] = pd.Series(errors) / limit
    table = pd.DataFrame(shares)
    print("Each error as a share of the limit:", table.round(2).to_string(), sep="\n")
    wrong = [x for x, got in products(*extremes()).items() if not same_extremes(got, *extremes())]
    print("Kernels whose infinities, NaN or overflows differ:", ", ".join(wrong) or "none")
    sys.exit(bool(wrong) or not table.max(axis=None) < 1)


if __name__ == "__main__":
    typer.run(main)
