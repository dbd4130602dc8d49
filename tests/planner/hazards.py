"""Checks a schedule from its queues, events and addresses, with none of the planner's reasoning."""

import itertools

import numpy as np

from kernels_cl.runtime.executable import FORK

START, END = "start", "end"


def happens_before(schedule):
    """For each step and the end of the call, all that must have ended before it starts."""
    before, last = {START: set()}, {}
    for task in schedule.ordering.tasks:
        problem = schedule.program.steps[task.step].problem
        lanes = [(task.place, task.queue)]
        lanes += [(problem.source, 0)] if problem.op == "transfer" else []
        direct = [START if each == FORK else each for each in task.waits]
        direct += [last.get(lane, START) for lane in lanes if lane in last or lane[1] == 0]
        before[task.step] = set(direct).union(*(before[each] for each in direct))
        last.update(dict.fromkeys(lanes, task.step))
    direct = [*schedule.ordering.tails, *(step for (_, queue), step in last.items() if queue == 0)]
    before[END] = set(direct).union(*(before[each] for each in direct))
    return before


def addresses(operand):
    """Of its bytes."""
    places = np.arange(operand.buffer_bytes)
    shape, strides = (*operand.shape, operand.item_bytes), (*operand.byte_strides, 1)
    if not operand.size:
        return set()
    view = np.lib.stride_tricks.as_strided(
        places[operand.offset * operand.item_bytes :], shape, [8 * each for each in strides]
    )
    return set(view.ravel().tolist())


def check_schedule(plan):
    schedule = plan._schedule
    program, memory, before = schedule.program, schedule.memory, happens_before(schedule)
    assert before[END] - {START} == set(range(len(program.steps))), "a call ends after its steps"
    writes, users = {}, {}
    for task, step in zip(schedule.tasks, program.steps, strict=True):
        assert START in before[step.number], "a call starts after the one before"
        for role in step.problem.written:
            written = addresses(step.problem.operands[role])
            for _, others in writes.setdefault(step.buffers[role], []):
                assert not written & others, "nothing is written twice"
            writes[step.buffers[role]].append((step.number, written))
        scratch = schedule.choices[step.number].chosen.candidate.scratch()
        for role, name in memory.names[step.number].items():
            value = step.buffers.get(role, (step.number, role))
            users.setdefault(name, {}).setdefault(value, set()).add(step.number)
            moved = step.problem.op == "transfer" and role == "x"
            assert memory.places.get(name, 0) == (step.problem.source if moved else task.place)
            size_bytes = scratch.get(role) or step.problem.operands[role].buffer_bytes
            assert size_bytes <= memory.sizes.get(name, size_bytes), "a buffer is large enough"

    for step in program.steps:
        for role, name in step.buffers.items():
            if role not in step.problem.written and name not in {
                *program.inputs,
                *program.constants,
            }:
                left = addresses(step.problem.operands[role])
                for writer, written in writes.get(name, ()):
                    assert not left & written or writer in before[step.number], (
                        "reads follow writes"
                    )
                    left -= written
                assert not left, "all that is read was written"
    for values in users.values():
        for first, second in itertools.combinations(values.values(), 2):
            in_turn = [
                all(a <= before[n] for n in b) for a, b in ((first, second), (second, first))
            ]
            assert any(in_turn), "no buffer is reused while in use"


def check_order(program):
    """Where two steps touch one byte and one of them writes it, the later follows the earlier."""
    before, touches = {}, []
    for step in map(program.steps.__getitem__, program.order):
        before[step.number] = set(step.after).union(*(before[each] for each in step.after))
        for role, name in step.buffers.items():
            own, writes = addresses(step.problem.operands[role]), role in step.problem.written
            for number, other, places, wrote in touches:
                clash = other == name and (writes or wrote) and own & places
                assert not clash or number == step.number or number in before[step.number]
            touches.append((step.number, name, own, writes))
