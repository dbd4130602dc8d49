"""A kernel to compile and a launch of it, as plain data."""

import hashlib
import re
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cache, cached_property
from pathlib import Path
from typing import Any

import numpy as np

from kernels_cl.errors import DefinitionError
from kernels_cl.faults import Bounds

MAX_CPU_GROUPS = 2**14
"""PoCL compiles a kernel again for a grid of over 65,535 items, so groups loop over tasks."""

_HEADERS = Path(__file__).parent
_INCLUDE = re.compile(r'^#include "([^"]+)"$', re.MULTILINE)
_FROM_OFFSET = (
    "#define get_group_id(d) (get_group_id(d) + get_global_offset(d) / get_local_size(d))\n"
)
_FILE_NAME = re.compile(r"[^/\\\0]+")


@dataclass(frozen=True)
class Kernel:
    """One build: the entry point that is named after `path`, under one set of `-D` options."""

    name: str
    path: Path
    dtype: str
    defines: tuple[tuple[str, int], ...] = ()
    revision: int = 0
    """Raise it when the kernel's work counts change their meaning, to have it fitted again."""
    pasted: tuple[tuple[str, str], ...] = ()
    """Generated text, by the name in the comment `// {name}` that it replaces."""
    exact_division: bool = False
    """Divisions and square roots round correctly, on a device that can do that."""
    ptx_target: str = ""
    """An NVIDIA architecture whose own instructions it uses: see `runtime/retarget.py`."""
    narrow: str = ""
    """The 16-bit type of what it stores as `half`, where it is built for a wider one."""
    in_parts: bool = False
    """Its groups are numbered from the launch's global offset on."""

    def __post_init__(self) -> None:
        if not isinstance(self.path, Path):
            object.__setattr__(self, "path", Path(self.path))
        if isinstance(self.defines, dict):
            object.__setattr__(self, "defines", tuple(self.defines.items()))
        if type(self.dtype) is not str:
            object.__setattr__(self, "dtype", np.dtype(self.dtype).name)
        if not _FILE_NAME.fullmatch(self.name):
            raise DefinitionError(f"{self.name!r} can't name a kernel's file. Use a word.")

    @property
    def is_ours(self) -> bool:
        return self.path.is_relative_to(_HEADERS)

    @cached_property
    def entry(self) -> str:
        return self.path.stem

    @property
    def source(self) -> str:
        source = source_of(self.path)
        if "bfloat16" in (self.dtype, self.narrow):
            source = for_bfloat16(source)
        for name, text in self.pasted:
            source = source.replace(f"// {{{name}}}", text)
        return _FROM_OFFSET * self.in_parts + source

    @property
    def options(self) -> list[str]:
        defines = (f"-D{name}={value}" for name, value in self.defines)
        return ["-w", f"-D{self.dtype.upper()}", *defines]

    @cached_property
    def key(self) -> str:
        """Changes with the source, its headers and the options. The store is keyed by it."""
        digest = hashlib.sha256(repr((self.source, self.options, self.revision)).encode())
        return f"{self.name}.{self.dtype}.{digest.hexdigest()[:12]}"


@dataclass(frozen=True)
class Launch:
    """A one-dimensional grid of `groups` work-groups."""

    kernel: Kernel
    groups: int
    group_size: int
    arguments: tuple[str | bytes | np.generic | None, ...]
    """A string names a buffer, None is a null pointer, and the others are passed by value."""
    once: bool = False
    """It reads only constants: run it when the plan is bound, and keep the scratch it writes."""
    bounds: tuple[Bounds, ...] = ()
    """Those that it holds values to. Its first two arguments are then a null pointer and an int.
    Given an array of longs and a place in it, it stores there a value that breaks each."""
    parts: int = 1
    """In how many its groups are enqueued."""

    @property
    def buffers(self) -> list[str]:
        return [argument for argument in self.arguments if isinstance(argument, str)]

    def scalars_since(self, old: "Launch") -> list[tuple[int, Any]] | None:
        """Those that differ, with their places. None if more does than those and its groups."""
        ours, theirs = ((x.kernel.key, x.group_size, x.bounds) for x in (self, old))
        if ours != theirs:
            return None
        changed = self.arguments_since(old)
        moves = any(type(x) is str or type(old.arguments[n]) is str for n, x in changed)
        return None if moves else changed

    def arguments_since(self, old: "Launch") -> list[tuple[int, Any]]:
        """Those that differ from another launch's of the same kernel, with their places."""
        pairs = enumerate(zip(self.arguments, old.arguments, strict=True))
        return [(n, new) for n, (new, was) in pairs if new != was]

    def renamed(self, names: Mapping[str, str]) -> "Launch":
        """On other buffers. A name that `names` lacks stays."""
        arguments = tuple([names.get(a, a) if isinstance(a, str) else a for a in self.arguments])
        return Launch(self.kernel, self.groups, self.group_size, arguments, self.once, self.bounds)


@cache
def kernel_at(path: Path, name: str, dtype: str, **defines: int) -> Kernel:
    """One object for each build, so that its key is computed once."""
    return Kernel(name, path, dtype, tuple(defines.items()))


def for_bfloat16(source: str) -> str:
    """From source for float16, in OpenCL C and PTX."""
    source = re.sub(r"\b(vload|vstore)_half", r"\1_bfloat", source)
    source = re.sub(r"\bhalf\b", "ushort", source).replace(".f16", ".bf16")
    return source_of(_HEADERS / "bfloat16.h") + source


@cache
def source_of(path: Path) -> str:
    """Headers are pasted in here, so that the key covers them and no compiler needs a path."""

    def paste(match: re.Match[str]) -> str:
        beside = path.parent / match[1]
        return source_of(beside if beside.exists() else _HEADERS / match[1])

    return _INCLUDE.sub(paste, path.read_text(encoding="utf-8"))
