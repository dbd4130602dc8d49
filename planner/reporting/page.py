"""A program or a sweep as one HTML page. It loads nothing, and runs only its own sorting."""

import base64
import hashlib
import html
import importlib.util
import io
import warnings
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from costmodels import PlannerError
from planner.reporting.breakdown import Breakdown
from planner.reporting.text import as_html, brief_names, printable

if TYPE_CHECKING:
    import pandas as pd
    from matplotlib.figure import Figure

_BOUNDS = (
    "“Of bound” is the time that the bound alone would take, over the step's own: its FLOPs at the "
    "device's peak, its bytes at the bandwidth, or its empty launches."
)


def require_matplotlib() -> None:
    if importlib.util.find_spec("matplotlib") is None:
        raise PlannerError(
            "A page of pictures needs matplotlib, which is the extra clplan[plot]. "
            "Install it with `pip install matplotlib`."
        )


def program_page(
    breakdown: Breakdown,
    steps: "pd.DataFrame",
    grades: Sequence[str] = (),
    reasons: Sequence[str] = (),
) -> str:
    """`grades` are the parts on predicted against measured, and `reasons` are texts of `why`."""
    require_matplotlib()
    from planner.reporting import pictures

    facts = (f"<dt>{x}</dt><dd>{_text(text)}</dd>" for x, text in breakdown.facts.items())
    parts = [f"<dl>{''.join(facts)}</dl>"]
    if len(steps):
        *shares, slowest = (table(x, brief_names(rows)) for x, rows in breakdown.tables.items())
        advice = "".join(f"<li>{_text(line)}</li>" for line in breakdown.advice_lines)
        parts += ["<h2>Where the time goes</h2>", _columns(shares), slowest, paragraphs([_BOUNDS])]
        parts += [f"<h2>Advice</h2><ul>{advice}</ul>", "<h2>The steps in pictures</h2>"]
        parts.append(figures(pictures.of_program(breakdown)))
        if grades:
            drawn = _figure("With 90% intervals", pictures.predictions(breakdown.parts))
            notes, *others = grades
            parts += [
                "<h2>Predicted against measured</h2>",
                _columns([drawn, f"<div>{notes}</div>"]),
            ]
            parts += others
        parts += ["<h2>Steps</h2>", table("", steps)]
        parts += ["<h2>Why</h2>"] * bool(reasons) + [
            f"<pre>{html.escape(x)}</pre>" for x in reasons
        ]
    return page(breakdown.title, parts)


def page(title: str, parts: Sequence[str]) -> str:
    """`parts` are HTML. The policy lets no script run but the one that sorts."""
    style, script = (Path(__file__).with_suffix(x).read_text("utf-8") for x in (".css", ".js"))
    digest = base64.b64encode(hashlib.sha256(script.encode()).digest()).decode()
    policy = f"img-src data:; style-src 'unsafe-inline'; script-src 'sha256-{digest}'"
    return "\n".join(
        [
            '<!doctype html><html lang="en"><meta charset="utf-8">',
            f"<meta http-equiv=Content-Security-Policy content=\"default-src 'none'; {policy}\">",
            '<meta name="viewport" content="width=device-width, initial-scale=1">',
            f"<title>{_text(title)}</title><style>{style}</style>",
            f"<h1>{_text(title)}</h1>",
            *parts,
            f"<script>{script}</script></html>\n",
        ]
    )


def paragraphs(texts: Iterable[str]) -> str:
    return "".join(f"<p>{_text(text)}</p>" for text in texts)


def table(heading: str, frame: "pd.DataFrame") -> str:
    shown = f"<h3>{heading}</h3>" * bool(heading)
    return f'<section>{shown}<div class="table">{as_html(frame, sortable=True)}</div></section>'


def figures(drawn: Iterable[tuple[str, "Figure"]]) -> str:
    return _columns(_figure(*each) for each in drawn)


def _columns(parts: Iterable[str]) -> str:
    return "\n".join(['<div class="columns">', *parts, "</div>"])


def _figure(caption: str, figure: "Figure") -> str:
    from matplotlib import rc_context

    data = io.BytesIO()
    # The browser sets the text, so it has glyphs that matplotlib's font lacks.
    with rc_context({"svg.fonttype": "none"}), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing")
        figure.savefig(data, format="svg", metadata={"Date": None, "Creator": None})
    source = f"data:image/svg+xml;base64,{base64.b64encode(data.getvalue()).decode()}"
    wide = ' class="wide"' * bool(figure.get_figwidth() > 2 * figure.get_figheight())
    image = f'<img alt="{_text(caption)}" src="{source}">'
    return f"<figure{wide}><figcaption>{_text(caption)}</figcaption>{image}</figure>"


def _text(text: str) -> str:
    return html.escape(printable(text))
