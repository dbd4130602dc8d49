"""Runs a loop's body turn by turn. Its state alternates between the results and a second copy."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from kernels_cl.runtime.moves import End, move
from kernels_cl.runtime.opencl import cl
from kernels_cl.runtime.results import check
from kernels_cl.runtime.session import BRIEF_S, Session
from planner.execution.runner import Runner
from planner.lowering.host_steps import Turns

_MOST_AHEAD = 256


def read_value(session: Session | None, buffer: Any, dtype: type[np.generic]) -> int:
    value = np.empty(1, dtype)
    move(End(session, buffer), End(None, value), value.nbytes)
    return int(value[0].item())


class LoopRunner:
    def __init__(self, problem: Turns, body: Runner, turn_s: float) -> None:
        self._problem, self._body, self._session = problem, body, body.sessions[0]
        sizes = [each.buffer_bytes for each in body.schedule.program.outputs.values()]
        self._own = [self._session.buffer(n) if self._session else np.empty(n, "u1") for n in sizes]
        self._ahead = max(1, min(_MOST_AHEAD, int(BRIEF_S / (turn_s or BRIEF_S))))
        """The turns between two waits, at which Ctrl-C can stop it."""

    def __call__(self, buffers: Mapping[str, Any]) -> None:
        """By the names of the problem's operands. It waits for the last turn."""
        problem, body, carried = self._problem, self._body, len(self._problem.outputs)
        count, *given = (buffers[f"x{n}"] for n in range(len(problem.inputs)))
        states = [[buffers[name] for name in problem.written], self._own[:carried]]
        left, turn = read_value(self._session, count, np.int64), 0
        for state in states[: 1 + (left > 0)]:
            self._copy(given, state)
        others, test = given[carried:], self._own[carried:]
        ports = [self._ports([*states[n], *others, *states[1 - n], *test]) for n in (0, 1)]
        while left > 0:
            check(body.run(ports[turn % 2], waited=True))
            turn += 1
            left = read_value(self._session, test[0], np.bool_) if test else left - 1
            if not turn % self._ahead:
                body.finish()
        if turn % 2:
            self._copy(states[1], states[0])
        body.finish()
        body.save_binaries()

    def _ports(self, buffers: list[Any]) -> list[Any]:
        if (home := self._body.home) is None:
            return buffers
        return list(map(home.array, home.inputs + home.outputs, buffers))

    def _copy(self, sources: list[Any], targets: list[Any]) -> None:
        for source, target, operand in zip(sources, targets, self._problem.outputs, strict=False):
            if self._session is None:
                move(End(None, source), End(None, target), operand.buffer_bytes)
            elif operand.size:
                cl.enqueue_copy(
                    self._session.queue, target, source, byte_count=operand.buffer_bytes
                )
