"""The attributes that convolutions and pools share, as a description of each spatial axis."""

from collections.abc import Sequence
from typing import Any, NamedTuple

from costmodels import PlannerError
from kernels_cl.operand import ceil_div
from planner.onnx.operators.registry import one_of

Numbers = Sequence[int] | None


class Side(NamedTuple):
    taps: int = 1
    stride: int = 1
    dilation: int = 1
    before: int = 0
    after: int = 0

    @property
    def span(self) -> int:
        return (self.taps - 1) * self.dilation + 1

    def padded(self, total: int, auto_pad: str) -> "Side":
        """An odd pixel goes after only with `SAME_UPPER`."""
        after = ceil_div(total, 2) if auto_pad == "SAME_UPPER" else total // 2
        return self._replace(before=total - after, after=after)


def window_of(w: Any, stated: Numbers) -> Sequence[int]:
    if stated and tuple(stated) != w.shape[2:]:
        raise PlannerError(f"kernel_shape={stated} doesn't match weights of {w.shape}")
    return tuple(w.shape[2:])


def sides_of(
    x: Any, window: Sequence[int], strides: Numbers, dilations: Numbers, pads: Numbers
) -> list[Side]:
    rank = x.ndim - 2
    pads = pads or [0] * 2 * rank
    given = (window, strides or [1] * rank, dilations or [1] * rank, pads[:rank], pads[rank:])
    if rank < 1 or any(len(each) != rank for each in given):
        raise PlannerError(
            f"an input of {x.shape} needs a window, a stride, a dilation and two pads for each "
            "axis after its first two"
        )
    if min(map(min, given[:3])) < 1 or min(pads) < 0:
        raise PlannerError(
            "its window, strides and dilations must be 1 or more, and pads 0 or more"
        )
    return list(map(Side, *given))


def auto_padded(x: Any, sides: list[Side], auto_pad: str) -> list[Side]:
    """For a convolution or a pooling."""
    one_of("auto_pad", auto_pad, ("NOTSET", "VALID", "SAME_UPPER", "SAME_LOWER"))
    if auto_pad == "NOTSET":
        return sides
    totals = (
        0 if auto_pad == "VALID" else (ceil_div(n, side.stride) - 1) * side.stride + side.span - n
        for n, side in zip(x.shape[2:], sides, strict=True)
    )
    padded = [side.padded(max(0, n), auto_pad) for side, n in zip(sides, totals, strict=True)]
    if padded != sides and any(side.before or side.after for side in sides):
        raise conflicting_pads(auto_pad)
    return padded


def conflicting_pads(auto_pad: str) -> PlannerError:
    return PlannerError(f"its pads aren't those of auto_pad={auto_pad!r}. Give one of the two")


def options_2d(rows: Side, columns: Side) -> dict[str, Any]:
    return {
        "stride": (rows.stride, columns.stride),
        "dilation": (rows.dilation, columns.dilation),
        "padding": (rows.before, rows.after, columns.before, columns.after),
    }
