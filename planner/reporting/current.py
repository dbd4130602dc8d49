"""A schedule's times as a refresh has found its devices. Its choices stay as they were made."""

from collections.abc import Sequence
from dataclasses import replace

from costmodels import BackendCostModel
from planner.choosing.menus import Choice, Menu, Option
from planner.choosing.places import Place
from planner.scheduling.schedule import Schedule


def current(schedule: Schedule, models: Sequence[BackendCostModel] = ()) -> Schedule:
    """By these models of its devices, or else by their last refresh."""
    models = models or [place.model.refreshed() for place in schedule.places]
    pairs = list(zip(schedule.places, models, strict=True))
    if all(place.model is model for place, model in pairs):
        return schedule
    places = tuple(replace(place, given=model) for place, model in pairs)
    menus: dict[Menu, Menu] = {}

    def repriced(choice: Choice, place: Place) -> Choice:
        if not choice.chosen.work:
            return choice
        if choice.menu not in menus:
            ranked = tuple(each.repriced(place) for each in choice.menu.ranked)
            menus[choice.menu] = replace(choice.menu, ranked=ranked)
        menu = menus[choice.menu]
        chosen: Option = menu.named(choice.chosen.name) or choice.chosen.repriced(place)
        return choice._replace(menu=menu, chosen=chosen)

    choices = tuple(repriced(schedule.choices[x.step], places[x.place]) for x in schedule.tasks)
    now = replace(schedule, places=places, choices=choices)
    return replace(now, prediction=now.timeline().prediction)
