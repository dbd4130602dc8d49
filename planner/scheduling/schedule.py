"""Everything that is decided about a program, as plain data."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Self

from costmodels import Prediction
from planner.choosing.menus import Choice
from planner.choosing.places import Place
from planner.lowering import Program
from planner.scheduling.memory import Memory, assign, check_fit
from planner.scheduling.order import Ordering, Slot, Task, ordered
from planner.scheduling.residence import may_stay, mostly_wait, phase_openers
from planner.scheduling.timeline import Timeline, timeline

_WORTH_STAYING = 0.9
"""A resident kernel wins a near tie, since a busy host doesn't slow it."""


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
    openers: frozenset[int] = frozenset()
    """Where a call is one resident kernel, the steps that open its phases."""

    @classmethod
    def of(
        cls,
        program: Program,
        places: Sequence[Place],
        choices: Sequence[Choice],
        slots: Sequence[Slot],
        memory_limit: int | None,
    ) -> Self:
        """What follows from these decisions. It raises if the buffers don't fit."""
        ordering = ordered(program, slots)
        memory = assign(program, choices, ordering.tasks)
        check_fit(memory, [each.info for each in places], memory_limit)
        prediction = timeline(program, places, choices, ordering, memory).prediction
        parts = tuple(places), tuple(choices), ordering, memory
        own = cls(program, *parts, prediction, memory_limit)
        is_short = len(places) == 1 and not own.forks and may_stay(choices, places[0])
        if is_short and mostly_wait(choices, places[0]):
            order = [task.step for task in ordering.tasks]
            if openers := phase_openers(program, choices, order, memory):
                other = replace(own, openers=openers)
                other = replace(other, prediction=other.timeline().prediction)
                if _WORTH_STAYING * other.prediction.predicted_s < prediction.predicted_s:
                    return other
        return own

    @property
    def tasks(self) -> list[Task]:
        """By step."""
        return sorted(self.ordering.tasks)

    @property
    def slots(self) -> list[Slot]:
        return [Slot(*task[:3]) for task in self.ordering.tasks]

    @property
    def forks(self) -> bool:
        return any(task.queue for task in self.ordering.tasks)

    @property
    def placed(self) -> list[tuple[Choice, Place]]:
        return [(self.choices[task.step], self.places[task.place]) for task in self.tasks]

    def timeline(self, expected: bool = False) -> Timeline:
        """By the model alone, or as `expected` after tuning."""
        parts = self.program, self.places, self.choices, self.ordering, self.memory
        return timeline(*parts, expected, self.openers)

    def boundary_s(self, on_host: Sequence[bool]) -> float:
        """What a call adds when these inputs are NumPy arrays. If all are, so are the outputs."""
        program, home = self.program, self.places[0]
        inputs = [x for x, host in zip(program.inputs.values(), on_host, strict=False) if host]
        outputs = [*program.outputs.values()][: len(program.outputs) - program.carried] * all(
            on_host
        )
        moves = [*((each, True) for each in inputs), *((each, False) for each in outputs)]
        # Checking an array and wrapping its buffer costs about what binding a call does.
        return sum(
            home.model.transfer_s(x.buffer_bytes, up) + home.overheads.call_s for x, up in moves
        )
