"""From plans to a `Report`, or with no measuring, to the `Breakdown` that a page shows."""

import math
from collections.abc import Callable, Sequence
from datetime import UTC, datetime
from functools import partial
from numbers import Real
from typing import TYPE_CHECKING, Any, NamedTuple

from calibration.timing import spread_of
from costmodels import PlannerError
from planner.api.advice import Larger, Program, advice_for
from planner.common.version import __version__
from planner.execution.runner import Runner
from planner.reporting import frames
from planner.reporting.breakdown import Breakdown, Call, parts_of
from planner.reporting.drift import drift_of_steps, launches_of
from planner.reporting.measurements import losses, record_call, time_call, time_steps
from planner.reporting.report import Report
from planner.scheduling.schedule import Schedule

if TYPE_CHECKING:
    import pandas as pd

Measure = Callable[[Callable[[Runner, Sequence[Any]], Any]], Any]
"""Runs a measurement on a plan and its arrays."""

MEASURING_S = 3.0
KEPT_S = 20.0
"""How long a report's timings go on: if it is only read, and if it is kept for comparing. A shared
machine is slow for many seconds on end, and the spread has to show that."""


class Subject(NamedTuple):
    """A plan of fixed sizes."""

    program: Program
    schedule: Schedule

    def call(self, *measured: Any) -> Call:
        given = self.program.source.signature.given
        leaves = ((x.name if x.leaves == (leaf,) else "", leaf) for x in given for leaf in x.leaves)
        inputs = {name or x.label: (x.shape, x.dtype) for name, x in leaves if x.shape is not None}
        return Call(self.schedule, inputs, *measured)


def span_of(seconds: Any) -> float:
    if not (seconds is None or (isinstance(seconds, Real) and 0 <= float(seconds) < math.inf)):
        raise PlannerError(f"{seconds!r} isn't the seconds to measure for. Give 0 or more.")
    return MEASURING_S if seconds is None else float(seconds)


def report_of_call(
    title: str,
    subject: Callable[[], Subject],
    measure: Measure,
    exhaustive: bool,
    larger: Larger | None,
    seconds: float | None = None,
) -> Report:
    """The subject is asked for after its first run, at which a kernel may give way to another."""
    bursts_s = measure(partial(time_steps, least_s=span_of(seconds)))
    call = (own := subject()).call(measure(time_call), measure(record_call))
    return _report(title, [own], [bursts_s], exhaustive, call, larger)


def report_of_rows(
    title: str, subjects: Sequence[Subject], bursts_s: Sequence[Any], exhaustive: bool
) -> Report:
    return _report(title, subjects, bursts_s, exhaustive, None, None)


def explained(title: str, subjects: Sequence[Subject], larger: Larger | None) -> Breakdown:
    """Of one whole plan if `larger` is given, and else of a workload's rows."""
    tables = [frames.explain(each.schedule) for each in subjects]
    return _breakdown(title, subjects, tables, subjects[0].call() if larger else None, larger)


def _report(
    title: str,
    subjects: Sequence[Subject],
    bursts_s: Sequence[Any],
    exhaustive: bool,
    call: Call | None,
    larger: Larger | None,
) -> Report:
    tables, date = [], datetime.now(UTC).isoformat(timespec="seconds")
    for (_, schedule), times in zip(subjects, bursts_s, strict=True):
        table = frames.profile(schedule, times)
        if exhaustive:
            found = losses(schedule)
            table = table.assign(best_kernel=[x for x, _ in found], loss=[x for _, x in found])
        devices = [place.info for _, place in schedule.placed]
        names, drivers = [x.name for x in devices], [x.driver for x in devices]
        more: Any = list(map(spread_of, times)), names, drivers, __version__, date
        tables.append(table.assign(**dict(zip(frames.REPORT_COLUMNS, more, strict=True))))
    steps = frames.joined(tables)
    steps = steps[sorted(steps, key=frames.REPORT_COLUMNS.__contains__)]
    drift = drift_of_steps(steps, [x for each in subjects for x in launches_of(each.schedule)])
    return Report(steps, drift, _breakdown(title, subjects, tables, call, larger))


def _breakdown(
    title: str,
    subjects: Sequence[Subject],
    tables: Sequence["pd.DataFrame"],
    call: Call | None,
    larger: Larger | None,
) -> Breakdown:
    parts = frames.joined(
        parts_of(table, schedule, call, program.source.layers)
        for table, (program, schedule) in zip(tables, subjects, strict=True)
    )
    models = {x.info.id: x.model for each in subjects for x in each.schedule.places}
    advisor = partial(advice_for, [each.program for each in subjects], larger)
    return Breakdown(title, parts, models, call, advisor)
