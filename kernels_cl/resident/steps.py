"""Which launches can be steps of a resident kernel, and the kernels that are bound to them."""

import itertools
from collections.abc import Hashable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
import pyopencl as cl

from kernels_cl.errors import KernelError
from kernels_cl.kernel import Launch
from kernels_cl.operand import ceil_div
from kernels_cl.resident.constants import Word, as_bytes
from kernels_cl.resident.linking import GROUPS_PER_UNIT, ITEMS, SLOTS, Form, linked
from kernels_cl.runtime.kernel_objects import set_arguments
from kernels_cl.runtime.session import Session

_FIRST_BUFFER = 4
_GROUPS = 3
"""The places of those among the kernel's arguments."""
_OPENS = 128
_STATE_BYTES = 512
_WARP = 32
_MANY_BUFFERS, _HEAD = 96, 1 / 5
"""The driver's time for a launch grows with its buffers. With so many, that share of the steps is a
kernel of its own, which runs while the rest is being launched."""


class Turn(NamedTuple):
    """How a launch takes part."""

    form: Hashable
    """Launches with the same differ only in their buffers, at every size."""
    opens: bool
    """Whether it waits for all before it. Otherwise it waits for what the one before it does."""
    weights: frozenset[str] = frozenset()
    """Constants that are too large to be found in a cache at the next call."""
    varying: frozenset[Word] | None = frozenset()
    """The parts of its scalars that may change. With None, all may."""


def can_stay(launch: Launch) -> bool:
    size = launch.group_size
    fits = size <= ITEMS and not size % _WARP and len(launch.buffers) <= SLOTS
    return fits and launch.kernel.is_ours and "WGMMA" not in dict(launch.kernel.defines)


def argument_bytes(launch: Launch) -> int:
    """What a form adds to the kernel's arguments, at most."""
    return sum(8 + len(x) if isinstance(x, bytes) else 8 for x in launch.arguments)


class Resident:
    """Like a bound launch, it lacks the buffers that `buffers` does."""

    def __init__(
        self,
        session: Session,
        launches: Sequence[Launch],
        turns: Sequence[Turn],
        buffers: Mapping[str, cl.Buffer],
    ) -> None:
        self._forms = [turn.form for turn in turns]
        is_long = len({name for launch in launches for name in launch.buffers}) > _MANY_BUFFERS
        ends = dict.fromkeys((0, int(_HEAD * len(turns)) * is_long, len(turns)))
        self._parts = [
            _Part(session, launches[start:end], turns[start:end], buffers)
            for start, end in itertools.pairwise(ends)
        ]

    def uses_of(self, name: str) -> list[tuple[cl.Kernel, int]]:
        return [(x.kernel, x.buffer_places[name]) for x in self._parts if name in x.buffer_places]

    def places_of(self, index: int, argument: int) -> list[tuple[cl.Kernel, int]]:
        """Of a launch's argument that names no buffer."""
        form = self._forms[index]
        return [(x.kernel, x.places[form][argument]) for x in self._parts if form in x.places]

    def takes(self, index: int, scalars: Sequence[tuple[int, Any]]) -> bool:
        """Whether these agree with what is written into its code for this launch."""
        form = self._forms[index]
        written = next(x.written[form] for x in self._parts if form in x.written)
        return all(_bits(x) & written[n].mask == written[n].bits for n, x in scalars)

    def follow(self, index: int, groups: int, scalars: Sequence[tuple[int, Any]]) -> None:
        """For this launch, and all of its form."""
        for part in self._parts:
            part.follow(self._forms[index], groups, scalars)

    def enqueue(self, queue: cl.CommandQueue, wait_for: list[cl.Event] | None = None) -> cl.Event:
        try:
            for part in self._parts:
                event = part.enqueue(queue, wait_for)
                queue.flush()
        except cl.Error as error:
            raise KernelError(f"A resident kernel failed to launch: {error}.") from error
        return event


class _Written(NamedTuple):
    """Of an argument, as one number."""

    mask: int
    bits: int

    @classmethod
    def of(cls, form: Form, argument: int) -> "_Written":
        value = form.constants[argument]
        words = (n for n in range(ceil_div(len(value), 4)) if (argument, n) not in form.varying)
        mask = sum(0xFFFFFFFF << 32 * n for n in words)
        return cls(mask, _bits(value) & mask)


def _bits(argument: object) -> int:
    return int.from_bytes(as_bytes(argument), "little")


class _Part:
    def __init__(
        self,
        session: Session,
        launches: Sequence[Launch],
        turns: Sequence[Turn],
        buffers: Mapping[str, cl.Buffer],
    ) -> None:
        likes = {turn.form: (launch, turn) for launch, turn in zip(launches, turns, strict=True)}
        if len(likes) > _OPENS:
            raise KernelError(f"Its steps have {len(likes)} forms, over {_OPENS}.")
        self._numbers = {form: number for number, form in enumerate(likes)}
        names = dict.fromkeys(name for launch in launches for name in launch.buffers)
        self.buffer_places = {name: _FIRST_BUFFER + n for n, name in enumerate(names)}
        self._groups = np.array([launch.groups for launch, _ in likes.values()], np.uint32)
        self.places: dict[Hashable, dict[int, int]] = {}
        """For each form, where its other arguments are."""
        self.written: dict[Hashable, dict[int, _Written]] = {}
        others, modules = list[Any](), []
        for key, (launch, turn) in likes.items():
            form = Form.of(launch, turn.varying, turn.weights)
            own = [n for n, is_buffer in enumerate(form.is_buffer) if not is_buffer]
            first = _FIRST_BUFFER + len(names) + len(others)
            self.places[key] = {n: first + index for index, n in enumerate(own)}
            self.written[key] = {n: _Written.of(form, n) for n in own}
            others += (launch.arguments[n] for n in own)
            modules.append((form, session.binary_of(launch.kernel)))
        self.kernel = session.kernel_in(linked(modules, len(turns), len(names)), "resident")

        rows = np.zeros((len(turns), SLOTS), np.uint16)
        for row, own_names in zip(rows, (launch.buffers for launch in launches), strict=True):
            row[: len(own_names)] = [self.buffer_places[x] - _FIRST_BUFFER for x in own_names]
        self._own = [session.upload(each) for each in (np.zeros(_STATE_BYTES, np.uint8), rows)]
        codes = bytes(self._numbers[turn.form] + _OPENS * turn.opens for turn in turns)
        self._items = GROUPS_PER_UNIT * session.info.compute_units * ITEMS
        try:
            for place, buffer in enumerate(self._own):
                self.kernel.set_arg(place, buffer)
            arguments: tuple[Any, ...] = codes, self._groups.tobytes(), *names, *others
            set_arguments(self.kernel, enumerate(arguments, len(self._own)), buffers)
        except cl.Error as error:
            raise KernelError(f"The driver refused its arguments: {error}.") from error

    def follow(self, form: Hashable, groups: int, scalars: Sequence[tuple[int, Any]]) -> None:
        if (number := self._numbers.get(form)) is not None:
            set_arguments(self.kernel, [(self.places[form][n], x) for n, x in scalars], {})
            if self._groups[number] != groups:
                self._groups[number] = groups
                set_arguments(self.kernel, [(_GROUPS, self._groups.tobytes())], {})

    def enqueue(self, queue: cl.CommandQueue, wait_for: list[cl.Event] | None) -> cl.Event:
        sizes = (self._items,), (ITEMS,)
        return cl.enqueue_nd_range_kernel(queue, self.kernel, *sizes, None, wait_for)
