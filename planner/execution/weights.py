"""Constants, once on the host and once on a device for each packing, however many sizes use them.

Nothing here keeps anything alive: each is freed with the last schedule or runner that has it.
"""

import threading
from collections.abc import Callable, Hashable, Mapping
from dataclasses import dataclass, replace
from typing import Any, NamedTuple
from weakref import WeakValueDictionary, finalize

from numpy.typing import NDArray

from kernels_cl.kernel import Launch
from kernels_cl.runtime.lending import Loan
from kernels_cl.runtime.opencl import cl
from kernels_cl.runtime.session import Session
from planner.ir.graph import Graph, Node, glimpse_of, same_bits
from planner.ir.layouts import ALIGNMENT, WORTH_ALIGNING


@dataclass(eq=False)
class Stored:
    buffers: Mapping[str, cl.Buffer]
    sources: object
    """What its key refers to by address, and any loan."""


class Packing(NamedTuple):
    """Launches that run once, and their buffers, by the launches' own names."""

    launches: tuple[Launch, ...]
    constants: Mapping[str, NDArray[Any]]
    """Interned."""
    scratch: Mapping[str, int]
    kept: frozenset[str]
    """The part of the scratch that calls read."""


class Weights:
    def __init__(self) -> None:
        self._arrays: WeakValueDictionary[Hashable, NDArray[Any]] = WeakValueDictionary()
        self._equals: WeakValueDictionary[int, NDArray[Any]] = WeakValueDictionary()
        """By the id of each array that was looked up, so that none is compared twice."""
        self._stored: WeakValueDictionary[Hashable, Stored] = WeakValueDictionary()
        self._lock = threading.RLock()

    def shared(self, graph: Graph) -> Graph:
        """With the arrays that are known already, in place of equal ones."""

        def known(old: Node, node: Node) -> Node:
            if node.value is None or (values := self.interned(node.value)) is node.value:
                return node
            return replace(node, value=values)

        return graph.rewritten(known)

    def interned(self, values: NDArray[Any]) -> NDArray[Any]:
        with self._lock:
            if (equal := self._equals.get(id(values))) is not None:
                return equal
            key = glimpse_of(values), values.strides, 0
            while (known := self._arrays.setdefault(key, values)) is not values:
                if _address(known) == _address(values) or same_bits(known, values):
                    break
                key = *key[:2], key[2] + 1
            self._equals[id(values)] = known
            finalize(values, self._equals.pop, id(values), None)
            return known

    def plain(self, values: NDArray[Any], session: Session) -> Stored:
        """Of an interned array. It has one buffer, named `""`."""

        def made() -> Stored:
            is_aligned = values.nbytes >= WORTH_ALIGNING and not _address(values) % ALIGNMENT
            if session.link.shares_memory and is_aligned:
                loan = Loan(session, values)
                return Stored({"": loan.buffer}, (values, loan))
            return Stored({"": session.upload(values)}, values)

        return self._kept((session, id(values)), made)

    def packed(self, packing: Packing, session: Session) -> Stored:
        def made() -> Stored:
            """It waits, so that what the packing alone used is freed before the next."""
            given = {role: self.plain(x, session) for role, x in packing.constants.items()}
            buffers = {role: session.buffer(size) for role, size in packing.scratch.items()}
            buffers |= {role: each.buffers[""] for role, each in given.items()}
            for launch in packing.launches:
                session.last_event = session.bind(launch, buffers).enqueue(session.queue)
                session.queue.finish()
            return Stored({role: buffers[role] for role in packing.kept}, packing.constants)

        sources = ((role, id(values)) for role, values in packing.constants.items())
        return self._kept((session, packing.launches, packing.kept, *sources), made)

    def _kept(self, key: Hashable, make: Callable[[], Stored]) -> Stored:
        with self._lock:
            stored = self._stored[key] = self._stored.get(key) or make()
            return stored


def _address(values: NDArray[Any]) -> int:
    return int(values.__array_interface__["data"][0])
