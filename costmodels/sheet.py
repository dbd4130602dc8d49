"""The cost model of a device that is known only by its data sheet."""

from dataclasses import replace
from typing import Annotated, Literal

import msgspec

from costmodels.backend import BackendCostModel
from costmodels.device import DeviceInfo
from costmodels.stored import Amount, Count, Positive


class Sheet(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    """The five figures go by the names of `BackendCostModel`'s methods."""

    sgemm_gflops: Positive
    dispatch_overhead_ns: Amount
    roundtrip_overhead_ns: Amount
    memory_bw: Positive
    num_threads: Count
    link_bw: Positive | None = None
    memory_gib: Annotated[float, msgspec.Meta(gt=0, le=2**32)] | None = None
    kind: Literal["cpu", "gpu"] | None = None
    name: str | None = None


class SheetCostModel(BackendCostModel):
    def __init__(self, sheet: Sheet, device_id: str) -> None:
        self._sheet, self._id = sheet, device_id

    def device(self) -> str:
        return self._id

    def info(self) -> DeviceInfo:
        """A device that has a link is a GPU, unless the sheet says otherwise."""
        sheet = self._sheet
        kind = sheet.kind or ("gpu" if sheet.link_bw or sheet.num_threads > 32 else "cpu")
        info = DeviceInfo.typical(self._id, kind, sheet.num_threads)
        memory_bytes = round(sheet.memory_gib * 2**30) if sheet.memory_gib else info.memory_bytes
        return replace(info, name=sheet.name or "a data sheet", memory_bytes=memory_bytes)

    def sgemm_gflops(self, m: int, k: int, n: int) -> float:
        return self._within_bandwidth(self._sheet.sgemm_gflops, m, k, n)

    def dispatch_overhead_ns(self) -> float:
        return self._sheet.dispatch_overhead_ns

    def roundtrip_overhead_ns(self) -> float:
        return self._sheet.roundtrip_overhead_ns

    def memory_bw(self) -> float:
        return self._sheet.memory_bw

    def num_threads(self) -> int:
        return self._sheet.num_threads

    def transfer_s(self, size_bytes: int, to_device: bool) -> float:
        if (rate := self._sheet.link_bw) is None:
            return super().transfer_s(size_bytes, to_device)
        return 1e-9 * (self.roundtrip_overhead_ns() + size_bytes / rate)
