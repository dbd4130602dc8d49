"""What a driver has said of built kernels: which of them it can't launch, and which spill."""

import contextlib
import threading
from pathlib import Path
from typing import NamedTuple

import msgspec

from costmodels import DeviceInfo
from kernels_cl.algorithm import Candidate
from kernels_cl.home import device_folder, keep_if_possible

FILE = "needs.json"
_TURNS_PER_STEP = 16
"""A compiler may unroll none of the short loops in a step of a kernel's main loop."""


class Misfit(NamedTuple):
    reason: str
    items: int = 0
    """How many work-items the kernel may have in a group, if that is what it lacks."""


class Needs(msgspec.Struct):
    """By kernels' keys. The driver says it all again if the file is lost."""

    misfits: dict[str, Misfit] = {}
    spill_bytes: dict[str, int] = {}


_known: dict[Path, Needs] = {}
_lock = threading.RLock()


def needs_of(device: DeviceInfo, reread: bool = False) -> Needs:
    """One object for each device, which only grows."""
    path = device_folder(device) / FILE
    with _lock:
        if reread or path not in _known:
            known = _known.setdefault(path, Needs())
            with contextlib.suppress(OSError, msgspec.DecodeError):
                _add(known, msgspec.json.decode(path.read_bytes(), type=Needs))
        return _known[path]


def note(device: DeviceInfo, news: Needs) -> None:
    with _lock:
        known = needs_of(device, reread=True)
        if _add(known, news):
            keep_if_possible(device_folder(device) / FILE, msgspec.json.encode(known))


def may_misfit(device: DeviceInfo, known: Needs | None = None) -> bool:
    """A caller that asks for each token keeps `needs_of(device)`, which takes a path to find."""
    return bool(device.most_turns or (device.kind != "cpu" and (known or needs_of(device)).misfits))


def misfit_of(candidate: Candidate, device: DeviceInfo) -> Misfit | None:
    launches, misfits = candidate.launches(), needs_of(device).misfits
    for each in (x for x in launches if x.kernel.key in misfits):
        return misfits[each.kernel.key]
    if device.most_turns:
        for work, launch in zip(candidate.work(), (x for x in launches if not x.once), strict=True):
            items = max(1, launch.groups * launch.group_size)
            if work.flops / items + _TURNS_PER_STEP * work.per_group[0] > device.most_turns:
                return Misfit(
                    f"may loop over {device.most_turns:,} times, and {device.with_driver} ends "
                    "loops there"
                )
    return None


def _add(known: Needs, news: Needs) -> bool:
    before = len(known.misfits) + len(known.spill_bytes)
    known.misfits |= news.misfits
    known.spill_bytes |= news.spill_bytes
    return len(known.misfits) + len(known.spill_bytes) > before
