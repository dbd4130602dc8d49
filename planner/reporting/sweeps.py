"""A sweep as a table and as a page. The columns are part of the public interface."""

from collections import Counter
from collections.abc import Collection, Mapping, Sequence
from typing import TYPE_CHECKING, Any

from costmodels import PlannerError
from costmodels.errors import TooLargeError
from planner.choosing.places import Place
from planner.reporting import page
from planner.reporting.text import as_text, printable, wrapped
from planner.scheduling.schedule import Schedule

if TYPE_CHECKING:
    import pandas as pd

COLUMNS = (
    *("device", "predicted_s", "low_s", "high_s", "items_per_s", "gflops", "peak_bytes"),
    *("bound", "source", "fits", "why_not", "changes"),
)
_MEASURED = ("measured_s", "error")
Row = dict[str, Any]
Strategies = dict[tuple[str, str, int], tuple[str, str]]


def predicted(sizes: Mapping[str, int], schedule: Schedule, items: int) -> Row:
    seconds, low_s, high_s, source, *_ = schedule.prediction
    flops = sum(choice.step.problem.flops for choice in schedule.choices)
    rates = (items / seconds, flops / seconds / 1e9) if seconds else (None, None)
    values = (schedule.places[0].info.id, seconds, low_s, high_s, *rates)
    values += (schedule.memory.peak_bytes, _bound(schedule), source, True, None, None)
    return {**sizes, **dict(zip(COLUMNS, values, strict=True))}


def refused(sizes: Mapping[str, int], place: Place, error: TooLargeError) -> Row:
    known = {"device": place.info.id, "peak_bytes": error.peak_bytes}
    return {**sizes, **known, "fits": False, "why_not": str(error)}


def strategies_of(schedule: Schedule) -> Strategies:
    """Steps are known by their operation, their first name and their turn among those alike, since
    another size may add a copy or fuse differently."""
    found: Strategies = {}
    turns = Counter[tuple[str, str]]()
    for choice in schedule.choices:
        step = choice.step
        turns[alike := (step.problem.kind, step.names[0] if step.names else "")] += 1
        label = printable(alike[1]) or f"step {step.number} ({alike[0]})"
        found[*alike, turns[alike]] = label, choice.chosen.candidate.strategy
    return found


def changes(before: Strategies, after: Strategies) -> str | None:
    moved: dict[tuple[str, str], list[str]] = {}
    for step, (label, strategy) in after.items():
        if step in before and before[step][1] != strategy:
            moved.setdefault((before[step][1], strategy), []).append(label)
    parts = (
        f"{labels[0]}{f' and {len(labels) - 1} more' * (len(labels) > 1)}: {old} → {new}"
        for (old, new), labels in moved.items()
    )
    return "; ".join(parts) or None


def along(sizes: Mapping[str, Collection[int]]) -> str:
    """The size that has the most values. Curves and changes go along it."""
    return max(sizes, key=lambda name: len(set(sizes[name])), default="")


def frame(rows: Sequence[Row], sizes: Sequence[str], measured: bool) -> "pd.DataFrame":
    import pandas as pd

    for name in set(sizes) & {*COLUMNS, *_MEASURED}:
        raise PlannerError(f"The size {name!r} is named as a column of a sweep. Rename it.")
    table = pd.DataFrame(rows, columns=[*sizes, *COLUMNS, *_MEASURED * measured])
    return table.assign(error=table["predicted_s"] / table["measured_s"] - 1) if measured else table


def as_table(table: "pd.DataFrame") -> str:
    lines = _notes(table)
    for _, row in table[table["changes"].notna()].iterrows():
        lines.append(f"* On {row['device']} at {_where(table, row)}, {row['changes']}.")
    shown = _shown(table)
    if table["changes"].notna().any():
        shown[""] = table["changes"].notna().map({True: "*", False: ""})
    return "\n".join([as_text(shown), *map(wrapped, lines)])


def as_page(table: "pd.DataFrame", title: str) -> str:
    page.require_matplotlib()
    from planner.reporting.pictures import curves

    swept = {name: table[name].tolist() for name in _sizes(table) if table[name].nunique() > 1}
    others = [name for name in swept if name != along(swept)]
    drawn = curves(table, along(swept), others) if swept and table["fits"].any() else ()
    sizes = page.table("Each size", _shown(table, "gflops", "source"))
    changed = table[table["changes"].notna()][["device", *_sizes(table), "changes"]]
    marks = [page.table("Where a strategy changes", changed)] * bool(len(changed))
    return page.page(title, [page.paragraphs(_notes(table)), page.figures(drawn), sizes, *marks])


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


def _where(table: "pd.DataFrame", row: "pd.Series[Any]") -> str:
    return ", ".join(f"{name}={row[name]}" for name in _sizes(table))


def _notes(table: "pd.DataFrame") -> list[str]:
    notes = []
    for device, own in table.groupby("device", sort=False):
        if not own["fits"].all():
            first = own[~own["fits"]].sort_values(_sizes(table)).iloc[0]
            where = _where(table, first)
            notes.append(
                f"On {device}, it doesn't fit{f' at {where}' * bool(where)}. {first['why_not']}"
            )
        if (own["source"] == "uncalibrated").any():
            notes.append(f"Some steps on {device} have no model, and rest on its five figures.")
    return notes
