"""Tables for people and for spreadsheets. A column's unit is in its name."""

import html
import math
import re
import shutil
import textwrap
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

from planner.common.units import format_bytes, format_seconds

if TYPE_CHECKING:
    import pandas as pd

BETWEEN_NAMES = " + "
_WIDTH = 100
_NARROWEST = 12
_UNBROKEN = 16
_GAP = "  "
_FORMATS: dict[str, Callable[[Any], str]] = {
    **dict.fromkeys(
        ("gflops", "gb_per_s", "items_per_s"), lambda rate: f"{rate:,.{int(rate < 100)}f}"
    ),
    **dict.fromkeys(
        ("median_error", "p90_error", "loss", "mean_loss", "worst_loss", "share"), "{:.1%}".format
    ),
    **dict.fromkeys(("interval_held", "by_model", "by_measuring", "by_cache"), "{:.0%}".format),
    **dict.fromkeys(("of_bound", "spread", "noise"), "{:.0%}".format),
    **dict.fromkeys(("error", "change"), "{:+.0%}".format),
}
_HEADINGS = {
    "gflops": "GFLOP/s",
    "gb_per_s": "GB/s",
    "items_per_s": "items/s",
    "median_error": "error",
    "p90_error": "p90",
    "interval_held": "held",
    "by_model": "model",
    "by_measuring": "measured",
    "by_cache": "cache",
    "mean_loss": "loss",
    "worst_loss": "worst",
    "of_bound": "of bound",
    "best_kernel": "faster kernel",
}
FORMULA_STARTS = ("=", "+", "-", "@", "\t", "\r")


def line_width() -> int:
    return max(_WIDTH, shutil.get_terminal_size((_WIDTH, 0)).columns)


def wrapped(line: str, indent: str = "") -> str:
    """Not at hyphens, which would split the paths and flags that people copy."""
    return textwrap.fill(line, line_width(), subsequent_indent=indent, break_on_hyphens=False)


def as_text(frame: "pd.DataFrame") -> str:
    """Within 100 columns, or a wider terminal's. The longest texts are shortened, and float32
    goes without saying."""
    frame = brief_names(frame)
    if "key" in frame:
        frame = frame.assign(key=[key.replace(" float32", "") for key in frame["key"]])
    columns = [[heading, *cells] for heading, cells in _readable(frame).items()]
    widths = [max(map(len, each)) for each in columns]
    is_text = [frame[name].dtype.kind not in "iufb" for name in frame]
    for _ in range(sum(widths) + len(_GAP) * (len(widths) - 1) - line_width()):
        spare = [n for n, width in enumerate(widths) if is_text[n] and width > _NARROWEST]
        if spare:
            widths[max(spare, key=widths.__getitem__)] -= 1
    laid = (
        [_shortened(x, width, cells[0]).ljust(width) if left else x.rjust(width) for x in cells]
        for cells, width, left in zip(columns, widths, is_text, strict=True)
    )
    return "\n".join(_GAP.join(row).rstrip() for row in zip(*laid, strict=True))


def as_html(frame: "pd.DataFrame", sortable: bool = False) -> str:
    headings, columns = [], []
    for name, (heading, cells) in zip(frame, _readable(frame).items(), strict=True):
        is_number = frame[name].dtype.kind in "iuf"
        label = f"<button>{html.escape(heading)}</button>" if sortable else html.escape(heading)
        headings.append(f"<th{' class=number' * is_number}>{label}</th>")
        pairs = zip(frame[name], cells, strict=True)
        columns.append([_cell(str(name), x, text, is_number) for x, text in pairs])
    rows = "\n".join(f"<tr>{''.join(row)}</tr>" for row in zip(*columns, strict=True))
    return f"<table><thead><tr>{''.join(headings)}</tr></thead><tbody>{rows}</tbody></table>"


def brief_names(frame: "pd.DataFrame") -> "pd.DataFrame":
    return frame.assign(name=frame["name"].map(first_name)) if "name" in frame else frame


def _cell(column: str, value: Any, text: str, is_number: bool) -> str:
    if not is_number:
        is_long = max(map(len, text.split()), default=0) > _UNBROKEN
        return f"<td{' class=long' * is_long}>{html.escape(text)}</td>"
    bar = f' share" style="--share: {value:.1%}' * (column == "share")
    return f'<td class="number{bar}" data-value="{value}">{html.escape(text)}</td>'


def as_csv(frame: "pd.DataFrame") -> str:
    """A name that a spreadsheet would run as a formula gets an apostrophe before it."""
    if "name" in frame:
        names = [f"'{x}" if x.startswith(FORMULA_STARTS) else x for x in frame["name"]]
        frame = frame.assign(name=names)
    return frame.to_csv(index=False, lineterminator="\n")


def _readable(frame: "pd.DataFrame") -> dict[str, list[str]]:
    """Each column's unit moves from its name into its values."""
    shown = {}
    for name in frame.columns:
        heading, form = _HEADINGS.get(name, name), _FORMATS.get(name, printable)
        if name.endswith(("_s", "_bytes")) and name not in _FORMATS:
            heading, form = (
                name.rpartition("_")[0],
                format_seconds if name[-2:] == "_s" else format_bytes,
            )
        shown[heading] = ["" if _missing(each) else form(each) for each in frame[name]]
    return shown


def _missing(value: object) -> bool:
    return value is None or (isinstance(value, float) and math.isnan(value))


def printable(value: object) -> str:
    """A name from a file mustn't break a line, or steer the terminal."""
    if isinstance(value, float):
        return f"{value:.3g}"
    return "".join(each if each.isprintable() else " " for each in str(value))


def first_name(names: str) -> str:
    """A fused step has many."""
    first, *others = names.split(BETWEEN_NAMES)
    return f"{first} +{len(others)}" if others else first


def short_name(name: str, width: int) -> str:
    """Its numbers go last, since they tell the layers apart."""
    *parts, last = re.split(r"(?<=[/.])(?=\D)", name)
    numbered = [n for n, part in enumerate(parts) if re.search(r"\d", part)]
    spare = [n for n in range(len(parts)) if n not in numbered]
    # Of /layer1/layer1.0/, the second says it all.
    spare += [n for n in numbered[:-1] if parts[n + 1].startswith(parts[n][:-1])]
    for n in (*sorted(spare), *numbered[:0:-1]):
        if len(name) > width:
            parts[n] = "…"
            name = re.sub("…+", "…", "".join([*parts, last]))
    while len(name) > width and (words := list(re.finditer(r"[^\W\d]{2,}", name))):
        end = max(words, key=lambda word: len(word[0])).end()
        name = name[: end - 1] + name[end:]
    return name if len(name) <= width else f"{name[: width - 1]}…"


def _shortened(text: str, width: int, column: str) -> str:
    """A key starts with what says most."""
    if len(text) <= width:
        return text
    if column in ("name", "layer") and re.search(r"\w[/.]\w", text):
        return short_name(text, width)
    head = width - 1 if column == "key" else width // 2
    return f"{text[:head]}…{text[len(text) + head + 1 - width :]}"
