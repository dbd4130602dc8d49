"""Which buffers a plan allocates, and which of its values share one."""

from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass

from costmodels import DeviceInfo
from costmodels.errors import TooLargeError
from kernels_cl.algorithm import Candidate
from planner.choosing.menus import Choice
from planner.common.units import format_bytes
from planner.lowering import Program
from planner.scheduling.order import Task


@dataclass(frozen=True)
class Memory:
    names: Mapping[int, Mapping[str, str]]
    """For each step, the buffer behind each name that its launches use."""
    sizes: Mapping[str, int]
    """The bytes of each buffer that the plan owns, constants too."""
    places: Mapping[str, int]
    passing: frozenset[str]
    """Buffers that are used only while a constant is packed, and are freed then."""
    packings: Mapping[int, frozenset[str]]
    """The buffers of each step's packing. These come before any other is allocated, in this order:
    the one that frees the most first."""
    peaks: Mapping[int, int]
    """The bytes at each place, with one call's inputs and outputs at the first."""
    largest: Mapping[int, int]
    weight_bytes: Mapping[int, int]
    """For each step, the constants that it reads at a call, packed or not."""

    @property
    def peak_bytes(self) -> int:
        return sum(self.peaks.values())


class _Buffers:
    """A free buffer goes only to steps that its users are sure to have ended before."""

    def __init__(self) -> None:
        self.sizes: dict[str, int] = {}
        self.places: dict[str, int] = {}
        self._free: dict[int, list[str]] = {}
        self._used_until: dict[str, dict[int, int]] = {}

    def take(self, size_bytes: int, place: int, clock: Sequence[int] | None) -> str:
        """The smallest free one that fits, or else the largest, grown. With no clock, a new one."""
        free, sizes = self._free.setdefault(place, []), self.sizes
        ended = [] if clock is None else [name for name in free if self._has_ended(name, clock)]
        name = f"shared{len(sizes)}"
        if ended:
            fitting = [each for each in ended if sizes[each] >= size_bytes]
            name = (
                min(fitting, key=sizes.__getitem__)
                if fitting
                else max(ended, key=sizes.__getitem__)
            )
            free.remove(name)
        sizes[name], self.places[name] = max(size_bytes, sizes.get(name, 0)), place
        self._used_until[name] = {}
        return name

    def use(self, name: str, queue: int, position: int) -> None:
        self._used_until[name][queue] = position

    def release(self, name: str) -> None:
        self._free[self.places[name]].append(name)

    def _has_ended(self, name: str, clock: Sequence[int]) -> bool:
        return all(position <= clock[queue] for queue, position in self._used_until[name].items())


def assign(program: Program, choices: Sequence[Choice], tasks: Sequence[Task]) -> Memory:
    last_use: dict[str, int] = {}
    before_writes: dict[str, Sequence[int]] = {}
    for position, task in enumerate(tasks):
        step = program.steps[task.step]
        last_use.update(dict.fromkeys(step.buffers.values(), position))
        for name in step.writes:
            before_writes[name] = list(map(min, before_writes.get(name, task.clock), task.clock))

    buffers, names, read_at_calls, weight_bytes = _Buffers(), {}, set[str](), {}
    packings, roles = {}, dict[int, tuple[set[str], set[str]]]()
    given = {*program.inputs, *program.constants, *program.outputs}
    placed = {name: name for name in given}
    constants = {name: values.nbytes for name, values in program.constants.items()}
    for position, task in enumerate(tasks):
        step, candidate = program.steps[task.step], choices[task.step].chosen.candidate
        for name in step.buffers.values():
            # An empty value has a buffer too, though no step writes it.
            if name not in placed:
                clock = before_writes.get(name, task.clock)
                placed[name] = buffers.take(program.sizes[name], task.place, clock)
            elif name in program.constants:
                buffers.places[name] = task.place
        mine = {role: placed[name] for role, name in step.buffers.items()}
        at_calls, once = set(mine), set[str]()
        scratch = candidate.scratch()
        if scratch and not program.constants.keys().isdisjoint(mine.values()):
            if id(candidate) not in roles:
                roles[id(candidate)] = _roles(candidate)
            at_calls, once = roles[id(candidate)]
        for role, size_bytes in scratch.items():
            mine[role] = buffers.take(size_bytes, task.place, None if role in once else task.clock)
        names[task.step] = mine
        if once:
            packings[task.step] = frozenset(mine[role] for role in once)
        # A constant that was packed is read again only where a kernel has to mend a result.
        weight_bytes[task.step] = sum(
            [scratch.get(x, 0) if x in once else constants.get(mine[x], 0) for x in at_calls]
        )
        read_at_calls.update(mine[role] for role in at_calls)
        for name in set(mine.values()) - given:
            buffers.use(name, task.queue, position)
        ended = [name for name in step.buffers.values() if last_use[name] == position]
        spent = [mine[role] for role in scratch if role not in once]
        for name in dict.fromkeys(spent + [placed[name] for name in ended if name not in given]):
            buffers.release(name)

    sizes = buffers.sizes | constants
    passing = frozenset(program.constants).union(*packings.values()) - read_at_calls
    order = sorted(packings, key=lambda step: -sum(sizes[x] for x in packings[step] & passing))
    packings = {step: packings[step] for step in order}
    ports = [each.buffer_bytes for each in {**program.inputs, **program.outputs}.values()]
    peaks, largest = Counter({0: sum(ports)}), Counter({0: max(ports, default=0)})
    for name, size_bytes in sizes.items():
        place = buffers.places[name]
        largest[place] = max(largest[place], size_bytes)
        peaks[place] += size_bytes * (name not in passing)
    for task in tasks:
        peaks[task.place] += choices[task.step].chosen.candidate.held_bytes()
    for place, size_bytes in _while_packing(packings.values(), passing, sizes, buffers.places):
        peaks[place] = max(peaks[place], size_bytes)
    return Memory(names, sizes, buffers.places, passing, packings, peaks, largest, weight_bytes)


