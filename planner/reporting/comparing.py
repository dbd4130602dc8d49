"""`compare`: two reports, row by row. The columns are part of the public interface."""

import csv
import io
import json
import os
from typing import TYPE_CHECKING, Any

import numpy as np

from calibration import files
from costmodels import PlannerError
from planner.reporting.report import Report
from planner.reporting.text import FORMULA_STARTS, printable

if TYPE_CHECKING:
    import pandas as pd

_MATCHED = ["name", "op", "problem", "turn"]
_ORIGIN = ("device_name", "driver", "version", "date")
_LEAST_NOISE = 0.03
_UNKNOWN_SPREAD = 0.1
"""For a file from 0.1.0, which has none."""


def compare(before: Any, after: Any) -> "pd.DataFrame":
    """Each is a `Report`, its `steps`, or the JSON or CSV file that `clplan report` wrote.

    Rows are matched by their name and problem. One without a partner has no `verdict`.
    """
    return compared(steps_of(before), steps_of(after))


def compared(before: "pd.DataFrame", after: "pd.DataFrame") -> "pd.DataFrame":
    both = after.merge(before, "outer", _MATCHED, suffixes=("", "_before"))
    both = both.sort_values(["row", "row_before"], ignore_index=True)
    before_s, after_s = both["measured_s_before"], both["measured_s"]
    change = after_s / before_s - 1
    noise = np.maximum(np.maximum(both["spread"], both["spread_before"]), _LEAST_NOISE)
    verdict = (change * 0).map({0: "same"}).mask(change > noise, "slower")
    return both[["name", "op"]].assign(
        key=both["key"].fillna(both["key_before"]),
        before_s=before_s,
        after_s=after_s,
        change=change,
        noise=noise,
        verdict=verdict.mask(before_s / after_s - 1 > noise, "faster"),
        before_kernel=both["kernel_before"],
        after_kernel=both["kernel"],
    )


def steps_of(given: Any) -> "pd.DataFrame":
    """With the columns that a comparison reads."""
    import pandas as pd

    source = "The table"
    if isinstance(given, str | os.PathLike):
        source, given = str(given), _read(given)
    table = given.steps if isinstance(given, Report) else given
    if not isinstance(table, pd.DataFrame):
        raise PlannerError(
            f"compare takes reports, or the paths of their files, not a {type(given).__name__}."
        )
    if missing := [name for name in ("op", "key", "measured_s") if name not in table]:
        raise PlannerError(
            f"{source} has no column {missing[0]}, so it isn't a report with steps. Write one with "
            "`clplan report FILE --output run.json`, or as CSV."
        )
    table = table.reset_index(drop=True)
    texts = table.reindex(columns=["name", "op", "key", "kernel", *_ORIGIN]).astype(object)
    steps = texts.fillna("").astype(str).assign(row=table.index)
    for column in ("measured_s", "spread"):
        cells = table[column] if column in table else pd.Series(_UNKNOWN_SPREAD, table.index)
        steps[column] = pd.to_numeric(cells.astype(str).str.replace(",", "."), errors="coerce")
    for row in steps.index[~steps["measured_s"].between(0, np.inf, "neither")]:
        raise PlannerError(
            f"{source} has {table['measured_s'][row]!r} as measured_s in its row {row + 1}. That "
            "must be seconds, above 0."
        )
    # CSV has an apostrophe before some names. A layout is the planner's choice, as a kernel is.
    starts = tuple(f"'{each}" for each in FORMULA_STARTS)
    steps["name"] = steps["name"].mask(steps["name"].str.startswith(starts), steps["name"].str[1:])
    steps["problem"] = steps["key"].str.replace(" NHWC", "").str.replace(" tf32", " float32")
    steps["spread"] = steps["spread"].where(steps["spread"] >= 0, _UNKNOWN_SPREAD)
    return steps.assign(turn=steps.groupby(_MATCHED[:3]).cumcount())


def origin_of(steps: "pd.DataFrame") -> str:
    """Where and when they were measured."""
    said = (" and ".join(filter(None, steps[name].unique())) for name in _ORIGIN)
    device, driver, version, date = map(printable, said)
    return f"{device} ({driver}), clplan {version}, {date}" if version else "not recorded"


def _read(path: str | os.PathLike[str]) -> "pd.DataFrame":
    import pandas as pd

    text = (files.text_of(files.read(files.expanded(path))) or "").lstrip("\r\n ")
    try:
        if text.startswith(("[", "{")):
            return pd.DataFrame(json.loads(text))
        delimiter = max(",;\t", key=text.partition("\n")[0].count)
        rows = csv.DictReader(io.StringIO(text, newline=""), delimiter=delimiter)
        return pd.DataFrame(
            [row for row in rows if any(row.values())], columns=list(rows.fieldnames or ())
        )
    except (ValueError, TypeError, csv.Error) as error:
        raise PlannerError(f"{path} isn't the JSON or the CSV of a report ({error}).") from error
