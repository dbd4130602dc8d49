"""Where the host can't dispatch launches as fast as the device runs them, a step's fastest
candidate may not be the program's: one launch less can be worth a slower kernel."""

from collections.abc import Sequence

from costmodels.dispatch import Overheads
from planner.choosing.menus import Choice, Option

_PRICES = (0.3, 1.0)
"""What a launch is charged, in dispatches. The right price lies between none and a whole one."""
_WORTH_HAVING = 1.03


def within_budget(
    choices: list[Choice], order: Sequence[int], overheads: Overheads
) -> list[Choice]:
    """A step that gives up launches keeps that limit, so that no time is spent on measuring others.

    If the host still bounds the program, no step may gain a launch.
    """

    def total_s(picks: Sequence[Choice]) -> float:
        costs = (cost for step in order for cost in picks[step].chosen.expected_costs)
        return overheads.call_s + overheads.stream_s(costs) + overheads.roundtrip_s

    dispatch_s = overheads.dispatch_s
    if len(choices) < 2 or _mean_launch_s(choices) > 2 * dispatch_s:
        return choices
    if any(len(choice.chosen.work) > 1 for choice in choices):
        best = min(([_at_price(x, n * dispatch_s) for x in choices] for n in _PRICES), key=total_s)
        if _WORTH_HAVING * total_s(best) < total_s(choices):
            choices = best
    host_bound = _mean_launch_s(choices) + overheads.between_s < dispatch_s
    return list(map(_held, choices)) if host_bound else choices


def _device_s(option: Option) -> float:
    return sum(cost.device_s for cost in option.expected_costs)


def _mean_launch_s(choices: Sequence[Choice]) -> float:
    launches = sum(len(each.chosen.work) for each in choices)
    return sum(_device_s(each.chosen) for each in choices) / max(1, launches)


def _at_price(choice: Choice, price_s: float) -> Choice:
    chosen = choice.chosen
    if len(chosen.work) < 2:
        return choice
    fewer = (x for x in choice.allowed if len(x.work) < len(chosen.work) and not x.guessed)
    best = min((chosen, *fewer), key=lambda each: _device_s(each) + price_s * len(each.work))
    return choice if best is chosen else choice._replace(chosen=best, most_launches=len(best.work))


def _held(choice: Choice) -> Choice:
    """A limit that rules nothing out would only keep a decision from serving similar shapes."""
    launches = len(choice.chosen.work)
    binds = any(len(each.work) > launches for each in choice.allowed)
    return choice._replace(most_launches=launches) if binds else choice
