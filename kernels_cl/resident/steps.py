"""Which launches can be steps of a resident kernel, and the kernel that is bound to them."""

import struct
from collections.abc import Hashable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
import pyopencl as cl

from kernels_cl.errors import KernelError
from kernels_cl.kernel import Launch
from kernels_cl.resident.linking import GROUPS_PER_UNIT, ITEMS, ROW_BYTES, is_rehearsed, linked
from kernels_cl.runtime.kernel_objects import set_arguments
from kernels_cl.runtime.session import Session

_FIRST_BUFFER = 4
_GROUPS = 3
"""The places of those among the kernel's arguments."""
_SLOTS = (ROW_BYTES - 8) // 2
_REHEARSES, _OPENS = 64, 128
_STATE_BYTES = 512
_WARP = 32


class Turn(NamedTuple):
    """How a launch takes part."""

    form: Hashable
    """Launches with the same differ only in their buffers, at every size."""
    opens: bool
    """Whether it waits for all before it. Otherwise it waits for what the one before it does."""
    weights: str | None = None
    """A constant, of which each group reads an equal part, in their order."""


def can_stay(launch: Launch) -> bool:
    size = launch.group_size
    fits = size <= ITEMS and not size % _WARP and len(launch.buffers) <= _SLOTS
    return fits and launch.kernel.is_ours and "WGMMA" not in dict(launch.kernel.defines)


def argument_bytes(launch: Launch) -> int:
    """What a form adds to the kernel's arguments, at most."""
    return sum(8 + len(x) if isinstance(x, bytes) else 8 for x in launch.arguments)


class Resident:
    def __init__(
        self,
        session: Session,
        launches: Sequence[Launch],
        turns: Sequence[Turn],
        buffers: Mapping[str, cl.Buffer],
    ) -> None:
        """Like a bound launch, it lacks the buffers that `buffers` does."""
        forms = {turn.form: launch for turn, launch in zip(turns, launches, strict=True)}
        if len(forms) > _REHEARSES:
            raise KernelError(f"Its steps have {len(forms)} forms, over {_REHEARSES}.")
        numbers = {form: number for number, form in enumerate(forms)}
        self._numbers = [numbers[turn.form] for turn in turns]
        names = dict.fromkeys(name for launch in launches for name in launch.buffers)
        self.buffer_places = {name: _FIRST_BUFFER + n for n, name in enumerate(names)}
        self._groups = np.array([launch.groups for launch in forms.values()], np.uint32)
        self._places: list[dict[int, int]] = []
        """For each form, where its other arguments are."""
        others: list[Any] = []
        for launch in forms.values():
            own = [n for n, x in enumerate(launch.arguments) if not isinstance(x, str)]
            first = _FIRST_BUFFER + len(names) + len(others)
            self._places.append({n: first + index for index, n in enumerate(own)})
            others += (launch.arguments[n] for n in own)

        modules = [(launch, session.binary_of(launch.kernel)) for launch in forms.values()]
        self.kernel = session.kernel_in(linked(modules, len(turns), len(names)), "resident")
        rows = b"".join(self._row(*each, buffers) for each in zip(launches, turns, strict=True))
        self._own = [session.upload(np.frombuffer(x, "u1")) for x in (bytes(_STATE_BYTES), rows)]
        steps = zip(self._numbers, launches, turns, strict=True)
        codes = bytes(n + _REHEARSES * is_rehearsed(x) + _OPENS * y.opens for n, x, y in steps)
        self._items = GROUPS_PER_UNIT * session.info.compute_units * ITEMS
        try:
            for place, buffer in enumerate(self._own):
                self.kernel.set_arg(place, buffer)
            arguments: tuple[Any, ...] = codes, self._groups.tobytes(), *names, *others
            set_arguments(self.kernel, enumerate(arguments, len(self._own)), buffers)
        except cl.Error as error:
            raise KernelError(f"The driver refused its arguments: {error}.") from error

    def place_of(self, index: int, argument: int) -> int:
        """Of a launch's argument that names no buffer."""
        return self._places[self._numbers[index]][argument]

    def follow(self, index: int, groups: int, scalars: Sequence[tuple[int, Any]]) -> None:
        """For this launch, and all of its form."""
        set_arguments(self.kernel, ((self.place_of(index, n), x) for n, x in scalars), {})
        if self._groups[form := self._numbers[index]] != groups:
            self._groups[form] = groups
            set_arguments(self.kernel, [(_GROUPS, self._groups.tobytes())], {})

    def enqueue(self, queue: cl.CommandQueue, wait_for: list[cl.Event] | None = None) -> cl.Event:
        try:
            return cl.enqueue_nd_range_kernel(
                queue, self.kernel, (self._items,), (ITEMS,), None, wait_for
            )
        except cl.Error as error:
            raise KernelError(f"A resident kernel failed to launch: {error}.") from error

    def _row(self, launch: Launch, turn: Turn, buffers: Mapping[str, cl.Buffer]) -> bytes:
        slots = [self.buffer_places[name] - _FIRST_BUFFER for name in launch.buffers]
        weights = 0, 0
        if turn.weights is not None:
            share = min(buffers[turn.weights].size // launch.groups, 2**32 - 1)
            weights = self.buffer_places[turn.weights] - _FIRST_BUFFER, share
        return struct.pack(f"2I{len(slots)}H", *weights, *slots).ljust(ROW_BYTES, b"\0")
