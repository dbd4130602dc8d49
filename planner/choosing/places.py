"""The devices that a plan may run on, each with its cost model."""

import os
import warnings
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from functools import cached_property, lru_cache
from pathlib import Path
from typing import Any

from numpy.typing import NDArray

from calibration import machines
from calibration.store import cost_model_of
from calibration.verdicts import Verdicts, verdicts_of
from costmodels import BackendCostModel, DeviceInfo, PlannerError, PlannerWarning, Work
from costmodels.backend import overheads_of
from costmodels.dispatch import Overheads
from costmodels.errors import unknown
from costmodels.work import LaunchCost
from kernels_cl.home import home
from kernels_cl.host import HOST, host_device
from kernels_cl.needs import Needs, needs_of
from kernels_cl.runtime.discovery import survey
from kernels_cl.runtime.opencl import cl
from kernels_cl.runtime.session import Session, is_ours, session_of, session_on

Device = str | os.PathLike[str] | DeviceInfo | cl.CommandQueue | BackendCostModel
Devices = Device | list[Device] | tuple[Device, ...]

_KEPT_COSTS = 512
_SPILLING = 3.0
"""Until it is calibrated, a kernel that spills registers is taken to last so many times as long."""

_warned: set[tuple[Path, str]] = set()


@dataclass(frozen=True)
class Place:
    """A device to plan for. It has no context until a session is asked for."""

    info: DeviceInfo
    queue: cl.CommandQueue | None = None
    given: BackendCostModel | None = field(default=None, compare=False)
    """The caller's own model. Nothing is measured for it, and its device may not be here."""

    @cached_property
    def model(self) -> BackendCostModel:
        """The store is read once, so that one plan rests on one calibration."""
        return self.given or cost_model_of(self.info)

    @cached_property
    def overheads(self) -> Overheads:
        return overheads_of(self.model)

    @cached_property
    def measured(self) -> DeviceInfo:
        """With the units that calibration found. Kernels are shaped for those."""
        return self.info.with_units(self.model.info().compute_units)

    def launch_cost(self, work: Work) -> LaunchCost:
        cost = self._launch_cost(work)
        if cost.source == "uncalibrated" and work.kernel in self.needs.spill_bytes:
            return cost._replace(device_s=_SPILLING * cost.device_s)
        return cost

    @cached_property
    def needs(self) -> Needs:
        return needs_of(self.info)

    @cached_property
    def _launch_cost(self) -> Callable[[Work], LaunchCost]:
        """Many candidates share a launch, such as that of a sub-problem."""
        return lru_cache(_KEPT_COSTS)(self.model.launch_cost)

    @property
    def merit(self) -> tuple[bool, float]:
        """Ranks devices where there is no program to price."""
        return self.model.source() == "calibrated", self.model.ceiling_gflops("float32")

    @property
    def is_on_cores(self) -> bool:
        return self.info.kind in ("cpu", HOST)

    @property
    def shares_memory(self) -> bool:
        return self.is_on_cores or self.info.shared_memory

    @property
    def is_here(self) -> bool:
        if self.given is None:
            return True
        if self.info.kind == HOST:
            return self.info.id == HOST
        is_local = machines.is_local(self.info.id)
        here = (x.info for x in survey().working) if is_local else ()
        return any(x.with_units(self.info.compute_units) == self.info for x in here)

    @property
    def verdicts(self) -> Verdicts:
        if isinstance(self.given, machines.ExportedCostModel):
            return self.given.verdicts
        return verdicts_of(self.info)

    def misses_cache(self, weights: Iterable[NDArray[Any]]) -> bool:
        """Whether a call that reads them all gets most of them from memory."""
        return self.model.uncached_share(sum(each.nbytes for each in weights)) > 0.5

    def session(self) -> Session:
        if not self.is_here:
            raise PlannerError(
                f"The plan is for the cost model of {self.info}, which isn't a device of this "
                "machine. It explains, and can't run. Plan with a device of pl.devices() for that."
            )
        if self.info.kind == HOST:
            raise PlannerError("The host runs NumPy, and no kernels. Name an OpenCL device.")
        return session_of(self.info) if self.queue is None else session_on(self.queue)

    def session_if_any(self) -> Session | None:
        return None if self.info.kind == HOST and self.is_here else self.session()

    def warn_uncalibrated(self, own_op: str = "") -> None:
        """Once in a process. The command doesn't know an operation of the user's own."""
        name = self.info.id
        if self.given is None and (home(), name + own_op) not in _warned:
            _warned.add((home(), name + own_op))
            how = f"clplan calibrate{f' --device {HOST}' * (name == HOST)}"
            how = f"pl.calibrate({name!r}, op={own_op!r})" if own_op else how
            warnings.warn(
                f"{name} isn't calibrated for this work, so kernels are chosen and times are "
                f"predicted only roughly. Run `{how}` once.",
                PlannerWarning,
                stacklevel=3,
            )


def places_of(device: object) -> list[Place]:
    """The devices that a value of the `device` option allows: one at least."""
    if isinstance(device, list | tuple) and device:
        return list(dict.fromkeys(place for each in device for place in places_of(each)))
    if isinstance(device, BackendCostModel):
        return [Place(device.info(), given=device)]
    if isinstance(device, cl.CommandQueue):
        session = session_on(device)
        return [Place(session.info, None if is_ours(session) else device)]
    if isinstance(device, os.PathLike) or (
        isinstance(device, str) and machines.names_a_machine(device)
    ):
        return [Place(each.info(), given=each) for each in machines.models_of(os.fsdecode(device))]
    name = device.id if isinstance(device, DeviceInfo) else device
    if name == HOST:
        return [Place(host_device())]
    working = survey().require()
    if isinstance(name, str):
        if name == "auto":
            found = [each for each in working if each.preferred and each.info.kind != "simulator"]
        else:
            found = [each for each in working if name in (each.info.id, each.info.id.split(":")[0])]
        if found:
            return [Place(each.info) for each in found]
    ids = [each.info.id for each in working]
    if name in ("auto", "cpu", "gpu"):
        raise PlannerError(
            f"No working OpenCL device suits device={name!r}. {' '.join(survey().failures)}"
            f"Install its OpenCL driver, or use one of: {', '.join(ids)}."
        )
    kinds = dict.fromkeys(each.split(":")[0] for each in ids)
    others = "an export's path", "a pyopencl.CommandQueue", "a list"
    raise unknown("device", device, ["auto", *kinds, *ids, HOST, *machines.bundled(), *others])


def places_here(device: object) -> list[Place]:
    """For what measures or changes a device."""
    places = places_of(device)
    for place in (each for each in places if not each.is_here):
        raise PlannerError(
            f"{place.info} isn't a device of this machine, so it can only be predicted for. "
            "Name one that `clplan devices` lists."
        )
    return places
