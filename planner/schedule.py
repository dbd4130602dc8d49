"""Everything that is decided about a program on one device, as plain data."""

from collections.abc import Sequence
from dataclasses import dataclass

from costmodels import BackendCostModel, DeviceInfo, Prediction
from kernels_cl.registry import require_type
from planner.lowering import Program
from planner.memory import Memory, assign
from planner.selection import Choice, Pins, choose


@dataclass(frozen=True)
class Schedule:
    program: Program
    device: DeviceInfo
    choices: tuple[Choice, ...]
    memory: Memory
    prediction: Prediction

    @classmethod
    def of(
        cls,
        program: Program,
        device: DeviceInfo,
        model: BackendCostModel,
        choices: Sequence[Choice],
    ) -> "Schedule":
        prediction = model.predict([work for choice in choices for work in choice.chosen.work])
        return cls(program, device, tuple(choices), assign(program, choices, device), prediction)


def estimate(program: Program, device: DeviceInfo, model: BackendCostModel, pins: Pins) -> Schedule:
    for step in program.steps:
        require_type(step.problem.dtype, device)
    choices = [choose(step, device, model, pins) for step in program.steps]
    return Schedule.of(program, device, model, choices)


def transfers_s(program: Program, model: BackendCostModel, on_host: Sequence[bool]) -> float:
    """What a call adds when these inputs are NumPy arrays. If all are, so are the outputs."""
    inputs = [each for each, host in zip(program.inputs.values(), on_host, strict=True) if host]
    outputs = program.outputs.values() if all(on_host) else ()
    uploads_s = sum(model.transfer_s(each.buffer_bytes, to_device=True) for each in inputs)
    return uploads_s + sum(model.transfer_s(each.buffer_bytes, to_device=False) for each in outputs)
