"""A schedule as tables. The columns are part of the public interface."""

import math
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

from planner.ordering import Task
from planner.schedule import Schedule
from planner.selection import Choice
from planner.tuning.sampler import Race
from planner.units import format_bytes, format_seconds

if TYPE_CHECKING:
    import pandas as pd

EXPLAIN_COLUMNS = (
    *("step", "op", "key", "device", "queue", "strategy", "kernel", "predicted_s", "low_s"),
    *("high_s", "bound", "decided_by", "source", "scratch_bytes"),
)
PROFILE_COLUMNS = (*EXPLAIN_COLUMNS, "measured_s", "error", "gflops", "gb_per_s")
CANDIDATE_COLUMNS = ("step", "strategy", "kernel", "predicted_s", "chosen", "rejected")
_BETWEEN_NAMES = ", "
_NAME_WIDTH = 48


def explain(schedule: Schedule) -> "pd.DataFrame":
    rows = [_row(schedule, task) for task in schedule.tasks]
    return _with_names(_frame(rows, EXPLAIN_COLUMNS), schedule)


def profile(schedule: Schedule, measured_s: Sequence[float]) -> "pd.DataFrame":
    rows = []
    for choice, task, seconds in zip(schedule.choices, schedule.tasks, measured_s, strict=True):
        problem = choice.step.problem
        error = choice.chosen.prediction.predicted_s / seconds - 1
        rates = problem.flops / seconds / 1e9, problem.unique_bytes / seconds / 1e9
        rows.append((*_row(schedule, task), seconds, error, *rates))
    return _with_names(_frame(rows, PROFILE_COLUMNS), schedule)


def candidates(choices: Sequence[Choice], timings: Sequence[Race] | None) -> "pd.DataFrame":
    rows = []
    for index, choice in enumerate(choices):
        raced = timings[index] if timings else Race()
        seconds, failures = raced.seconds, raced.failures
        entries = [
            (each.candidate, each.prediction.predicted_s, failures.get(each.candidate.name))
            for each in choice.ranked
        ]
        entries += [(candidate, math.nan, why) for candidate, why in choice.rejected]
        for candidate, predicted_s, why in entries:
            names = choice.step.number, candidate.strategy, candidate.name
            chosen = candidate.name == choice.chosen.candidate.name
            rows.append((*names, predicted_s, chosen, why, seconds.get(candidate.name, math.nan)))
    frame = _frame(rows, (*CANDIDATE_COLUMNS, "measured_s"))
    return frame if timings is not None else frame.drop(columns="measured_s")


def summary(schedule: Schedule) -> str:
    total = schedule.prediction
    interval = f"{format_seconds(total.low_s)} to {format_seconds(total.high_s)}, {total.source}"
    lines = [
        f"Plan on {' and '.join(str(place.info) for place in schedule.places)}",
        f"predicted time {format_seconds(total.predicted_s)} ({interval}), "
        f"peak memory {format_bytes(schedule.memory.peak_bytes)}",
    ]
    if schedule.choices:
        shown = ["step", "op", "key", "kernel", "predicted_s", "bound", "decided_by"]
        frame = explain(schedule)
        shown[3:3] = (name for name in ("device", "queue") if frame[name].nunique() > 1)
        shown[1:1] = ["name"] * ("name" in frame)
        lines.append(as_text(frame[shown]))
    return "\n".join(lines)


def as_text(frame: "pd.DataFrame") -> str:
    """A table for people: each column's unit, which is in its name, moves into its values."""
    shown = frame.copy()
    for name in frame.columns:
        if name in ("gflops", "gb_per_s"):
            shown[name] = frame[name].map(lambda rate: f"{rate:,.{int(rate < 100)}f}")
        elif name == "name":
            shown[name] = frame[name].map(_brief)
        elif name == "error":
            shown[name] = frame[name].map("{:+.0%}".format)
        elif name.endswith(("_s", "_bytes")):
            shown[name] = frame[name].map(format_seconds if name[-2:] == "_s" else format_bytes)
            shown = shown.rename(columns={name: name.rpartition("_")[0]})
    return shown.to_string(index=False, na_rep="") if len(frame) else " ".join(shown.columns)


def _brief(names: str) -> str:
    """The first node's name, whose end says most, and a count of the others."""
    first, *others = names.split(_BETWEEN_NAMES)
    first = first if len(first) <= _NAME_WIDTH else f"…{first[1 - _NAME_WIDTH :]}"
    return f"{first} +{len(others)}" if others else first


def _with_names(frame: "pd.DataFrame", schedule: Schedule) -> "pd.DataFrame":
    names = [_BETWEEN_NAMES.join(step.names) for step in schedule.program.steps]
    return frame.assign(name=names) if any(names) else frame


def _row(schedule: Schedule, task: Task) -> tuple[Any, ...]:
    choice, device = schedule.choices[task.step], schedule.places[task.place].info
    problem, (candidate, _, predicted) = choice.step.problem, choice.chosen
    return (
        *(task.step, problem.kind, str(problem), device.id, task.queue),
        *(candidate.strategy, candidate.name, predicted.predicted_s, predicted.low_s),
        *(predicted.high_s, predicted.bound, choice.decided_by, predicted.source),
        sum(candidate.scratch().values()),
    )


def _frame(rows: Sequence[tuple[Any, ...]], columns: Sequence[str]) -> "pd.DataFrame":
    import pandas as pd  # Slow to import, and not needed to plan or to run.

    return pd.DataFrame(rows, columns=list(columns))
