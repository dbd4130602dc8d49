"""Everything that is decided about a program on one device, as plain data."""

import contextlib
import logging
import operator
from collections.abc import Sequence
from dataclasses import dataclass

from costmodels import BackendCostModel, DeviceInfo, PlannerError, Prediction
from kernels_cl.errors import KernelError
from kernels_cl.registry import require_type
from planner.lowering import Program
from planner.memory import Memory, assign, check_fit, limit_bytes, scratch_rooms
from planner.selection import Choice, Option, Pins, choose, pin_for

_log = logging.getLogger("clplan.tuning")


@dataclass(frozen=True)
class Schedule:
    program: Program
    device: DeviceInfo
    choices: tuple[Choice, ...]
    memory: Memory
    prediction: Prediction
    memory_limit: int | None

    @classmethod
    def of(
        cls,
        program: Program,
        device: DeviceInfo,
        model: BackendCostModel,
        choices: Sequence[Choice],
        memory_limit: int | None = None,
    ) -> "Schedule":
        """Where the steps' scratch memory together passes the limit, the largest gives way."""
        choices, memory = list(choices), assign(program, choices)
        while (excess := memory.peak_bytes - limit_bytes(device, memory_limit)) > 0:
            thriftier = _with_less_scratch(choices, excess, device, model)
            if thriftier is None:
                break
            choices[thriftier.step.number] = thriftier
            memory = assign(program, choices)
        check_fit(memory, device, memory_limit)
        prediction = model.predict([work for choice in choices for work in choice.chosen.work])
        return cls(program, device, tuple(choices), memory, prediction, memory_limit)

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
        return Schedule.of(self.program, self.device, model, choices, self.memory_limit)


def estimate(
    program: Program,
    device: DeviceInfo,
    model: BackendCostModel,
    pins: Pins,
    memory_limit: int | None = None,
    every_way: bool = False,
) -> Schedule:
    for step in program.steps:
        require_type(step.problem.dtype, device)
    rooms = scratch_rooms(program, limit_bytes(device, memory_limit))
    choices = [
        choose(step, device, model, pin_for(step, pins), room_bytes, every_way=every_way)
        for step, room_bytes in zip(program.steps, rooms, strict=True)
    ]
    return Schedule.of(program, device, model, choices, memory_limit)


def _with_less_scratch(
    choices: Sequence[Choice], excess_bytes: int, device: DeviceInfo, model: BackendCostModel
) -> Choice | None:
    """A new choice for the step with the most scratch memory that can do with less."""

    def scratch_bytes(choice: Choice) -> int:
        return sum(choice.chosen.candidate.scratch().values())

    for choice in sorted(filter(scratch_bytes, choices), key=scratch_bytes, reverse=True):
        taken = scratch_bytes(choice)
        failures = {candidate.name: why for candidate, why in choice.rejected}
        for room_bytes in (max(taken - excess_bytes, taken // 2), taken - 1):
            with contextlib.suppress(PlannerError):
                return choose(choice.step, device, model, choice.pin, room_bytes).without(failures)
    return None


def transfers_s(program: Program, model: BackendCostModel, on_host: Sequence[bool]) -> float:
    """What a call adds when these inputs are NumPy arrays. If all are, so are the outputs."""
    inputs = [each for each, host in zip(program.inputs.values(), on_host, strict=True) if host]
    outputs = program.outputs.values() if all(on_host) else ()
    uploads_s = sum(model.transfer_s(each.buffer_bytes, to_device=True) for each in inputs)
    return uploads_s + sum(model.transfer_s(each.buffer_bytes, to_device=False) for each in outputs)
