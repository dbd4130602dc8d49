"""A copy from one device to another, as a step of a plan."""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from numpy.typing import NDArray

from costmodels import Prediction, Work
from costmodels.work import SOURCES, LaunchCost
from kernels_cl.algorithm import Candidate, Problem
from kernels_cl.host import HOST
from kernels_cl.kernel import Launch
from kernels_cl.operand import Operand
from planner.choosing.menus import Menu, Option
from planner.choosing.places import Place
from planner.common.units import format_bytes

_SPREAD = math.log(2)


@dataclass(frozen=True)
class Transfer(Problem):
    """It runs where its target is. The host waits for both devices, and then for the copy."""

    op = "transfer"

    size_bytes: int
    source: int
    """The number of the place that it comes from."""
    source_id: str

    @property
    def operands(self) -> Mapping[str, Operand]:
        return dict.fromkeys(("x", "out"), Operand.dense("uint8", (self.size_bytes,)))

    @property
    def flops(self) -> float:
        return 0.0

    def compute(self, inputs: Mapping[str, NDArray[Any]], out: NDArray[Any]) -> NDArray[Any]:
        return inputs["x"]

    def numpy_counts(self) -> tuple[float, ...]:
        return (self.size_bytes,)

    def __str__(self) -> str:
        return f"{format_bytes(self.size_bytes)} from {self.source_id}"


@dataclass(frozen=True, slots=True)
class Copy(Candidate):
    strategy = "transfer"

    def work(self) -> tuple[Work, ...]:
        return ()

    def launches(self) -> tuple[Launch, ...]:
        return ()


def transfer_cost(size_bytes: int, source: Place, target: Place) -> LaunchCost:
    """Memory that the host shares is mapped and unmapped, and any other is read or written."""
    seconds = 0.0
    for place, to_device in ((source, False), (target, True)):
        roundtrip_s = place.overheads.roundtrip_s
        if not place.shares_memory:
            seconds += roundtrip_s + place.model.transfer_s(size_bytes, to_device)
        elif place.info.kind != HOST:
            seconds += 2 * roundtrip_s
    if source.shares_memory and target.shares_memory:
        seconds += 2e-9 * size_bytes / target.model.bandwidth(2 * size_bytes)
    rests_on = max(source.model.source(), target.model.source(), key=SOURCES.index)
    return LaunchCost(seconds, _SPREAD, _SPREAD, 0.0, rests_on, "transfer", 0.0)


def transfer_menu(problem: Transfer, cost: LaunchCost) -> Menu:
    whole = Prediction.of(cost.device_s, [cost], 0.0)
    return Menu(problem, (Option(Copy(), (), (cost,), whole, False, cost.device_s, (cost,)),))
