"""How a long reduction is cut into parts, by the tuned kernels and the generated ones alike."""

from kernels_cl.operand import ceil_div, round_up

MAX_PART = 2**30
"""A launch counts the terms of a part in 32 bits."""


def whole_parts(length: int, wanted: int) -> int:
    """About `wanted` parts, of which none is empty and none too long."""
    wanted = max(wanted, ceil_div(length, MAX_PART), 1)
    return ceil_div(length, round_up(ceil_div(length, wanted), 16)) if length else 1
