"""A schedule as tables. The columns are part of the public interface."""

import math
from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING, Any

from calibration.timing import best_of
from costmodels import Prediction
from kernels_cl.algorithm import Candidate
from planner.choosing.close_calls import chances
from planner.choosing.menus import Choice, Menu
from planner.choosing.places import Place
from planner.choosing.race import Race
from planner.common.units import format_bytes, format_seconds
from planner.reporting.text import BETWEEN_NAMES
from planner.scheduling.order import Task
from planner.scheduling.schedule import Schedule

if TYPE_CHECKING:
    import pandas as pd

EXPLAIN_COLUMNS = (
    *("step", "op", "key", "device", "queue", "strategy", "kernel", "predicted_s", "low_s"),
    *("high_s", "bound", "decided_by", "source", "scratch_bytes"),
)
PROFILE_COLUMNS = (*EXPLAIN_COLUMNS, "measured_s", "error", "gflops", "gb_per_s")
REPORT_COLUMNS = ("spread", "device_name", "driver", "version", "date")
"""What a report has after all others."""
CANDIDATE_COLUMNS = (
    *("step", "strategy", "kernel", "predicted_s", "chosen", "rejected", "measured_s"),
    *("low_s", "high_s", "bound", "chance"),
)
_UNPRICED = Prediction(math.nan, math.nan, math.nan, "", "", 0.0)


def explain(schedule: Schedule) -> "pd.DataFrame":
    rows = [_row(schedule, task) for task in schedule.tasks]
    return _with_names(_frame(rows, EXPLAIN_COLUMNS), schedule)


def profile(schedule: Schedule, bursts_s: Sequence[Sequence[float]]) -> "pd.DataFrame":
    rows = []
    for choice, task, times in zip(schedule.choices, schedule.tasks, bursts_s, strict=True):
        problem, seconds = choice.step.problem, best_of(times)
        error = choice.chosen.prediction.predicted_s / seconds - 1
        rates = problem.flops / seconds / 1e9, problem.unique_bytes / seconds / 1e9
        rows.append((*_row(schedule, task), seconds, error, *rates))
    return _with_names(_frame(rows, PROFILE_COLUMNS), schedule)


def candidates(
    placed: Sequence[tuple[Choice, Place]], timings: Sequence[Race] | None
) -> "pd.DataFrame":
    rows, odds = list[tuple[Any, ...]](), dict[Menu, dict[str, float]]()
    for index, ((step, menu, chosen, _), place) in enumerate(placed):
        raced = timings[index] if timings else Race()
        if menu not in odds:
            odds[menu] = chances(menu.ranked, place.model)
        entries: list[tuple[Candidate, Prediction, str | None]] = [
            (each.candidate, each.prediction, raced.failures.get(each.name)) for each in menu.ranked
        ]
        entries += [(candidate, _UNPRICED, why) for candidate, why in menu.rejected]
        for candidate, (predicted_s, low_s, high_s, _, bound, _), why in entries:
            name = candidate.name
            row = step.number, candidate.strategy, name, predicted_s, name == chosen.name, why
            measured_s, chance = (each.get(name, math.nan) for each in (raced.seconds, odds[menu]))
            rows.append((*row, measured_s, low_s, high_s, bound or None, chance))
    frame = _frame(rows, CANDIDATE_COLUMNS)
    return frame if timings is not None else frame.drop(columns="measured_s")


def heading(schedule: Schedule) -> str:
    total = schedule.prediction
    interval = f"{format_seconds(total.low_s)} to {format_seconds(total.high_s)}, {total.source}"
    return (
        f"Plan on {' and '.join(str(place.info) for place in schedule.places)}\n"
        f"predicted time {format_seconds(total.predicted_s)} ({interval}), "
        f"peak memory {format_bytes(schedule.memory.peak_bytes)}"
        + ", as one resident kernel"
        * bool(schedule.openers)
    )


def overview(schedule: Schedule) -> "pd.DataFrame":
    """What a plan prints."""
    frame = explain(schedule)
    if "name" in frame:
        return for_people(frame, "predicted_s")
    shown = for_people(frame, "predicted_s", "bound", "decided_by")
    shown.insert(int("step" in shown), "op", frame["op"])
    return shown


def for_people(frame: "pd.DataFrame", *figures: str) -> "pd.DataFrame":
    """The columns that tell these steps apart, and then the figures."""
    step, *places = ([name] * (frame[name].nunique() > 1) for name in ("step", "device", "queue"))
    if "loss" in frame and (lost := frame["loss"] > 0).any():
        frame = frame.assign(loss=frame["loss"][lost], best_kernel=frame["best_kernel"][lost])
        figures += ("loss", "best_kernel")
    return frame.filter([*step, "name", "key", *places[0], *places[1], "kernel", *figures])


def joined(frames: Iterable["pd.DataFrame"]) -> "pd.DataFrame":
    """The tables of a workload's rows, of which only some may have a name."""
    import pandas as pd

    frame = pd.concat(frames, ignore_index=True)
    return frame.assign(name=frame.pop("name").fillna("")) if "name" in frame else frame


def _with_names(frame: "pd.DataFrame", schedule: Schedule) -> "pd.DataFrame":
    problems = [step.problem for step in schedule.program.steps]
    if any(each.storage != each.dtype for each in problems):
        frame = frame.assign(storage=[each.storage for each in problems])
    names = [BETWEEN_NAMES.join(step.names) for step in schedule.program.steps]
    return frame.assign(name=names) if any(names) else frame


def _row(schedule: Schedule, task: Task) -> tuple[Any, ...]:
    choice, device = schedule.choices[task.step], schedule.places[task.place].info
    problem, chosen = choice.step.problem, choice.chosen
    candidate, predicted = chosen.candidate, chosen.prediction
    return (
        *(task.step, problem.kind, str(problem), device.id, task.queue),
        *(candidate.strategy, candidate.name, predicted.predicted_s, predicted.low_s),
        *(predicted.high_s, predicted.bound, choice.decided_by, predicted.source),
        chosen.scratch_bytes,
    )


def _frame(rows: Sequence[tuple[Any, ...]], columns: Sequence[str]) -> "pd.DataFrame":
    import pandas as pd  # Slow to import, and not needed to plan or to run.

    return pd.DataFrame(rows, columns=list(columns))
