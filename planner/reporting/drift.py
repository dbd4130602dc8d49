"""Whether measured steps have left their predictions, and if the machine or the model is why."""

from collections.abc import Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from costmodels import Work
from costmodels.calibrated import CalibratedCostModel
from kernels_cl.host import HOST
from planner.choosing.places import Place
from planner.scheduling.schedule import Schedule

if TYPE_CHECKING:
    import pandas as pd

_FEWEST = 3
_DRIFT = 1.15


class Launches(NamedTuple):
    """Of one step."""

    place: Place
    work: tuple[Work, ...]


def launches_of(schedule: Schedule) -> list[Launches]:
    return [Launches(place, choice.chosen.work) for choice, place in schedule.placed]


def drift_of_steps(steps: "pd.DataFrame", rows: Sequence[Launches]) -> str | None:
    """Chance puts one measurement in twenty past each end of its interval, and not half of them."""
    said, steps = [], steps.reset_index(drop=True)
    for device, own in steps[steps["source"] == "calibrated"].groupby("device"):
        measured_s = own["measured_s"]
        ratio = (measured_s / own["predicted_s"]).median()
        outside = measured_s > own["high_s"] if ratio > 1 else measured_s < own["low_s"]
        if outside.sum() >= max(_FEWEST, len(own) / 2) and max(ratio, 1 / ratio) > _DRIFT:
            left = _after_a_refresh([rows[n] for n in own.index], measured_s.tolist())
            said.append(
                f"{device} has drifted from its profile: steps take {ratio:.2g} times their "
                f"predicted time, and {outside.sum()} of {len(own)} are outside their interval. "
                f"{_cause(str(device), ratio, left)}"
            )
    return " ".join(said) or None


def _after_a_refresh(rows: Sequence[Launches], measured_s: Sequence[float]) -> float | None:
    """The median of measured over predicted. The refresh isn't stored."""
    from calibration.refresh import drift_of  # rich is slow to import.

    place = rows[0].place
    if place.info.kind == HOST or not isinstance(model := place.model, CalibratedCostModel):
        return None
    now = model.of(replace(model.profile, drift=drift_of(place.session(), model.profile)))
    pairs = zip(rows, measured_s, strict=True)
    ratios = [s / now.refreshed().predict(row.work).predicted_s for row, s in pairs if row.work]
    return float(np.median(ratios)) if ratios else None


def _cause(device: str, ratio: float, left: float | None) -> str:
    calibrate = f"run `clplan calibrate --force --device {device}`."
    if left is None:
        return f"If the machine is idle, {calibrate}"
    if abs(np.log(left)) < max(np.log(_DRIFT), abs(np.log(ratio)) / 2):
        return (
            f"The machine is {'busier' if ratio > 1 else 'quieter'} than it was: with its "
            f"overheads and reference loads timed again, they take {left:.2g} times. To predict by "
            f"those, run `clplan refresh --device {device}`. If the change lasts, {calibrate}"
        )
    return (
        f"The model is wrong for them: with the machine's overheads and reference loads timed "
        f"again, they still take {left:.2g} times. When the machine is idle, {calibrate}"
    )
