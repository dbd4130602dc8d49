"""Everything that is decided about a program on one device, as plain data."""

import logging
import operator
from collections.abc import Sequence
from dataclasses import dataclass

from costmodels import BackendCostModel, DeviceInfo, Prediction
from kernels_cl.errors import KernelError
from kernels_cl.registry import require_type
from planner.lowering import Program
from planner.memory import Memory, assign
from planner.selection import Choice, Option, Pins, choose

_log = logging.getLogger("clplan.tuning")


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

    def without(self, error: KernelError, model: BackendCostModel) -> "Schedule":
        """Each step that used the kernel that failed moves on to its next candidate."""

        def uses_it(option: Option) -> bool:
            return any(each.kernel.key == error.kernel_key for each in option.candidate.launches())

        choices = []
        for choice in self.choices:
            if uses_it(choice.chosen):
                failed = choice.chosen.name
                choice = choice.without({o.name: str(error) for o in choice.ranked if uses_it(o)})
                _log.warning("%s takes over from %s. %s", choice.chosen.name, failed, error)
            choices.append(choice)
        if all(map(operator.is_, choices, self.choices)):
            raise error
        return Schedule.of(self.program, self.device, model, choices)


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
