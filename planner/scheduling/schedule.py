"""Everything that is decided about a program, as plain data."""

import contextlib
import logging
import operator
from collections.abc import Sequence
from dataclasses import dataclass

from costmodels import PlannerError, Prediction
from kernels_cl.errors import KernelError
from planner.choosing.menus import Choice, Option, choose
from planner.ir.graph import Slot
from planner.lowering import Program
from planner.scheduling.memory import Memory, assign, check_fit, excess_bytes
from planner.scheduling.order import Ordering, Task, ordered
from planner.scheduling.timeline import Timeline, predicted, timeline
from planner.scheduling.transfers import Place

_log = logging.getLogger("clplan.tuning")


@dataclass(frozen=True)
class Schedule:
    program: Program
    places: tuple[Place, ...]
    """A call's inputs and outputs are at the first."""
    choices: tuple[Choice, ...]
    ordering: Ordering
    memory: Memory
    prediction: Prediction
    memory_limit: int | None

    @classmethod
    def of(
        cls,
        program: Program,
        places: Sequence[Place],
        choices: Sequence[Choice],
        slots: Sequence[Slot] = (),
        memory_limit: int | None = None,
        thrift: bool = True,
    ) -> "Schedule":
        """With `thrift`, the largest scratch memory gives way where the whole passes the limit."""
        choices, ordering = list(choices), ordered(program, slots)
        devices, memory = [each.info for each in places], assign(program, choices, ordering.tasks)
        while thrift and (excess := excess_bytes(memory, devices, memory_limit)) > 0:
            thriftier = _with_less_scratch(choices, excess, ordering.tasks, places)
            if thriftier is None:
                break
            choices[thriftier.step.number] = thriftier
            memory = assign(program, choices, ordering.tasks)
        check_fit(memory, devices, memory_limit)
        prediction = predicted(places, choices, ordering, program.ports, memory)
        return cls(
            program, tuple(places), tuple(choices), ordering, memory, prediction, memory_limit
        )

    @property
    def tasks(self) -> list[Task]:
        """By step."""
        return sorted(self.ordering.tasks)

    @property
    def slots(self) -> list[Slot]:
        return [Slot(*task[:3]) for task in self.ordering.tasks]

    def timeline(self) -> Timeline:
        return timeline(self.places, self.choices, self.ordering, self.program.ports, self.memory)

    def with_choices(self, choices: Sequence[Choice]) -> "Schedule":
        return Schedule.of(self.program, self.places, choices, self.slots, self.memory_limit)

    def without(self, error: KernelError) -> "Schedule":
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
        return self.with_choices(choices)

    def boundary_s(self, on_host: Sequence[bool]) -> float:
        """What a call adds when these inputs are NumPy arrays. If all are, so are the outputs."""
        program, model = self.program, self.places[0].model
        inputs = [x for x, host in zip(program.inputs.values(), on_host, strict=True) if host]
        outputs = program.outputs.values() if all(on_host) else ()
        uploads_s = [model.transfer_s(each.buffer_bytes, to_device=True) for each in inputs]
        downloads_s = [model.transfer_s(each.buffer_bytes, to_device=False) for each in outputs]
        # Checking an array and wrapping its buffer costs about what binding a call does.
        return sum(seconds + 1e-9 * model.call_overhead_ns() for seconds in uploads_s + downloads_s)


def _with_less_scratch(
    choices: Sequence[Choice], excess: int, tasks: Sequence[Task], places: Sequence[Place]
) -> Choice | None:
    """A new choice for the step with the most scratch memory that can do with less."""

    def scratch_bytes(task: Task) -> int:
        return sum(choices[task.step].chosen.candidate.scratch().values())

    for task in sorted(filter(scratch_bytes, tasks), key=scratch_bytes, reverse=True):
        choice, taken = choices[task.step], scratch_bytes(task)
        failures = {candidate.name: why for candidate, why in choice.rejected}
        for room_bytes in (max(taken - excess, taken // 2), taken - 1):
            with contextlib.suppress(PlannerError):
                thriftier = choose(choice.step, *places[task.place], choice.pin, room_bytes)
                return thriftier.without(failures)
    return None
