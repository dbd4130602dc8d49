"""The orders in which an `einsum` may take its operands in pairs."""

import operator
from collections.abc import Iterator, Sequence
from typing import Any

from kernels_cl.operand import Shape

_MOST_SEARCHED = 7
_AIMS = ("flops", "combo", "write", "size")


def orders(subscripts: str, shapes: Sequence[Shape]) -> Iterator[tuple[tuple[int, ...], ...]]:
    """opt_einsum's, with the least arithmetic first. Each result joins the end of those left."""
    if shapes[2:]:
        import opt_einsum  # type: ignore[import-untyped]

        # It takes no empty axis.
        sizes = [tuple(operator.index(n) or 1 for n in shape) for shape in shapes]
        aims = _AIMS * (len(shapes) <= _MOST_SEARCHED)
        searches: list[Any] = [opt_einsum.DynamicProgramming(x, search_outer=True) for x in aims]
        for search in (*searches, "greedy"):
            path, _ = opt_einsum.contract_path(subscripts, *sizes, shapes=True, optimize=search)
            yield tuple(_in_pairs(path, len(shapes)))
    else:
        yield ((0, 1),) * (len(shapes) - 1)


def _in_pairs(path: Sequence[Sequence[int]], operands: int) -> list[tuple[int, ...]]:
    """A step of one operand, which sums some of its axes, only moves it to the end."""
    theirs, ours, pairs = list(range(operands)), list(range(operands)), []
    for step in path:
        first, *others = (theirs.pop(n) for n in sorted(step, reverse=True))
        for other in others:
            pairs.append(tuple(sorted(map(ours.index, (first, other)))))
            ours = [*(each for each in ours if each not in (first, other)), first]
        theirs.append(first)
    return pairs
