"""Constants, once on the host and once on a device for each packing, however many sizes use them.

Nothing here keeps anything alive: each is freed with the last schedule or runner that has it.
"""

import threading
from collections.abc import Callable, Hashable, Mapping
from dataclasses import dataclass, replace
from typing import Any
from weakref import WeakValueDictionary

from numpy.typing import NDArray

from kernels_cl.kernel import Launch
from kernels_cl.runtime.lending import Loan
from kernels_cl.runtime.opencl import cl
from kernels_cl.runtime.session import Session
from planner.ir.graph import Graph, Node, glimpse_of, same_bits
from planner.ir.layouts import ALIGNMENT


@dataclass(eq=False)
class Stored:
    buffers: Mapping[str, cl.Buffer]
    sources: object
    """What its key refers to by address, and any loan."""


class Weights:
    def __init__(self) -> None:
        self._arrays: WeakValueDictionary[Hashable, NDArray[Any]] = WeakValueDictionary()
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
        key = glimpse_of(values), values.strides, 0
        with self._lock:
            while (known := self._arrays.setdefault(key, values)) is not values:
                if _address(known) == _address(values) or same_bits(known, values):
                    break
                key = *key[:2], key[2] + 1
            return known

    def plain(self, values: NDArray[Any], session: Session) -> Stored:
        """With one buffer, named `""`."""
        values = self.interned(values)

        def made() -> Stored:
            if session.link.shares_memory and values.size and not _address(values) % ALIGNMENT:
                loan = Loan(session, values)
                return Stored({"": loan.buffer}, (values, loan))
            return Stored({"": session.upload(values)}, values)

        return self._kept((session, id(values)), made)

    def packed(
        self,
        launches: tuple[Launch, ...],
        constants: Mapping[str, NDArray[Any]],
        scratch: Mapping[str, int],
        kept: frozenset[str],
        session: Session,
    ) -> Stored:
        """The `kept` buffers, as these launches leave them. All go by the launches' names."""
        sources = {role: self.interned(values) for role, values in sorted(constants.items())}

        def made() -> Stored:
            """It waits, so that what the packing alone used is freed before the next."""
            given = {role: self.plain(values, session) for role, values in sources.items()}
            buffers = {role: session.buffer(size_bytes) for role, size_bytes in scratch.items()}
            buffers |= {role: each.buffers[""] for role, each in given.items()}
            for launch in launches:
                session.last_event = session.bind(launch, buffers).enqueue(session.queue)
                session.queue.finish()
            return Stored({role: buffers[role] for role in kept}, sources)

        return self._kept((session, launches, kept, *map(id, sources.values())), made)

    def _kept(self, key: Hashable, make: Callable[[], Stored]) -> Stored:
        with self._lock:
            stored = self._stored[key] = self._stored.get(key) or make()
            return stored


def _address(values: NDArray[Any]) -> int:
    return int(values.__array_interface__["data"][0])
