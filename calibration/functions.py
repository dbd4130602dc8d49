"""Times each costly function that a generated kernel may call."""

from collections.abc import Collection

from calibration.timing import Run, burst, measure
from calibration.workbench import runner
from costmodels import DeviceInfo
from kernels_cl.generated.census import timed_name
from kernels_cl.generated.speeds import Speeds
from kernels_cl.runtime.child_compiler import Build
from kernels_cl.runtime.session import Session

_ROUNDTRIPS = 10
"""How long a launch must last, for its overheads not to matter."""
_MOST_ROUNDS = 2**20


def builds(device: DeviceInfo, dtypes: Collection[str]) -> list[Build]:
    kernels = _kernels(device, dtypes)
    return [Build(each.launch(each.names[0], 1), {"out": each.out_bytes}) for each in kernels]


def function_ns(session: Session, dtypes: Collection[str], roundtrip_ns: float) -> dict[str, float]:
    """Of those in expressions of these types, for one vector on one compute unit."""
    least_s = 1e-9 * _ROUNDTRIPS * roundtrip_ns
    tables = (_timed(session, each, least_s) for each in _kernels(session.info, dtypes))
    return {name: ns for table in tables for name, ns in table.items()}


def _timed(session: Session, speeds: Speeds, least_s: float) -> dict[str, float]:
    buffers = {"out": session.buffer(speeds.out_bytes)}

    def run_of(name: str, rounds: int) -> Run:
        return runner(session, [session.bind(speeds.launch(name, rounds), buffers)])

    (empty := run_of(speeds.names[0], 0))()  # A driver may compile at the first launch.
    rounds = dict.fromkeys(speeds.names, 1)
    for name in rounds:
        while rounds[name] < _MOST_ROUNDS and burst(run_of(name, rounds[name]), 0) < least_s:
            rounds[name] *= 4
    runs = [run_of(name, count) for name, count in rounds.items()]
    empty_s, *seconds = measure([empty, *runs], rounds=4, burst_s=0.001)
    pairs = zip(seconds, rounds.values(), strict=True)
    loop_ns, *each_ns = (1e9 * (x - empty_s) / (n * speeds.calls_per_round) for x, n in pairs)
    names = (timed_name(name, speeds.dtype) for name in speeds.names[1:])
    return {name: max(0.0, ns - loop_ns) for name, ns in zip(names, each_ns, strict=True)}


def _kernels(device: DeviceInfo, dtypes: Collection[str]) -> list[Speeds]:
    """Any expression may have integers, and one of float64 may have float32."""
    types = ["float32", "int32", "int64", *["float64"] * ("float64" in dtypes)]
    return [Speeds(device, dtype) for dtype in types] if dtypes else []
