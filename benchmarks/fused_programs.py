"""Seeded random programs of elementwise functions and reductions, on arrays that lie in many ways.

They are written in NumPy, and share nothing with the expressions that calibration samples.
"""

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

import planner as pl

_Function = Callable[..., Any]

# Each takes and gives positive numbers of about 1, so that they compose in any order.
_CHEAP: dict[str, _Function] = {
    "add": lambda a, b: a + b,
    "multiply": lambda a, b: a * b,
    "blend": lambda a, b: 0.3 * a + 0.7 * b,
    "distance": lambda a, b: (a - b) ** 2 + 0.25,
    "maximum": np.maximum,
    "where": lambda a, b: np.where(a > 1, b, a * 0.5),
    "clip": lambda a, b: np.clip(a, 0.2, 1.5),
    "absolute": lambda a, b: abs(a - b) + 0.1,
    "divide": lambda a, b: a / (b + 1),
    "sqrt": lambda a, b: np.sqrt(a),
}
_COSTLY: dict[str, _Function] = {
    "exp": lambda a, b: np.exp(-a) + 0.1,
    "log": lambda a, b: np.log(a + 1.5),
    "log1p": lambda a, b: np.log1p(a),
    "tanh": lambda a, b: np.tanh(a),
    "sigmoid": lambda a, b: pl.sigmoid(a),
    "gelu": lambda a, b: pl.gelu(a),
    "sin": lambda a, b: np.sin(a) + 1.5,
    "cos": lambda a, b: np.cos(a) + 1.5,
    "power": lambda a, b: (a + 0.5) ** -1.5,
    "arctan2": np.arctan2,
    "hypot": np.hypot,
    "floor": lambda a, b: np.floor(4 * a) / 4 + 0.25,
    "remainder": lambda a, b: a % 0.7 + 0.25,
    "logaddexp": np.logaddexp,
}
_ENDINGS: dict[str, _Function] = {
    "sum": lambda x, axis: x.sum(axis),
    "mean": lambda x, axis: x.mean(axis),
    "max": lambda x, axis: x.max(axis),
    "argmin": lambda x, axis: x.argmin(axis),
    "norm": lambda x, axis: np.sqrt((x * x).mean(axis)),
    "centred": lambda x, axis: x - x.mean(axis, keepdims=True),
    "softmax": lambda x, axis: pl.softmax(x, axis),
}
_LAYOUTS = {"dense": 0.45, "broadcast": 0.3, "transposed": 0.09, "sliced": 0.09, "gathered": 0.07}
_TYPES = {"float32": 0.6, "float64": 0.3, "float16": 0.1}


class Program(NamedTuple):
    name: str
    function: _Function
    arrays: list[np.ndarray]


def program(seed: int, least_points: float, most_points: float) -> Program:
    rng = np.random.default_rng([21, seed])
    dtype = _pick(rng, _TYPES)
    shape = _shape(rng, math.exp(rng.uniform(math.log(least_points), math.log(most_points))))
    # One in six takes all pairs of two sets of rows.
    pairs = len(shape) > 1 and rng.random() < 0.2
    layouts = [_pick(rng, _LAYOUTS) for _ in range(rng.integers(1, 5))]
    layouts[:1] = ["rows", "columns"] if pairs else [layouts[0].replace("broadcast", "dense")]
    inputs = [_input(rng, layout, shape, dtype) for layout in layouts]
    steps = []
    for _ in range(max(len(inputs), int(rng.integers(1, 9)))):
        table = _COSTLY if rng.random() < 0.25 else _CHEAP
        steps.append(list(table)[rng.integers(len(table))])
    ending = list(_ENDINGS)[rng.integers(len(_ENDINGS))] if pairs or rng.random() < 0.45 else ""
    axis = int(rng.integers(len(shape)))

    def function(*arrays: Any) -> Any:
        rest = iter(arrays)
        values = [view(*(next(rest) for _ in own)) for view, own in inputs]
        x = values[0] + values[1] if pairs else values[0]
        for number, name in enumerate(steps, 1):
            x = (_CHEAP | _COSTLY)[name](x, values[number % len(values)])
        return _ENDINGS[ending](x, axis) if ending else x

    words = [dtype, "×".join(map(str, shape)), "+".join(layouts), ",".join(steps)]
    words += [f"{ending}({axis})"] * bool(ending)
    return Program(" ".join(words), function, [each for _, own in inputs for each in own])


def _pick(rng: np.random.Generator, odds: dict[str, float]) -> str:
    return str(rng.choice(list(odds), p=list(odds.values())))


def _shape(rng: np.random.Generator, points: float) -> tuple[int, ...]:
    rank = int(rng.choice([1, 2, 3, 4], p=[0.1, 0.45, 0.3, 0.15]))
    short = [int(rng.choice([2, 3, 4, 8, 16]))] if rank > 1 and rng.random() < 0.25 else []
    shares = rng.dirichlet([2] * (rank - len(short)))
    lengths = [max(2, round((points / math.prod(short)) ** share)) for share in shares]
    if rng.random() < 0.6:
        lengths = [each if each < 16 else each // 8 * 8 for each in lengths]
    return (*lengths, *short)


def _input(
    rng: np.random.Generator, layout: str, shape: tuple[int, ...], dtype: str
) -> tuple[_Function, list[np.ndarray]]:
    """Arrays, and what makes them one that broadcasts to `shape`."""

    def values(*lengths: int) -> np.ndarray:
        return (rng.random(lengths, np.float32) + 0.5).astype(dtype)

    if layout == "transposed":
        return lambda x: x.T, [values(*shape[::-1])]
    if layout == "sliced":
        return lambda x: x[..., 1::2], [values(*shape[:-1], 2 * shape[-1])]
    if layout == "gathered":
        axis = int(rng.integers(len(shape)))
        indices = rng.integers(shape[axis], size=shape[axis])
        return lambda x, at: pl.take(x, at, axis), [values(*shape), indices]
    missing = {"dense": [], "rows": [1], "columns": [0]}.get(layout)
    if missing is None:
        missing = rng.permutation(len(shape))[: rng.integers(1, max(2, len(shape)))].tolist()
    return lambda x: x, [values(*(1 if n in missing else each for n, each in enumerate(shape)))]