def _roles(candidate: Candidate) -> tuple[set[str], set[str]]:
    """The buffers that its launches use at each call, and while they pack constants."""
    launches = candidate.launches()
    at_calls = {role for each in launches if not each.once for role in each.buffers}
    return at_calls, {role for each in launches if each.once for role in each.buffers}


def _while_packing(
    packings: Iterable[frozenset[str]],
    passing: frozenset[str],
    sizes: Mapping[str, int],
    places: Mapping[str, int],
) -> Iterator[tuple[int, int]]:
    """The place of each packing, and the bytes that are allocated there while it runs."""
    held, counted = Counter[int](), set(passing)
    for names in packings:
        place = places[min(names)]
        held[place] += sum(sizes[name] for name in names - counted)
        counted |= names
        yield place, held[place] + sum(sizes[name] for name in names & passing)


def excess_bytes(memory: Memory, devices: Sequence[DeviceInfo], memory_limit: int | None) -> int:
    over = max(peak - devices[place].memory_bytes for place, peak in memory.peaks.items())
    return over if memory_limit is None else max(over, memory.peak_bytes - memory_limit)


def scratch_rooms(program: Program, limit: int) -> list[int]:
    """For each step, the most scratch memory that could fit beside what must be there anyway.

    A step's own constants don't count, since it may pack them and let them go.
    """
    ports = {**program.inputs, **program.outputs}
    constants = {name: values.nbytes for name, values in program.constants.items()}
    left = limit - sum(each.buffer_bytes for each in ports.values()) - sum(constants.values())
    rooms = []
    for step in program.steps:
        own = {name for name in step.buffers.values() if name not in ports}
        passing = (constants[name] if name in constants else -program.sizes[name] for name in own)
        rooms.append(max(0, left + sum(passing)))
    return rooms


def check_fit(memory: Memory, devices: Sequence[DeviceInfo], memory_limit: int | None) -> None:
    """Drivers accept more than they have and fail later, so the bytes are counted here."""
    remedy = "Compute it in smaller parts, use float16, or choose a device with more memory."
    for place, peak_bytes in memory.peaks.items():
        device, largest_bytes = devices[place], memory.largest[place]
        if largest_bytes > device.max_buffer_bytes:
            raise TooLargeError(
                f"The plan needs one array of {format_bytes(largest_bytes)}, and {device} allows "
                f"{format_bytes(device.max_buffer_bytes)} in one piece. {remedy}",
                peak_bytes,
            )
        if peak_bytes > device.memory_bytes:
            raise TooLargeError(
                f"The plan needs {format_bytes(peak_bytes)} of memory, and {device} has "
                f"{format_bytes(device.memory_bytes)}. {remedy}",
                peak_bytes,
            )
    if memory_limit is not None and memory.peak_bytes > memory_limit:
        raise TooLargeError(
            f"With the least scratch memory that its kernels allow, the plan needs "
            f"{memory.peak_bytes:,} bytes, and memory_limit is {memory_limit:,}. Raise the limit, "
            "or compute it in parts.",
            memory.peak_bytes,
        )
