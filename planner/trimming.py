"""Where the host can't dispatch launches as fast as the device runs them, a step's fastest
candidate may not be the program's: one launch less can be worth a slower kernel."""

from collections.abc import Sequence
from dataclasses import replace

from costmodels import BackendCostModel
from planner.selection import Choice, Option

_PRICES = (0.3, 1.0)
"""What a launch is charged, in dispatches. The right price lies between none and a whole one."""
_WORTH_HAVING = 1.03


def trimmed(
    choices: Sequence[Choice], order: Sequence[int], model: BackendCostModel
) -> list[Choice]:
    """A step that gives up launches keeps that limit, so that measuring it alone can't undo it."""
    if len(choices) < 2 or all(len(choice.chosen.work) < 2 for choice in choices):
        return list(choices)
    dispatch_s, device_s = 1e-9 * model.dispatch_overhead_ns(), dict[int, float]()

    def seconds(option: Option) -> float:
        if id(option) not in device_s:
            device_s[id(option)] = sum(model.launch_cost(work).device_s for work in option.work)
        return device_s[id(option)]

    def at_price(choice: Choice, price_s: float) -> Choice:
        chosen = choice.chosen
        if len(chosen.work) < 2:
            return choice
        fewer = (
            each
            for each in choice.allowed
            if len(each.work) < len(chosen.work) and each.prediction.source != "uncalibrated"
        )
        best = min((chosen, *fewer), key=lambda each: seconds(each) + price_s * len(each.work))
        return (
            choice if best is chosen else replace(choice, chosen=best, most_launches=len(best.work))
        )

    def total_s(picks: Sequence[Choice]) -> float:
        return model.predict(
            [work for step in order for work in picks[step].chosen.work]
        ).predicted_s

    busy_s = sum(seconds(choice.chosen) for choice in choices)
    if busy_s > 2 * dispatch_s * sum(len(choice.chosen.work) for choice in choices):
        return list(choices)
    others = [[at_price(choice, price * dispatch_s) for choice in choices] for price in _PRICES]
    least_s, best = min(zip(map(total_s, others), others, strict=True), key=lambda each: each[0])
    return best if _WORTH_HAVING * least_s < total_s(choices) else list(choices)
