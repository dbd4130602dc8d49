"""Calibrates one device: compile, measure the figures, sample, fit and store."""

import contextlib
import statistics
import time
import warnings
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace

from filelock import FileLock, Timeout
from rich.progress import Progress

from calibration import microbenchmarks, store
from calibration.busy import why_busy
from calibration.compiling import compile_missing
from calibration.families import families_of
from calibration.fitting import fitted_to, refitted
from calibration.microbenchmarks import Microbenchmarks
from calibration.passes import sample_in_passes
from calibration.sgemm import measure_sgemm
from calibration.workbench import Workbench
from costmodels import DeviceInfo, PlannerError, PlannerWarning
from costmodels.calibrated import CalibratedCostModel
from costmodels.fit import MIN_SAMPLES
from costmodels.profile import Profile
from kernels_cl.home import device_folder, home, is_writable
from kernels_cl.registry import operations, types_for
from kernels_cl.runtime.session import Session


@dataclass(frozen=True)
class Calibration:
    """The outcome for one device."""

    model: CalibratedCostModel
    compiled: int
    """Kernels compiled by this run."""
    fitted: int
    """Sets of coefficients fitted by this run. With `compiled`, 0 when nothing was stale."""
    learned: int
    """Samples that came from tuning."""
    held_out_error: float
    """The median relative error on samples that the fit didn't see, of the median kernel."""
    busy: str | None
    failures: Mapping[str, str]
    """Why a kernel has no coefficients, by its key."""
    duration_s: float


def calibrate_device(
    session: Session,
    ops: list[str] | None,
    dtypes: list[str] | None,
    force: bool,
    bars: Progress,
    refit: bool = False,
) -> Calibration:
    started = time.perf_counter()
    device = session.info
    families = families_of(operations(ops), types_for(device, dtypes), device)
    trials = {key: build for family in families for key, build in family.builds.items()}
    with alone(device, bars):
        profile, samples = store.load_profile(device), store.load_samples(device)
        stale_figures = (
            force or not profile or profile.figures.measured_with != microbenchmarks.version(device)
        )
        if force:
            samples = {key: drawn for key, drawn in samples.items() if key not in trials}
            store.save_samples(device, samples)

        builds = [*trials.values(), *microbenchmarks.builds(device)]
        builds += (build for family in families for build in family.others)
        compiled, broken = compile_missing(session, builds, bars)
        failures = {
            key: broken[build.launch.kernel.key]
            for key, build in trials.items()
            if build.launch.kernel.key in broken
        }

        micro = Microbenchmarks(session)
        if profile is None or stale_figures:
            task = bars.add_task(f"{device.id} microbenchmarks", total=4)
            profile = Profile(device, micro.figures(lambda: bars.advance(task)))
            store.save_profile(profile)

        wanted = set(trials) - set(profile.kernels) - set(failures)
        fitted = 0
        if wanted or profile.sgemm is None:
            bench = Workbench(session)
            stale = [family for family in families if wanted & set(family.builds)]
            pulses = sample_in_passes(
                bench, micro, stale, wanted, set(failures), samples, profile, bars
            )
            if not profile.kernels:
                again = micro.figures(lambda: None)
                figures = replace(profile.figures.best_of(again), **micro.overheads())
                profile = replace(profile, figures=figures)
            # Coefficients are relative to the figures, so new figures refit what else was sampled.
            others = set(samples) - set(profile.kernels) - set(trials) if stale_figures else set()
            before = len(profile.kernels)
            profile = fitted_to(
                profile, {key: list(samples.get(key, {}).values()) for key in wanted | others}, bars
            )
            fitted = len(profile.kernels) - before
            sgemm, throttling = measure_sgemm(bench, CalibratedCostModel(profile), set(failures))
            busy = why_busy(pulses, device) or profile.busy
            profile = replace(profile, sgemm=sgemm, throttling=throttling, busy=busy)
            store.save_profile(profile)
            session.save_binaries()

        learned = 0
        if refit:
            profile, learned = refitted(profile, samples, bars)
            fitted = len(profile.kernels)
            store.save_profile(profile)

    for key in wanted - set(profile.kernels):
        failures[key] = f"Fewer than {MIN_SAMPLES} of the random problems suited it."
    errors = [profile.kernels[key].median_error for key in trials if key in profile.kernels]
    outcome = Calibration(
        model=CalibratedCostModel(profile),
        compiled=compiled,
        fitted=fitted,
        learned=learned,
        held_out_error=statistics.median(errors) if errors else float("nan"),
        busy=profile.busy,
        failures=failures,
        duration_s=time.perf_counter() - started,
    )
    _warn(outcome, device)
    return outcome


@contextlib.contextmanager
def alone(device: DeviceInfo, bars: Progress) -> Iterator[None]:
    """Two calibrations would spoil each other's timings. The second finds the work done."""
    if not is_writable(device_folder(device)):
        raise PlannerError(
            f"The store {home()} isn't writable, so a calibration would be lost. "
            "Set CLPLAN_HOME to a writable folder."
        )
    lock = FileLock(device_folder(device) / "calibrate.lock")
    try:
        lock.acquire(blocking=False)
    except Timeout:
        task = bars.add_task(f"{device.id} waiting for another calibration", total=1)
        lock.acquire()
        bars.advance(task)
    try:
        yield
    finally:
        lock.release()


def _warn(outcome: Calibration, device: DeviceInfo) -> None:
    if outcome.busy:
        warnings.warn(
            f"{device.id} seemed busy while it was calibrated: {outcome.busy}. Predictions may be "
            "off. Run `clplan calibrate --force` when the machine is idle.",
            PlannerWarning,
            stacklevel=4,
        )
    for key, failure in outcome.failures.items():
        message = f"{key} isn't calibrated on {device.id}. {failure}"
        warnings.warn(message, PlannerWarning, stacklevel=4)
