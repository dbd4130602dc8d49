"""Gives a schedule its buffers and its compiled kernels."""

from kernels_cl.kernel import Launch
from kernels_cl.runtime.executable import Executable
from kernels_cl.runtime.session import Session
from planner.schedule import Schedule


def launches_of(schedule: Schedule) -> list[list[Launch]]:
    """Each step's launches, on the plan's buffers."""
    return [
        [launch.renamed(names) for launch in choice.chosen.candidate.launches()]
        for choice, names in zip(schedule.choices, schedule.memory.names, strict=True)
    ]


def bind(schedule: Schedule, session: Session) -> Executable:
    """Uploads the constants and packs them. A constant that was packed is freed before the next."""
    program, memory = schedule.program, schedule.memory
    launches = [launch for step in launches_of(schedule) for launch in step]
    buffers = {name: session.buffer(size_bytes) for name, size_bytes in memory.sizes.items()}
    for name, values in program.constants.items():
        if name not in memory.packed_only:
            buffers[name] = session.upload(values)
    for launch in launches:
        if launch.once:
            passing = memory.packed_only.intersection(launch.buffers)
            sources = {name: session.upload(program.constants[name]) for name in passing}
            session.bind(launch, buffers | sources).enqueue(session.queue)
            session.queue.finish()
            del sources
    at_calls = [launch for launch in launches if not launch.once]
    return Executable(session, at_calls, buffers, program.inputs, program.outputs)
