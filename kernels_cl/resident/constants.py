"""Changes a kernel's PTX for what is constant in a launch: its scalars, and its weights.

A short step spends most of its time on sizes and strides: dividing by them, and testing for the
cases that it isn't. The assembler folds all that away once they are numbers.
"""

import re
from collections import Counter
from collections.abc import Container, Iterable, Mapping, Sequence

import numpy as np

from kernels_cl.kernel import Launch

Word = tuple[int, int]
"""The place of an argument, and of four bytes in it."""

_WRITTEN = re.compile(r"(?m)^\s*(?:@!?%\w+\s+)?[a-z][\w.:]*\s+(%\w+|\{[^{};]*\})")
_ADDRESS = re.compile(r"(?m)^\s*(?:mov|add)\.[bsu]64\s+(%\w+),\s*(%?\w+)(?:,\s*(-?\d+))?;")
_LOAD = re.compile(
    r"(?m)^\s*ld\.param(?:\.v\d)?\.([bfsu])(32|64)\s+([^;\[]*)\[(%?\w+)(?:\+(-?\d+))?\];"
)
_STEP = re.compile(r"(?m)^\s*(?:add|sub|mad|mov|selp|ld\.param)\.[\w.]+\s+(%rd\d+),([^;]*);")
_GLOBAL_LOAD = re.compile(r"\bld\.global(?=(?:\.v\d)?\.\w+\s[^;\[]*\[(%\w+))")


def differing(launch: Launch, other: Launch) -> frozenset[Word]:
    """Between two launches of one kernel."""
    found = set[Word]()
    for n, _ in launch.arguments_since(other):
        ours, theirs = (np.frombuffer(as_bytes(x.arguments[n]), np.uint8) for x in (launch, other))
        found.update((n, int(at) // 4) for at in np.flatnonzero(ours != theirs))
    return frozenset(found)


def as_bytes(argument: object) -> bytes:
    """Nothing for a buffer or a null pointer."""
    if isinstance(argument, np.generic):
        return argument.tobytes()
    return argument if isinstance(argument, bytes) else b""


def with_constants(
    text: str, names: Sequence[str], values: Sequence[bytes], varying: Container[Word]
) -> str:
    """A kernel's body, given its parameters. A load that isn't understood stays as it is."""
    addresses = _addresses(text, {name: (n, 0) for n, name in enumerate(names)})

    def moves(load: re.Match[str]) -> str:
        kind, bits, targets, base, offset = load.groups("0")
        if base not in addresses or not values[addresses[base][0]]:
            return load[0]
        (n, start), size, lines = addresses[base], int(bits) // 8, []
        for index, target in enumerate(re.findall(r"%\w+", targets)):
            at = start + int(offset) + index * size
            words = ((n, each // 4) for each in range(at, at + size, 4))
            if not 0 <= at <= len(values[n]) - size or any(x in varying for x in words):
                lines.append(f"ld.param.{kind}{bits} {target}, [{base}+{at - start}];")
            else:
                number = int.from_bytes(values[n][at : at + size], "little", signed=kind == "s")
                width = 64 if target.startswith(("%rd", "%fd")) else 32
                lines.append(f"mov.b{width} {target}, {number % 2**width:#x};")
        return "\n".join(lines)

    return _LOAD.sub(moves, text)


def streaming(text: str, pointers: Iterable[str]) -> str:
    """What it loads through these parameters leaves the caches first, so that other steps still
    find their data there. That is only a hint."""
    steps = [(target, re.findall(r"%?\w+", rest)) for target, rest in _STEP.findall(text)]
    found = set(pointers)
    while more := {x for x, sources in steps if not found.isdisjoint(sources)} - found:
        found |= more
    return _GLOBAL_LOAD.sub(lambda load: load[0] + ".cs" * (load[1] in found), text)


def _addresses(text: str, known: Mapping[str, tuple[int, int]]) -> dict[str, tuple[int, int]]:
    """Also of the registers that hold one place in a parameter, and never anything else."""
    writes = Counter(re.findall(r"%\w+", " ".join(_WRITTEN.findall(text))))
    found = dict(known)
    for target, source, added in _ADDRESS.findall(text):
        if source in found and writes[target] == 1:
            found[target] = found[source][0], found[source][1] + int(added or 0)
    return found
