"""The figures of reports and sweeps. What a user has named is drawn as it is, never as maths."""

import itertools
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd
from matplotlib import colormaps
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.patches import Patch
from matplotlib.ticker import EngFormatter, FuncFormatter, LogLocator, NullFormatter, NullLocator

from costmodels import BackendCostModel
from costmodels.simulation import Span
from kernels_cl.registry import operations
from planner.common.units import format_bytes, format_seconds
from planner.reporting.breakdown import Breakdown, Call
from planner.reporting.text import first_name, printable, short_name

_Models = Mapping[str, BackendCostModel]
_SECONDS = FuncFormatter(lambda value, _: format_seconds(value))
_BYTES = FuncFormatter(lambda value, _: format_bytes(value))
_MARKERS, _LINES = "os^Dvx+*<>", ("-", "--", ":")
_BUILT_IN = (
    "matmul",
    "conv2d",
    "reduce",
    "elementwise",
    "pool2d",
    "conv_transpose2d",
    "attention",
    "transfer",
)
_LATENCY = (
    "Latency, with its 90% interval. A ring is measured, and at a diamond a strategy changes."
)
_IN_A_BAR: dict[str, Any] = {"ha": "center", "va": "center", "size": 8, "color": "white"}
_NAMED, _NAME_WIDTH = 3, 36


def of_program(breakdown: Breakdown) -> Iterator[tuple[str, Figure]]:
    """Each with its caption. A colour is an operation, in all of them."""
    parts, models = breakdown.parts, breakdown.models
    parts = parts.assign(
        gflops=parts["flops"] / parts["time_s"] / 1e9,
        gb_per_s=parts["size_bytes"] / parts["time_s"] / 1e9,
        intensity=parts["flops"] / parts["size_bytes"],
    )
    how, computing = "measured" if breakdown.is_measured else "predicted", parts[parts["flops"] > 0]
    if breakdown.call is not None:
        yield "The timeline of a call, by queue", _timeline(breakdown.call, parts)
    if len(computing):
        caption = f"Roofline: each step's {how} speed against the device's limits"
        yield caption, _roofline(computing, models)
    yield "Bandwidth by working set: the calibrated curve, and each step", _bandwidth(parts, models)
    if len(computing):
        yield "Which strategy was chosen where", _strategies(computing)


def curves(frame: pd.DataFrame, size: str, others: Sequence[str]) -> Iterator[tuple[str, Figure]]:
    """Of a sweep along `size`, with a line for each device and each value of the other sizes."""
    named = ([f"{name}={value}" for value in frame[name]] for name in others)
    frame = frame.assign(
        line=[", ".join(each) for each in zip(frame["device"], *named, strict=True)]
    )
    colours = _colours(frame["line"])
    for caption, column, form in (
        (_LATENCY, "predicted_s", _SECONDS),
        ("Throughput, in items a second", "items_per_s", EngFormatter()),
        ("Peak memory. A cross doesn't fit.", "peak_bytes", _BYTES),
    ):
        figure, axes = _log_axes("", "")
        axes.set_xlabel(size, parse_math=False)
        handles = []
        for line, own in frame[frame[size] > 0].sort_values(size).groupby("line", sort=False):
            x, y, colour = own[size], own[column].astype(float), colours[line]
            handles += axes.plot(x, y.where(own["fits"]), ".-", color=colour, label=line)
            axes.plot(x, y.mask(own["fits"]), "x", color=colour)
            if column == "predicted_s":
                axes.fill_between(x, own["low_s"], own["high_s"], color=colour, alpha=0.15)
                axes.plot(x, own.get("measured_s", y * np.nan), "o", color=colour, fillstyle="none")
                axes.plot(x, y.where(own["changes"].notna()), "D", color=colour, markersize=5)
        axes.set_xscale("log", base=2, subs=[])
        axes.xaxis.set_major_formatter(FuncFormatter(lambda value, _: f"{value:,.0f}"))
        axes.yaxis.set_major_locator(
            LogLocator(4 if form is _BYTES else 10, (1,) if form is _BYTES else (1, 3))
        )
        axes.yaxis.set_major_formatter(form)
        legend = axes.legend(handles, [""] * len(handles), fontsize="small", framealpha=0.7)
        for text, handle in zip(legend.get_texts(), handles, strict=True):
            text.set(text=handle.get_label(), parse_math=False)
        yield caption, figure


