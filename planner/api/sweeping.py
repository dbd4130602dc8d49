"""A plan's source at many sizes and on many devices, by the model alone."""

import itertools
import math
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, Any

from costmodels import PlannerError
from costmodels.errors import TooLargeError
from planner.api.checks import vetted
from planner.api.pipeline import Setting, Way
from planner.api.signatures import Signature
from planner.api.sources import Source
from planner.choosing.places import Place
from planner.ir.limits import SWEEP_ROWS
from planner.ir.sizes import Sizes
from planner.reporting import sweeps
from planner.reporting.current import current

if TYPE_CHECKING:
    import pandas as pd

Measure = Callable[[Source, Setting, Way], float]


def combinations(signature: Signature, over: Mapping[str, Any]) -> list[Sizes]:
    """The last size changes fastest. A single number stands for a list of one."""
    values = {}
    for name, given in over.items():
        several = isinstance(given, Iterable) and not isinstance(given, str)
        own = itertools.islice(given, SWEEP_ROWS + 1) if several else [given]
        values[name] = list(dict.fromkeys(signature.size(name, each) for each in own))
        if not values[name]:
            raise PlannerError(f"The sweep has no values for {name}. Give some, like [1, 8, 64].")
    if math.prod(map(len, values.values())) > SWEEP_ROWS:
        raise PlannerError(f"The sweep has over {SWEEP_ROWS:,} sizes, the limit. Give fewer.")
    return [dict(zip(values, each, strict=True)) for each in itertools.product(*values.values())]


def swept(
    source: Source,
    setting: Setting,
    places: Sequence[Place],
    points: Sequence[Sizes],
    measure: Measure | None,
) -> "pd.DataFrame":
    """By device, and then by size."""
    if measure and not any(place.is_here for place in places):
        raise PlannerError("The sweep has no device of this machine, so it can't measure.")
    options = replace(setting.options, effort="estimate", spread=False)
    setting = setting._replace(options=options, allowed=places, homes=places, shares=False)
    rows: dict[Place, list[sweeps.Row]] = {place: [] for place in places}
    taken: dict[Place, list[tuple[sweeps.Row, sweeps.Strategies]]] = {x: [] for x in places}
    for sizes in points:
        fixed = source.at(sizes) if sizes else source
        if (left := fixed.signature.open_axes) or fixed.graph is None:
            raise PlannerError(
                f"The sweep leaves {', '.join(left)} open. Give each a value or more."
            )
        shapes = [leaf.shape for leaf in fixed.signature.arrays if leaf.shape]
        items, pipeline = shapes[0][0] if shapes else 1, setting.pipeline()
        for place, way in pipeline.on_each(fixed.graph).items():
            if isinstance(way, TooLargeError):
                rows[place].append(sweeps.refused(sizes, place, way))
                continue
            if isinstance(way, PlannerError):
                raise way
            pipeline.warn_of_guesses(way.schedule)
            row = sweeps.predicted(sizes, current(way.schedule), items)
            if measure and place.is_here:
                way = way._replace(schedule=vetted(way.schedule))
                row["measured_s"] = measure(fixed, setting.at(place), way)
            rows[place].append(row)
            taken[place].append((row, sweeps.strategies_of(way.schedule)))
    along = sweeps.along({name: [each[name] for each in points] for name in points[0]})
    for own in taken.values():
        last: dict[tuple[int, ...], sweeps.Strategies] = {}
        for row, strategies in sorted(own, key=lambda pair: pair[0].get(along, 0)):
            others = tuple(row[name] for name in points[0] if name != along)
            row["changes"] = sweeps.changes(last.get(others, {}), strategies)
            last[others] = strategies
    return sweeps.frame(
        [row for own in rows.values() for row in own], list(points[0]), bool(measure)
    )
