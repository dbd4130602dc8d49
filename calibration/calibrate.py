"""Calibrates one device: compile, measure the figures, sample, fit and store."""

import statistics
import time
import warnings
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

from rich.progress import Progress

from calibration import functions, microbenchmarks, store
from calibration.busy import why_busy
from calibration.compiling import compile_missing
from calibration.families import Family, families_of
from calibration.fitting import fitted_to, fitted_under, refitted
from calibration.locking import alone
from calibration.microbenchmarks import Microbenchmarks
from calibration.passes import sample_in_passes
from calibration.residence import resident_ns
from calibration.sgemm import measure_sgemm
from calibration.switching import switch_ns
from calibration.verdicts import verdicts_of
from calibration.verify import verify_device
from calibration.workbench import Workbench
from costmodels import DeviceInfo, PlannerWarning
from costmodels.calibrated import CalibratedCostModel
from costmodels.fit import MIN_SAMPLES
from costmodels.profile import Profile
from kernels_cl.algorithm import Operation
from kernels_cl.needs import needs_of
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
    work: Sequence[tuple[Operation, str]],
    force: bool,
    bars: Progress,
    refit: bool = False,
) -> Calibration:
    """`work` has operations, each with a type."""
    started = time.perf_counter()
    device = session.info
    families = families_of(work, device)
    trials = {key: build for family in families for key, build in family.builds.items()}
    with alone(device, bars):
        stored, samples = store.load_profile(device), store.load_samples(device)
        draft = store.open_draft(device, trials, force)
        forced = draft is not None

        families, compiled, failures = _compiled(session, work, families, bars)
        trials = {key: build for family in families for key, build in family.builds.items()}
        failures |= _failed_checks(session, families, stored if not forced else None, bars)
        profile = None if forced else stored
        if profile and profile.figures.measured_with != microbenchmarks.version(device):
            profile = None
        units = profile.device.compute_units if profile else Microbenchmarks(session).units()
        session = session.with_units(units)
        device, micro = session.info, Microbenchmarks(session)
        if profile is None:
            task = bars.add_task(f"{device.id} microbenchmarks", total=4)
            profile = Profile(device, micro.figures(lambda: bars.advance(task)))
            if stored is None:  # Otherwise that stays, until this one is whole.
                store.save_profile(profile)

        own = profile.kernels.keys() - profile.borrowed
        wanted = set(trials) - own - set(failures)
        fitted = 0
        if wanted or profile.sgemm is None:
            bench = Workbench(session)
            stale = [family for family in families if wanted & set(family.builds)]
            profile = _with_functions(profile, stored, session, _generated_types(stale))
            taken = {key: (samples | draft).get(key, {}) for key in trials} if draft else samples
            pulses = sample_in_passes(
                bench, micro, stale, wanted, set(failures), taken, forced, profile, bars
            )
            samples |= {key: drawn for key, drawn in taken.items() if len(drawn) >= MIN_SAMPLES}
            others = set[str]()
            if not profile.kernels:
                again = micro.figures(lambda: None)
                figures = replace(profile.figures.best_of(again), **micro.overheads())
                switch = switch_ns(bench, stale, taken, profile, figures, micro.empty_run)
                staying = resident_ns(session, micro.empty_run)
                profile = replace(profile, figures=replace(figures, switch_ns=switch, **staying))
                # Coefficients are relative to the figures, so what else was sampled is refitted.
                others = set(samples) - set(trials)
            elif not profile.figures.reference_rate:  # It is from before there were refreshes.
                now = micro.overheads()
                lacking = {
                    name: now[name] for name in ("reference_rate", "reference_bw", "flags_ns")
                }
                profile = replace(profile, figures=replace(profile.figures, **lacking))
            before = profile.kernels
            drawn = {key: list(samples.get(key, {}).values()) for key in wanted | others}
            if before and stale and all(each.operation.is_from_outside for each in stale):
                micro.time_overheads()
                profile = fitted_under(micro.drift_from(profile.figures), profile, drawn, bars)
            else:
                profile = fitted_to(profile, drawn, bars)
            new = {key for key, each in profile.kernels.items() if each is not before.get(key)}
            fitted, own = len(new), own | new
            kernels = {**(stored.kernels if stored else {}), **profile.kernels}
            busy = why_busy(pulses, device) or profile.busy
            borrowed = tuple(x for x in (stored.borrowed if stored else ()) if x not in own)
            profile = replace(profile, kernels=kernels, busy=busy, borrowed=borrowed)
            profile = _with_sgemm(profile, bench, stale, set(failures))
            if forced:
                store.save_samples(device, samples)
            store.save_profile(profile)
            session.save_binaries()
        if forced:
            store.drop_draft(device)

        learned = 0
        if refit:
            profile, learned = refitted(profile, samples, bars)
            fitted = len(profile.kernels)
            store.save_profile(profile)

    wrong = {key: each.reason for each in verdicts_of(device).failed for key in each.kernels}
    for key in wanted - set(profile.kernels):
        failures[key] = wrong.get(
            key, f"Fewer than {MIN_SAMPLES} of the random problems suited it."
        )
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


