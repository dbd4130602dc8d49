"""Calibrates NumPy as a device. It has the same figures and the same fit as an OpenCL device."""

import math
import os
import statistics
import time
import zlib
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import partial

import numpy as np
from rich.progress import Progress

from calibration import store
from calibration.calibrate import Calibration
from calibration.fitting import fitted_to
from calibration.locking import alone
from calibration.timing import burst, measure
from calibration.workbench import host_runner
from costmodels.calibrated import CalibratedCostModel
from costmodels.profile import Curve, Figures, Profile
from costmodels.work import Sample
from kernels_cl import host
from kernels_cl.algorithm import Operation, Problem
from kernels_cl.generated import Elementwise
from kernels_cl.operand import Operand

_VERSION = "numpy 1"
_SAMPLES = 40
_SIZES_S = 1e-7, 1e-3
"""How long the least and the largest sample would take at the machine's limits."""
_BURST_S = 0.0005


def calibrate_host(
    work: Sequence[tuple[Operation, str]], force: bool, bars: Progress
) -> Calibration:
    started, device = time.perf_counter(), host.host_device()
    families = {host.key_of(operation.name, dtype): (operation, dtype) for operation, dtype in work}
    with alone(device, bars):
        stored, draft = store.load_profile(device), store.open_draft(device, families, force)
        profile = stored if draft is None else None
        if profile is None or profile.figures.measured_with != _VERSION:
            profile = _figures()
        replacing = stored is not None and profile is not stored
        wanted = [key for key in families if key not in profile.kernels]
        for key in bars.track(wanted, description=f"{device.id} sampling"):
            problems = _problems(*families[key], profile.figures)
            drawn = (draft and draft.get(key)) or dict(enumerate(map(_sample, problems)))
            profile = fitted_to(profile, {key: list(drawn.values())}, Progress(disable=True))
            if draft is not None:
                draft[key] = drawn
                store.save_samples(device, draft, draft=True)
            if not replacing:
                store.save_profile(profile)
        if stored and replacing:
            profile = replace(profile, kernels={**stored.kernels, **profile.kernels})
            store.save_profile(profile)
        if draft is not None:
            store.drop_draft(device)
    error = statistics.median(profile.kernels[key].median_error for key in families)
    duration_s = time.perf_counter() - started
    return Calibration(CalibratedCostModel(profile), 0, len(wanted), 0, error, None, {}, duration_s)


def _figures() -> Profile:
    one = Operand.dense("float32", (1,))
    (dispatch_s,) = measure([host_runner(Elementwise.copy(one, one))])

    sizes = [2**exponent for exponent in range(18, 28)]
    values = np.ones(sizes[-1], np.uint8)
    copies = [partial(np.copyto, values[: n // 2], values[n // 2 : n]) for n in sizes]
    rates = np.maximum.accumulate((np.array(sizes) / measure(copies) / 1e9)[::-1])[::-1]

    sides, gflops, cores = (32, 128, 512, 1024), {}, 1.0
    for dtype in ("float32", "float64"):
        squares = [np.ones((3, side, side), dtype) for side in sides]
        cpu_s, wall_s = time.process_time(), time.perf_counter()
        seconds = measure([partial(np.matmul, *each) for each in squares])
        cores = (time.process_time() - cpu_s) / (time.perf_counter() - wall_s)
        gflops[dtype] = (2e-9 * np.array(sides) ** 3 / seconds).tolist()

    # Its arrays are the caller's own, so a transfer moves nothing.
    free = Curve((1.0, 2.0**62), (1.0, 2.0**62))
    figures = Figures(
        dispatch_ns=1e9 * dispatch_s,
        roundtrip_ns=1e9 * dispatch_s,
        launch_gap_ns=1e9 * dispatch_s,
        call_ns=0.0,
        threads=min(max(1, round(cores)), os.cpu_count() or 1),
        peak_gflops={dtype: max(each) for dtype, each in gflops.items()},
        bandwidth=Curve(tuple(map(float, sizes)), tuple(rates.tolist())),
        upload=free,
        download=free,
        measured_with=_VERSION,
    )
    sgemm = Curve(tuple(2.0 * side**3 for side in sides), tuple(gflops["float32"]))
    return Profile(host.host_device(), figures, sgemm)


def _problems(operation: Operation, dtype: str, figures: Figures) -> Iterator[Problem]:
    rng = np.random.default_rng(zlib.crc32(operation.name.encode()))
    for _ in range(_SAMPLES):
        nanoseconds = 1e9 * math.exp(rng.uniform(*np.log(_SIZES_S)))
        flops = nanoseconds * figures.peak_gflops["float64"] / 4
        yield operation.sample(rng, dtype, flops, nanoseconds * figures.bandwidth.y[-1] / 2)


def _sample(problem: Problem) -> Sample:
    run = host_runner(problem)
    (work,) = host.NumPy(problem).work()
    return Sample(work, tuple(burst(run, _BURST_S) for _ in range(2)))
