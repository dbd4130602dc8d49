"""Small stand-ins for a generated kernel's problem, on which a driver is held to NumPy."""

from collections.abc import Iterator, Mapping
from dataclasses import replace
from typing import Any

import ml_dtypes
import numpy as np
from numpy.typing import NDArray

from kernels_cl.dtypes import FLOAT_TYPES
from kernels_cl.generated.evaluation import evaluate
from kernels_cl.generated.expression import READS, Term, folds_of, needed
from kernels_cl.generated.problem import Generated
from kernels_cl.operand import Operand

_SPACES = {(12, 24): (0, 1), (9, 23): (1, 0), (3, 37): (0, 1)}
"""With the order of their axes: whole vectors along the rows, and ragged ones each way."""
_TABLE = 64
_ROUNDINGS, _SENSITIVITY = 32, 16


def miniatures_of(problem: Generated) -> Iterator[Generated]:
    """Scalars are arguments of the kernel. The program's own may hide a branch on made-up data, so
    only the first miniature has them."""
    rng, expression = np.random.default_rng(0), problem.expression
    taken = {term.slot for term in expression if term.op == "take"}
    last = needed(expression, [len(expression) - 1], folds_of(expression)) * problem.per_row
    once = {expression[n].slot for n in last if expression[n].op in READS}

    def operand(slot: int, space: tuple[int, int], order: tuple[int, int]) -> Operand:
        """What is read beside the folds has one value for each row."""
        table = [_TABLE] * (slot in taken)
        own = (space[0], 1 if slot in once else space[1], *table)
        dense = Operand.dense(problem.inputs[slot].dtype, own, (*[2] * len(table), *order))
        return dense.broadcast_to((*space, *table))

    for space, order in _SPACES.items():
        inputs = tuple(operand(slot, space, order) for slot in range(len(problem.inputs)))
        kept = (space[:1], None) if problem.per_row else (space, order)
        out = Operand.dense(problem.out.dtype, *kept)
        yield replace(problem, expression=expression, space=space, inputs=inputs, out=out)
        expression = tuple(_made_up(rng, x) if x.op == "scalar" else x for x in expression)


def inputs_for(problem: Generated) -> dict[str, NDArray[Any]]:
    """Flat. The last miniature has floats of either sign. In the others, they are in the
    domain of nearly every function."""
    rng, signed = np.random.default_rng(1), problem.space == list(_SPACES)[-1]
    return {
        f"x{slot}": _values(rng, each.dtype, each.size, signed)
        for slot, each in enumerate(problem.inputs)
    }


def disagreement(
    problem: Generated, inputs: Mapping[str, NDArray[Any]], out: NDArray[Any]
) -> str | None:
    """With NumPy. An expression may magnify its roundings, and is allowed a multiple of what they
    do to NumPy's own result."""
    views = [each.view(inputs[f"x{slot}"]) for slot, each in enumerate(problem.inputs)]
    got = problem.out.view(out)
    floats = {term.dtype for term in problem.expression}.intersection(FLOAT_TYPES)
    epsilons = (ml_dtypes.finfo(each).eps for each in floats)  # type: ignore[no-untyped-call]
    rounding = _ROUNDINGS * float(max(epsilons, default=0)) * (got.dtype.name in FLOAT_TYPES)
    with np.errstate(all="ignore"):
        plain, wide = (
            problem.shaped(evaluate(problem.expression, views, problem.space, each, lax=True))
            for each in (False, True)
        )
        expected = plain.astype(got.dtype)
        ours, plain, wide = (each.astype(np.float64) for each in (got, expected, wide))
        gaps, sizes = (np.abs(x[np.isfinite(x)]) for x in (plain - wide, wide))
        allowed = rounding * (np.abs(plain) + np.median(sizes if sizes.size else 0))
        allowed += _SENSITIVITY * gaps.max(initial=0)
        right = (
            (got == expected) | (np.isnan(ours) & np.isnan(plain)) | (abs(ours - plain) < allowed)
        )
    if right.all():
        return None
    first = tuple(np.argwhere(~right)[0])
    return f"it gave {got[first]} where NumPy gives {expected[first]}"


def _made_up(rng: np.random.Generator, scalar: Term) -> Term:
    value = _values(rng, scalar.dtype, 1, signed=False)
    return scalar._replace(value=(value if value.any() else np.ones_like(value)).tobytes())


def _values(rng: np.random.Generator, dtype: str, count: int, signed: bool) -> NDArray[Any]:
    if dtype not in FLOAT_TYPES:
        return rng.integers(0, 2 if dtype == "bool" else 8, count).astype(dtype)
    low, high = (-3, 3) if signed else (0.1, 1)
    return rng.uniform(low, high, count).astype(dtype)
