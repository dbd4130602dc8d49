"""Gives a schedule's names their memory: constants from the weights, and the rest from an arena."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from kernels_cl.kernel import Launch
from kernels_cl.keys import bucket
from kernels_cl.runtime.executable import Commons
from kernels_cl.runtime.session import Session
from planner.execution.loops import LoopRunner, read_value
from planner.execution.runner import Runner
from planner.execution.weights import Packing, Stored, Weights
from planner.lowering.host_steps import Turns, Wait
from planner.scheduling.drafts import packing_of
from planner.scheduling.host_steps import Looping
from planner.scheduling.schedule import Schedule


class Buffers(dict[str, Any]):
    """By name, at one place."""

    stored: list[Stored]
    """The weights among them, which last as long as this does."""


class Arena:
    """The buffers for values and scratch. The schedules that share it run one at a time."""

    def __init__(self, sizes_vary: bool = False) -> None:
        self.commons = Commons(sizes_vary)
        self.growths = 0
        self._slots: dict[tuple[Session | None, int], tuple[Any, int]] = {}

    @property
    def size_bytes(self) -> int:
        return sum(size_bytes for _, size_bytes in self._slots.values())

    def take(self, needs: Mapping[str, int], session: Session | None) -> dict[str, Any]:
        """The largest need gets the first slot. One that has to grow gets room for more."""
        taken = {}
        for slot, name in enumerate(sorted(needs, key=lambda name: -needs[name])):
            buffer, had = self._slots.get((session, slot), (None, -1))
            if had < (size_bytes := needs[name]):
                if buffer is not None:
                    most = session.info.max_buffer_bytes if session else size_bytes
                    size_bytes = max(size_bytes, min(bucket(size_bytes), most))
                    self.growths += 1
                buffer = session.buffer(size_bytes) if session else np.empty(size_bytes, np.uint8)
                self._slots[session, slot] = buffer, size_bytes
            taken[name] = buffer
        return taken

    def clear(self) -> None:
        self._slots.clear()


def runner_for(schedule: Schedule, weights: Weights, arena: Arena) -> Runner:
    sessions, buffers = [place.session_if_any() for place in schedule.places], []
    with arena.commons.lock:
        for place, session in enumerate(sessions):
            buffers.append(Wanted.of(schedule, place, weights).fetched(session, weights))
            buffers[-1].update(arena.take(needs_of(schedule, place), session))
        runner = Runner(schedule, sessions, buffers, arena.commons)
    for step, menu, (way, *_), _ in schedule.choices:
        if isinstance(way, Looping) and isinstance(menu.problem, Turns):
            body = runner_for(way.body, weights, Arena())
            runner.loops[step.number] = LoopRunner(menu.problem, body, way.turn_s)
        elif isinstance(menu.problem, Wait):
            runner.loops[step.number] = lambda own: read_value(sessions[0], own["x0"], np.int64)
    return runner


def needs_of(schedule: Schedule, place: int) -> dict[str, int]:
    """The bytes of each buffer that is no weight."""
    memory = schedule.memory
    weights = set(schedule.program.constants).union(*memory.packings.values())
    own = (name for name in memory.sizes if memory.places[name] == place)
    return {name: memory.sizes[name] for name in own if name not in weights}


class Wanted(NamedTuple):
    """The weights of a schedule at one place."""

    packings: list[tuple[Packing, dict[str, str]]]
    """Each with the schedule's name for each of its buffers."""
    plain: Mapping[str, NDArray[Any]]

    @classmethod
    def of(cls, schedule: Schedule, place: int, weights: Weights) -> "Wanted":
        memory, packings, once = schedule.memory, [], dict[int, tuple[Launch, ...]]()
        own = (
            item for item in schedule.program.constants.items() if memory.places[item[0]] == place
        )
        constants = {name: weights.interned(values) for name, values in own}
        for step, used in memory.packings.items():
            if memory.places[min(used)] == place:
                candidate = schedule.choices[step].chosen.candidate
                launches = once[id(candidate)] = once.get(id(candidate)) or packing_of(candidate)
                names = {role: name for role, name in memory.names[step].items() if name in used}
                read = {role: constants[name] for role, name in names.items() if name in constants}
                scratch = {role: memory.sizes[names[role]] for role in names.keys() - read}
                kept = frozenset(role for role in scratch if names[role] not in memory.passing)
                packings.append((Packing(launches, read, scratch, kept), names))
        return cls(packings, {x: each for x, each in constants.items() if x not in memory.passing})

    def fetched(self, session: Session | None, weights: Weights) -> Buffers:
        """Constants are packed before anything else is allocated."""
        buffers = Buffers({} if session else self.plain)
        buffers.stored = []
        if session is None:
            return buffers
        for packing, names in self.packings:
            buffers.stored.append(packed := weights.packed(packing, session))
            buffers.update((names[role], buffer) for role, buffer in packed.buffers.items())
        for name, values in self.plain.items():
            buffers.stored.append(plain := weights.plain(values, session))
            buffers[name] = plain.buffers[""]
        return buffers
