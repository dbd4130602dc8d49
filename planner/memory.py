"""Which buffers a plan allocates, and which of its values share one."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from costmodels import DeviceInfo, PlannerError
from planner.lowering import Program
from planner.selection import Choice
from planner.units import format_bytes


@dataclass(frozen=True)
class Memory:
    names: tuple[Mapping[str, str], ...]
    """For each step, the buffer behind each name that its launches use."""
    sizes: Mapping[str, int]
    """The bytes of each buffer that the plan owns, but for constants."""
    packed_only: frozenset[str]
    """Constants that are read only while they are packed, and are freed then."""
    peak_bytes: int
    """With one call's inputs and outputs."""
    largest_bytes: int


def assign(program: Program, choices: Sequence[Choice]) -> Memory:
    """Steps run in order on one queue, so a buffer is free once its last reader is enqueued."""
    last_use = {name: each.step.number for each in choices for name in each.step.buffers.values()}
    given = {*program.inputs, *program.constants, *program.outputs}
    sizes: dict[str, int] = {}
    free: list[str] = []
    placed = {name: name for name in given}
    read_at_calls: set[str] = set()
    names = []

    def take(size_bytes: int, reuse: bool = True) -> str:
        """The smallest free buffer that fits, or else the largest, grown."""
        name = f"shared{len(sizes)}"
        if free and reuse:
            fitting = [each for each in free if sizes[each] >= size_bytes]
            name = (
                min(fitting, key=sizes.__getitem__) if fitting else max(free, key=sizes.__getitem__)
            )
            free.remove(name)
        sizes[name] = max(size_bytes, sizes.get(name, 0))
        return name

    for choice in choices:
        step, candidate = choice.step, choice.chosen.candidate
        # An empty value has a buffer too, though no step writes it.
        for role, name in step.buffers.items():
            if name not in placed:
                placed[name] = take(step.problem.operands[role].buffer_bytes)
        mine = {role: placed[name] for role, name in step.buffers.items()}
        launches = candidate.launches() if program.constants else ()
        at_calls = {name for launch in launches if not launch.once for name in launch.buffers}
        kept = at_calls & {name for launch in launches if launch.once for name in launch.buffers}
        scratch = {role: take(size, role not in kept) for role, size in candidate.scratch().items()}
        mine |= scratch
        names.append(mine)
        read_at_calls.update(mine[name] for name in at_calls)
        free += (name for role, name in scratch.items() if role not in kept)
        ended = (name for name in step.buffers.values() if last_use[name] == step.number)
        free += dict.fromkeys(placed[name] for name in ended if name not in given)

    constants = {name: values.nbytes for name, values in program.constants.items()}
    packed_only = frozenset(constants) - read_at_calls
    ports = [each.buffer_bytes for each in (*program.inputs.values(), *program.outputs.values())]
    lasting = sum(sizes.values()) + sum(
        constants[name] for name in constants if name in read_at_calls
    )
    peak_bytes = lasting + max([sum(ports), *(constants[name] for name in packed_only)])
    largest_bytes = max([0, *ports, *sizes.values(), *constants.values()])
    return Memory(tuple(names), sizes, packed_only, peak_bytes, largest_bytes)


def limit_bytes(device: DeviceInfo, memory_limit: int | None) -> int:
    return device.memory_bytes if memory_limit is None else min(memory_limit, device.memory_bytes)


def scratch_rooms(program: Program, limit: int) -> list[int]:
    """For each step, the most scratch memory that could fit beside what must be there anyway.

    A step's own constants don't count, since it may pack them and let them go.
    """
    ports = {**program.inputs, **program.outputs}
    constants = {name: values.nbytes for name, values in program.constants.items()}
    left = limit - sum(each.buffer_bytes for each in ports.values()) - sum(constants.values())
    rooms = []
    for step in program.steps:
        own = {name: step.problem.operands[role] for role, name in step.buffers.items()}
        passing = (constants.get(n, -own[n].buffer_bytes) for n in own if n not in ports)
        rooms.append(max(0, left + sum(passing)))
    return rooms


def check_fit(memory: Memory, device: DeviceInfo, memory_limit: int | None) -> None:
    """Drivers accept more than they have and fail later, so the bytes are counted here."""
    peak_bytes, largest_bytes = memory.peak_bytes, memory.largest_bytes
    remedy = "Compute it in smaller parts, use float16, or choose a device with more memory."
    if largest_bytes > device.max_buffer_bytes:
        raise PlannerError(
            f"The plan needs one array of {format_bytes(largest_bytes)}, and {device} allows "
            f"{format_bytes(device.max_buffer_bytes)} in one piece. {remedy}"
        )
    if peak_bytes > device.memory_bytes:
        raise PlannerError(
            f"The plan needs {format_bytes(peak_bytes)} of memory, and {device} has "
            f"{format_bytes(device.memory_bytes)}. {remedy}"
        )
    if memory_limit is not None and peak_bytes > memory_limit:
        raise PlannerError(
            f"With the least scratch memory that its kernels allow, the plan needs {peak_bytes:,} "
            f"bytes, and memory_limit is {memory_limit:,}. Raise the limit, or compute it in parts."
        )
