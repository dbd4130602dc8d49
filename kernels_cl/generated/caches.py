"""How many bytes a nest of loops fetches into a cache."""

import math
from collections.abc import Sequence
from typing import NamedTuple

LINE_BYTES = 64


class Caches(NamedTuple):
    capacities: tuple[int, int]
    way_bytes: int
    """Addresses this far apart share a set."""
    followed: float = math.inf
    """How many runs at once a prefetcher keeps up with. Past that, each line is a wait."""


CPU_CACHES = Caches((2**15, 2**19), 4096, 16)
"""The usual sizes of a core's own caches. Drivers report only the last, shared one."""
GPU_CACHES = Caches((2**14, 2**15), LINE_BYTES)
"""The usual shares that a work-group has of its unit's cache and of the device's."""


class Loop(NamedTuple):
    axis: int
    turns: float
    step: float = 1


class Stream(NamedTuple):
    """One operand."""

    strides: Sequence[int]
    item_bytes: int
    passes: int
    """How often the two innermost loops go through it."""


class Traffic(NamedTuple):
    size_bytes: float
    runs: float
    """Stretches of neighbouring lines. Each starts with a wait that no prefetch hides."""


def traffic(
    loops: Sequence[Loop], streams: Sequence[Stream], caches: Caches, shared: int
) -> list[Traffic]:
    """For each capacity. Only the first `shared` loops, from the innermost, use one cache.

    A loop finds in the cache what its turn before has left there, if all that a turn touches fits.
    """
    depths = [n + 1 for n, loop in enumerate(loops[:shared]) if loop.turns > 1 or n == 1]
    touched = {n: [_touched(loops[:n], each, caches.way_bytes) for each in streams] for n in depths}
    rooms = {n: sum(room_bytes for _, room_bytes in own) for n, own in touched.items()}
    found, lost = [], sum(own.runs for own, _ in touched[2]) > caches.followed
    for capacity in caches.capacities:
        depth = next((n for n in depths if rooms[n] > capacity), depths[-1])
        turns, size_bytes, runs = math.prod(loop.turns for loop in loops[depth:]), 0.0, 0.0
        for (own, _), stream in zip(touched[depth], streams, strict=True):
            times = turns * (stream.passes if rooms[2] > capacity else 1)
            size_bytes, runs = size_bytes + times * own.size_bytes, runs + times * own.runs
        found.append(Traffic(size_bytes, size_bytes / LINE_BYTES if lost else runs))
    return found


def _touched(loops: Sequence[Loop], stream: Stream, way_bytes: int) -> tuple[Traffic, float]:
    """In whole lines, and the room that they take. Runs that lie a multiple of a large power of two
    apart compete for a few of the cache's sets."""
    span, runs, common = float(stream.item_bytes), 1.0, way_bytes
    apart = [(abs(stream.strides[x.axis]) * x.step * stream.item_bytes, x.turns) for x in loops]
    for step, turns in sorted(apart):
        if step <= max(span, LINE_BYTES):
            span += step * (turns - 1)
        elif turns > 1:
            runs, common = runs * turns, math.gcd(common, int(step))
    span = max(span, LINE_BYTES)
    return Traffic(runs * span, runs), runs * max(span, common if runs > 1 else 0)
