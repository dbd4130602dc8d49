"""Writes the PTX of a resident kernel: `frame.ptx`, with the body of a kernel for each form."""

import re
from collections.abc import Container, Sequence
from functools import lru_cache
from pathlib import Path
from typing import NamedTuple

from kernels_cl.errors import KernelError
from kernels_cl.kernel import Launch, source_of
from kernels_cl.operand import round_up
from kernels_cl.resident.constants import Word, as_bytes, streaming, with_constants

ITEMS, GROUPS_PER_UNIT = 256, 2
SLOTS = 32
"""The most buffers of a step."""
_REGISTERS = 2**16 // (ITEMS * GROUPS_PER_UNIT) // 8 * 8

_ENTRY = re.compile(r"(?:\.visible\s+)?\.entry\s+\w+\s*\(([^)]*)\)[^{]*\{")
_HEADER = re.compile(r"(?m)^\s*\.(?:version|target|address_size)\b.*")
_SHARED = re.compile(r"\.shared\s+\.align\s+(\d+)\s+\.[a-z](\d+)\s+([\w$]+)(?:\[(\d+)\])?\s*;")
_DEFINED = re.compile(r"\.func\s*(?:\([^)]*\))?\s*([\w$]+)|\.b8\s+([\w$]+)\[\d+\]\s*=")
_OF_THE_GRID = re.compile(r"%(?:n?ctaid\.x|ntid\.x|envreg|\w*cluster|gridid)|\bbar(?:rier)?\.")
_REGISTERS_OF = re.compile(r"\.reg\s+\.(pred|[bf](\d+))\s+(%[a-z]+)<(\d+)>;")
_WAITS_ITSELF = re.compile(r"\b(?:mbarrier|cp\.async|exit)\b")


class Form(NamedTuple):
    """What a body takes from its launches."""

    name: str
    group_size: int
    is_buffer: tuple[bool, ...]
    constants: tuple[bytes, ...]
    """Each argument that is written into the code, but for its `varying` parts."""
    varying: frozenset[Word]
    weights: frozenset[int]
    """The arguments that it reads only once."""

    @classmethod
    def of(cls, launch: Launch, varying: frozenset[Word] | None, weights: Container[str]) -> "Form":
        is_buffer = tuple(isinstance(each, str) for each in launch.arguments)
        values = [b"" if varying is None else as_bytes(each) for each in launch.arguments]
        if launch.bounds:
            values[1] = b""  # Each call has flags of its own.
        once = frozenset(n for n, x in enumerate(launch.arguments) if is_buffer[n] and x in weights)
        own = launch.kernel.name, launch.group_size, is_buffer
        return cls(*own, tuple(values), varying or frozenset(), once)


class _Body(NamedTuple):
    header: str
    beside: str
    """Its module's functions and tables."""
    parameters: list[str]
    text: str
    shared_bytes: int


def linked(forms: Sequence[tuple[Form, bytes]], steps: int, buffers: int) -> bytes:
    """Each form comes with the PTX of its kernel. The parameters are the frame's four, the buffers,
    and then each form's arguments that name none."""
    bodies = [_body(n, *each) for n, each in enumerate(forms)]
    pointers = [f".param .u64 .ptr .global .align 1 buffer{n}" for n in range(buffers)]
    labels = ", ".join(f"FORM{n}" for n in range(len(forms)))
    parts = {
        "header": "\n".join([bodies[0].header, *(each.beside for each in bodies)]),
        "parameters": ",\n".join([*pointers, *(x for each in bodies for x in each.parameters)]),
        "bodies": f"FORMS: .branchtargets {labels};\nbrx.idx %own_form, FORMS;\n"
        + "".join(each.text for each in bodies),
        "pool_bytes": max(16, *(each.shared_bytes for each in bodies)),
        "group_bytes": 4 * len(forms),
        "steps": steps,
        "items": ITEMS,
        "registers": _REGISTERS,
        "slots": SLOTS,
    }
    frame = source_of(Path(__file__).with_name("frame.ptx"))
    return re.sub(r"\{(\w+)\}", lambda found: str(parts[found[1]]), frame).encode()


