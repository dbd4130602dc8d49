"""The one way to run a host call, a loop or a wait, and its price."""

import math
from dataclasses import dataclass, field

from costmodels import Prediction, Work
from costmodels.work import LaunchCost
from kernels_cl.algorithm import Candidate, Problem
from kernels_cl.dtypes import arithmetic_of
from kernels_cl.kernel import Launch
from planner.choosing.menus import Menu, Option
from planner.choosing.places import Place
from planner.common.units import format_seconds
from planner.lowering.host_steps import HostCall, Turns, Wait
from planner.scheduling.schedule import Schedule

_SHARE_OF_PEAK = 0.1
"""What a factorisation or a transform is taken to reach."""
_SPREAD = math.log(4)


@dataclass(frozen=True)
class ByLibrary(Candidate):
    strategy = "numpy"

    def work(self) -> tuple[Work, ...]:
        return ()

    def launches(self) -> tuple[Launch, ...]:
        return ()


@dataclass(frozen=True)
class Looping(ByLibrary):
    strategy = "loop"

    body: Schedule = field(compare=False)
    turn_s: float

    @property
    def name(self) -> str:
        steps = len(self.body.program.steps)
        return f"{steps} step{'s' * (steps != 1)}, {format_seconds(self.turn_s)} a turn"

    def held_bytes(self) -> int:
        """Its inputs are the outer plan's."""
        inputs = self.body.program.inputs.values()
        return self.body.memory.peak_bytes - sum(each.buffer_bytes for each in inputs)


@dataclass(frozen=True)
class Waiting(ByLibrary):
    strategy = "wait"


def call_menu(problem: HostCall, host: Place) -> Menu:
    model, size_bytes = host.model, problem.unique_bytes
    rate = _SHARE_OF_PEAK * model.ceiling_gflops(arithmetic_of(problem.inputs[0].dtype))
    seconds = 1e-9 * (problem.flops / rate + size_bytes / model.bandwidth(size_bytes))
    source = "extrapolated" if model.source() == "calibrated" else model.source()
    cost = LaunchCost(seconds, _SPREAD, _SPREAD, 0.0, source, "compute", 1.0)
    return _alone(problem, ByLibrary(), cost)


def loop_menu(problem: Turns, body: Schedule) -> Menu:
    """A turn waits for the device only where the host has to see a value."""
    whole, overheads = body.prediction, body.places[0].overheads
    faults = any(step.problem.may_fault for step in body.program.steps)
    turn_s = whole.predicted_s
    if not (problem.loop.is_tested or faults or body.places[1:]):
        device_s = turn_s - overheads.roundtrip_s - overheads.call_s + overheads.between_s
        launches = sum(len(each.chosen.work) for each in body.choices)
        turn_s = max(device_s, overheads.call_s + launches * overheads.dispatch_s)
    seconds = problem.loop.turns * turn_s + 2 * overheads.roundtrip_s
    below, above = (abs(math.log(x / whole.predicted_s)) if x else 0.0 for x in whole[1:3])
    cost = LaunchCost(seconds, below, above, 0.0, whole.source, whole.bound, 1.0)
    return _alone(problem, Looping(body, turn_s), cost)


def wait_menu(problem: Wait, place: Place) -> Menu:
    """The size is read, and then the next stage is a call of its own."""
    seconds = 2 * place.overheads.roundtrip_s + place.overheads.call_s
    cost = LaunchCost(seconds, _SPREAD, _SPREAD, 0.0, place.model.source(), "latency", 1.0)
    return _alone(problem, Waiting(), cost)


def _alone(problem: Problem, candidate: Candidate, cost: LaunchCost) -> Menu:
    whole = Prediction.of(cost.device_s, [cost], 0.0)
    return Menu(problem, (Option(candidate, (), (cost,), whole, False, cost.device_s, (cost,)),))
