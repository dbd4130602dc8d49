"""What a device says of itself, as plain data."""

import hashlib
from dataclasses import dataclass
from functools import cached_property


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

    @cached_property
    def fingerprint(self) -> str:
        """Equal for devices that can share binaries and a profile."""
        identity = (
            self.name,
            self.kind,
            self.platform,
            self.driver,
            self.compute_units,
            self.vector_bytes,
            self.instruction_set,
        )
        return hashlib.sha256(repr(identity).encode()).hexdigest()[:16]

    @property
    def with_driver(self) -> str:
        return f"{self.name} with {self.driver}"

    def __str__(self) -> str:
        return f"{self.id} ({self.name})"
