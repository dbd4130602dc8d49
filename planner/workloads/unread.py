"""Refuses a cell that its row doesn't read, if that would time another problem than was meant."""

import re
from collections.abc import Collection

from costmodels import PlannerError
from planner.workloads.cells import Cells
from planner.workloads.columns import plain, setting_of
from planner.workloads.rows import Row

_BLANKS = ("", "na", "nan", "none", "null")
_ONE_BY_DEFAULT = re.compile("batch|groups|stride.|dilation.|outer|inner")


def check_unread(row: Row, cells: Cells, kinds: Collection[type[Row]]) -> None:
    optional = (*row.optional, "dtype")
    own = (*row.required, *optional, "op", "name")
    harmless = (*_BLANKS, plain(row.op), row.dtype, row.dtype.replace("float", "fp"))
    for column in sorted(cells.values.keys() - set(map(plain, own))):
        owner = next((x for x in kinds if column in map(plain, (*x.required, *x.optional))), None)
        for heading, text in cells.values[column]:
            if plain(text) in harmless:
                continue
            if owner is not None and _counts(column, text):
                raise PlannerError(
                    f"{cells.place}, column {heading}: {text!r} is for {owner.op}, and this row is "
                    f"a {row.op}, which has no such setting. Empty the cell, or if it is a note, "
                    "rename the column."
                )
            setting = None if owner else setting_of(heading, row.required, optional)
            if setting is not None and text.lower() not in setting.neutral.split("|"):
                remedy = f"Say it with {setting.columns}" if setting.columns else "Remove it"
                raise PlannerError(
                    f"{cells.place}, column {heading}: clplan doesn't read this column, so it "
                    f"would time a {row.op} without its {text!r}. {remedy}, or if it is a note, "
                    "rename the column."
                )


def _counts(column: str, text: str) -> bool:
    """Of another operation's column. A zero or a default fills a gap, and a word is a label."""
    if re.fullmatch(r"[01]([.,]0+)?", text):
        return text[0] == "1" and not _ONE_BY_DEFAULT.fullmatch(column)
    if column in ("transa", "transb", "reduction"):
        return text.lower() not in ("false", "f", "no", "n", "off", "sum")
    return not text[0].isalpha()
