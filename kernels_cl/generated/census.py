"""What an expression does in each of its passes along a row, whatever its operands' sizes."""

from collections import Counter
from collections.abc import Sequence
from functools import lru_cache
from typing import NamedTuple

from kernels_cl.dtypes import FLOAT_TYPES, ITEM_BYTES, TYPES
from kernels_cl.generated.evaluation import integer_way
from kernels_cl.generated.expression import (
    READS,
    Expression,
    folds_of,
    is_rounded,
    needed,
    stages,
)
from kernels_cl.generated.functions import FUNCTIONS, Function

_OTHER = Function("")
WINDOW = 100
"""About as many operations as a CPU looks ahead. A longer loop overlaps less with its next turn."""
_LIGHT = 13


class Pass(NamedTuple):
    """All is for one vector."""

    slots: tuple[int, ...]
    """The operands that it moves, where -1 is the result."""
    costs: tuple[float, float, float]
    """Simple operations, those of them that wait for each other, and calls."""
    calls: tuple[tuple[str, int], ...]
    flops: float
    """For a lane. It is a low count, since comparisons can run beside the multiply-adds."""
    length: float
    """A guess at its instructions."""
    roundings: int
    """To 16 bits."""


class Census(NamedTuple):
    passes: tuple[Pass, ...]
    once: Pass
    """What is the same all along a row."""
    folds: int
    taken: tuple[tuple[int, tuple[int, ...]], ...]
    """The operand of each `take`, and those that its index is computed from."""
    widest_bytes: int

    @property
    def gains_when_plain(self) -> bool:
        """Whether a second form for a CPU is worth its compile: in a fold of little arithmetic."""
        return self.folds > 0 and max(each.length for each in self.passes) < _LIGHT


def timed_name(function: str, dtype: str) -> str:
    """Narrow types are computed in wider ones, or take as long."""
    kind = "float" if dtype in FLOAT_TYPES else "int"
    return f"{function}.{kind}{max(32, TYPES[dtype].bits)}"


@lru_cache(1024)
def census_of(expression: Expression, parks: bool = False) -> Census:
    passes, found = [], stages(expression, parks)
    for stage in found:
        slots = [expression[n].slot for n in stage.inside if expression[n].op in READS]
        slots += [-1] * ((not stage.folds) + (stage.parked is not None))
        passes.append(_pass(expression, [*stage.inside, *stage.folds], slots))
    once = _pass(expression, [number for stage in found for number in stage.before], [])
    taken = tuple(
        (term.slot, tuple(expression[n].slot for n in used if expression[n].op in READS))
        for term, used in ((x, needed(expression, x.args)) for x in expression if x.op == "take")
    )
    types = {term.dtype for term in expression}
    types |= {integer_way(term.dtype) for term in expression if term.op == "cast"}
    widest_bytes = max(4, *map(ITEM_BYTES.__getitem__, types))
    return Census(tuple(passes), once, len(folds_of(expression)), taken, widest_bytes)


def _pass(expression: Expression, numbers: Sequence[int], slots: Sequence[int]) -> Pass:
    simple = length = flops = 0.0
    roundings = 0
    calls, depths, folds = Counter[str](), dict[int, float](), folds_of(expression)
    for number in numbers:
        if (term := expression[number]).op in ("load", "scalar"):
            continue
        function = FUNCTIONS.get(term.op, _OTHER)
        own = function.simple if number not in folds else 10 if term.op.startswith("arg") else 3
        flops += own / 2 + 4 * function.divisions + 8 * function.transcendental
        rounded = sum(is_rounded(expression, term, arg) for arg in term.args)
        own, roundings = own + 2 * rounded, roundings + rounded
        if function.is_timed:
            calls[timed_name(term.op, expression[term.args[-1]].dtype)] += 1
        simple += own
        own += 3 * function.divisions + 12 * min(2, function.transcendental)
        depths[number] = own + max((depths.get(arg, 0) for arg in term.args), default=0)
        length += own
    chain = max(depths.values(), default=0) * min(1, length / WINDOW)
    return Pass(
        tuple(slots), (simple, chain, calls.total()), tuple(calls.items()), flops, length, roundings
    )
