"""Notices when other work shares the machine with a calibration."""

import statistics
from collections.abc import Sequence

from costmodels import DeviceInfo

_SLOWER = 1.4
_CPU_SHARE = 0.7


def why_busy(pulses: Sequence[tuple[float, float]], device: DeviceInfo) -> str | None:
    """Each pulse is the time of one fixed load, and the CPUs that the process got during it."""
    times = sorted(seconds for seconds, _ in pulses)
    cpus = statistics.median(cpus for _, cpus in pulses)
    if device.kind == "cpu" and cpus < _CPU_SHARE * device.compute_units:
        return f"its {device.compute_units} threads got the time of only {cpus:.1f} CPUs"
    slow = times[len(times) * 3 // 4] / times[0]
    if slow > _SLOWER:
        return f"a fixed load often took {slow:.1f} times as long as at its fastest"
    return None
