"""Runs a small program of each kind on the default device. Each must be right, or be refused."""

import sys
import warnings
from collections.abc import Iterator
from typing import Any

import numpy as np

import planner as pl
from calibration.accuracy import relative_error
from tests import references

_TOLERANCE = 1e-4


def cases() -> Iterator[tuple[Any, ...]]:
    """A name, the program, its reference if that is another, and its arguments' shapes."""
    yield "product", np.matmul, None, (70, 90), (90, 50)
    yield "long product", np.matmul, None, (3, 200_000), (200_000, 2)
    yield "map", lambda x, y: np.tanh(x) * y.T + 1, None, (70, 90), (90, 70)
    yield "count", lambda x, y: (x > y).sum(-1), None, (70, 90), (70, 90)
    yield "argmax", lambda x: (2 * x).argmax(0), None, (70, 90)
    yield "long sum", lambda x: np.abs(x).sum(), None, (3_000_000,)
    yield "softmax", pl.softmax, _softmax, (3, 5000)
    yield "convolution", pl.conv2d, references.conv2d, (1, 16, 12, 12), (24, 16, 3, 3)
    yield "pool", lambda x: pl.max_pool2d(x, 2), _pool, (1, 3, 8, 8)
    yield "attention", pl.attention, _attention, *[(2, 70, 16)] * 3


def _softmax(x: Any) -> Any:
    return np.exp(x) / np.exp(x).sum(-1, keepdims=True)


def _pool(x: Any) -> Any:
    return x.reshape(1, 3, 4, 2, 4, 2).max((3, 5))


def _attention(q: Any, k: Any, v: Any) -> Any:
    return _softmax(q @ k.mT / 4) @ v


def main() -> None:
    warnings.simplefilter("ignore", pl.PlannerWarning)
    device, rng, verdicts = pl.cost_model().info(), np.random.default_rng(0), []
    for name, program, reference, *shapes in cases():
        arrays = [rng.standard_normal(shape, np.float32) for shape in shapes]
        expected = (reference or program)(*(each.astype(np.float64) for each in arrays))
        try:
            got = pl.plan(program, *arrays, effort="estimate")(*arrays)
        except pl.PlannerError as error:
            verdicts.append(f"refused ({error})")
        else:
            verdicts.append("right" if relative_error(got, expected) < _TOLERANCE else "WRONG")
        print(f"{device.driver}, {name}: {verdicts[-1]}", flush=True)
    sys.exit(int("WRONG" in verdicts or "right" not in verdicts or not device.untested))


if __name__ == "__main__":
    main()