@lru_cache(256)
def _body(number: int, form: Form, binary: bytes) -> _Body:
    """It takes its group's number and its buffers from the frame, and all bodies share their local
    memory. What a step has written reaches the next through no read-only cache."""
    ptx = re.sub(r"//.*|\0", "", binary.decode("latin-1")).partition(".metadata_section")[0]
    shared_bytes = 0
    for alignment, bits, name, count in _SHARED.findall(ptx):
        start = round_up(shared_bytes, int(alignment))
        ptx = _renamed(_SHARED.sub("", ptx, count=1), name, f"pool+{start}")
        shared_bytes = start + int(bits) // 8 * int(count or 1)
    for name in {function or table for function, table in _DEFINED.findall(ptx)}:
        ptx = _renamed(ptx, name, f"{name}_{number}")
    if (entry := _ENTRY.search(ptx)) is None:
        raise KernelError(f"The driver's binary of {form.name} isn't PTX.")
    end = _closing_brace(ptx, entry.end())
    text, beside = ptx[entry.end() : end], _HEADER.sub("", ptx[: entry.start()] + ptx[end + 1 :])

    declarations = entry[1].split(",")
    names = [each.split()[-1].partition("[")[0] for each in declarations]
    text = with_constants(text, names, form.constants, form.varying)
    text = streaming(text.replace("ld.global.nc.", "ld.global."), [names[n] for n in form.weights])
    parameters, slots = [], iter(range(len(form.is_buffer)))
    for n, (declared, name, is_buffer) in enumerate(
        zip(declarations, names, form.is_buffer, strict=True)
    ):
        if is_buffer:
            load = rf"ld\.param(\.[ub]64\s+%\w+,\s*)\[{re.escape(name)}\]"
            text = re.sub(load, rf"ld.shared\1[pointers+{8 * next(slots)}]", text)
        else:
            parameters.append(_renamed(declared.strip(), name, f"form{number}_{n}"))
            text = _renamed(text, name, f"form{number}_{n}")
    changes = {
        r"%ctaid\.x": "%own_group",
        r"%nctaid\.x|%envreg6\b": "%own_groups",
        r"%ntid\.x": str(form.group_size),
        r"%envreg[03]\b": "0",
        r"\bret;": "bra RAN;",
    }
    for old, new in changes.items():
        text = re.sub(old, new, text)
    text = _REGISTERS_OF.sub(_with_zeros, text)
    barrier = re.compile(r"\b(bar(?:rier)?\.sync)\s+0;")
    if odd := _OF_THE_GRID.search(barrier.sub("", text) + beside) or _WAITS_ITSELF.search(text):
        raise KernelError(f"The PTX of {form.name} has {odd[0]}.")
    text = barrier.sub(rf"\1 1, {form.group_size};", text)
    idle = f"setp.ge.u32 %own_p, %own_item, {form.group_size};\n@%own_p bra RAN;"
    header = "\n".join(each.strip() for each in _HEADER.findall(ptx))
    return _Body(header, beside, parameters, f"FORM{number}:\n{idle}\n{{{text}}}\n", shared_bytes)


def _with_zeros(declared: re.Match[str]) -> str:
    """A register that some path reads unset would keep its place through all other bodies. The
    assembler drops the zeros that nothing reads."""
    kind, bits, name, count = declared.groups()
    move = f"mov.b{bits}" if bits else f"mov.{kind}"
    return declared[0] + "".join(f"\n{move} {name}{n}, 0;" for n in range(int(count)))


def _renamed(text: str, name: str, new: str) -> str:
    return re.sub(rf"(?<![\w$]){re.escape(name)}(?![\w$])", new, text)


def _closing_brace(text: str, start: int) -> int:
    depth = 1
    for brace in re.compile("[{}]").finditer(text, start):
        if not (depth := depth + (1 if brace[0] == "{" else -1)):
            return brace.start()
    return len(text)
