"""The kernel with which calibration times each costly function of one type."""

import struct
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from costmodels import DeviceInfo
from kernels_cl.dtypes import ITEM_BYTES, TYPES
from kernels_cl.generated.functions import FUNCTIONS
from kernels_cl.generated.source import helpers
from kernels_cl.generated.sweep import items_on
from kernels_cl.kernel import Kernel, Launch

_WITHIN_ONE = "(x * (V)(0.5f))"
_ARGUMENTS = {"arccosh": "(x + (V)(1))"} | dict.fromkeys(
    ("arcsin", "arccos", "arctanh"), _WITHIN_ONE
)
_GPU_GROUPS = 4
_STEPS = 8


@dataclass(frozen=True)
class Speeds:
    """Its launches write a buffer `out` of `out_bytes`."""

    device: DeviceInfo
    dtype: str
    only: str = ""
    """One function, for a kernel that is quick to compile."""

    @cached_property
    def names(self) -> list[str]:
        """The first is the loop's own cost."""
        timed = (name for name, x in FUNCTIONS.items() if x.is_timed and x.template(self.dtype))
        return [self.only] if self.only else ["positive", *timed]

    @property
    def calls_per_round(self) -> int:
        """On each compute unit."""
        return _STEPS * items_on(self.device) * self._groups // self.device.compute_units

    @property
    def out_bytes(self) -> int:
        return self._groups * items_on(self.device) * ITEM_BYTES[self.dtype]

    def launch(self, name: str, rounds: int) -> Launch:
        scalars = (struct.pack("i", each) for each in (self.names.index(name), rounds))
        return Launch(self._kernel, self._groups, items_on(self.device), ("out", *scalars))

    @property
    def _groups(self) -> int:
        return self.device.compute_units * (1 if self.device.kind == "cpu" else _GPU_GROUPS)

    @cached_property
    def _kernel(self) -> Kernel:
        cases = []
        for number, name in enumerate(self.names):
            template = FUNCTIONS[name].template(self.dtype)
            value = template.format(_ARGUMENTS.get(name, "x"), "y", V="V", T=self.dtype)
            cases.append(f"case {number}: REPEAT(({value}));")
        texts = [*helpers({self.dtype}, []), f"#define TYPE {TYPES[self.dtype].stored}"]
        pasted = (("helpers", "\n".join(texts)), ("cases", "\n".join(cases)))
        on_cpu = max(2, self.device.vector_bytes // ITEM_BYTES[self.dtype])
        width = on_cpu if self.device.kind == "cpu" else 4
        defines = (("ITEMS", items_on(self.device)), ("WIDTH", width), ("STEPS", _STEPS))
        kind = "float64" if self.dtype == "float64" else "float32"
        path = Path(__file__).with_suffix(".cl")
        return Kernel("speeds", path, kind, defines, pasted=pasted, exact_division=True)
