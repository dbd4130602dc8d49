"""Where a program's time goes, by operation, layer and step, and what bounds each step."""

import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import TYPE_CHECKING, NamedTuple

from costmodels import BackendCostModel
from costmodels.simulation import Span
from kernels_cl.dtypes import arithmetic_of
from planner.choosing.menus import Choice
from planner.choosing.places import Place
from planner.common.units import format_bytes, format_seconds
from planner.reporting.measurements import Recording
from planner.reporting.text import as_text, printable, wrapped
from planner.scheduling.schedule import Schedule

if TYPE_CHECKING:
    import pandas as pd

WAITING = "(between steps)"
_OTHER = "(other)"
_SLOWEST = 10
_MOST_INPUTS = 6
_MOST_LAYERS = 24


class Advice(NamedTuple):
    text: str
    saving: float
    """The share of the time that it would save."""


class Call(NamedTuple):
    """A whole plan's. Steps that are timed alone each wait, so theirs add up to more."""

    schedule: Schedule
    inputs: Mapping[str, tuple[tuple[int, ...], str]]
    """The shape and the type of each array among its arguments."""
    measured_s: float | None = None
    recording: Recording | None = None

    @property
    def seconds(self) -> float:
        return self.measured_s or self.schedule.prediction.predicted_s

    def __str__(self) -> str:
        predicted = format_seconds(self.schedule.prediction.predicted_s)
        return (
            f"A whole call is predicted at {predicted}, and takes {format_seconds(self.seconds)}."
        )


@dataclass(frozen=True, eq=False)
class Breakdown:
    """Of one plan, or of the rows of a workload. Its times are measured, or else predicted."""

    title: str
    parts: "pd.DataFrame"
    """What `parts_of` gives."""
    models: Mapping[str, BackendCostModel]
    call: Call | None
    advisor: Callable[[], Sequence[Advice]] = field(repr=False)

    @property
    def is_measured(self) -> bool:
        return "measured_s" in self.parts

    @property
    def total_s(self) -> float:
        """Steps that overlap can add up to more than the call."""
        return max(float(self.parts["time_s"].sum()), self.call.seconds if self.call else 0.0)

    @property
    def facts(self) -> dict[str, str]:
        facts, seconds = {}, self.call.seconds if self.call else self.total_s
        rates = [f"{self.parts['flops'].sum() / 1e9 / (seconds or 1):,.1f} GFLOP/s"]
        if self.call is None:
            how = "measured" if self.is_measured else "predicted"
            facts["Inputs"] = f"{len(self.parts):,} steps of a workload, each a call of its own"
            facts["Time"] = f"{format_seconds(seconds)} {how} in all"
            memory = f"{format_bytes(self.parts['peak_bytes'].max())} for the largest"
        else:
            schedule, inputs = self.call.schedule, self.call.inputs
            shown = [f"{printable(x)}: {_shape(shape)} {t}" for x, (shape, t) in inputs.items()]
            more = [f"{len(shown) - _MOST_INPUTS} more"] * (len(shown) > _MOST_INPUTS)
            facts["Inputs"] = ", ".join(shown[:_MOST_INPUTS] + more) or "none"
            predicted, low, high = map(format_seconds, schedule.prediction[:3])
            facts["Time"] = f"{format_seconds(seconds)} measured, " * self.is_measured
            facts["Time"] += (
                f"{predicted} predicted ({low} to {high}, {schedule.prediction.source})"
            )
            items = next((shape[0] for shape, _ in inputs.values() if shape), 1)
            rates.insert(0, f"{items / (seconds or 1):,.1f} items/s")
            memory = f"{format_bytes(schedule.memory.peak_bytes)} at its peak"
        devices = " and ".join(str(model.info()) for model in self.models.values())
        return facts | {"Throughput": ", ".join(rates), "Memory": memory, "Device": devices}

    @cached_property
    def advice(self) -> list[Advice]:
        lost = self.parts[self.parts["loss"] > 0] if "loss" in self.parts else self.parts[:0]
        found = list(self.advisor())
        for row in lost.to_dict("records"):
            saving = row["time_s"] * row["loss"] / (1 + row["loss"]) / self.total_s
            where = f"step {row['step']}" if self.call else printable(row.get("name") or row["key"])
            if saving >= 0.01:
                text = (
                    f"Pinning {where} to {row['best_kernel']} would save {saving:.0%}, as measured."
                )
                found.append(Advice(text, saving))
        return sorted(found, key=lambda each: -each.saving)

    def by(self, column: str) -> "pd.DataFrame":
        """Operations come slowest first, and layers in the order in which they run."""
        groups = self.parts.sort_values("start_s", kind="stable").groupby(column, sort=False)
        table = groups.agg(steps=("op", "size"), time_s=("time_s", "sum"), flops=("flops", "sum"))
        if column == "op":
            table = table.sort_values("time_s", ascending=False)
        if len(table) and (idle_s := self.total_s - table["time_s"].sum()) > self.total_s / 1000:
            table.loc[WAITING] = 0, idle_s, 0.0
        rates = (table.pop("flops") / table["time_s"] / 1e9).where(lambda rate: rate > 0)
        table = table.assign(share=table["time_s"] / self.total_s, gflops=rates)
        return table.astype({"steps": int}).reset_index()

    @property
    def slowest(self) -> "pd.DataFrame":
        rows = self.parts.nlargest(_SLOWEST, "time_s")
        columns = ["step", "name", "op", "key", "kernel", "time_s", "share", "bound", "of_bound"]
        return rows.assign(share=rows["time_s"] / self.total_s).filter(columns)

    @property
    def tables(self) -> dict[str, "pd.DataFrame"]:
        """For people, under their headings."""
        tables = {"By operation": self.by("op")}
        if self.parts["layer"].nunique() > 1:
            tables["By layer"] = self.by("layer")
        slowest = self.slowest.drop(columns=[] if self.call else ["step"])
        return tables | {"Slowest steps": slowest}

    @property
    def advice_lines(self) -> list[str]:
        return [each.text for each in self.advice] or ["No alternative that was priced saves much."]

    def __str__(self) -> str:
        lines = [wrapped(f"{name:<12}{text}", " " * 12) for name, text in self.facts.items()]
        sections = ["\n".join(lines)]
        for heading, table in self.tables.items() if len(self.parts) else ():
            if len(table) > _MOST_LAYERS:
                heading += f", the slowest {_MOST_LAYERS} of {len(table)}"
                table = table.nlargest(_MOST_LAYERS, "time_s").sort_index()
            narrow = table.drop(columns=["op", "kernel"] * ("name" in table))
            sections.append(f"{heading}\n{as_text(narrow)}")
        advice = (wrapped(f"- {line}", "  ") for line in self.advice_lines)
        return "\n\n".join([*sections, "\n".join(["Advice", *advice])])


