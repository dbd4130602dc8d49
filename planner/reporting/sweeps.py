"""A sweep as a table and as a page. The columns are part of the public interface."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

from calibration import files
from costmodels import PlannerError
from costmodels.errors import TooLargeError
from planner.choosing.places import Place
from planner.reporting import page
from planner.reporting.text import as_text, wrapped
from planner.scheduling.schedule import Schedule

if TYPE_CHECKING:
    import pandas as pd

COLUMNS = (
    *("device", "predicted_s", "low_s", "high_s", "items_per_s", "gflops", "peak_bytes"),
    *("bound", "source", "fits", "why_not"),
)
_MEASURED = ("measured_s", "error")
Row = dict[str, Any]


def predicted(sizes: Mapping[str, int], schedule: Schedule, items: int) -> Row:
    seconds, low_s, high_s, source, *_ = schedule.prediction
    flops = sum(choice.step.problem.flops for choice in schedule.choices)
    rates = (items / seconds, flops / seconds / 1e9) if seconds else (None, None)
    values = (schedule.places[0].info.id, seconds, low_s, high_s, *rates)
    values += (schedule.memory.peak_bytes, _bound(schedule), source, True, None)
    return {**sizes, **dict(zip(COLUMNS, values, strict=True))}


def refused(sizes: Mapping[str, int], place: Place, error: TooLargeError) -> Row:
    known = {"device": place.info.id, "peak_bytes": error.peak_bytes}
    return {**sizes, **known, "fits": False, "why_not": str(error)}


def frame(rows: Sequence[Row], sizes: Sequence[str], measured: bool) -> "pd.DataFrame":
    import pandas as pd

    for name in set(sizes) & {*COLUMNS, *_MEASURED}:
        raise PlannerError(f"The size {name!r} is named as a column of a sweep. Rename it.")
    table = pd.DataFrame(rows, columns=[*sizes, *COLUMNS, *_MEASURED * measured])
    return table.assign(error=table["predicted_s"] / table["measured_s"] - 1) if measured else table


def as_table(table: "pd.DataFrame") -> str:
    return "\n".join([as_text(_shown(table)), *map(wrapped, _notes(table))])


def save_page(table: "pd.DataFrame", title: str, path: Path) -> None:
    """The curves go along the size that has the most values."""
    page.require_matplotlib()
    from planner.reporting.pictures import curves

    swept = [name for name in _sizes(table) if table[name].nunique() > 1]
    along, *others = sorted(swept, key=lambda name: -table[name].nunique()) or [""]
    drawn = curves(table, along, others) if along and table["fits"].any() else ()
    parts = [page.figures(drawn), page.table("Each size", _shown(table, "gflops", "source"))]
    files.write(path, page.page(title, _notes(table), parts).encode(errors="replace"))


def _bound(schedule: Schedule) -> str:
    """What bounds the steps that take most of the time, unless the device mostly waits."""
    seconds = {"dispatch": schedule.prediction.predicted_s}
    for cost in (each for choice in schedule.choices for each in choice.chosen.costs):
        seconds[cost.bound] = seconds.get(cost.bound, 0.0) + cost.device_s
        seconds["dispatch"] -= cost.device_s
    return max(seconds, key=seconds.__getitem__)


def _sizes(table: "pd.DataFrame") -> list[str]:
    return list(table.columns[: list(table.columns).index("device")])


def _shown(table: "pd.DataFrame", *more: str) -> "pd.DataFrame":
    table = table.assign(bound=table["bound"].where(table["fits"], "doesn't fit"))
    figures = ["predicted_s", "low_s", "high_s", *_MEASURED, "items_per_s", "peak_bytes", "bound"]
    return table.filter(["device", *_sizes(table), *figures, *more])


def _notes(table: "pd.DataFrame") -> list[str]:
    notes = []
    for device, own in table.groupby("device", sort=False):
        if not own["fits"].all():
            first = own[~own["fits"]].sort_values(_sizes(table)).iloc[0]
            where = ", ".join(f"{name}={first[name]}" for name in _sizes(table))
            notes.append(
                f"On {device}, it doesn't fit{f' at {where}' * bool(where)}. {first['why_not']}"
            )
        if (own["source"] == "uncalibrated").any():
            notes.append(f"Some steps on {device} have no model, and rest on its five figures.")
    return notes
