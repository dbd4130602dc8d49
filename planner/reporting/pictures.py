"""The figures of reports and sweeps. What a user has named is drawn as it is, never as maths."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd
from matplotlib import colormaps
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.patches import Patch
from matplotlib.ticker import EngFormatter, FuncFormatter, LogLocator, NullFormatter

from costmodels import BackendCostModel
from planner.common.units import format_bytes, format_seconds
from planner.scheduling.schedule import Schedule

_Models = Mapping[str, BackendCostModel]
_SECONDS = FuncFormatter(lambda value, _: format_seconds(value))
_BYTES = FuncFormatter(lambda value, _: format_bytes(value))
_MARKERS = "os^Dv"


def pictures(
    steps: pd.DataFrame, models: _Models, schedule: Schedule | None
) -> Iterator[tuple[str, Figure]]:
    """Each with its caption."""
    steps = steps.assign(
        flops=1e9 * steps["gflops"] * steps["measured_s"],
        size=1e9 * steps["gb_per_s"] * steps["measured_s"],
        intensity=steps["gflops"] / steps["gb_per_s"],
    )
    colours = _colours(steps["op"])
    yield "Predicted against measured, with 90% intervals", predictions(steps)
    computing = steps[steps["flops"] > 0]
    if len(computing):
        yield (
            "Roofline: each step's speed against the device's limits",
            _roofline(computing, models, colours),
        )
    yield (
        "Bandwidth by working set: the calibrated curve, and each step",
        _bandwidth(steps, models, colours),
    )
    if len(computing):
        yield "Which strategy was chosen where", _strategies(computing)
    if schedule is not None:
        yield "The predicted schedule, by queue", _queues(schedule, colours)


def curves(frame: pd.DataFrame, size: str, others: Sequence[str]) -> Iterator[tuple[str, Figure]]:
    """Of a sweep along `size`, with a line for each device and each value of the other sizes."""
    named = ([f"{name}={value}" for value in frame[name]] for name in others)
    frame = frame.assign(
        line=[", ".join(each) for each in zip(frame["device"], *named, strict=True)]
    )
    colours = _colours(frame["line"])
    for caption, column, form in (
        ("Latency, with its 90% interval. A ring is a measurement.", "predicted_s", _SECONDS),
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
    figure = Figure((6, 4.4), layout="constrained")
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
    axes.legend(fontsize="small", framealpha=0.7)
    return figure


def _dots(axes: Axes, steps: pd.DataFrame, x: str, y: str, colours: Mapping[Any, Any]) -> None:
    for op, own in steps.groupby("op"):
        axes.plot(own[x], own[y], "o", markersize=4, alpha=0.8, color=colours[op], label=op)


def predictions(steps: pd.DataFrame) -> Figure:
    (figure, axes), colours = _log_axes("measured", "predicted"), _colours(steps["op"])
    lines = [colours[op] for op in steps["op"]]
    axes.vlines(steps["measured_s"], steps["low_s"], steps["high_s"], lines, alpha=0.35)
    _dots(axes, steps, "measured_s", "predicted_s", colours)
    times = steps[["measured_s", "predicted_s"]].to_numpy()
    axes.axline((times.min(),) * 2, (2 * times.min(),) * 2, color="grey", linewidth=1)
    for axis in (axes.xaxis, axes.yaxis):
        axis.set_major_formatter(_SECONDS)
    return _finished(figure, axes)


def _roofline(steps: pd.DataFrame, models: _Models, colours: Mapping[Any, Any]) -> Figure:
    figure, axes = _log_axes("FLOP for each byte", "GFLOP/s")
    for device, model in models.items():
        peak, rate = model.ceiling_gflops("float32"), model.memory_bw()
        known = [*steps["intensity"], peak / rate]
        x = np.array([min(known) / 2, peak / rate, max(known) * 2])
        label = f"{device}: {peak:,.0f} GFLOP/s, {rate:,.0f} GB/s"
        axes.plot(x, np.minimum(peak, rate * x), color="0.25", label=label)
    _dots(axes, steps, "intensity", "gflops", colours)
    return _finished(figure, axes)


def _bandwidth(steps: pd.DataFrame, models: _Models, colours: Mapping[Any, Any]) -> Figure:
    figure, axes = _log_axes("working set", "GB/s")
    sizes = np.geomspace(min(2**20, steps["size"].min()), max(2**29, steps["size"].max()), 200)
    for device, model in models.items():
        axes.plot(sizes, list(map(model.bandwidth, sizes)), color="0.25", label=device)
    _dots(axes, steps, "size", "gb_per_s", colours)
    axes.set_xscale("log", base=8, subs=[])
    axes.xaxis.set_major_formatter(_BYTES)
    return _finished(figure, axes)


def _strategies(steps: pd.DataFrame) -> Figure:
    figure, axes = _log_axes("FLOP", "FLOP for each byte")
    labels = steps["op"] + ": " + steps["strategy"]
    colours, ops = _colours(labels), sorted(set(steps["op"]))
    for label, own in steps.groupby(labels):
        marker = _MARKERS[ops.index(own["op"].iloc[0]) % len(_MARKERS)]
        axes.plot(
            own["flops"], own["intensity"], marker, alpha=0.8, color=colours[label], label=label
        )
    return _finished(figure, axes)


def _queues(schedule: Schedule, colours: Mapping[Any, Any]) -> Figure:
    spans = schedule.timeline().spans
    lanes = sorted({(task.place, task.queue) for task in schedule.tasks})
    figure = Figure((12, 1.3 + 0.45 * len(lanes)), layout="constrained")
    axes = figure.add_subplot(xlabel="from the start of the call")
    for row, lane in enumerate(lanes):
        own = [task.step for task in schedule.tasks if (task.place, task.queue) == lane]
        bars = [(spans[step].start_s, spans[step].end_s - spans[step].start_s) for step in own]
        fills = [colours[schedule.program.steps[step].problem.kind] for step in own]
        axes.broken_barh(bars, (row - 0.4, 0.8), facecolors=fills, edgecolor="white", linewidth=0.4)
    names = [f"{schedule.places[place].info.id} queue {queue}" for place, queue in lanes]
    axes.set_yticks(range(len(lanes)), names)
    axes.set_xlim(left=0)
    axes.invert_yaxis()
    axes.xaxis.set_major_formatter(_SECONDS)
    handles = [Patch(color=colour, label=op) for op, colour in colours.items()]
    figure.legend(handles=handles, loc="outside upper center", ncols=len(handles), frameon=False)
    return figure
