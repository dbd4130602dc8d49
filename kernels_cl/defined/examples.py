"""Problems to calibrate and to verify a user's operation on, from its `sample`."""

import contextlib
import math
import time
from collections.abc import Iterator
from functools import cache, partial

import numpy as np

from kernels_cl.algorithm import Operation
from kernels_cl.defined.problem import Defined, Definition, Draw, Keywords
from kernels_cl.dtypes import ITEM_BYTES
from kernels_cl.errors import DefinitionError
from kernels_cl.operand import Operand

_MOST_ELEMENTS = 2**24
_FEWEST_ELEMENTS = 64
"""A `sample` may fail below this, as where a side has to be three at least."""
_TINY_SIZES = (1, 5, 11, 40)
_SLOW_REFERENCE_S = 0.1


def operation_of(definition: Definition) -> Operation:
    sample, cases = partial(_sample, definition), partial(_cases, definition)
    return Operation(definition.name, sample, cases, is_from_outside=True)


def _problem(definition: Definition, dtype: str, draw: Draw) -> Defined:
    arrays, keywords = definition.drawn(draw)
    if [x.dtype for x in arrays] != [x.dtype for x in definition.typical]:
        raise DefinitionError(
            f"The `sample` of {definition} changes the number or the types of its arguments. Give "
            "the same at each draw, and define another operation for others."
        )
    types = definition.types_in(dtype)
    inputs = tuple(Operand.dense(name, x.shape) for name, x in zip(types, arrays, strict=True))
    attributes = Keywords(keywords)
    return Defined(definition, inputs, definition.result(inputs, attributes), keywords, draw)


def _sample(
    definition: Definition, rng: np.random.Generator, dtype: str, flops: float, size_bytes: float
) -> Defined:
    """It grows towards its size, since one draw of the full size might not fit in memory."""
    seed, size = int(rng.integers(2**32)), _FEWEST_ELEMENTS
    most = min(size_bytes / ITEM_BYTES[dtype] / 2, _most_elements(definition))
    problem = _problem(definition, dtype, Draw(seed, size))
    while size < int(most):
        room = min(size_bytes / max(1, problem.unique_bytes), flops / max(1, problem.flops))
        if room < 2:
            break
        size = int(min(most, size * min(room, 64)))
        larger = _problem(definition, dtype, Draw(seed, size))
        while size > _FEWEST_ELEMENTS and (over := larger.flops / flops) > 2:
            size = most = max(_FEWEST_ELEMENTS, int(size / math.sqrt(over)))
            larger = _problem(definition, dtype, Draw(seed, size))
        problem = larger
    return problem


def _cases(definition: Definition, dtype: str) -> Iterator[Defined]:
    """As small as its functions allow."""
    for size in _TINY_SIZES:
        with contextlib.suppress(Exception):
            problem = _problem(definition, dtype, Draw(size, size))
            problem.reference(problem.values())
            if all(each.size for each in problem.operands.values()):
                yield problem


@cache
def _most_elements(definition: Definition) -> int:
    """Without a count of FLOPs, the reference's time shows work that outgrows its size."""
    before_s = math.inf
    for size in () if definition.flops else (4**n for n in range(3, 10)):
        problem = _problem(definition, "float32", Draw(0, size))
        started = time.perf_counter()
        problem.reference(problem.values())
        if (seconds := time.perf_counter() - started) > _SLOW_REFERENCE_S:
            return size if seconds > 8 * before_s else _MOST_ELEMENTS
        before_s = seconds
    return _MOST_ELEMENTS