def _colours(names: "pd.Series[Any]") -> dict[Any, Any]:
    distinct = sorted(set(names))
    palette = colormaps["tab10" if len(distinct) <= 10 else "tab20"]
    return {name: palette(index % 20) for index, name in enumerate(distinct)}


def _log_axes(x: str, y: str) -> tuple[Figure, Axes]:
    figure = Figure((6, 4.8), layout="constrained")
    axes = figure.add_subplot(xlabel=x, ylabel=y, xscale="log", yscale="log")
    axes.grid(alpha=0.25)
    for axis in (axes.xaxis, axes.yaxis):
        axis.set_minor_formatter(NullFormatter())
    return figure, axes


def _finished(figure: Figure, axes: Axes) -> Figure:
    """Each axis shows two powers of ten at least, so that it has labels."""
    for limits in (axes.set_xlim, axes.set_ylim):
        low, high = limits()
        if high < 100 * low:
            limits(np.sqrt(low * high) / 10, np.sqrt(low * high) * 10)
    legend = figure.legend(fontsize="small", loc="outside lower center", ncols=3, frameon=False)
    for text in legend.get_texts():
        text.set_parse_math(False)
    return figure


def _colour_of(op: str) -> Any:
    """The same on every page, for an operation that is built in."""
    names = [*_BUILT_IN, *(each.name for each in operations() if each.is_from_outside)]
    index = names.index(op)
    return colormaps["tab10"](index) if index < 10 else colormaps["tab20b"]((index - 10) * 3 % 20)


def _dots(axes: Axes, steps: pd.DataFrame, x: str, y: str) -> None:
    for op, own in steps.groupby("op"):
        axes.plot(own[x], own[y], "o", markersize=4, alpha=0.8, color=_colour_of(str(op)), label=op)


def _named(figure: Figure, steps: pd.DataFrame, x: str, y: str) -> Figure:
    """The slowest steps get their names, each in a row of its own, so that none is covered."""
    (axes,) = figure.axes
    slowest = steps.nlargest(_NAMED, "time_s") if "time_s" in steps else steps[:0]
    low, high = axes.get_ylim()
    axes.set_ylim(low, high * (high / low) ** (0.07 * len(slowest)))
    left, right = axes.get_xlim()
    leftwards = slowest[x].min() * slowest[x].max() > left * right
    for line, row in enumerate(slowest.sort_values(x, ascending=not leftwards).to_dict("records")):
        name = first_name(row.get("name", "")) or f"{row['op']} {row['key']}"
        across = axes.transLimits.transform(np.log10([row[x], row[y]]))[0]
        ends_here = across > (0.35 if leftwards else 0.65)
        axes.annotate(
            short_name(printable(name), _NAME_WIDTH),
            (row[x], row[y]),
            (across, 0.96 - 0.052 * line),
            textcoords="axes fraction",
            ha="right" if ends_here else "left",
            va="center",
            fontsize="small",
            parse_math=False,
            in_layout=False,
            arrowprops={"arrowstyle": "-", "color": "0.6", "lw": 0.6, "relpos": (ends_here, 0)},
        )
    return figure


def predictions(steps: pd.DataFrame) -> Figure:
    figure, axes = _log_axes("measured", "predicted")
    lines = list(map(_colour_of, steps["op"]))
    axes.vlines(steps["measured_s"], steps["low_s"], steps["high_s"], lines, alpha=0.35)
    _dots(axes, steps, "measured_s", "predicted_s")
    times = steps[["measured_s", "predicted_s"]].to_numpy()
    axes.axline((times.min(),) * 2, (2 * times.min(),) * 2, color="0.25", linewidth=1)
    for axis in (axes.xaxis, axes.yaxis):
        axis.set_major_formatter(_SECONDS)
    return _named(_finished(figure, axes), steps, "measured_s", "predicted_s")


