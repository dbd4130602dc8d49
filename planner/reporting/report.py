"""`Report`: measured steps, what they add up to, and the forms that people read them in."""

import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple, Self

from calibration import files
from costmodels import BackendCostModel
from planner.common.units import format_seconds
from planner.reporting import summaries
from planner.reporting.drift import Launches, drift_of_steps
from planner.reporting.frames import for_people
from planner.reporting.text import as_text, wrapped
from planner.scheduling.schedule import Schedule

if TYPE_CHECKING:
    import pandas as pd

_MEASURED = ("predicted_s", "measured_s", "error")


class Call(NamedTuple):
    """A whole plan's. Steps that are timed alone each wait, so theirs add up to more."""

    schedule: Schedule
    measured_s: float

    def __str__(self) -> str:
        predicted = format_seconds(self.schedule.prediction.predicted_s)
        measured = format_seconds(self.measured_s)
        return f"A whole call is predicted at {predicted}, and takes {measured}."


@dataclass(frozen=True, eq=False, repr=False)
class Report:
    """`planner.report` and `Plan.report` make one."""

    steps: "pd.DataFrame"
    """The columns of `Plan.profile`. An exhaustive report adds `best_kernel` and `loss`."""
    drift: str | None
    """Some sentences, if a device no longer behaves as its profile says."""
    _title: str
    _models: Mapping[str, BackendCostModel]
    _call: Call | None = None

    @classmethod
    def of(
        cls, steps: "pd.DataFrame", rows: Sequence[Launches], title: str, call: Call | None = None
    ) -> Self:
        """Just after the steps were measured, since it may time their devices again."""
        places = [*(call.schedule.places if call else ()), *(each.place for each in rows)]
        models = {place.info.id: place.model for place in places}
        return cls(steps, drift_of_steps(steps, rows), title, models, call)

    @property
    def summary(self) -> "pd.DataFrame":
        """Errors and decisions, by operation and strategy."""
        return summaries.summary(self.steps)

    @property
    def misses(self) -> "pd.DataFrame":
        """The five steps that were predicted worst."""
        return summaries.misses(self.steps)

    def save_html(self, path: str | os.PathLike[str]) -> None:
        """Write one page that needs no other file, with pictures. It takes `clplan[plot]`."""
        from planner.reporting.page import report_page  # It imports matplotlib.

        tables = {"Summary": self.summary, "Worst misses": self._brief(self.misses)}
        tables["Steps"] = for_people(self.steps, *_MEASURED, "gflops", "gb_per_s", "decided_by")
        schedule = self._call.schedule if self._call else None
        text = report_page(self._title, self._notes(), tables, self.steps, self._models, schedule)
        files.write(Path(path), text.encode())

    def __repr__(self) -> str:
        parts = [
            as_text(self._brief(self.steps)),
            f"Worst misses\n{as_text(self._brief(self.misses))}",
            f"Summary\n{as_text(self.summary)}",
            "\n".join(map(wrapped, self._notes())),
        ]
        return "\n\n".join(parts)

    @staticmethod
    def _brief(steps: "pd.DataFrame") -> "pd.DataFrame":
        """Names, keys and kernels don't all fit beside the figures."""
        return for_people(steps.drop(columns=["kernel"] * ("name" in steps)), *_MEASURED)

    def _notes(self) -> list[str]:
        devices = " and ".join(str(model.info()) for model in self._models.values())
        return list(filter(None, (f"Measured on {devices}.", str(self._call or ""), self.drift)))