def _compiled(
    session: Session, work: Sequence[tuple[Operation, str]], families: list[Family], bars: Progress
) -> tuple[list[Family], int, dict[str, str]]:
    """With how many were compiled, and why others failed. The families change where the driver
    has asked for smaller groups."""
    device, compiled = session.info, 0
    while True:
        misfits = len(needs_of(device).misfits)
        trials = {key: build for family in families for key, build in family.builds.items()}
        builds = [*trials.values(), *microbenchmarks.builds(device)]
        builds.append(microbenchmarks.reference_build(device))
        builds += functions.builds(device, _generated_types(families))
        builds += (build for family in families for build in family.others)
        count, broken = compile_missing(session, builds, bars)
        compiled += count
        if len(needs_of(device).misfits) == misfits:
            keys = {key: build.launch.kernel.key for key, build in trials.items()}
            return families, compiled, {x: broken[key] for x, key in keys.items() if key in broken}
        families = families_of(work, device)


def _failed_checks(
    session: Session, families: Sequence[Family], known: Profile | None, bars: Progress
) -> dict[str, str]:
    """Of the new kernels of users' operations. Sampling one that strays could end the process."""
    failures = {}
    for family in (each for each in families if each.operation.is_from_outside):
        if not (known and family.builds.keys() <= known.kernels.keys()):
            for check in verify_device(session, [family.operation], [family.dtype], bars):
                for work in check.candidate.work() if check.failure else ():
                    failures[work.kernel] = (
                        f"It failed a check on {check.problem}: {check.failure}."
                    )
    return failures


def _generated_types(families: Sequence[Family]) -> set[str]:
    return {each.dtype for each in families if each.operation.generated}


def _with_functions(
    profile: Profile, stored: Profile | None, session: Session, dtypes: set[str]
) -> Profile:
    timed = functions.function_ns(session, dtypes, profile.figures.roundtrip_ns)
    known = {**(stored.figures.function_ns if stored else {}), **timed}
    return replace(profile, figures=replace(profile.figures, function_ns=known))


def _with_sgemm(
    profile: Profile, bench: Workbench, sampled: Sequence[Family], unusable: set[str]
) -> Profile:
    """A rate that is known changes only for a new matmul kernel that beats it."""
    products = any((each.operation.name, each.dtype) == ("matmul", "float32") for each in sampled)
    if profile.sgemm and not products:
        return profile
    sgemm, throttling = measure_sgemm(bench, CalibratedCostModel(profile), unusable)
    if profile.sgemm and profile.sgemm.y[-1] >= sgemm.y[-1]:
        return profile
    return replace(profile, sgemm=sgemm, throttling=throttling)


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
