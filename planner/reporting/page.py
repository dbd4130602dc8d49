"""A report or a sweep as one HTML page, which loads nothing and runs nothing."""

import base64
import html
import importlib.util
import io
from collections.abc import Iterable, Mapping, Sequence
from typing import TYPE_CHECKING

from costmodels import BackendCostModel, PlannerError
from planner.reporting.text import as_html
from planner.scheduling.schedule import Schedule

if TYPE_CHECKING:
    import pandas as pd
    from matplotlib.figure import Figure

_STYLE = """
body { font: 15px/1.45 system-ui, sans-serif; color: #222; background: #fff;
       max-width: 1200px; margin: 2em auto; padding: 0 1em; }
.pictures { display: grid; gap: 1.5em;
            grid-template-columns: repeat(auto-fit, minmax(min(100%, 460px), 1fr)); }
figure { margin: 0; } figure.wide { grid-column: 1 / -1; } figcaption { font-weight: 600; }
img { width: 100%; } .table { overflow-x: auto; }
table { border-collapse: collapse; font-size: 13px; font-variant-numeric: tabular-nums; }
th, td { padding: 2px 14px 2px 0; border-bottom: 1px solid #ddd; white-space: nowrap; }
td { max-width: 30em; overflow: hidden; text-overflow: ellipsis; } td:hover { white-space: normal; }
"""
_LEGEND = (
    "In the summary, error and p90 are the median and the 90th percentile of the predictions' "
    "errors, held is how often the 90% interval did, and model, measured and cache say what "
    "decided."
)


def require_matplotlib() -> None:
    if importlib.util.find_spec("matplotlib") is None:
        raise PlannerError(
            "A page of pictures needs matplotlib, which is the extra clplan[plot]. "
            "Install it with `pip install matplotlib`."
        )


def report_page(
    title: str,
    notes: Sequence[str],
    tables: Mapping[str, "pd.DataFrame"],
    steps: "pd.DataFrame",
    models: Mapping[str, BackendCostModel],
    schedule: Schedule | None,
) -> str:
    """The pictures come after the first table."""
    require_matplotlib()
    from planner.reporting.pictures import pictures

    drawn = pictures(steps, models, schedule) if len(steps) else ()
    first, *rest = (table(name, frame) for name, frame in tables.items())
    return page(title, notes, [f"{first}<p>{_LEGEND}</p>", figures(drawn), *rest])


def page(title: str, notes: Sequence[str], parts: Sequence[str]) -> str:
    """`parts` are HTML."""
    return "\n".join(
        [
            '<!doctype html><html lang="en"><meta charset="utf-8">',
            '<meta name="viewport" content="width=device-width, initial-scale=1">',
            f"<title>{html.escape(title)}</title><style>{_STYLE}</style>",
            f"<h1>{html.escape(title)}</h1>",
            *(f"<p>{html.escape(note)}</p>" for note in notes),
            *parts,
            "</html>\n",
        ]
    )


def table(heading: str, frame: "pd.DataFrame") -> str:
    return f'<h2>{heading}</h2><div class="table">{as_html(frame)}</div>'


def figures(drawn: Iterable[tuple[str, "Figure"]]) -> str:
    return "\n".join(['<div class="pictures">', *(_figure(*each) for each in drawn), "</div>"])


def _figure(caption: str, figure: "Figure") -> str:
    data = io.BytesIO()
    figure.savefig(data, format="svg", metadata={"Date": None, "Creator": None})
    source = f"data:image/svg+xml;base64,{base64.b64encode(data.getvalue()).decode()}"
    wide = ' class="wide"' * bool(figure.get_figwidth() > 2 * figure.get_figheight())
    image = f'<img alt="{caption}" src="{source}">'
    return f"<figure{wide}><figcaption>{caption}</figcaption>{image}</figure>"
