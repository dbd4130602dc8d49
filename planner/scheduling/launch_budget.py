"""Where the host can't dispatch launches as fast as the device runs them, a step's fastest
candidate may not be the program's: one launch less can be worth a slower kernel."""

from collections.abc import Callable, Sequence
from dataclasses import replace

from costmodels import BackendCostModel
from planner.choosing.menus import Choice, Option

_PRICES = (0.3, 1.0)
"""What a launch is charged, in dispatches. The right price lies between none and a whole one."""
_WORTH_HAVING = 1.03


def trimmed(
    choices: Sequence[Choice], order: Sequence[int], model: BackendCostModel
) -> list[Choice]:
    """A step that gives up launches keeps that limit, so that measuring it alone can't undo it.

    If the host still bounds the program, no step may gain a launch.
    """
    if len(choices) < 2:
        return list(choices)
    dispatch_s, gap_s = 1e-9 * model.dispatch_overhead_ns(), 1e-9 * model.launch_gap_ns()
    device_s = dict[int, float]()

    def seconds(option: Option) -> float:
        if id(option) not in device_s:
            device_s[id(option)] = sum(model.launch_cost(work).device_s for work in option.work)
        return device_s[id(option)]

    def mean_launch_s(picks: Sequence[Choice]) -> float:
        launches = sum(len(each.chosen.work) for each in picks)
        return sum(seconds(each.chosen) for each in picks) / max(1, launches)

    def total_s(picks: Sequence[Choice]) -> float:
        return model.predict(
            [work for step in order for work in picks[step].chosen.work]
        ).predicted_s

    if mean_launch_s(choices) > 2 * dispatch_s:
        return list(choices)
    if any(len(choice.chosen.work) > 1 for choice in choices):
        others = [[_at_price(x, price * dispatch_s, seconds) for x in choices] for price in _PRICES]
        least_s, best = min(zip(map(total_s, others), others, strict=True), key=lambda x: x[0])
        if _WORTH_HAVING * least_s < total_s(choices):
            choices = best
    return list(map(_held, choices) if mean_launch_s(choices) + gap_s < dispatch_s else choices)


def _at_price(choice: Choice, price_s: float, seconds: Callable[[Option], float]) -> Choice:
    chosen = choice.chosen
    if len(chosen.work) < 2:
        return choice
    fewer = (
        each
        for each in choice.allowed
        if len(each.work) < len(chosen.work) and each.prediction.source != "uncalibrated"
    )
    best = min((chosen, *fewer), key=lambda each: seconds(each) + price_s * len(each.work))
    return choice if best is chosen else replace(choice, chosen=best, most_launches=len(best.work))


def _held(choice: Choice) -> Choice:
    """A limit that rules nothing out would only keep a decision from serving similar shapes."""
    launches = len(choice.chosen.work)
    binds = any(len(each.work) > launches for each in choice.allowed)
    return replace(choice, most_launches=launches) if binds else choice