def _roofline(steps: pd.DataFrame, models: _Models) -> Figure:
    figure, axes = _log_axes("FLOP for each byte", "GFLOP/s")
    for (device, model), style in zip(models.items(), itertools.cycle(_LINES)):
        peak, rate = model.ceiling_gflops("float32"), model.memory_bw()
        known = [*steps["intensity"], peak / rate]
        x = np.array([min(known) / 2, peak / rate, max(known) * 2])
        label = f"{device}: {peak:,.0f} GFLOP/s in float32, {rate:,.0f} GB/s"
        axes.plot(x, np.minimum(peak, rate * x), style, color="0.25", label=label)
    _dots(axes, steps, "intensity", "gflops")
    return _named(_finished(figure, axes), steps, "intensity", "gflops")


def _bandwidth(steps: pd.DataFrame, models: _Models) -> Figure:
    figure, axes = _log_axes("working set", "GB/s")
    sizes = steps["size_bytes"]
    x = np.geomspace(min(2**20, max(1, sizes.min())), max(2**29, sizes.max()), 200)
    for (device, model), style in zip(models.items(), itertools.cycle(_LINES)):
        axes.plot(x, list(map(model.bandwidth, x)), style, color="0.25", label=device)
    _dots(axes, steps, "size_bytes", "gb_per_s")
    axes.xaxis.set_major_locator(LogLocator(8))
    axes.xaxis.set_minor_locator(NullLocator())
    axes.xaxis.set_major_formatter(_BYTES)
    return _named(_finished(figure, axes), steps, "size_bytes", "gb_per_s")


def _strategies(steps: pd.DataFrame) -> Figure:
    figure, axes = _log_axes("FLOP", "FLOP for each byte")
    for op, alike in steps.groupby("op"):
        for (strategy, own), marker in zip(alike.groupby("strategy"), itertools.cycle(_MARKERS)):
            style = {
                "color": _colour_of(str(op)),
                "label": f"{op}: {strategy}",
                "fillstyle": "none",
            }
            axes.plot(own["flops"], own["intensity"], marker, **style)
    return _named(_finished(figure, axes), steps, "flops", "intensity")


def _timeline(call: Call, parts: pd.DataFrame) -> Figure:
    schedule, ops, lanes = call.schedule, parts["op"].tolist(), dict[str, dict[int, Span]]()
    kinds = {"predicted": schedule.timeline().spans}
    kinds |= {"measured": call.recording.spans} if call.recording else {}
    for task in sorted(schedule.tasks, key=lambda task: (task.place, task.queue)):
        for kind, spans in kinds.items():
            lane = f"{schedule.places[task.place].info.id} queue {task.queue}, {kind}"
            lanes.setdefault(lane, {})[task.step] = spans[task.step]
    figure = Figure((12, 1.3 + 0.45 * len(lanes)), layout="constrained")
    axes = figure.add_subplot(xlabel="from the start of the call")
    for row, own in enumerate(lanes.values()):
        bars = [(span.start_s, span.end_s - span.start_s) for span in own.values()]
        fills = [_colour_of(ops[step]) for step in own]
        axes.broken_barh(bars, (row - 0.4, 0.8), facecolors=fills, edgecolor="white", linewidth=0.4)
        end_s = max(span.end_s for spans in kinds.values() for span in spans.values())
        for step, (start_s, seconds) in zip(own, bars, strict=True):
            if seconds > end_s / 300 * (2 + 2 * len(str(step))):
                axes.text(start_s + seconds / 2, row, str(step), **_IN_A_BAR)
    axes.set_yticks(range(len(lanes)), list(lanes), parse_math=False)
    axes.set_xlim(left=0)
    axes.invert_yaxis()
    axes.xaxis.set_major_formatter(_SECONDS)
    handles = [Patch(color=_colour_of(op), label=op) for op in sorted(set(ops))]
    figure.legend(handles=handles, loc="outside upper center", ncols=8, frameon=False)
    return figure