def parts_of(
    steps: "pd.DataFrame",
    schedule: Schedule,
    call: Call | None,
    layers: Mapping[str, str],
) -> "pd.DataFrame":
    """A table of steps, with what each takes within the call, or as a call of its own."""
    alone_s = steps["measured_s" if "measured_s" in steps else "predicted_s"]
    spans = call and (call.recording or schedule.timeline()).spans
    own = [spans[n] if spans else Span(0.0, seconds) for n, seconds in enumerate(alone_s)]
    least_s = call.recording.least_s if call and call.recording else {}
    times_s = [max(least_s.get(n, x.end_s - x.start_s), 1e-9) for n, x in enumerate(own)]
    rows = zip(schedule.placed, times_s, alone_s, strict=True)
    named = (step.names[0] if step.names else "" for step in schedule.program.steps)
    return steps.assign(
        start_s=[span.start_s for span in own],
        time_s=times_s,
        of_bound=[min(1.0, _nearness(*placed, *seconds)) for placed, *seconds in rows],
        flops=[float(choice.step.problem.flops) for choice in schedule.choices],
        size_bytes=[choice.step.problem.unique_bytes for choice in schedule.choices],
        layer=[layers.get(name) or layer_of(name.split("/")[:-1], "/") for name in named],
        peak_bytes=schedule.memory.peak_bytes,
    )


def layer_of(scopes: Sequence[str], separator: str = "") -> str:
    """The outermost that has a number, or else the outermost. With a separator, each scope is
    named within the one before it."""
    named = [n for n, scope in enumerate(scopes) if scope]
    if not named:
        return _OTHER
    last = next((n for n in named if re.search(r"\d", scopes[n])), named[0])
    return separator.join(scopes[: last + 1]) if separator else scopes[last]


def _nearness(choice: Choice, place: Place, time_s: float, alone_s: float) -> float:
    """The time that its bound alone would take, over its own."""
    problem, work, model = choice.step.problem, choice.chosen.work, place.model
    bound = choice.chosen.prediction.bound
    if bound == "dispatch":
        idle = [cost._replace(device_s=0.0) for cost in choice.chosen.costs]
        return place.overheads.call(idle).predicted_s / alone_s
    if bound == "compute":
        # Padding is no part of the bound. Winograd and tensor cores have one of their own.
        seconds = 1e-9 * sum(each.flops / model.ceiling_gflops(each.arithmetic) for each in work)
        plain_s = 1e-9 * problem.flops / model.ceiling_gflops(arithmetic_of(problem.dtype))
        return min(seconds, plain_s) / time_s
    if bound == "memory":
        return 1e-9 * problem.unique_bytes / model.bandwidth(problem.unique_bytes) / time_s
    return choice.chosen.costs[0].device_s / time_s


def _shape(shape: Sequence[int]) -> str:
    return "×".join(map(str, shape)) or "scalar"
