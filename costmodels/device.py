"""What a device says of itself, as plain data."""

import hashlib
from dataclasses import dataclass, replace
from functools import cached_property
from numbers import Real
from typing import Self

from costmodels.errors import PlannerError


@dataclass(frozen=True)
class DeviceInfo:
    """One OpenCL device, or NumPy. Nothing here is measured."""

    id: str
    name: str
    kind: str
    """`cpu`, `gpu`, `accelerator`, `simulator` or `host`."""
    platform: str
    driver: str
    compute_units: int
    clock_mhz: int
    memory_bytes: int
    max_buffer_bytes: int
    cache_bytes: int
    local_bytes: int
    max_group_size: int
    vector_bytes: int
    """The widest vector that both the device and its compiler handle in one register."""
    vector_registers: int
    float64: bool
    instruction_set: str = ""
    """A digest of a CPU's features. Virtual machines give different CPUs one name."""
    tensor_cores: str = ""
    """The PTX instruction that they are used through, `mma` or `wgmma`, if they are."""
    hidden_avx512: bool = False
    """The CPU has it, and its compiler uses it only where the source says so."""
    reported_units: int = 0
    """What the driver counts, where `compute_units` has been corrected."""
    shared_memory: bool = False
    """A GPU's memory is the host's."""
    watchdog: bool = False
    """A display's watchdog may end a long launch."""
    most_turns: int = 0
    """Where the driver ends a work-item's loops early, after how many turns in all."""
    untested: bool = False
    """clplan's tests have run on no such driver."""
    many_registers: bool = False
    """To be taken for `is_roomy`, whatever it reports."""

    @classmethod
    def typical(cls, device_id: str, kind: str, compute_units: int) -> Self:
        """For a device that no driver describes."""
        return cls(
            *(device_id, device_id, kind, "", ""),
            compute_units=compute_units,
            clock_mhz=0,
            memory_bytes=2**62,
            max_buffer_bytes=2**62,
            cache_bytes=2**20,
            local_bytes=2**15,
            max_group_size=256,
            vector_bytes=4 if kind == "gpu" else 32,
            vector_registers=16,
            float64=True,
        )

    @property
    def is_roomy(self) -> bool:
        """Whether a GPU's work-item can have 255 registers. OpenCL has no query for that, and
        only CUDA promises it. A device without a driver has none to run out of."""
        return self.many_registers or "CUDA" in self.platform or not self.platform

    def with_units(self, units: int) -> Self:
        """The same device, of which so many units really work at once."""
        if units == self.compute_units:
            return self
        reported = self.reported_units or self.compute_units
        return replace(self, compute_units=units, reported_units=reported * (units != reported))

    def product_registers(self, dtype: str) -> tuple[int, int]:
        """The bytes of each, and their number, for a CPU's products. Built-in functions take no
        vector over `vector_bytes`, and only float32's kernels call none."""
        is_wide = self.hidden_avx512 and dtype == "float32"
        return (64, 32) if is_wide else (self.vector_bytes, self.vector_registers)

    @cached_property
    def fingerprint(self) -> str:
        """Equal for devices that can share binaries and a profile."""
        identity = (
            self.name,
            self.kind,
            self.platform,
            self.driver,
            self.reported_units or self.compute_units,
            self.vector_bytes,
            self.instruction_set,
        )
        return hashlib.sha256(repr(identity).encode()).hexdigest()[:16]

    @property
    def with_driver(self) -> str:
        return f"{self.name} with {self.driver}"

    def __str__(self) -> str:
        return f"{self.id} ({self.name})"


@dataclass(frozen=True)
class Factors:
    """What an imagined device has, over what a known one has."""

    units: float = 1.0
    clock: float = 1.0
    bandwidth: float = 1.0
    memory: float = 1.0

    def __post_init__(self) -> None:
        for name, value in vars(self).items():
            if isinstance(value, bool) or not (
                isinstance(value, Real) and 1e-6 < float(value) < 1e6
            ):
                raise PlannerError(
                    f"{name}={value!r} isn't a factor. Give a number above 0, such as 2 for twice "
                    "as much."
                )

    def applied(self, device: DeviceInfo) -> DeviceInfo:
        """Its id says what was changed, so that it is no device of this machine."""
        changes = ", ".join(f"{name} ×{float(x):g}" for name, x in vars(self).items() if x != 1)
        return replace(
            device,
            id=f"{device.id} with {changes or 'no change'}",
            compute_units=max(1, round(device.compute_units * self.units)),
            reported_units=0,
            clock_mhz=round(device.clock_mhz * self.clock),
            memory_bytes=round(device.memory_bytes * self.memory),
            max_buffer_bytes=round(device.max_buffer_bytes * self.memory),
        )
