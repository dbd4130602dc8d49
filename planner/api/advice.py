"""What would make a program faster. The model prices each alternative by planning it."""

import contextlib
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from typing import NamedTuple

from calibration.machines import bundled
from costmodels import PlannerError
from kernels_cl.host import HOST
from planner.api.pipeline import Setting
from planner.api.sources import Source
from planner.choosing.places import Place, places_of
from planner.common.units import format_bytes, format_seconds
from planner.reporting.breakdown import Advice
from planner.reporting.current import current
from planner.scheduling.schedule import Schedule

Larger = Callable[[int], Source | None]
"""A program with so many times the items in a call, if that is open to it."""

_WORTH_SAYING = 0.03
_MORE_ITEMS = 8


class Program(NamedTuple):
    source: Source
    setting: Setting
    home: Place


def advice_for(programs: Sequence[Program], larger: Larger | None) -> list[Advice]:
    """For one program, or for all the rows of a workload together."""
    try:
        now = [_planned(each) for each in programs]
    except PlannerError:  # A loaded plan's pins may need a pass that wasn't saved.
        return []
    now_s, found = sum(each.prediction.predicted_s for each in now), []
    moved_s = sum(x.boundary_s(own.setting.on_host) for x, own in zip(now, programs, strict=True))

    def say(text: str, before_s: float, after_s: float, more: str = "") -> None:
        if (saving := 1 - after_s / before_s) >= _WORTH_SAYING:
            times = f"{format_seconds(after_s)} in place of {format_seconds(before_s)}"
            found.append(Advice(f"{text} would save {saving:.0%}: {times}{more}.", saving))

    for text, change in _options(programs[0]):
        with contextlib.suppress(PlannerError):
            others = (_planned(change(each)) for each in programs)
            say(text, now_s, sum(each.prediction.predicted_s for each in others))
    for place in _other_places(programs[0].home):
        with contextlib.suppress(PlannerError):
            moved = [
                _planned(_with(x._replace(home=place), pins={}, spread=False)) for x in programs
            ]
            if all(each.prediction.source != "uncalibrated" for each in moved):
                pairs = zip(moved, programs, strict=True)
                total_s = sum(
                    x.prediction.predicted_s + x.boundary_s(y.setting.on_host) for x, y in pairs
                )
                say(f"Running on {place.info}", now_s + moved_s, total_s, ", with any transfers")
    if programs[0].home.info.kind != HOST:
        text = "Keeping arguments and results on the device, with plan.put,"
        say(text, now_s + moved_s, now_s)
    with contextlib.suppress(Exception):  # The user's function may refuse that size in any way.
        if larger and (source := larger(_MORE_ITEMS)):
            batch = _planned(programs[0]._replace(source=source))
            seconds, memory = batch.prediction.predicted_s, format_bytes(batch.memory.peak_bytes)
            more = f" for these items, in calls of {format_seconds(seconds)} that need {memory}"
            say(f"{_MORE_ITEMS} times the batch", now_s, seconds / _MORE_ITEMS, more)
    return found


def _options(program: Program) -> Iterator[tuple[str, Callable[[Program], Program]]]:
    options = program.setting.options
    if options.precision == "fp32" and program.home.info.tensor_cores:
        yield "TF32, which rounds factors to 11 bits,", lambda x: _with(x, precision="tf32")
    if options.pins:
        yield "Dropping the pins", lambda x: _with(x, pins={})
    if options.memory_limit is not None:
        yield "Lifting the memory limit", lambda x: _with(x, memory_limit=None)


def _other_places(home: Place) -> Iterator[Place]:
    """This machine's, and for one who has no GPU, the bundled ones."""
    here: list[Place] = []
    with contextlib.suppress(PlannerError):
        here = places_of("auto") if home.is_here else []
    yield from (each for each in here if each.info != home.info)
    if all(each.info.kind != "gpu" for each in (home, *here)):
        yield from places_of(list(bundled()))


def _with(program: Program, **changes: object) -> Program:
    options = replace(program.setting.options, **changes)  # type: ignore[arg-type]
    return program._replace(setting=program.setting._replace(options=options))


def _planned(program: Program) -> Schedule:
    source, setting, home = _with(program, effort="estimate")
    assert source.graph is not None, "a report's sizes are fixed"
    pipeline = setting.at(home)._replace(shares=False).pipeline()
    return current(pipeline.estimated(source.graph)[0].schedule)
