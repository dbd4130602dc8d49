"""Why a step has its kernel, in a few lines."""

from collections.abc import Iterator

from planner.choosing.close_calls import chances
from planner.choosing.menus import Choice, Option, fastest
from planner.choosing.places import Place
from planner.common.units import format_seconds
from planner.reporting.text import BETWEEN_NAMES, printable, wrapped
from planner.scheduling.host_steps import Looping
from planner.scheduling.schedule import Schedule


def why(schedule: Schedule, step: int) -> str:
    choice, place = schedule.placed[step]
    problem, chosen = choice.step.problem, choice.chosen
    name = printable(BETWEEN_NAMES.join(choice.step.names))
    lines = [f"Step {step}{f' ({name})' * bool(name)}: {problem.kind} {problem} on {place.info.id}"]
    if isinstance(chosen.candidate, Looping):
        lines.append(f"Its body is planned once: {chosen.name}.")
        for inner in chosen.candidate.body.choices:
            seconds, own = format_seconds(inner.chosen.prediction.predicted_s), inner.step.problem
            lines.append(f"  {own.kind} {own}: {inner.chosen.name}, {seconds} alone")
        return "\n".join(wrapped(line, "    ") for line in lines)
    odds = chances(choice.menu.ranked, place.model)
    others = [each for each in choice.menu.ranked if each.name != chosen.name]
    lines += _described("Chosen", chosen, place, odds)
    if others:
        lines += _described("Runner-up", fastest(others), place, odds)
    return "\n".join(wrapped(line, "    ") for line in (*lines, _decision(choice, bool(others))))


def _described(role: str, option: Option, place: Place, odds: dict[str, float]) -> Iterator[str]:
    seconds, low_s, high_s = map(format_seconds, option.prediction[:3])
    source, bound = option.prediction.source, option.prediction.bound
    chance = f", {odds[option.name]:.0%} likely the fastest" if option.name in odds else ""
    interval = f"{low_s} to {high_s}, {source}"
    yield f"{role}: {option.name}, {seconds} ({interval}), bound by {bound}{chance}"
    for work in option.work:
        waves, *terms = place.model.terms(work)
        latency, throughput, memory = map(format_seconds, terms)
        yield (
            f"  {work.kernel.partition('.')[0]}: latency {latency}, throughput {throughput}, "
            f"memory {memory}; {waves:,} wave{'s' * (waves != 1)}"
        )


def _decision(choice: Choice, has_rivals: bool) -> str:
    menu, chosen = choice.menu, choice.chosen
    if menu.pin:
        return f"The pin {menu.pin!r} decided."
    if not has_rivals:
        return "No other candidate applies."
    if choice.settled_by == "measured":
        return "It was measured against its rivals, and won."
    if choice.settled_by == "cache":
        return "An earlier measurement decided, from the tuning cache."
    if (best := fastest(menu.ranked)).name != chosen.name:
        if choice.most_launches and len(best.work) > choice.most_launches:
            return "The host's dispatch bounds the program, so it took one with fewer launches."
        return "The model decided for the whole program, which gains more by this one."
    if any(x.guessed and x.expected_s < chosen.expected_s for x in menu.ranked):
        return "The model decided. An uncalibrated kernel looks faster, but that is only a guess."
    return "The model decided."
